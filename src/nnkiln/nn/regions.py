"""Pooling over regions of interest, each of which is cut into a grid of bins.

Images are `x[batch, height, width, channels]`, and a region is a row (image, x1, y1, x2, y2).
The results are `[regions, rows of bins, columns of bins, channels]`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnkiln.ir import control, sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import I32, I64
from nnkiln.ir.values import Value, elementwise
from nnkiln.nn.fixed_point import round_away
from nnkiln.nn.indexing import as_rows, flat


class _Bins(NamedTuple):
    """The bins along one axis of an image: where each starts, and how many positions it holds."""

    starts: Value
    counts: Value

    @classmethod
    def between(cls, low: Value, high: Value, size: Size) -> _Bins:
        """The positions from `low` up to `high` that are inside an axis of `size`."""
        starts, ends = (tensor.clip(x.astype(I32), 0, size) for x in (low, high))
        return cls(starts, tensor.maximum(ends - starts, 0))

    def taps(self, size: Size) -> tuple[Value, Value]:
        """`[bins, taps]` positions, as many as the longest bin holds, and which are in their bin.

        A shorter bin repeats its last position.
        """
        longest = tensor.measure(tensor.reduce("max", self.counts), "bin", 0, sizes.upper(size))
        starts, counts = (tensor.unsqueeze(x, 1) for x in self)
        steps = tensor.iota(longest, I32)
        places = tensor.clip(starts + tensor.minimum(steps, counts - 1), 0, size - 1)
        return places, steps < counts


def for_each_box(boxes: Value, images: Value, pool: Callable[[Value, list[Value]], Value]) -> Value:
    """Stack `pool(image, [x1, y1, x2, y2])` for each box. It runs in a loop, one box at a time."""
    count = boxes.shape[0]

    def step(at: Size, _: list[Value]) -> tuple[list[Value], list[control.Part]]:
        box = tensor.select(boxes, 0, at)
        y = pool(tensor.select(images, 0, at), [tensor.select(box, 0, side) for side in range(4)])
        return [], [control.Part(tensor.unsqueeze(y, 0), 0, at, count)]

    return control.loop(count, [], step)[1][0]


def max_pool(x: Value, regions: Value, grid: Sequence[int], scale: float) -> Value:
    """Fast R-CNN's pooling. The corners are scaled and then rounded. An empty bin gives 0."""
    images, boxes = _images_and_boxes(x, regions)

    def bins(start: Value, end: Value, count: int, size: Size) -> _Bins:
        low, high = _edges(tensor.maximum(end - start + 1, 1), count)
        return _Bins.between(
            elementwise("floor", low) + start, elementwise("ceil", high) + start, size
        )

    def pool(image: Value, box: list[Value]) -> Value:
        rows = bins(box[1], box[3], grid[0], x.shape[1])
        columns = bins(box[0], box[2], grid[1], x.shape[2])
        y = tensor.reduce("max", _samples(x, image, rows, columns)[0], [2, 3])
        return tensor.where(_areas(rows, columns) > 0, y, 0)

    return for_each_box(round_away(boxes * scale), images, pool)


def position_sensitive_pool(x: Value, regions: Value, side: int, scale: float) -> Value:
    """R-FCN's pooling: each of `side * side` bins averages channels of its own.

    The channels of `x` are `[outputs, side, side]`. The corners are rounded and then scaled.
    """
    images, boxes = _images_and_boxes(x, regions)
    batch, height, width, channels = x.shape
    planes = x.reshape((batch, height, width, channels // side**2, side**2))
    planes = as_rows(tensor.move_axis(planes, -1, 1), 2)
    own_plane = tensor.iota(side**2).reshape((side, side, 1, 1))

    def bins(start: Value, end: Value, size: Size) -> _Bins:
        low, high = _edges(tensor.maximum(end - start, 0.1), side)
        return _Bins.between(
            elementwise("floor", low + start), elementwise("ceil", high + start), size
        )

    def pool(image: Value, box: list[Value]) -> Value:
        rows, columns = bins(box[1], box[3], height), bins(box[0], box[2], width)
        samples, inside = _samples(planes, image * side**2 + own_plane, rows, columns)
        sums = tensor.reduce("add", tensor.where(inside, samples, 0), [2, 3])
        return sums / tensor.maximum(_areas(rows, columns), 1).astype(x.dtype)

    low, high = tensor.split(round_away(boxes), 1, 2)
    return for_each_box(tensor.concat([low, high + 1], 1) * scale, images, pool)


def _images_and_boxes(x: Value, regions: Value) -> tuple[Value, Value]:
    """A region in an image that the batch does not have stops the run."""
    for size in x.shape[1:3]:
        tensor.require_at_most(1, size, f"{x.type} has nothing to pool")
    images, boxes = tensor.split(regions, 1, [1, 4])
    return tensor.checked_indices(flat(images).astype(I64), x.shape[0], from_end=False), boxes


def _edges(length: Value, count: int) -> tuple[Value, Value]:
    """Where each of `count` equal parts of `length` starts and ends."""
    numbers, step = tensor.iota(count).astype(length.dtype), length / count
    return numbers * step, (numbers + 1) * step


def _samples(x: Value, image: Value, rows: _Bins, columns: _Bins) -> tuple[Value, Value]:
    """`[rows, columns, taps down, taps across, channels]`, and which taps are in their bin."""
    down, is_row = (tensor.unsqueeze(part, 1, 3) for part in rows.taps(x.shape[1]))
    across, is_column = (tensor.unsqueeze(part, 0, 2) for part in columns.taps(x.shape[2]))
    places = tensor.flat_positions(x.shape[:3], [image.astype(I32), down, across])
    return tensor.take(as_rows(x, 3), places, 0), tensor.unsqueeze(is_row & is_column, -1)


def _areas(rows: _Bins, columns: _Bins) -> Value:
    return tensor.unsqueeze(rows.counts, 1, 2) * tensor.unsqueeze(columns.counts, 1)
