"""How far the result of a loop may overlap a tensor that the loop consumes.

A loop over rows is done with the top of its operand long before it writes the bottom of its result.
So the result may start a little below the operand and grow into it, which makes a depthwise layer
or a whole block run in place. The distance comes from replaying the addresses of every trip.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nnkiln.backend.plan.loop_nest import Access, Buffer
from nnkiln.backend.plan.statements import (
    Call,
    Repeat,
    Statement,
    children,
    flattened,
    reads,
    writes,
)
from nnkiln.ir.elements import extent
from nnkiln.ir.sizes import Symbol, lower, substitute, upper

_MAX_TRIPS = 4096


class _Touches(NamedTuple):
    loads: list[Access]
    """Of the operand."""
    stores: list[Access]
    """To the result."""


def head_start(loop: Repeat, operand: Buffer, result: Buffer) -> int:
    """How many bytes below the operand the result has to start, if the trips run in order.

    No call then writes what it or a later call reads. The result's size means no overlap at all.
    """
    touches: dict[Statement, _Touches] = {}
    for step in flattened([loop]):
        if operand in writes(step) or result in reads(step):
            return result.bytes
        if operand in reads(step) or result in writes(step):
            if not isinstance(step, Call):
                return result.bytes
            nests = step.nests()
            touches[step] = _Touches(
                [x for nest in nests for x in nest.loads if x.buffer.memory is operand],
                [x for nest in nests for x in nest.stores if x.buffer.memory is result],
            )
    written, distance = 0, 0
    for count, (step, counters) in enumerate(_replayed([loop], touches, {})):
        if count > _MAX_TRIPS * len(touches):
            return result.bytes
        for store in touches[step].stores:
            end = upper(substitute(store.address, counters)) + 1
            written = max(written, end * result.dtype.itemsize)
        for load in touches[step].loads if written else ():
            start = max(lower(substitute(load.address, counters)), 0)
            distance = max(distance, written - start * operand.dtype.itemsize)
    return min(distance, result.bytes)


def _replayed(
    statements: Sequence[Statement], wanted: dict[Statement, _Touches], counters: dict[Symbol, int]
) -> Iterator[tuple[Statement, dict[Symbol, int]]]:
    """The wanted calls in the order in which they may run. A branch runs both of its arms."""
    for statement in statements:
        if statement in wanted:
            yield statement, counters
        elif any(step in wanted for step in flattened(children(statement))):
            trips: Iterable[dict[Symbol, int]] = [counters]
            if isinstance(statement, Repeat):
                count = upper(substitute(extent(statement.counter), counters))
                trips = (counters | {statement.counter: at} for at in range(count))
            for inner in trips:
                yield from _replayed(children(statement), wanted, inner)
