"""Draws a model's graph: a row for each layer, and a lane for each tensor that is on its way."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from nnkiln.cli.page.markup import bar, tag
from nnkiln.cli.report import tensors
from nnkiln.formats.nnmp.description import StepRecord
from nnkiln.frontends.outline import Layer, Outline

_ROW, _LANE = 24, 14
"""In pixels. The style sheet gives a row this height."""
_COLOURS = 6


@dataclass(frozen=True)
class _Row:
    layer: Layer
    sources: tuple[int, ...]
    is_port: bool


def graph(outline: Outline, steps: Sequence[StepRecord]) -> Element:
    rows = _rows(outline)
    lanes, steps_of = _lanes(rows), defaultdict(list)
    for number, step in enumerate(steps):
        for name in step.layers:
            steps_of[name].append(number)
    macs = {name: sum(steps[at].macs for at in numbers) for name, numbers in steps_of.items()}
    most = max(macs.values(), default=0) or 1

    def cells(row: _Row) -> Iterator[Element]:
        name, numbers = row.layer.name, [] if row.is_port else steps_of[row.layer.name]
        yield tag("td", row.layer.operator, kind="port" if row.is_port else "operator")
        yield tag("td", tag("div", name), title=ascii(name)[1:-1])
        if numbers:
            more = f" and {len(numbers) - 1} more" * (len(numbers) > 1)
            yield tag("td", tag("a", f"step {numbers[0]}", href=f"#step{numbers[0]}"), more)
            yield tag("td", tensors(steps[numbers[-1]].results))
            yield tag("td", bar(macs[name] / most))

    size = {"width": (max(lanes, default=0) + 1) * _LANE, "height": len(rows) * _ROW}
    drawing = tag("svg", *_marks(rows, lanes), role="img", aria_label="The graph", **size)
    table = tag("table", *(tag("tr", *cells(row)) for row in rows))
    return tag("div", drawing, table, kind="graph")


def _rows(outline: Outline) -> list[_Row]:
    """Layers that compute nothing but weights are left out."""
    inputs = [Layer(port.name, "input", (), (port.name,)) for port in outline.inputs]
    outputs = [Layer(port.name, "output", (port.name,), ()) for port in outline.outputs]
    rows: list[_Row] = []
    writers: dict[str, int] = {}
    for layers, is_port in ((inputs, True), (outline.layers, False), (outputs, True)):
        for layer in layers:
            sources = tuple(dict.fromkeys(writers[x] for x in layer.reads if x in writers))
            if sources or is_port:
                writers |= dict.fromkeys(layer.writes, len(rows))
                rows.append(_Row(layer, sources, is_port))
    return rows


def _lanes(rows: Sequence[_Row]) -> list[int]:
    """Each row takes the leftmost free lane, and keeps it until its last reader."""
    last_reader = {source: at for at, row in enumerate(rows) for source in row.sources}
    lanes: list[int] = []
    free = list(range(len(rows)))
    for at, row in enumerate(rows):
        for source in row.sources:
            if last_reader[source] == at:
                heapq.heappush(free, lanes[source])
        lanes.append(heapq.heappop(free) if at in last_reader else free[0])
    return lanes


def _marks(rows: Sequence[_Row], lanes: Sequence[int]) -> Iterator[Element]:
    points = [(lane * _LANE + _LANE // 2, at * _ROW + _ROW // 2) for at, lane in enumerate(lanes)]
    for row, (x, y) in zip(rows, points, strict=True):
        for source in row.sources:
            (left, top), bend = points[source], y - _ROW // 2
            path = f"M{left} {top}V{y - _ROW}C{left} {bend} {x} {bend} {x} {y}"
            yield tag("path", d=path, kind=f"c{lanes[source] % _COLOURS}")
    for row, lane, (x, y) in zip(rows, lanes, points, strict=True):
        yield tag("circle", cx=x, cy=y, r=4, kind=f"c{lane % _COLOURS}{' port' * row.is_port}")
