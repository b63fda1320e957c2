"""The static memory plan: an offset in the arena for each buffer, shared where lifetimes allow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from nnkiln.backend.plan.loop_nest import Buffer, Space
from nnkiln.backend.plan.statements import Call, Repeat, Statement, children, reads, writes
from nnkiln.ir.sizes import round_up


@dataclass(frozen=True)
class MemoryPlan:
    offsets: dict[Buffer, int]
    size: int
    live_bytes: dict[Statement, int]
    """How much of the arena is in use while each statement runs, states included."""
    occupied: dict[Statement, list[tuple[int, int]]]
    """Where each scratch buffer that is live at a statement starts and ends."""
    private: dict[Buffer, int]
    """The buffers that each thread has a copy of, and how far apart the copies are."""


def plan_memory(
    statements: list[Statement],
    states: Sequence[Buffer],
    alignment: int,
    shared: Mapping[Repeat, int],
) -> MemoryPlan:
    """States go at the start of the arena. Scratch buffers follow, greedily by size: each takes
    the lowest offset that is free for all of its live range.

    `shared` has the loops whose iterations run in parallel, each with its number of threads.
    """

    def footprint(buffer: Buffer) -> int:
        return round_up(buffer.bytes, alignment) * copies.get(buffer, 1)

    timeline = _Timeline(statements)
    timeline.reuse_in_place()
    copies = {b: count for loop, count in shared.items() for b in timeline.make_private(loop)}
    offsets, floor = {}, 0
    for state in states:
        offsets[state], floor = floor, floor + footprint(state)

    taken: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for buffer, (first, last) in sorted(
        timeline.ranges.items(), key=lambda item: -footprint(item[0])
    ):
        offset = floor
        for start, end in sorted({span for tick in range(first, last + 1) for span in taken[tick]}):
            if offset + footprint(buffer) <= start:
                break
            offset = max(offset, end)
        offsets[buffer] = offset
        for tick in range(first, last + 1):
            taken[tick].append((offset, offset + footprint(buffer)))

    live = {
        statement: floor + sum(end - start for start, end in taken[tick])
        for statement, tick in timeline.ticks.items()
    }
    size = max((offset + footprint(buffer) for buffer, offset in offsets.items()), default=0)
    occupied = {statement: taken[tick] for statement, tick in timeline.ticks.items()}
    private = {buffer: footprint(buffer) // n for buffer, n in copies.items()}
    return MemoryPlan(offsets, size, live, occupied, private)


class _Timeline:
    """Numbers the statements with ticks. A buffer's live range is its first and its last tick."""

    def __init__(self, statements: list[Statement]) -> None:
        self.ticks: dict[Statement, int] = {}
        self.ranges: dict[Buffer, tuple[int, int]] = {}
        self._now = 0
        self._loops: dict[Repeat, tuple[int, int, list[Buffer]]] = {}
        self._visit(statements)
        # A buffer that is used both inside and outside a loop lasts through every iteration.
        for start, end, used in self._loops.values():
            for buffer in used:
                first, last = self.ranges[buffer]
                if first <= start or last >= end:
                    self.ranges[buffer] = (min(first, start), max(last, end))

    def _visit(self, statements: list[Statement]) -> list[Buffer]:
        used = []
        for statement in statements:
            start = self.ticks[statement] = self._now = self._now + 1
            own = [b for b in (*reads(statement), *writes(statement)) if b.space is Space.SCRATCH]
            for buffer in own:
                self.ranges[buffer] = (self.ranges.get(buffer, (start,))[0], start)
            own += self._visit(children(statement))
            if isinstance(statement, Repeat):
                self._now += 1
                self._loops[statement] = (start, self._now, own)
            used += own
        return used

    def make_private(self, loop: Repeat) -> list[Buffer]:
        """The buffers that are local to one iteration, of which each thread needs its own.

        Threads are at different statements at one time, so these are live for the whole loop.
        """
        start, end, used = self._loops[loop]
        inside = [b for b in dict.fromkeys(b.memory for b in used) if start < self.ranges[b][0]]
        self.ranges.update(dict.fromkeys(inside, (start, end)))
        return inside

    def reuse_in_place(self) -> None:
        """Reuse an operand's buffer for the result when this kernel is its last reader and reads
        each element before writing it. That saves memory, and cache misses too."""
        for statement, tick in self.ticks.items():
            if not isinstance(statement, Call):
                continue
            results = [
                b for b in writes(statement) if b in self.ranges and self.ranges[b][0] == tick
            ]
            operands = [
                b for b in reads(statement) if b in self.ranges and self.ranges[b][1] == tick
            ]
            for new, old in product(results, operands):
                if new is not old and new.size <= old.size and statement.can_overwrite(old, new):
                    new.merged_into = old
                    self.ranges[old] = (self.ranges[old][0], self.ranges.pop(new)[1])
                    break
