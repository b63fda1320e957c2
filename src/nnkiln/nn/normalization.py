"""Normalisation. Statistics and parameters broadcast against `x` as they are given."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from nnkiln.ir import sizes, tensor
from nnkiln.ir.values import Liftable, Value, elementwise
from nnkiln.nn import windows
from nnkiln.support.errors import require


def rsqrt(x: Value) -> Value:
    return 1 / elementwise("sqrt", x)


def lp_norm(x: Value, p: int, total: Callable[[Value], Value]) -> Value:
    """The Lp norm. `total` does the summing, over axes or over a pooling window."""
    if p == 1:
        return total(elementwise("abs", x))
    if p == 2:
        return elementwise("sqrt", total(x * x))
    powers = elementwise("pow", elementwise("abs", x), p)
    return elementwise("pow", total(powers), 1 / p if p else math.inf)


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean and the variance. The axes stay, with size 1."""
    mean = tensor.mean(x, axes, keep=True)
    centred = x - mean
    return mean, tensor.mean(centred * centred, axes, keep=True)


def affine(x: Value, scale: Value | None = None, bias: Value | None = None) -> Value:
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


def layer_norm(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """Normalise to mean 0 and variance 1 over `axes`. Instance and group norms use this too."""
    return rms_norm(x - tensor.mean(x, axes, keep=True), axes, epsilon)


def rms_norm(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return x * rsqrt(tensor.mean(x * x, axes, keep=True) + epsilon)


def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    epsilon: float,
    scale: Value | None = None,
    bias: Value | None = None,
) -> Value:
    """Written as `x * factor + shift`, so that the rest is constant-folded on the parameters."""
    factor = affine(rsqrt(variance + epsilon), scale).astype(x.dtype)
    shift = -(mean.astype(x.dtype) * factor)
    return x * factor + (shift if bias is None else shift + bias.astype(x.dtype))


def local_response_norm(
    x: Value, axis: int, reach: tuple[int, int], alpha: Liftable, beta: float, bias: float
) -> Value:
    """`x / (bias + alpha * s) ** beta`, where `s` sums the squares within `reach` on `axis`.

    `reach` is how many neighbours count before an element and after it.
    """
    require(min(reach) >= 0, "a local response needs a window of at least 1")
    squares = tensor.move_axis(x * x, axis, -1)
    rows = squares.reshape((sizes.product(squares.shape[:-1]), squares.shape[-1], 1))
    sums = windows.sum_pool(rows, [sum(reach) + 1], [1], [1], [reach]).reshape(squares.shape)
    base = bias + tensor.move_axis(sums, -1, axis) * alpha
    return x * elementwise("pow", base, -beta)
