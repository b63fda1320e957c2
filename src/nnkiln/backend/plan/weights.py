"""Weight packing, and the layout of the parameter file.

A kernel reads its weights from first byte to last, because they are stored in the order of its
loops. That order follows from the strides of the load alone, so no op has packing code of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from nnkiln.backend.plan.loop_nest import Buffer, LoopNest, Source, Space
from nnkiln.backend.plan.tiling import Tiling
from nnkiln.ir import ops, sizes
from nnkiln.ir.elements import Load, extent
from nnkiln.ir.sizes import Size, Symbol, round_up
from nnkiln.ir.types import Array

PANEL_START = Symbol("panel_start", 0, 2**31)
PANEL_WIDTH = Symbol("panel_width", 0, 2**31)
"""The first column of the current tile, and its number of columns, in a packed load's address.

A panel is the weights of one tile's columns. The last one may be narrower than the others.
"""
SHARED_PANEL = 2
"""The width in vectors of every panel of `Shared` weights. A tile of any height can be so wide."""


@dataclass(frozen=True)
class Packing:
    """The layout `[outer, panel, inner, column, depth]`, with zeros up to whole vectors of columns.

    `outer`, `inner` and `columns` give axes of the unpacked weights, each as (extent, stride).
    The inner ones are those of the reduction.
    """

    outer: tuple[tuple[int, int], ...]
    inner: tuple[tuple[int, int], ...]
    columns: tuple[int, int]
    panel: int
    """How many columns a whole panel has."""
    lanes: int
    depth: int
    """How many neighbours along the last inner axis share a lane, for a dot-product instruction."""

    @property
    def size(self) -> int:
        return _count(self.outer) * _count(self.inner) * round_up(self.columns[0], self.lanes)

    def pack(self, data: Array, start: int) -> Array:
        flat = np.ascontiguousarray(data).reshape(-1)[start:]
        extents, strides = zip(*self.outer, *self.inner, self.columns, strict=True)
        seen = np.lib.stride_tricks.as_strided(flat, extents, [s * flat.itemsize for s in strides])
        outer, rows = _count(self.outer), _count(self.inner) // self.depth
        table = seen.reshape(outer, rows, self.depth, -1).swapaxes(2, 3)
        packed = np.zeros((outer, self.size // outer), data.dtype)
        for first in range(0, self.columns[0], self.panel):
            part = table[:, :, first : first + self.panel]
            width = round_up(part.shape[2], self.lanes)
            panel = packed[:, first * rows * self.depth :][:, : width * rows * self.depth]
            panel.reshape(outer, rows, width, self.depth)[:, :, : part.shape[2]] = part
        return packed.reshape(-1)


def _count(axes: tuple[tuple[int, int], ...]) -> int:
    return math.prod(size for size, _ in axes)


def can_pack(load: Load[Buffer], nest: LoopNest) -> bool:
    """Whether a reduction reads these weights at fixed strides, and packing won't grow them."""
    axes = sizes.symbols_in(load.address)
    return (
        load in nest.reduction_loads
        and load.buffer.space is Space.WEIGHTS
        and axes <= set(nest.all_axes)
        and all(isinstance(extent(axis), int) for axis in axes)
        and all(isinstance(sizes.stride(load.address, axis), int) for axis in axes)
        and math.prod(sizes.fixed(extent(axis)) for axis in axes) <= load.buffer.size
    )


def packed(load: Load[Buffer], tiling: Tiling) -> tuple[Packing, Size]:
    """The layout in which the tiles read a load that `can_pack`, and its address in that layout."""
    nest, lanes, used = tiling.nest, tiling.vector.lanes, sizes.symbols_in(load.address)
    along = tiling.columns if tiling.columns in used else None
    outer = [axis for axis in nest.axes if axis in used and axis is not along]
    inner = [axis for axis in nest.reduction_axes if axis in used]

    def described(axis: Symbol) -> tuple[int, int]:
        step = sizes.stride(load.address, axis)
        assert step is not None
        return sizes.fixed(extent(axis)), sizes.fixed(step)

    def position(axes: list[Symbol]) -> Size:
        return sizes.flatten([axis.size for axis in axes], list(map(extent, axes)))

    spans = tuple(map(described, outer)), _joined(map(described, inner))
    if along is None:
        return Packing(*spans, (1, 0), 1, 1, 1), position(outer + inner)
    width: Size = PANEL_WIDTH.size
    panel = tiling.panel * lanes
    packing = Packing(*spans, described(along), panel, lanes, tiling.depth)
    if reads_shared_layout(load, tiling):
        packing, width = replace(packing, lanes=panel), panel
    address = (
        position(outer) * (packing.size // _count(packing.outer))
        + PANEL_START.size * _count(packing.inner)
        + position(inner) * width
        + (along.size - PANEL_START.size) * tiling.depth
    )
    return packing, address


def _joined(axes: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    """With contiguous axes as one, so that layouts which are the same compare equal."""
    joined: list[tuple[int, int]] = []
    for size, step in axes:
        continues = joined and joined[-1][1] == size * step
        joined.append((joined.pop()[0] * size if continues else size, step))
    return tuple(joined)


def reads_shared_layout(load: Load[Buffer], tiling: Tiling) -> bool:
    """Whether the load is of `Shared` weights, with the lanes along their first axis."""
    if not (isinstance(source := load.buffer.source, ops.Shared) and tiling.columns):
        return False
    is_along = sizes.stride(load.address, tiling.columns) == source.data[0].size
    return is_along and can_pack(load, tiling.nest)


def in_shared_layout(source: ops.Shared, address: Size, lanes: int) -> tuple[Packing, Size]:
    """The layout that products give these weights, and any address in it, as a gather has one."""
    columns, depth, panel = len(source.data), source.data[0].size, SHARED_PANEL * lanes
    column, row = address // depth, address % depth
    packing = Packing((), ((depth, 1),) * (depth > 1), (columns, depth), panel, panel, 1)
    return packing, (column // panel * depth + row) * panel + column % panel


@dataclass(frozen=True)
class Block:
    """One tensor of weights in the parameter file, in one layout."""

    offset: int
    """From the start of the weights; a multiple of the target's alignment."""
    size: int
    data: Callable[[], Array]
    """Packs the block into `size` bytes. It is lazy, so that one block at a time is in memory."""


class Weights:
    """Lays out blocks one after the other, in the order in which the model first reads them."""

    def __init__(self, alignment: int) -> None:
        self.alignment, self.size = alignment, 0
        self.blocks: dict[object, Block] = {}

    def add(self, source: Source, packing: Packing | None = None, start: int = 0) -> Block:
        """The block that holds the weights in this layout; a new one if none does yet."""

        def contents() -> Array:
            data = source.evaluate()
            return packing.pack(data, start) if packing else np.ascontiguousarray(data)

        # Constants may share an array. Its id stays unique, since the block keeps it alive.
        key = (id(source.data) if isinstance(source, ops.Constant) else source, packing, start)
        if key not in self.blocks:
            type = source.infer()
            size = (packing.size if packing else type.max_size) * type.dtype.itemsize
            self.blocks[key] = Block(self.size, size, contents)
            self.size += round_up(size, self.alignment)
        return self.blocks[key]
