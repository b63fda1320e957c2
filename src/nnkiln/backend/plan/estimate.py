"""The time of a whole graph: that of its kernels, and of bringing their data into the cache.

Passes choose between algorithms by it. Data counts as cached if less than a cache's worth of other
data has been touched since it last was, which is its reuse distance. Of a branch, only the first
arm is priced, since passes put the usual case there. Dynamic sizes are at their bounds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from nnkiln.backend.plan.bufferize import bufferize
from nnkiln.backend.plan.buffers import row_major
from nnkiln.backend.plan.kernels import Body
from nnkiln.backend.plan.loop_nest import Buffer, Space
from nnkiln.backend.plan.statements import Branch, Call, Repeat, Statement
from nnkiln.backend.plan.tile_search import choose_tiling
from nnkiln.ir import sizes
from nnkiln.ir.elements import Operand, extent, lookups
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Size, Symbol, upper
from nnkiln.targets import Machine, Target

_FITS, _OVERFLOWS = 0.6, 1.4
"""Reuse distances, in sizes of the cache, between which misses rise from none to all."""


class Demand(NamedTuple):
    """What one call asks of the memory system each time that it runs."""

    call: Call
    repeats: int
    cached_bytes: float
    """Those that come from the core's own cache, or from further."""
    missed_bytes: float

    def cycles(self, computing: float, machine: Machine) -> float:
        """For all its repeats, if the kernel takes `computing` when it has its data at once."""
        waiting = self.cached_bytes / machine.cache_bandwidth
        waiting += self.missed_bytes / machine.memory_bandwidth
        both = max(computing, waiting) + machine.memory_overlap * min(computing, waiting)
        return self.repeats * (both + machine.call_cycles)


def estimator(target: Target) -> Callable[[Graph], float]:
    """A function that gives the cycles of a graph. It plans equal kernels once."""
    known: dict[tuple[str, int], float] = {}

    def computing(body: Body, repeats: int) -> float:
        if (key := (body.signature, repeats)) not in known:
            known[key] = sum(choose_tiling(nest, target, repeats).cycles for nest in body.nests)
        return known[key]

    def estimate(graph: Graph) -> float:
        inputs = [Operand(x.type, row_major(x.type, Space.ARGUMENT).load) for x in graph.inputs]
        outputs = [[row_major(y.type, Space.ARGUMENT)] for y in graph.outputs]
        body_of = cache(Body)
        return sum(
            each.cycles(computing(body_of(each.call), each.repeats), target.machine)
            for each in demands(bufferize(graph, inputs, outputs), target.machine, body_of)
        )

    return estimate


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
                inside[buffer] = _Touch(min(size * _trips(statement), buffer.bytes), counters)
        return inside

    def missing(touched: Iterable[_Touches]) -> float:
        distance = sum(x.bytes for x in _joined(touched).values()) / machine.cache_bytes
        return min(max((distance - _FITS) / (_OVERFLOWS - _FITS), 0), 1)

    def visit(step: Statement, repeats: int, misses: Mapping[Buffer, float]) -> Iterator[Demand]:
        if isinstance(step, Call):
            total = sum(x.bytes for x in touches(step).values())
            missed = sum(x.bytes * misses[buffer] for buffer, x in touches(step).items())
            yield Demand(step, repeats, total * (total > machine.first_level_bytes), missed)
        elif isinstance(step, Repeat):
            trips, again = _trips(step), missing(map(touches, step.body))
            repeats, misses = repeats * trips, dict(misses)
            for buffer, touch in touches(step).items():
                if step.counter not in touch.counters:
                    misses[buffer] = max(again, misses[buffer] / trips)
        for inner in _usual_body(step):
            yield from visit(inner, repeats, misses)

    # Weights were last read a whole run ago, and other data by the statement before.
    in_a_run = missing(map(touches, statements))
    for at, statement in enumerate(statements):
        recent = missing(map(touches, statements[max(at - 1, 0) : at + 1]))
        misses = {x: in_a_run if x.space is Space.WEIGHTS else recent for x in touches(statement)}
        yield from visit(statement, 1, misses)


def _usual_body(statement: Statement) -> Sequence[Statement]:
    if isinstance(statement, Branch):
        return statement.then
    return statement.body if isinstance(statement, Repeat) else ()


def _trips(loop: Repeat) -> int:
    return 1 if loop.condition else max(upper(extent(loop.counter)), 1)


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
