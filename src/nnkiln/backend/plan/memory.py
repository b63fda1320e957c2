"""The static memory plan: an offset in the arena for each buffer, shared where lifetimes allow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnkiln.backend.plan.loop_nest import Buffer, Space
from nnkiln.backend.plan.statements import Call, Repeat, Statement, children, reads, writes
from nnkiln.ir.sizes import round_up


@dataclass(frozen=True)
class MemoryPlan:
    offsets: dict[Buffer, int]
    size: int
    live_bytes: dict[Statement, int]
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
    """States come first, and stay. Then the largest buffers get the lowest free offsets.

    `shared` has the loops that run on several threads, and on how many.
    """

    def room(buffer: Buffer) -> int:
        return round_up(buffer.bytes, alignment) * copies.get(buffer, 1)

    timeline = _Timeline(statements)
    timeline.reuse_in_place()
    copies = {b: count for loop, count in shared.items() for b in timeline.make_private(loop)}
    offsets, floor = {}, 0
    for state in states:
        offsets[state], floor = floor, floor + room(state)

    taken: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for buffer, (first, last) in sorted(timeline.lives.items(), key=lambda item: -room(item[0])):
        offset = floor
        for start, end in sorted({span for tick in range(first, last + 1) for span in taken[tick]}):
            if offset + room(buffer) <= start:
                break
            offset = max(offset, end)
        offsets[buffer] = offset
        for tick in range(first, last + 1):
            taken[tick].append((offset, offset + room(buffer)))

    live = {
        statement: floor + sum(end - start for start, end in taken[tick])
        for statement, tick in timeline.ticks.items()
    }
    size = max((offset + room(buffer) for buffer, offset in offsets.items()), default=0)
    occupied = {statement: taken[tick] for statement, tick in timeline.ticks.items()}
    private = {buffer: room(buffer) // n for buffer, n in copies.items()}
    return MemoryPlan(offsets, size, live, occupied, private)


class _Timeline:
    """When each statement runs, and the first and last tick of each scratch buffer."""

    def __init__(self, statements: list[Statement]) -> None:
        self.ticks: dict[Statement, int] = {}
        self.lives: dict[Buffer, tuple[int, int]] = {}
        self._now = 0
        self._loops: dict[Repeat, tuple[int, int, list[Buffer]]] = {}
        self._visit(statements)
        # A buffer that is used both inside and outside a loop lasts through every iteration.
        for start, end, used in self._loops.values():
            for buffer in used:
                first, last = self.lives[buffer]
                if first <= start or last >= end:
                    self.lives[buffer] = (min(first, start), max(last, end))

    def _visit(self, statements: list[Statement]) -> list[Buffer]:
        used = []
        for statement in statements:
            start = self.ticks[statement] = self._now = self._now + 1
            own = [b for b in (*reads(statement), *writes(statement)) if b.space is Space.SCRATCH]
            for buffer in own:
                self.lives[buffer] = (self.lives.get(buffer, (start,))[0], start)
            own += self._visit(children(statement))
            if isinstance(statement, Repeat):
                self._now += 1
                self._loops[statement] = (start, self._now, own)
            used += own
        return used

    def make_private(self, loop: Repeat) -> list[Buffer]:
        """The buffers that live within a trip. Threads are not in step, so none shares memory."""
        start, end, used = self._loops[loop]
        inside = [b for b in dict.fromkeys(b.memory for b in used) if start < self.lives[b][0]]
        self.lives.update(dict.fromkeys(inside, (start, end)))
        return inside

    def reuse_in_place(self) -> None:
        """Let a kernel write over an operand that dies with it, which also spares the cache."""
        for statement, tick in self.ticks.items():
            if not isinstance(statement, Call):
                continue
            born = [b for b in writes(statement) if b in self.lives and self.lives[b][0] == tick]
            dying = [b for b in reads(statement) if b in self.lives and self.lives[b][1] == tick]
            for new, old in ((new, old) for new in born for old in dying if new is not old):
                if new.size <= old.size and statement.can_overwrite(old, new):
                    new.merged_into = old
                    self.lives[old] = (self.lives[old][0], self.lives.pop(new)[1])
                    break
