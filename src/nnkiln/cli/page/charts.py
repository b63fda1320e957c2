"""Lays out the charts whose horizontal axis is the steps: the memory plan, and each step's cost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnkiln.formats.nnmp.description import Description, StepRecord

_LEFT, _WIDTH, _TOP, _BOTTOM = 90, 1000, 10, 22
"""The plot's width and its margins, in pixels."""
_MAX_TICKS = 10


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    style: str
    title: str
    step: int | None
    """The step that it links to."""


class Chart:
    def __init__(self, label: str, steps: int, maximum: int, height: int) -> None:
        self.label, self.steps = label, max(steps, 1)
        self._maximum, self._height = max(maximum, 1), height
        self.size = (_LEFT + _WIDTH + 10, _TOP + height + _BOTTOM)
        self.amount_ticks = sorted({0, self._maximum // 2, self._maximum})
        self.step_ticks = range(0, self.steps, -(-self.steps // _MAX_TICKS))
        self.boxes: list[Box] = []
        self.line = ""
        """An SVG path to draw over the boxes."""

    def x(self, step: float) -> float:
        return _LEFT + _WIDTH * step / self.steps

    def y(self, amount: float) -> float:
        return _TOP + self._height * (1 - amount / self._maximum)

    def add(
        self, steps: range, low: int, high: int, style: str, title: str, link: int | None = None
    ) -> None:
        x, y = self.x(steps.start), self.y(high)
        width, height = self.x(steps.stop) - x, max(self.y(low) - y, 1.0)
        self.boxes.append(Box(x, y, width, height, style, title, link))


def memory_plan(about: Description, occupied: Sequence[Sequence[tuple[int, int]]]) -> Chart:
    """Each buffer at its offset, over its live range. The line is the total of the live ones."""
    steps = about.steps
    chart = Chart("The memory plan", len(steps), about.arena_bytes, height=300)
    for state in (x for x in about.states if x.offset >= 0):
        end = state.offset + state.bytes
        chart.add(range(len(steps)), state.offset, end, "state", f"state {state.name}")
    for number, (live, low, high) in enumerate(_live_ranges(occupied)):
        title = f"{high - low:,} bytes at {low:,}, in steps {live[0]} to {live[-1]}"
        chart.add(live, low, high, f"c{number % 3}", title)
    chart.line = "M" + "L".join(
        f"{chart.x(at):.1f} {chart.y(step.live_bytes):.1f}H{chart.x(at + 1):.1f}"
        for at, step in enumerate(steps)
    )
    return chart


def cost(steps: Sequence[StepRecord], amounts: Sequence[int], unit: str) -> Chart:
    chart, total = Chart(f"{unit} of each step", len(steps), max(amounts), height=110), sum(amounts)
    for at, (step, amount) in enumerate(zip(steps, amounts, strict=True)):
        if amount:
            title = f"step {at}, {step.operation}: {amount:,} {unit.lower()}, {amount / total:.1%}"
            chart.add(range(at, at + 1), 0, amount, "c0", title, link=at)
    return chart


def _live_ranges(occupied: Sequence[Sequence[tuple[int, int]]]) -> Iterator[tuple[range, int, int]]:
    """For each buffer, the steps in which it is live, and where in the arena it starts and ends."""
    since: dict[tuple[int, int], int] = {}
    for at, spans in enumerate((*occupied, ())):
        yield from ((range(first, at), *span) for span, first in since.items() if span not in spans)
        since = {span: since.get(span, at) for span in spans}
