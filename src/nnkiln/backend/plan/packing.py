"""Weights, stored in the order in which a kernel reads them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnkiln.backend.plan.loop_nest import Buffer, LoopNest, Space
from nnkiln.ir import sizes
from nnkiln.ir.elements import Load, extent
from nnkiln.ir.sizes import Size, Symbol, round_up
from nnkiln.ir.types import Array

PANEL_START = Symbol("panel_start", 0, 2**31)
PANEL_WIDTH = Symbol("panel_width", 0, 2**31)
"""The columns of the tile at hand. The last panel may be narrower than the others."""


@dataclass(frozen=True)
class Packing:
    """`[outer, panel, inner, column, depth]`, with the columns padded with zeros to whole vectors.

    Each of `outer`, `inner` and `columns` lists axes of the source as (extent, stride).
    """

    outer: tuple[tuple[int, int], ...]
    inner: tuple[tuple[int, int], ...]
    columns: tuple[int, int]
    panel: int
    lanes: int
    depth: int
    """How many neighbours along the last inner axis share a lane."""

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
    """Whether a load of a fold reads weights by strides alone, and no element at two points."""
    axes = sizes.symbols_in(load.address)
    return (
        load.buffer.space is Space.WEIGHTS
        and axes <= set(nest.all_axes)
        and all(isinstance(extent(axis), int) for axis in axes)
        and all(isinstance(sizes.stride(load.address, axis), int) for axis in axes)
        and math.prod(sizes.fixed(extent(axis)) for axis in axes) <= load.buffer.size
    )


def packed(
    load: Load[Buffer], nest: LoopNest, along: Symbol | None, panel: int, lanes: int, depth: int
) -> tuple[Packing, Size]:
    """The layout for tiles of `panel` columns `along` an outer axis, and the load's new address."""
    assert nest.reduction is not None
    used = sizes.symbols_in(load.address)
    along = along if along in used and along in nest.axes else None
    outer = [axis for axis in nest.axes if axis in used and axis is not along]
    inner = [axis for axis in nest.reduction.axes if axis in used]

    def described(axis: Symbol) -> tuple[int, int]:
        step = sizes.stride(load.address, axis)
        assert step is not None
        return sizes.fixed(extent(axis)), sizes.fixed(step)

    def position(axes: list[Symbol]) -> Size:
        return sizes.flatten([axis.size for axis in axes], list(map(extent, axes)))

    spans = tuple(map(described, outer)), tuple(map(described, inner))
    if along is None:
        return Packing(*spans, (1, 0), 1, 1, 1), position(outer + inner)
    packing = Packing(*spans, described(along), panel, lanes, depth)
    address = (
        position(outer) * (packing.size // _count(packing.outer))
        + PANEL_START.size * _count(packing.inner)
        + position(inner) * PANEL_WIDTH.size
        + (along.size - PANEL_START.size) * depth
    )
    return packing, address
