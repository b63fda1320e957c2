"""Axis dependence: which part of each operand a slice of a result reads. Tiling relies on it."""

from __future__ import annotations

from nnkiln.ir import ops
from nnkiln.ir.ops.base import Reach
from nnkiln.ir.sizes import Size
from nnkiln.ir.values import Value, types_of


def reaches_of(value: Value, axis: int) -> list[Reach | None] | None:
    """None if the value cannot be computed in slices along `axis`."""
    return value.op.reaches(axis, *types_of(value.args))


def span_read(reach: Reach, start: Size, count: Size) -> tuple[Size, Size]:
    """The start and the length of the operand's slice that this slice of the result reads."""
    return start * reach.stride, (count - 1) * reach.stride + reach.span


def is_row_wise(value: Value, rows: Value) -> bool:
    """Whether `value` can be computed row by row, and has the shape of `rows` or of a column."""
    is_alike = value.shape in (rows.shape, (*rows.shape[:-1], 1))
    is_alike = is_alike and isinstance(value.op, ops.Elementwise | ops.Anchor)
    return is_alike and reaches_of(value, value.rank - 2) is not None
