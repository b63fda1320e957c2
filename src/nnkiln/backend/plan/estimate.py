"""The time of a whole graph: that of its kernels, and of bringing their data into the cache.

Passes choose between algorithms by it. Data counts as cached if less than a cache's worth of other
data has been touched since it last was, which is its reuse distance. Of a branch, only the first
arm is priced, since passes put the usual case there. Dynamic sizes are at their bounds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from nnkiln.backend.plan.block_moves import block_move
from nnkiln.backend.plan.bufferize import bufferize
from nnkiln.backend.plan.buffers import row_major
from nnkiln.backend.plan.flash_price import weights_bytes, with_price_of_code
from nnkiln.backend.plan.kernels import Body
from nnkiln.backend.plan.loop_nest import Buffer, LoopNest, Space
from nnkiln.backend.plan.statements import Branch, Call, Repeat, Statement, reads, writes
from nnkiln.backend.plan.tile_search import choose_tiling
from nnkiln.ir import sizes
from nnkiln.ir.elements import Operand, extent, lookups
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Size, Symbol, upper
from nnkiln.targets import Machine, Target

_FITS, _OVERFLOWS = 0.6, 1.4
"""Reuse distances, in sizes of the cache, between which misses rise from none to all."""
_MAX_HISTORY = 16
_INSTRUCTIONS_A_PERCENT = 300
"""How many instructions an algorithm may add to make a layer 1% faster."""


class Traffic(NamedTuple):
    cached: float
    """The bytes that pass through the core's own cache, beyond its first level."""
    missed: float
    """Those of them that are not in it."""

    def cycles(self, machine: Machine) -> float:
        return self.cached / machine.cache_bandwidth + self.missed / machine.memory_bandwidth


class Demand(NamedTuple):
    """What one call asks of the memory system each time that it runs."""

    call: Call
    repeats: float
    read: Traffic
    written: Traffic

    def cycles(self, computing: float, machine: Machine) -> float:
        """For all its repeats, if the kernel takes `computing` when it has its data at once."""
        waiting = self.read.cycles(machine) + machine.write_cost * self.written.cycles(machine)
        return self.repeats * (machine.side_by_side(computing, waiting) + machine.call_cycles)


class Cost(NamedTuple):
    cycles: float
    instructions: float
    """The length of the code."""


def estimator(target: Target, byte_cycles: float = 0) -> Callable[[Graph], float]:
    """A function that gives the cycles of a graph, plus a price for its code and its weights."""
    target = with_price_of_code(target, byte_cycles)
    cost_of = costing(target)

    def estimate(graph: Graph) -> float:
        cycles, instructions = cost_of(graph, 1)
        price = target.machine.fetch_cycles + cycles / 100 / _INSTRUCTIONS_A_PERCENT
        return cycles + price * instructions + byte_cycles * weights_bytes(graph)

    return estimate


def costing(target: Target) -> Callable[[Graph, int], Cost]:
    """A function that gives the cost of running a graph a number of times."""
    machine, known = target.machine, dict[tuple[str, int], list[Cost]]()

    def of_nest(nest: LoopNest, repeats: int) -> Cost:
        if move := block_move(nest, machine):
            return Cost(move.cycles(target), move.instructions)
        tiling = choose_tiling(nest, target, repeats)
        return Cost(tiling.cycles, tiling.instructions)

    def cost_of(graph: Graph, runs: int) -> Cost:
        inputs = [Operand(x.type, row_major(x.type, Space.ARGUMENT).load) for x in graph.inputs]
        outputs = [[row_major(y.type, Space.ARGUMENT)] for y in graph.outputs]
        body_of, cycles, lengths = cache(Body), 0.0, dict[str, float]()
        for each in demands(bufferize(graph, inputs, outputs), machine, body_of):
            body, repeats = body_of(each.call), round(runs * each.repeats)
            if (key := (body.signature, repeats)) not in known:
                known[key] = [of_nest(nest, repeats) for nest in body.nests]
            cycles += each.cycles(sum(nest.cycles for nest in known[key]), machine)
            lengths[body.signature] = sum(nest.instructions for nest in known[key])
        return Cost(runs * cycles, sum(lengths.values()))

    return cost_of


class _Touch(NamedTuple):
    bytes: float
    counters: frozenset[Symbol]
    """Those of the loops around it that move it through its buffer."""


