"""Cuts a graph's layers into chains that run by rows, and layers that run whole.

The time of a partition is the sum of its segments', and its arena is the largest of theirs. So the
fastest one within an arena of some size is a shortest path over the segments that fit. A segment's
kernels are priced only once it is on that path, since that takes a tile search for each.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nnkiln.backend.plan.estimate import Cost
from nnkiln.driver.search.costs import Costs, total
from nnkiln.driver.search.layers import Layers, unprepared
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import fixed, product
from nnkiln.ir.values import Value
from nnkiln.passes.tiling.line_buffer import line_buffered
from nnkiln.passes.tiling.pipelining import Chain, Pipeline, Stage, reduces_rows
from nnkiln.targets import Target

_MAX_LAYERS = 24
_MIN_PIXELS, _MAX_PIXELS = 4, 256
"""A band of fewer pixels fills no tile, and one of more gains nothing."""


@dataclass(eq=False)
class Segment:
    """Layers `first` to `end - 1`: a chain, or one whole layer."""

    first: int
    end: int
    pipeline: Pipeline | None
    ram: tuple[int, int]
    """Its arena if a chain follows it, and if a whole layer does."""
    cost: Cost
    is_priced: bool = True
    """Until it is, its kernels are taken to be as fast as on whole tensors."""


class Partition(NamedTuple):
    segments: tuple[Segment, ...]
    ram: int
    cost: Cost


class Partitions:
    def __init__(self, graph: Graph, target: Target, outside: Collection[Value]) -> None:
        """`outside` has the inputs that take no room in the arena."""
        self.layers, self.costs = Layers(graph, outside), Costs(target)
        self._order = {node: at for at, node in enumerate(graph.nodes)}
        self._whole = [self._whole_segment(at) for at in range(len(self.layers))]
        self.segments = [[whole] for whole in self._whole]
        """Those that start at each layer."""
        for end in range(1, len(self.layers) + 1):
            for segment in self._chains_to(end):
                self.segments[segment.first].append(segment)

    @property
    def whole(self) -> Partition:
        ram = max((segment.ram[True] for segment in self._whole), default=0)
        return Partition(tuple(self._whole), ram, total(segment.cost for segment in self._whole))

    def least_ram(self) -> int:
        found = self._shortest(lambda segment, ram, rest: max(ram, rest))
        assert found
        return found.ram

    def fastest(self, limit: float, price: float) -> Partition | None:
        """Of those whose arena is within `limit`. An instruction of code costs `price` cycles."""

        def length(segment: Segment, ram: int, rest: float) -> float:
            cycles, instructions = segment.cost
            return rest + cycles + price * instructions if ram <= limit else math.inf

        while (found := self._shortest(length)) and not all(x.is_priced for x in found.segments):
            for segment in found.segments:
                if segment.pipeline and not segment.is_priced:
                    parts = (self.costs.of_buffering, self.costs.of_kernels)
                    segment.cost = total(part(segment.pipeline) for part in parts)
                    segment.is_priced = True
        return found

    def applied(self, partition: Partition) -> Graph:
        pipelines = []
        for segment, later in zip(partition.segments, (*partition.segments[1:], None), strict=True):
            if pipeline := segment.pipeline:
                feeds_whole = later and not later.pipeline
                pipelines.append(
                    self._with_recoding(segment, pipeline) if feeds_whole else pipeline
                )
        return line_buffered(self.layers.graph, pipelines)

    def _with_recoding(self, segment: Segment, pipeline: Pipeline) -> Pipeline:
        """A chain stores its result in the type that a whole layer after it takes."""
        chain, graph = pipeline.chain, self.layers.graph
        if self.layers.is_handed_on(chain.root, segment.end) and graph.uses[chain.root] == 1:
            (reader,) = (x for x in self.layers[segment.end].members if chain.root in x.args)
            if isinstance(reader.op, ops.Recode) and not reduces_rows(chain.root):
                longer = Chain.of([*sorted(chain.members, key=self._position), reader])
                band = pipeline.paces[chain.stages[-1]].band
                return (longer and Pipeline.of(longer, band)) or pipeline
        return pipeline

    def _shortest(self, length: Callable[[Segment, int, float], float]) -> Partition | None:
        """`length` gives that of a path from its first segment, its arena and the rest's length."""
        count = len(self.layers)
        # For each layer, the best paths from there that start with a chain, and with a whole layer.
        lengths = [[math.inf, math.inf] for _ in range(count)] + [[0, math.inf]]
        steps: dict[tuple[int, bool], tuple[Segment, bool]] = {}
        for first in reversed(range(count)):
            for segment in self.segments[first]:
                is_whole = segment.pipeline is None
                for then in (True, False):
                    found = length(segment, segment.ram[then], lengths[segment.end][then])
                    if found < lengths[first][is_whole]:
                        lengths[first][is_whole], steps[first, is_whole] = found, (segment, then)
        if min(lengths[0]) == math.inf:
            return None
        path, ram, at, is_whole = [], 0, 0, lengths[0][True] <= lengths[0][False]
        while at < count:
            segment, is_whole = steps[at, is_whole]
            path.append(segment)
            at, ram = segment.end, max(ram, segment.ram[is_whole])
        return Partition(tuple(path), ram, total(segment.cost for segment in path))

    def _whole_segment(self, at: int) -> Segment:
        """A layer that cannot run by rows is the same in every partition, so a rough cost does."""
        if self.layers[at].root is None:
            target, macs = self.costs.target, sum(x.node.macs for x in self.layers[at].members)
            cycles = macs * target.machine.cycles[target.lanes] / target.lanes
            return Segment(at, at + 1, None, (0, 0), Cost(cycles, 0))
        ram = (self.layers.whole_bytes(at, False), self.layers.whole_bytes(at, True))
        return Segment(at, at + 1, None, ram, self.costs.of_layer(self.layers[at]))

    def _position(self, value: Value) -> int:
        return self._order[value.node]

    def _chains_to(self, end: int) -> Iterator[Segment]:
        """The chains that end before layer `end`, from the shortest to the longest that may pay."""
        layers, members = self.layers, set[Value]()
        if layers[end - 1].root is None:
            return
        for first in reversed(range(max(end - _MAX_LAYERS, 0), end)):
            layer = layers[first]
            if first < end - 1:
                if layer.root is None or reduces_rows(layer.root):
                    return
                if layers.last_use[layer.root] >= end:
                    return
            members.update(layer.members[: layer.members.index(layer.root) + 1])
            if not any(x.has_window for x in layers[first:end]):
                continue
            chain = Chain.of(sorted(members, key=self._position))
            if chain is None or any(unprepared(x) in members for x in chain.sources):
                return
            wholes = self._whole[first:end]
            kernels, useless = total(x.cost for x in wholes), max(max(x.ram) for x in wholes)
            pipelines = (Pipeline.of(chain, band) for band in _bands(chain.stages[-1]))
            for pipeline in filter(None, pipelines):
                ram = self._chain_bytes(first, end, pipeline)
                if min(ram) < useless:
                    cost = total((kernels, self.costs.of_buffering(pipeline)))
                    yield Segment(first, end, pipeline, ram, cost, is_priced=False)

    def _chain_bytes(self, first: int, end: int, pipeline: Pipeline) -> tuple[int, int]:
        layers, chain = self.layers, pipeline.chain
        working = sum(type.max_bytes for _, type in pipeline.line_buffers())
        working += max(self._stage_bytes(stage, pipeline) for stage in chain.stages)
        live = sum(map(layers.bytes_of, layers.live[first]))
        # The result takes the place of the rows that have been consumed, or else of the next ones.
        last, consumed = chain.stages[-1], 0
        for source, reads in chain.sources.items():
            whole = unprepared(source)
            if layers.last_use.get(whole, end) < end and all(x.axis == last.axis for x in reads):
                is_late = source in layers[end - 1].prepared
                share = 1 - is_late * pipeline.paces[last].band / last.height
                consumed = max(consumed, round(layers.bytes_of(whole) * share))
        consumed *= not reduces_rows(chain.root)
        after_chain, after_whole = (
            live + working + max(layers.result_bytes(end - 1, then) - consumed, 0)
            for then in (False, True)
        )
        return after_chain, after_whole

    def _stage_bytes(self, stage: Stage, pipeline: Pipeline) -> int:
        """The two largest bands that its kernels pass to each other."""
        rows, stored = pipeline.paces[stage].granule, self.layers.stored
        is_reduced = stage is pipeline.chain.stages[-1] and reduces_rows(pipeline.chain.root)
        bands = {
            x: x.type.max_bytes // fixed(x.shape[read.axis]) * read.count(rows)
            for x, read in stage.members.items()
            if x in stored and (x is not stage.value or is_reduced)
        }
        return sum(sorted(bands.values())[-2:])


def _bands(last: Stage) -> Iterator[int]:
    """For each power of two, the band from there up to the next one that best divides the rows."""
    pixels = fixed(product(last.value.shape[last.axis + 1 : -1]))
    least = 1
    while 2 * least <= last.height and (least == 1 or least * pixels <= _MAX_PIXELS):
        if least == 1 or 2 * least * pixels > _MIN_PIXELS:
            bands = range(least, min(2 * least, last.height // 2 + 1))
            yield min(bands, key=lambda band: -last.height % band)
        least *= 2
