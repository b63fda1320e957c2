"""Convolution and pooling with padding, over `x[batch, *space, channels]`.

Weights are `w[*window, channels / groups, filters]`. Pads are a (before, after) pair for each
spatial axis; each format works out its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.composites import ConvTranspose
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import DType, limits
from nnkiln.ir.values import Liftable, Value, apply
from nnkiln.support.errors import require

Pads: TypeAlias = Sequence[tuple[Size, Size]]
Steps: TypeAlias = Sequence[int]


def channels_last(x: Value) -> Value:
    return tensor.move_axis(x, 1, -1)


def channels_first(x: Value) -> Value:
    return tensor.move_axis(x, -1, 1)


def same_pads(
    x: Value, window: Sequence[Size], strides: Steps, dilations: Steps, odd_first: bool = False
) -> Pads:
    """SAME padding, for `ceil(size / stride)` outputs. An odd pad goes last unless `odd_first`."""
    ops.Conv(tuple(strides), tuple(dilations)).check_window(x.rank, tuple(window))
    pads = []
    for n, k, s, d in zip(x.shape[1:-1], window, strides, dilations, strict=True):
        amount = sizes.maximum((k - 1) * d - (n - 1) % s, 0)
        less, more = amount // 2, amount - amount // 2
        pads.append((more, less) if odd_first else (less, more))
    return pads


def pad_space(x: Value, pads: Pads, fill: Liftable = 0) -> Value:
    require(len(pads) == x.rank - 2, f"{len(pads)} pairs of pads do not fit {x.type}")
    return tensor.pad(x, (0, *(p[0] for p in pads), 0), (0, *(p[1] for p in pads), 0), fill)


def fitting(op: ops.Conv | ops.Pool, padded: Value, window: Sequence[Size]) -> Value:
    """Check that the window fits into `padded` at least once, and return `padded`.

    Runtimes disagree on a larger window: some refuse it, some give one position, some none.
    """
    op.check_window(padded.rank, tuple(window))
    for size, taps, dilation in zip(padded.shape[1:-1], window, op.dilations, strict=True):
        span = (taps - 1) * dilation + 1
        message = f"a window of {span} exceeds the padded size {size}, and leaves nothing"
        tensor.require_at_most(span, size, message)
    return padded


def conv(
    x: Value,
    w: Value,
    strides: Steps,
    dilations: Steps,
    pads: Pads,
    groups: int = 1,
    dtype: DType | None = None,
) -> Value:
    op = ops.Conv(tuple(strides), tuple(dilations), groups, dtype)
    return apply(op, fitting(op, pad_space(x, pads), w.shape[:-2]), w)


def conv_transpose(
    x: Value,
    w: Value,
    strides: Steps,
    dilations: Steps,
    crops: Pads,
    groups: int = 1,
    dtype: DType | None = None,
) -> Value:
    """`crops` are removed from the ends of the full result. A negative crop pads with zeros."""
    whole = apply(ConvTranspose(tuple(strides), tuple(dilations), groups, dtype), x, w)
    for size, (before, after) in zip(whole.shape[1:-1], crops, strict=False):
        message = f"its padding of {before} and {after} leaves nothing of a result of size {size}"
        tensor.require_at_most(before + after + 1, size, message)
    return pad_space(whole, [(-before, -after) for before, after in crops])


def max_pool(x: Value, window: Steps, strides: Steps, dilations: Steps, pads: Pads) -> Value:
    pool = ops.Pool(tuple(strides), tuple(dilations), "max", tuple(window))
    return apply(pool, fitting(pool, pad_space(x, pads, limits(x.dtype)[0]), window))


def sum_pool(x: Value, window: Steps, strides: Steps, dilations: Steps, pads: Pads) -> Value:
    pool = ops.Pool(tuple(strides), tuple(dilations), "add", tuple(window))
    return apply(pool, fitting(pool, pad_space(x, pads), window))


def average_pool(
    x: Value,
    window: Steps,
    strides: Steps,
    dilations: Steps,
    pads: Pads,
    counted: Pads | None = None,
) -> Value:
    """`counted` is the part of `pads` that the divisor includes; by default, none of it."""
    sums = sum_pool(x, window, strides, dilations, pads)
    counted = counted or [(0, 0)] * len(pads)
    ignored = [(a - c, b - d) for (a, b), (c, d) in zip(pads, counted, strict=True)]
    if all(pair == (0, 0) for pair in ignored):
        return sums / sizes.product(window)
    space = (n + a + b for n, (a, b) in zip(x.shape[1:-1], counted, strict=True))
    ones = tensor.full((1, *space, 1), 1, x.dtype)
    return sums / sum_pool(ones, window, strides, dilations, ignored)
