"""Weight packing, and the layout of the parameter file.

A kernel reads its weights from first byte to last, because they are stored in the order of its
loops. That order follows from the strides of the load alone, so no op has packing code of its own.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from nnkiln.backend.plan.loop_nest import Access, Buffer, LoopNest, Source, Space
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


@dataclass(frozen=True)
class Packing:
    """The layout `[outer, panel, inner, column, depth]`, with zeros up to whole vectors of columns
    and up to a whole `depth`.

    `outer`, `inner` and `columns` give axes of the unpacked weights, each as (extent, stride).
    The inner ones are those of the reduction.
    """

    outer: tuple[tuple[int, int], ...]
    inner: tuple[tuple[int, int], ...]
    columns: tuple[int, int]
    panel: int
    """How many columns a whole panel has."""
    lanes: int
    steps: tuple[int, ...] = ()
    """For a dot-product instruction, how many neighbours along each of the last inner axes share a
    lane. Together they are its `depth`."""
    interleaved: int = 1
    """How many columns take turns within their `depth`: 2 gives `a0 b0 a1 b1` for `a0 a1 b0 b1`."""
    borrows: bool = False
    """Whether each `b` is one less where its `a` is negative, so that the two bytes are the int16
    `256 * b + a`."""

    @property
    def padded_inner(self) -> list[int]:
        steps = [*[1] * len(self.inner), *self.steps][len(self.steps) :]
        return [round_up(size, step) for (size, _), step in zip(self.inner, steps, strict=True)]

    @property
    def depth(self) -> int:
        return math.prod(self.steps)

    @property
    def size(self) -> int:
        columns = round_up(self.columns[0], self.lanes * self.interleaved)
        return _count(self.outer) * math.prod(self.padded_inner) * columns

    @property
    def layout(self) -> tuple[int, ...]:
        """Equal for packings that may give the same bytes, although they are for other tiles."""
        columns = round_up(self.columns[0], self.lanes * self.interleaved)
        return _count(self.outer), columns, min(self.panel, columns), self.depth, self.interleaved

    def pack(self, data: Array, start: int) -> Array:
        flat = np.ascontiguousarray(data).reshape(-1)[start:]
        extents, strides = zip(*self.outer, *self.inner, self.columns, strict=True)
        seen = np.lib.stride_tricks.as_strided(flat, extents, [s * flat.itemsize for s in strides])
        padded = (*extents[: len(self.outer)], *self.padded_inner, extents[-1])
        if padded != extents:
            seen = np.pad(seen, [(0, new - old) for new, old in zip(padded, extents, strict=True)])
        outer, rows = _count(self.outer), math.prod(self.padded_inner) // self.depth
        table = seen.reshape(outer, rows, self.depth, -1).swapaxes(2, 3)
        packed = np.zeros((outer, self.size // outer), data.dtype)
        for first in range(0, self.columns[0], self.panel):
            part = table[:, :, first : first + self.panel]
            width = round_up(part.shape[2], self.lanes * self.interleaved)
            panel = packed[:, first * rows * self.depth :][:, : width * rows * self.depth]
            panel.reshape(outer, rows, width, self.depth)[:, :, : part.shape[2]] = part
        in_turn = packed.reshape(-1, self.interleaved, self.depth).swapaxes(1, 2)
        if self.borrows:
            in_turn[..., 1] -= in_turn[..., 0] < 0
        return in_turn.reshape(-1)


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

    spans = tuple(map(described, outer)), tuple(map(described, inner))
    if along is None:
        return Packing(*spans, (1, 0), 1, 1), position(outer + inner)
    steps = tuple(map(tiling.terms_along, inner)) if tiling.dot else ()
    width, borrows = tiling.panel * lanes, bool(tiling.dot and tiling.dot.needs_headroom)
    packing = Packing(*spans, described(along), width, lanes, steps, tiling.interleaved, borrows)
    address = (
        position(outer) * (packing.size // _count(packing.outer))
        + PANEL_START.size * math.prod(packing.padded_inner)
        + sizes.flatten([axis.size for axis in inner], packing.padded_inner) * PANEL_WIDTH.size
        + (along.size - PANEL_START.size) * tiling.depth
    )
    return packing, address


def shared_by_columns(load: Access, tiling: Tiling) -> ops.Shared | None:
    """The weights, if a product reads `Shared` ones with its lanes along their first axis."""
    if not (isinstance(source := load.buffer.source, ops.Shared) and tiling.columns):
        return None
    depth = source.depth
    row = load.address - tiling.columns.size * depth
    fits = sizes.symbols_in(row).isdisjoint(tiling.nest.axes) and sizes.upper(row) < depth
    return source if fits and isinstance(load, Load) and can_pack(load, tiling.nest) else None


def in_shared_layout(load: Access, tiling: Tiling, lanes: int) -> tuple[Packing, Size]:
    """The one layout of `Shared` weights, and the load's address in it.

    A product's tiles keep to the panels. Any other reader, such as a gather, divides to find them.
    """
    source = load.buffer.source
    assert isinstance(source, ops.Shared)
    columns, depth, panel = source.columns, source.depth, source.panel * lanes
    column, row, together = load.address // depth, load.address % depth, 1
    first: Size = column // panel * panel
    if shared_by_columns(load, tiling) and tiling.panel * tiling.vector.lanes == panel:
        first, together = PANEL_START.size, tiling.depth
    packing = Packing((), ((depth, 1),), (columns, depth), panel, panel, (together,))
    return packing, first * depth + row * panel + (column - first) * together


def identity(source: Source) -> object:
    """Constants may share an array. Its id stays unique for as long as a source is kept alive."""
    return id(source.data) if isinstance(source, ops.Constant) else source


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
        self.blocks: list[Block] = []
        self._own: dict[object, Block] = {}
        self._unclaimed: list[Block] = []
        """The blocks of earlier variants that the present one does not read yet."""
        self._layouts: dict[Block, object] = {}
        self._digest = cache(_digest)

    def start_variant(self) -> None:
        """The next weights come from another run of the passes, so equal ones are other objects."""
        self._own, self._unclaimed = {}, list(self.blocks)

    def add(self, source: Source, packing: Packing | None = None, start: int = 0) -> Block:
        """The block that holds the weights in this layout; a new one if none does yet."""

        def contents() -> Array:
            data = source.evaluate()
            return packing.pack(data, start) if packing else np.ascontiguousarray(data)

        key = (identity(source), packing, start)
        if key not in self._own:
            type = source.infer()
            size = (packing.size if packing else type.max_size) * type.dtype.itemsize
            block = Block(self.size, size, contents)
            layout = (type.dtype, size, packing and packing.layout)
            if twin := self._claim_twin(block, layout):
                block = twin
            else:
                self.blocks.append(block)
                self._layouts[block] = layout
                self.size += round_up(size, self.alignment)
            self._own[key] = block
        return self._own[key]

    def _claim_twin(self, block: Block, layout: object) -> Block | None:
        """An earlier variant's block with the same bytes.

        Each is claimed once, so weights that merely happen to be equal stay apart.
        """
        for other in self._unclaimed:
            if self._layouts[other] == layout and self._digest(other) == self._digest(block):
                self._unclaimed.remove(other)
                return other
        return None


def _digest(block: Block) -> bytes:
    data = np.ascontiguousarray(block.data()).reshape(-1)
    return hashlib.sha256(data.view(np.uint8).data).digest()