_Touches = dict[Buffer, _Touch]


def demands(
    statements: Sequence[Statement], machine: Machine, body_of: Callable[[Call], Body]
) -> Iterator[Demand]:
    @cache
    def touches(statement: Statement) -> _Touches:
        if isinstance(statement, Call):
            return _touches(body_of(statement))
        inside = _joined(map(touches, _usual_body(statement)))
        for buffer, (size, counters) in inside.items():
            if isinstance(statement, Repeat) and statement.counter in counters:
                inside[buffer] = _Touch(min(size * max(statement.trips, 1), buffer.bytes), counters)
        return inside

    def missing(touched: Iterable[_Touches]) -> float:
        distance = sum(x.bytes for x in _joined(touched).values()) / machine.cache_bytes
        return min(max((distance - _FITS) / (_OVERFLOWS - _FITS), 0), 1)

    def since(steps: Sequence[Statement], first: int, last: int) -> float:
        return missing(map(touches, steps[max(first, last - _MAX_HISTORY, 0) : last + 1]))

    def visit(
        steps: Sequence[Statement], repeats: float, at_first: Callable[[int, Buffer], float]
    ) -> Iterator[Demand]:
        """`at_first` gives the share of misses where a step is the first to touch a buffer."""
        last_used: dict[Buffer, int] = {}
        for at, step in enumerate(steps):
            misses = {
                x: since(steps, last_used[x], at) if x in last_used else at_first(at, x)
                for x in touches(step)
            }
            last_used |= dict.fromkeys(misses, at)
            if isinstance(step, Call):
                yield _demand(step, repeats, touches(step), misses, machine)
                continue
            trips, body = step.trips if isinstance(step, Repeat) else 1, _usual_body(step)
            for buffer, touch in touches(step).items():
                if isinstance(step, Repeat) and step.counter not in touch.counters:
                    misses[buffer] = max(since(body, 0, len(body)), misses[buffer] / max(trips, 1))
            yield from visit(body, repeats * trips, partial(_inherited, misses))

    # Weights and arguments were last used a whole run ago. A new buffer takes the memory of one
    # that was in use a few statements back.
    in_a_run = missing(map(touches, statements))
    return visit(
        statements,
        1,
        lambda at, x: since(statements, at - 2, at) if x.space is Space.SCRATCH else in_a_run,
    )


def _inherited(misses: Mapping[Buffer, float], at: int, buffer: Buffer) -> float:
    return misses[buffer]


def _demand(
    call: Call, repeats: float, touched: _Touches, misses: Mapping[Buffer, float], machine: Machine
) -> Demand:
    is_large = sum(x.bytes for x in touched.values()) > machine.first_level_bytes
    read, written = (
        Traffic(
            sum(touched[x].bytes for x in buffers) * is_large,
            sum(touched[x].bytes * misses[x] for x in buffers),
        )
        for buffers in (reads(call), writes(call))
    )
    return Demand(call, repeats, read, written)


def _usual_body(statement: Statement) -> Sequence[Statement]:
    if isinstance(statement, Branch):
        return statement.then
    return statement.body if isinstance(statement, Repeat) else ()


def _joined(many: Iterable[_Touches]) -> _Touches:
    joined: _Touches = {}
    for buffer, new in (item for touches in many for item in touches.items()):
        old = joined.get(buffer, new)
        joined[buffer] = _Touch(max(old.bytes, new.bytes), old.counters | new.counters)
    return joined


def _touches(body: Body) -> _Touches:
    """A kernel touches the elements that it accesses, or the span that those lie in if smaller."""
    addresses: dict[Buffer, list[Size]] = {}
    for access in (access for nest in body.nests for access in nest.accesses):
        addresses.setdefault(access.buffer.memory, []).append(access.address)
    found, axes = {}, frozenset(body.axes)
    for buffer, places in addresses.items():
        used = [axes & sizes.symbols_in(place) for place in places]
        count = sum(math.prod(upper(extent(axis)) for axis in each) for each in used)
        moving = [
            sizes.separate(x, (*axes, *lookups(x)))[0] + sizes.constant_term(x) for x in places
        ]
        span = max(map(upper, moving)) - min(map(sizes.lower, moving)) + 1
        size = min(count, span, buffer.size) * buffer.dtype.itemsize
        found[buffer] = _Touch(size, sizes.symbols_in(*places) - axes)
    return found
