"""Operations that follow one axis in order."""

from __future__ import annotations

from nnkiln.ir import tensor
from nnkiln.ir.scalars import identity
from nnkiln.ir.types import replaced
from nnkiln.ir.values import Value
from nnkiln.support.errors import require


def cumulative(function: str, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    """Cumulative sums or products. An `exclusive` scan leaves out each position's own element."""
    if reverse:
        return tensor.flip(cumulative(function, tensor.flip(x, axis), axis, exclusive, False), axis)
    if exclusive:
        axis, none, start = x.axis(axis), (0,) * x.rank, identity(function, x.dtype)
        x = tensor.pad(x, replaced(none, axis, 1), replaced(none, axis, -1), start)
    return tensor.cumulate(function, x, axis)


def reverse(x: Value, lengths: Value, batch_axis: int, time_axis: int) -> Value:
    """Reverse the first `lengths[b]` steps of sequence `b`. A length out of range fails the run."""
    require(x.axis(time_axis) != x.axis(batch_axis), "the sequence and the batch are one axis")
    lengths = tensor.checked_indices(lengths, x.shape[time_axis] + 1, from_end=False)
    lengths = lengths.reshape(tensor.positions(x, batch_axis).shape)
    times = tensor.positions(x, time_axis)
    sources = tensor.where(times < lengths, lengths - 1 - times, times)
    return tensor.take_along(x, tensor.broadcast_to(sources, x.shape), time_axis)
