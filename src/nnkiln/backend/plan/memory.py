"""The static memory plan: an offset in the arena for each buffer, shared where lifetimes allow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product

from nnkiln.backend.plan.loop_nest import Buffer, Space
from nnkiln.backend.plan.overlap import head_start
from nnkiln.backend.plan.statements import (
    Call,
    Repeat,
    Statement,
    children,
    flattened,
    reads,
    writes,
)
from nnkiln.ir.sizes import round_up

_MAX_RETRIES, _MAX_PLACEMENTS = 32, 5_000
"""How many other orders a tight plan tries, and how many buffers it may place in all."""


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
    inputs: Mapping[Buffer, int | None] | None = None,
    is_tight: bool = False,
) -> MemoryPlan:
    """States go at the start of the arena. Scratch buffers follow, greedily by size: each takes
    the lowest offset that is free for all of its live range.

    `shared` has the loops whose iterations run in parallel, each with its number of threads.
    `inputs` get a place in which the caller may put them before the first statement: at the given
    offset, if they have one. A plan that `is_tight` lets the results of loops overlap their
    operands, and tries other orders too.
    """

    def footprint(buffer: Buffer) -> int:
        return round_up(buffer.bytes, alignment) * copies.get(buffer, 1)

    inputs = inputs or {}
    timeline = _Timeline(statements, inputs)
    timeline.reuse_in_place()
    copies = {b: count for loop, count in shared.items() for b in timeline.make_private(loop)}
    offsets, floor = {}, 0
    for state in states:
        offsets[state], floor = floor, floor + footprint(state)

    clearances = {
        (result, operand): round_up(head_start(loop, operand, result), alignment)
        for loop, operand, result in (timeline.handovers() if is_tight else ())
        if operand not in copies and shared.keys().isdisjoint(flattened([loop]))
    }
    pinned = {buffer: offset - floor for buffer, offset in inputs.items() if offset is not None}
    sizes = {buffer: footprint(buffer) for buffer in timeline.ranges}
    packer = _Packer(timeline.ranges, sizes, clearances, pinned)
    placed = packer.tightest() if is_tight else packer.placed(packer.by_size)
    offsets |= {buffer: floor + offset for buffer, offset in placed.items()}

    taken: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for buffer in placed:
        for tick in packer.ticks(buffer):
            taken[tick].append((offsets[buffer], offsets[buffer] + footprint(buffer)))
    occupied = {statement: taken[tick] for statement, tick in timeline.ticks.items()}
    live = {statement: floor + _covered(spans) for statement, spans in occupied.items()}
    private = {buffer: footprint(buffer) // n for buffer, n in copies.items()}
    return MemoryPlan(offsets, floor + packer.height(placed), live, occupied, private)


def _covered(spans: Iterable[tuple[int, int]]) -> int:
    total = reached = 0
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


@dataclass(frozen=True)
class _Packer:
    """Gives offsets to buffers with known live ranges, which is dynamic storage allocation."""

    ranges: Mapping[Buffer, tuple[int, int]]
    sizes: Mapping[Buffer, int]
    clearances: Mapping[tuple[Buffer, Buffer], int]
    """How far above one buffer another has to start, where that is less than its size."""
    pinned: Mapping[Buffer, int]
    """The offsets that are decided already."""

    @property
    def by_size(self) -> list[Buffer]:
        return sorted(self.ranges, key=lambda buffer: -self.sizes[buffer])

    def ticks(self, buffer: Buffer) -> range:
        return range(self.ranges[buffer][0], self.ranges[buffer][1] + 1)

    def height(self, offsets: Mapping[Buffer, int]) -> int:
        return max((offset + self.sizes[buffer] for buffer, offset in offsets.items()), default=0)

    def placed(self, order: Iterable[Buffer]) -> dict[Buffer, int]:
        """Each buffer in turn takes the lowest offset that keeps it clear of those before it."""

        def clearance(low: Buffer, high: Buffer) -> int:
            return self.clearances.get((low, high), self.sizes[low])

        offsets, live = dict[Buffer, int](), defaultdict[int, list[Buffer]](list)
        for buffer in dict.fromkeys((*self.pinned, *order)):
            others = {other for tick in self.ticks(buffer) for other in live[tick]}
            barred = (
                (offsets[x] - clearance(buffer, x), offsets[x] + clearance(x, buffer))
                for x in others
            )
            offset = 0
            for after, before in sorted(barred):
                if offset <= after:
                    break
                offset = max(offset, before)
            offsets[buffer] = self.pinned.get(buffer, offset)
            for tick in self.ticks(buffer):
                live[tick].append(buffer)
        return offsets

    def tightest(self) -> dict[Buffer, int]:
        # A result lies below the operand that it overlaps, so one order has the later ones first.
        pairs = (pair for pair, gap in self.clearances.items() if gap < self.sizes[pair[0]])
        stacked = sorted(dict.fromkeys(chain(*pairs)), key=lambda buffer: -self.ranges[buffer][0])
        orders = dict.fromkeys(tuple(dict.fromkeys((*x, *self.by_size))) for x in ((), stacked))
        return min(chain(*map(self._retried, orders)), key=self.height)

    def _retried(self, order: Sequence[Buffer]) -> Iterator[dict[Buffer, int]]:
        """Squeaky-wheel search: the buffer that ends highest goes first in the next try."""
        for _ in range(min(_MAX_RETRIES, _MAX_PLACEMENTS // max(len(order), 1)) + 1):
            yield (offsets := self.placed(order))
            highest = sorted(order, key=lambda buffer: offsets[buffer] + self.sizes[buffer])[-1:]
            order = list(dict.fromkeys((*highest, *order)))


class _Timeline:
    """Numbers the statements with ticks. A buffer's live range is its first and its last tick."""

    def __init__(self, statements: list[Statement], inputs: Iterable[Buffer]) -> None:
        self.ticks: dict[Statement, int] = {}
        self.ranges: dict[Buffer, tuple[int, int]] = dict.fromkeys(inputs, (0, 0))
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
            touched = (*reads(statement), *writes(statement))
            own = [b for b in touched if b.space is Space.SCRATCH or b in self.ranges]
            for buffer in own:
                self.ranges[buffer] = (self.ranges.get(buffer, (start,))[0], start)
            own += self._visit(children(statement))
            if isinstance(statement, Repeat):
                self._now += 1
                self._loops[statement] = (start, self._now, own)
            used += own
        return used

    def handovers(self) -> Iterator[tuple[Repeat, Buffer, Buffer]]:
        """Each loop with a buffer that it is the last to use, and one that it is the first to."""
        for loop, (start, end, used) in self._loops.items():
            lives = {x.memory: self.ranges[x.memory] for x in used}
            operands = (x for x, (first, last) in lives.items() if first < start and last == end)
            results = (x for x, (first, last) in lives.items() if first == start and last > end)
            yield from ((loop, *pair) for pair in product(operands, results))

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
            # Never an input, which the caller is free to keep outside the arena.
            scratch = (b for b in reads(statement) if b.space is Space.SCRATCH)
            operands = [b for b in scratch if self.ranges[b][1] == tick]
            for new, old in product(results, operands):
                if new is not old and new.size <= old.size and statement.can_overwrite(old, new):
                    new.merged_into = old
                    self.ranges[old] = (self.ranges[old][0], self.ranges.pop(new)[1])
                    break
