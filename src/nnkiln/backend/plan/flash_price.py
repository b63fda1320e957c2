"""The price of flash: how many cycles a byte of code or of weights has to save.

The tile search, the choice of algorithms and the search for line buffers all minimise cycles plus
this price times their bytes. So one number, a Lagrange multiplier, trades time for size everywhere.
"""

from __future__ import annotations

import math

from nnkiln.backend.plan.loop_nest import Source
from nnkiln.ir.control import all_graphs
from nnkiln.ir.graph import Graph
from nnkiln.passes.options import CodeOptions
from nnkiln.targets import Target

_CALLS_IN_CACHE, _MAX_CROWDING = 40, 3
"""Beyond so many calls the price of code rises with their number, up to this factor."""
_USUAL_CODE_BYTES, _INSTRUCTION_BYTES = 10_000, 4
_MIN_CYCLES_A_BYTE = 2
"""A byte of code has to save at least so many, even where it is small beside the weights."""


def weights_bytes(graph: Graph) -> int:
    nodes = (node for each in all_graphs(graph) for node in each.nodes)
    sources = {node.op for node in nodes if isinstance(node.op, Source)}
    return sum(source.infer().max_bytes for source in sources)


def cycles_a_byte(target: Target, graph: Graph, macs: int, options: CodeOptions) -> float:
    """At a `flash_price` of 1, the model may grow by 1% where that saves 1% of its time."""
    cycles = macs * target.machine.cycles[target.lanes] / target.lanes
    average = cycles / (weights_bytes(graph) + _USUAL_CODE_BYTES)
    return max(average, _MIN_CYCLES_A_BYTE) * options.price_of_flash(target)


def with_price_of_code(target: Target, byte_cycles: float, calls: int = 0) -> Target:
    """On a microcontroller an instruction costs its flash. Elsewhere a long program also overflows
    the instruction cache, and takes long to build, so the price rises with its number of calls."""
    machine, price = target.machine, byte_cycles * _INSTRUCTION_BYTES
    if machine.small_code:
        return target.with_machine(fetch_cycles=price, instructions_a_percent=math.inf)
    crowding = min(max(calls / _CALLS_IN_CACHE, 1), _MAX_CROWDING)
    return target.with_machine(
        fetch_cycles=machine.fetch_cycles * crowding**2 + price,
        instructions_a_percent=machine.instructions_a_percent / crowding,
    )
