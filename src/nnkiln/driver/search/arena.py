"""Chooses how much of a model runs by rows: for an arena of a given size, or by default."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from nnkiln.backend.plan.flash_price import cycles_a_byte, with_price_of_code
from nnkiln.backend.plan.plan import arena_bytes
from nnkiln.driver.search.partition import Partition, Partitions
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model
from nnkiln.passes.options import CodeOptions
from nnkiln.passes.quantized.rescaling import skip_narrowing
from nnkiln.passes.rewriting import rewrite
from nnkiln.targets import Target

_WEIGHT_OF_RAM = 1 / 4
"""By default, a plan may take 1% longer for each 4% of RAM that it saves."""
_STEP = 0.98
"""How closely the sizes of arena that are tried follow each other."""
_SLACK = 1.15
"""How far a partition may overrate its arena."""


class Candidate(NamedTuple):
    model: Model
    arena: int
    """As planned, not as estimated."""
    cycles: float
    """With the price of its code."""


def stream_for_memory(model: Model, target: Target, options: CodeOptions) -> Model:
    """If no plan is within `max_ram`, it gives the smallest."""
    if not any(isinstance(node.op, ops.Conv | ops.Pool) for node in model.graph.nodes):
        return _finished(model, model.graph)
    search = ArenaSearch(model, target, options)
    if options.max_ram is None:
        return search.balanced().model
    return search.within(options.max_ram - search.ports).model


def _finished(model: Model, graph: Graph) -> Model:
    """Narrow tensors were places to cut. Those that are not stored after all can go."""
    return model.with_graph(rewrite(graph, [skip_narrowing]))


class ArenaSearch:
    """Partitions know their arena only roughly, so each that may win has its memory planned."""

    def __init__(self, model: Model, target: Target, options: CodeOptions) -> None:
        """`model` has been through the passes."""
        self.model, self.target, self.options = model, target, options
        graph, macs = model.graph, [node.macs for node in model.graph.nodes if node.macs]
        priced = with_price_of_code(
            target, cycles_a_byte(target, graph, sum(macs), options), len(macs)
        )
        outside = graph.inputs[len(model.inputs) * options.inputs_in_arena :]
        self.partitions, machine = Partitions(graph, priced, outside), priced.machine
        ports = (*model.inputs * (not options.inputs_in_arena), *model.outputs)
        self.ports = sum(port.type.max_bytes for port in ports)
        """The RAM beside the arena."""
        percent = self.partitions.whole.cost.cycles / 100
        self.price = machine.fetch_cycles + percent / machine.instructions_a_percent
        self._planned: dict[Partition, Candidate] = {}

    @cached_property
    def leanest(self) -> Candidate:
        """The plan that is estimated to have the least arena. Another may prove smaller."""
        return self._candidate(next(self._frontier(self.partitions.least_ram())))

    def within(self, arena: int) -> Candidate:
        """The fastest plan whose arena is no larger, or else the smallest that was found."""
        self.balanced()  # What is built without a budget has to be among the choices.
        frontier = self._frontier(max(arena, self.leanest.arena) * _SLACK)
        for partition in sorted(frontier, key=self._cycles):
            if self._candidate(partition).arena <= arena:
                break
        return min(self._planned.values(), key=lambda x: (max(x.arena, arena), x.cycles))

    def balanced(self) -> Candidate:
        """The plan with the least product of its time and a small power of its RAM."""
        power, best, ports = _WEIGHT_OF_RAM, self.leanest, self.ports

        def score(cycles: float, arena: int) -> float:
            return cycles * math.pow(max(arena, self.leanest.arena) + ports, power)

        # Beyond some size, not even the fastest of all plans would win.
        gain = best.cycles / max(self._cycles(next(self._frontier(math.inf))), 1)
        limit = (best.arena + ports) * min(gain, 2) ** (1 / power) - ports
        for partition in sorted(self._frontier(limit), key=lambda x: score(self._cycles(x), x.ram)):
            if score(self._cycles(partition), partition.ram) < score(best.cycles, best.arena):
                found = self._candidate(partition)
                best = min(best, found, key=lambda x: score(x.cycles, x.arena))
        return best

    def _frontier(self, limit: float) -> Iterator[Partition]:
        """The fastest partition within the limit, and then ever smaller and slower ones."""
        while partition := self.partitions.fastest(limit, self.price):
            yield partition
            limit = min(partition.ram * _STEP, partition.ram - 1)

    def _cycles(self, partition: Partition) -> float:
        return partition.cost.cycles + self.price * partition.cost.instructions

    def _candidate(self, partition: Partition) -> Candidate:
        if partition not in self._planned:
            model = _finished(self.model, self.partitions.applied(partition))
            arena = arena_bytes(model, self.target, self.options)
            self._planned[partition] = Candidate(model, arena, self._cycles(partition))
        return self._planned[partition]
