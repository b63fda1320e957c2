"""What the parts of a graph would take, whole or as line-buffered chains, by the estimate."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache

from nnkiln.backend.plan.block_moves import moving_cycles
from nnkiln.backend.plan.estimate import Cost, costing
from nnkiln.driver.search.layers import Layer
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Size, fixed, upper
from nnkiln.ir.types import replaced
from nnkiln.ir.values import Value, apply
from nnkiln.passes.tiling.line_buffer import cut
from nnkiln.passes.tiling.pipelining import Pipeline, Stage
from nnkiln.targets import Target

_STAGE = Cost(cycles=10, instructions=30)
"""The tests and addresses of a stage in each trip, and the code for them and for its buffer."""


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(Cost(0, 0), *costs, strict=True)))


class Costs:
    def __init__(self, target: Target) -> None:
        self.target, self._cost_of = target, costing(target)
        self.of_layer, self._of_rows = cache(self._of_layer), cache(self._rows)

    def _of_layer(self, layer: Layer) -> Cost:
        """Its kernel, and filling its pads. Producers do the rest of the prologue as they store."""
        inputs = {x: apply(ops.Input("outer", x.type)) for x in layer.prepared}

        @cache
        def rebuilt(value: Value) -> Value:
            if value in inputs or value.node.is_static:
                return inputs.get(value, value)
            return value.with_args(*map(rebuilt, value.args))

        graph = Graph(tuple(inputs.values()), tuple(map(rebuilt, layer.node.results)))
        pads = (self._of_padding(x) for x in layer.prepared if isinstance(x.op, ops.Pad))
        return total([self._cost_of(graph, 1), *pads])

    def _of_padding(self, padded: Value) -> Cost:
        runs = 2 * upper(padded.shape[1]) if padded.rank > 3 else 2
        size = padded.type.max_bytes - padded.args[0].type.max_bytes
        return Cost(runs * moving_cycles(size // runs, self.target, False), _STAGE.instructions)

    def of_buffering(self, pipeline: Pipeline) -> Cost:
        """All but the kernels."""
        cycles = len(pipeline.paces) * _STAGE.cycles * self.target.machine.cycles[1]
        for stage, type in pipeline.line_buffers():
            if kept := pipeline.paces[stage].kept:
                size = type.max_bytes // fixed(type.shape[stage.axis]) * kept
                cycles += moving_cycles(size, self.target)
        return Cost(cycles * pipeline.trips, len(pipeline.paces) * _STAGE.instructions)

    def of_kernels(self, pipeline: Pipeline) -> Cost:
        return total(self._of_stage(stage, pipeline) for stage in pipeline.paces)

    def _of_stage(self, stage: Stage, pipeline: Pipeline) -> Cost:
        pace = pipeline.paces[stage]
        rows = pace.granule if stage.has_anchor else pace.band
        members = frozenset(stage.members)
        return self._of_rows(stage.value, stage.axis, members, rows, -(-pace.height // rows))

    def _rows(
        self, root: Value, axis: int, members: Collection[Value], rows: int, runs: int
    ) -> Cost:
        inputs, wholes = list[Value](), dict[Value, Value]()
        for arg in (x for member in members for x in member.args if not x.node.is_static):
            wholes[arg] = apply(ops.Input("outer", arg.type))

        @cache
        def band(value: Value, axis: int, start: Size, count: Size) -> Value:
            if value in members:
                return cut(value, axis, start, count, band, wholes)
            type = value.type.with_shape(replaced(value.shape, axis, count))
            inputs.append(apply(ops.Input("outer", type)))
            return inputs[-1]

        output = band(root, axis, 0, rows)
        return self._cost_of(Graph((*inputs, *wholes.values()), (output,)), runs)
