"""Draws the steps from left to right: the memory plan, and what each costs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from nnkiln.cli.page.markup import tag
from nnkiln.formats.nnmp.description import Description, StepRecord

_LEFT, _WIDTH, _TOP, _BOTTOM = 90, 1000, 10, 22
_TICKS = 10


def memory_plan(about: Description, occupied: Sequence[Sequence[tuple[int, int]]]) -> Element:
    """Each buffer at its offset, for as long as it lives. The line is the sum of the live ones."""
    steps, chart = about.steps, _Chart(len(about.steps), about.arena_bytes, height=300)
    marks = [
        chart.box(0, len(steps), s.offset, s.offset + s.bytes, "state", f"state {s.name}")
        for s in about.states
    ]
    for number, (first, end, low, high) in enumerate(_lives(occupied)):
        title = f"{high - low:,} bytes at {low:,}, in steps {first} to {end - 1}"
        marks.append(chart.box(first, end, low, high, f"c{number % 3}", title))
    path = "M" + "L".join(
        f"{chart.x(at):.1f} {chart.y(step.live_bytes):.1f}H{chart.x(at + 1):.1f}"
        for at, step in enumerate(steps)
    )
    return chart.svg("The memory plan", (*marks, tag("path", d=path, kind="live")))


def cost(steps: Sequence[StepRecord], amounts: Sequence[int], unit: str) -> Element:
    chart, total = _Chart(len(steps), max(amounts, default=0), height=110), sum(amounts)
    marks = []
    for at, (step, amount) in enumerate(zip(steps, amounts, strict=True)):
        if amount:
            title = f"step {at}, {step.operation}: {amount:,} {unit}, {amount / total:.1%}"
            marks.append(tag("a", chart.box(at, at + 1, 0, amount, "c0", title), href=f"#step{at}"))
    return chart.svg(f"{unit} of each step", marks)


def _lives(occupied: Sequence[Sequence[tuple[int, int]]]) -> Iterator[tuple[int, int, int, int]]:
    """The first step of each span, the step after its last, and where it starts and ends."""
    since: dict[tuple[int, int], int] = {}
    for at, spans in enumerate((*occupied, ())):
        yield from ((first, at, *span) for span, first in since.items() if span not in spans)
        since = {span: since.get(span, at) for span in spans}


class _Chart:
    def __init__(self, steps: int, most: int, height: int) -> None:
        self._steps, self._most, self._height = max(steps, 1), max(most, 1), height

    def x(self, step: float) -> float:
        return _LEFT + _WIDTH * step / self._steps

    def y(self, amount: float) -> float:
        return _TOP + self._height * (1 - amount / self._most)

    def box(self, first: int, end: int, low: int, high: int, kind: str, title: str) -> Element:
        x, y = self.x(first), self.y(high)
        size = {"width": self.x(end) - x, "height": max(self.y(low) - y, 1.0)}
        return tag("rect", tag("title", title), x=x, y=y, kind=kind, **size)

    def svg(self, label: str, marks: Iterable[Element]) -> Element:
        axes = []
        for amount in sorted({0, self._most // 2, self._most}):
            y = self.y(amount)
            axes.append(tag("line", x1=_LEFT, x2=_LEFT + _WIDTH, y1=y, y2=y))
            axes.append(tag("text", f"{amount:,}", x=_LEFT - 6, y=y + 4, text_anchor="end"))
        for step in range(0, self._steps, -(-self._steps // _TICKS)):
            x, y = self.x(step + 0.5), self.y(0) + 16
            axes.append(tag("text", f"step {step}", x=x, y=y, text_anchor="middle"))
        box = f"0 0 {_LEFT + _WIDTH + 10} {_TOP + self._height + _BOTTOM}"
        return tag("svg", *axes, *marks, viewBox=box, kind="chart", role="img", aria_label=label)
