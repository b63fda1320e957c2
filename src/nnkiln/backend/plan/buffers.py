"""Where the elements of a tensor are in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from nnkiln.backend.plan.loop_nest import Buffer, Space
from nnkiln.ir.elements import Index, Load
from nnkiln.ir.sizes import Size, ceil_div, flatten, upper
from nnkiln.ir.types import TensorType

_LINE_BYTES, _LONG_ROW_LINES = 64, 12


@dataclass(frozen=True, eq=False)
class BufferView:
    """Where each element of a tensor is."""

    buffer: Buffer
    address: Callable[[Index], Size]

    def load(self, index: Index) -> Load[Buffer]:
        return Load(self.buffer.dtype, self.buffer, self.address(index))

    def seen_through(self, outer_index: Callable[[Index], Index]) -> BufferView:
        return BufferView(self.buffer, lambda index: self.address(outer_index(index)))

    def from_corner(self, start: Index) -> BufferView:
        return self.seen_through(lambda at: tuple(a + b for a, b in zip(at, start, strict=True)))


def row_major(type: TensorType, space: Space = Space.SCRATCH, name: str = "") -> BufferView:
    """A new buffer that holds one tensor."""
    buffer = Buffer(space, type.dtype, type.max_size, name)
    return BufferView(buffer, lambda index: flatten(index, type.shape))


def with_aligned_rows(type: TensorType) -> BufferView:
    """As `row_major`, but long rows each start on a cache line."""
    length, line = type.shape[-1] if type.rank > 1 else 0, _LINE_BYTES // type.dtype.itemsize
    if upper(length) < _LONG_ROW_LINES * line:
        return row_major(type)
    return row_major(type.with_shape((*type.shape[:-1], ceil_div(length, line) * line)))
