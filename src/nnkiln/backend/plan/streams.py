"""Software pipelining of a loop over bands: one band's arithmetic hides the wait for the next.

The first kernel that reads a band waits for memory, and those after it leave the memory idle. So
the busiest of those that read the band again also prefetches the same place in the next band.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnkiln.backend.plan.loop_nest import Buffer, Space
from nnkiln.backend.plan.statements import Call, Repeat, Statement, flattened, reads
from nnkiln.ir import ops, sizes
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.sizes import Size, Symbol
from nnkiln.targets import Machine


class Stream(NamedTuple):
    counter: Symbol
    buffers: frozenset[Buffer]

    def step(self, start: Size) -> int:
        """How far an address moves from the loop's first trip to its second; 0 if not known."""
        first = dict.fromkeys(sizes.symbols_in(start), 0)
        later, now = (sizes.substitute(start, first | {self.counter: trip}) for trip in (1, 0))
        return max(sizes.upper(later - now), 0)


def streams(statements: Sequence[Statement], machine: Machine) -> Iterator[tuple[Call, Stream]]:
    for loop in flattened(statements) if not machine.single_issue else ():
        if not (isinstance(loop, Repeat) and loop.is_independent):
            continue
        calls, chosen = [x for x in loop.body if isinstance(x, Call)], dict[Call, set[Buffer]]()
        for buffer in dict.fromkeys(buffer for call in calls for buffer in reads(call)):
            again = [call for call in calls if buffer in reads(call)][1:]
            is_large = buffer.bytes > machine.cache_bytes // 2 and buffer.space is not Space.WEIGHTS
            if again and is_large:
                chosen.setdefault(max(again, key=_work), set()).add(buffer)
        yield from (
            (call, Stream(loop.counter, frozenset(found))) for call, found in chosen.items()
        )


def _work(call: Call) -> int:
    return sum(FUNCTIONS[x.op.function].cost for x in call.nodes if isinstance(x.op, ops.Map))
