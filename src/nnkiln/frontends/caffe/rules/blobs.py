"""Caffe's conventions for a blob: `[batch, channels, *space]`, or a matrix split at an axis."""

from __future__ import annotations

from nnkiln.ir.sizes import Size, product
from nnkiln.ir.values import Value, aligned
from nnkiln.support.errors import require


def channels(x: Value) -> Size:
    return x.shape[1] if x.rank > 1 else 1


def flattened(x: Value, axis: int) -> Value:
    """`x` with the axes from `axis` on merged into one."""
    axis = x.axis(axis)
    return x.reshape((*x.shape[:axis], product(x.shape[axis:])))


def at_axis(operand: Value, x: Value, axis: int = 1) -> Value:
    """Caffe's broadcasting: reshape `operand` to line up with the axes of `x` from `axis` on."""
    if operand.type.size == 1 and operand.rank <= 1:
        return operand.reshape(())
    axis = x.axis(axis)
    rest = x.rank - axis - operand.rank
    require(rest >= 0, f"{operand.type} does not fit {x.type} from axis {axis}")
    return aligned(operand.reshape(operand.shape + (1,) * rest), x.shape)
