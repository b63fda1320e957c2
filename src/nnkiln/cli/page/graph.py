"""Lays out a model's graph as `git log --graph` does: a row for each layer, and a vertical lane
for each tensor from its producer to its last reader."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nnkiln.frontends.outline import Layer, Outline

_ROW_HEIGHT, _LANE_WIDTH = 24, 14
"""In pixels. The style sheet gives the table's rows the same height."""
_COLORS = 6


class _Row(NamedTuple):
    layer: Layer
    sources: tuple[int, ...]
    """The rows that it reads from."""
    is_port: bool


class Node(NamedTuple):
    layer: Layer
    is_port: bool
    x: int
    y: int
    color: int


class Drawing(NamedTuple):
    width: int
    height: int
    nodes: list[Node]
    edges: list[tuple[int, str]]
    """The colour and the SVG path of each."""


def lay_out(outline: Outline) -> Drawing:
    rows = _rows(outline)
    lanes, nodes = _lanes(rows), []
    for at, (row, lane) in enumerate(zip(rows, lanes, strict=True)):
        x, y = lane * _LANE_WIDTH + _LANE_WIDTH // 2, at * _ROW_HEIGHT + _ROW_HEIGHT // 2
        nodes.append(Node(row.layer, row.is_port, x, y, lane % _COLORS))
    width = (max(lanes, default=0) + 1) * _LANE_WIDTH
    return Drawing(width, len(rows) * _ROW_HEIGHT, nodes, list(_edges(rows, nodes)))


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


def _edges(rows: Sequence[_Row], nodes: Sequence[Node]) -> Iterator[tuple[int, str]]:
    """Each runs down its source's lane, and curves over to its reader within the last row."""
    for row, end in zip(rows, nodes, strict=True):
        above, bend = end.y - _ROW_HEIGHT, end.y - _ROW_HEIGHT // 2
        for start in map(nodes.__getitem__, row.sources):
            curve = f"C{start.x} {bend} {end.x} {bend} {end.x} {end.y}"
            yield start.color, f"M{start.x} {start.y}V{above}{curve}"
