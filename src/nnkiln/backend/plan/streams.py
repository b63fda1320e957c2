"""Finds the data that comes from memory, so that kernels can prefetch it.

In a loop over bands, the first kernel that reads a band waits for memory, and those after it leave
the memory idle. So the busiest of those that read the band again also prefetches the same place in
the next band, which is software pipelining.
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

_COLD_CACHES, _MIN_COLD_BYTES = 4, 4096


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


def mark_cold(statements: Sequence[Statement], machine: Machine) -> None:
    """Marks the weights and the states of a model in which they are far more than the cache holds.

    Those of a recurrence stay in the cache from one trip to the next, unless they are too large.
    """
    steps = list(flattened(statements))
    lasting = {x for step in steps for x in reads(step) if x.space in (Space.WEIGHTS, Space.STATE)}
    lasting -= {buffer for buffer in lasting if buffer.is_ring}
    is_large = sum(buffer.bytes for buffer in lasting) > _COLD_CACHES * machine.cache_bytes
    if is_large and not machine.single_issue:  # A microcontroller fetches nothing ahead.
        loops = (step for step in steps if isinstance(step, Repeat) and not step.is_independent)
        recurrent = {x for loop in loops for step in flattened(loop.body) for x in reads(step)}
        for buffer in lasting:
            least = machine.cache_bytes if buffer in recurrent else _MIN_COLD_BYTES
            buffer.is_cold = buffer.bytes > least
