"""Where the elements of a tensor are in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from nnkiln.backend.plan.loop_nest import Buffer, Space
from nnkiln.ir.elements import Index, Load
from nnkiln.ir.sizes import Size, ceil_div, flatten, upper
from nnkiln.ir.types import TensorType

_CACHE_LINE_BYTES = 64
_PANEL = 64
_MIN_ALIGNED_ROW_LINES = 12
"""Shorter rows are not padded to whole cache lines, since that would waste too much memory."""


@dataclass(frozen=True, eq=False)
class BufferView:
    """A tensor in a buffer: `address` maps its index to a position, counted in elements."""

    buffer: Buffer
    address: Callable[[Index], Size]

    def load(self, index: Index) -> Load[Buffer]:
        return Load(self.buffer.dtype, self.buffer, self.address(index))

    def reindexed(self, old_index: Callable[[Index], Index]) -> BufferView:
        """The view whose element `i` is element `old_index(i)` of this one."""
        return BufferView(self.buffer, lambda index: self.address(old_index(index)))

    def starting_at(self, start: Index) -> BufferView:
        """The view of a box whose first element is at `start`."""
        return self.reindexed(lambda at: tuple(a + b for a, b in zip(at, start, strict=True)))


def row_major(type: TensorType, space: Space = Space.SCRATCH) -> BufferView:
    """A new buffer that holds one tensor."""
    buffer = Buffer(space, type.dtype, type.max_size, length=type.size)
    return BufferView(buffer, lambda index: flatten(index, type.shape))


def in_panels(type: TensorType, depth: int) -> BufferView:
    """A new buffer for matrices, packed as weights are: all rows of a few columns at a time.

    In a column, each `depth` rows are side by side, as a dot-product instruction takes them.
    """
    *outer, rows, columns = type.shape
    shape = (*outer, ceil_div(columns, _PANEL), ceil_div(rows, depth), _PANEL, depth)
    panels = row_major(type.with_shape(shape))
    panels.buffer.is_in_panels = True
    return panels.reindexed(
        lambda at: (*at[:-2], at[-1] // _PANEL, at[-2] // depth, at[-1] % _PANEL, at[-2] % depth)
    )


IsPlanar: TypeAlias = Callable[[TensorType], bool]
"""Says which tensors to store `in_planes`."""


def never_planar(type: TensorType) -> bool:
    return False


def in_planes(type: TensorType, space: Space = Space.SCRATCH) -> BufferView:
    """A new buffer with a row for each channel, so that vectors can run along the axis before.

    Rows are an odd number of cache lines apart, and so do not compete for the same sets.
    """
    *outer, frames, channels = type.shape
    line = _CACHE_LINE_BYTES // type.dtype.itemsize
    rows = row_major(
        type.with_shape((*outer, channels, (-(-upper(frames) // line) | 1) * line)), space
    )
    return rows.reindexed(lambda at: (*at[:-2], at[-1], at[-2]))


def with_aligned_rows(type: TensorType) -> BufferView:
    """As `row_major`, but long rows each start on a cache line."""
    length = type.shape[-1] if type.rank > 1 else 0
    line = _CACHE_LINE_BYTES // type.dtype.itemsize
    if upper(length) < _MIN_ALIGNED_ROW_LINES * line:
        return row_major(type)
    return row_major(type.with_shape((*type.shape[:-1], ceil_div(length, line) * line)))
