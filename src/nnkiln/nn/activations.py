"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnkiln.ir import tensor
from nnkiln.ir.composites import Softmax
from nnkiln.ir.values import Liftable, Value, apply, elementwise


def sigmoid(x: Value) -> Value:
    return elementwise("sigmoid", x)


def tanh(x: Value) -> Value:
    return elementwise("tanh", x)


def relu(x: Value) -> Value:
    return tensor.maximum(x, 0)


def leaky_relu(x: Value, slope: Liftable) -> Value:
    """With a tensor of slopes, this is PReLU."""
    return tensor.where(x < 0, x * slope, x)


def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return tensor.where(x < 0, alpha * (elementwise("exp", x) - 1), x)


def hard_sigmoid(x: Value, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    return tensor.clip(x * slope + offset, 0, 1)


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x)


def softplus(x: Value) -> Value:
    return relu(x) + elementwise("log1p", elementwise("exp", -elementwise("abs", x)))


def gelu(x: Value, *, approximate: bool = False) -> Value:
    if approximate:  # (1 + tanh(u)) / 2 equals sigmoid(2 u), which has no cancellation for u < 0
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * (x * x * x)))
    return 0.5 * x * (1 + elementwise("erf", x * math.sqrt(0.5)))


def softmax(x: Value, axis: int) -> Value:
    return apply(Softmax(x.axis(axis)), x)


def log_softmax(x: Value, axis: int) -> Value:
    x = x - tensor.reduce("greatest", x, [axis], keep=True)
    return x - log_sum_exp(x, [axis])


def log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    """`log(sum(exp(x)))` over `axes`, which are kept. The caller ensures that exp cannot overflow.

    Terms that are exactly 1 are counted separately, so that `log1p` keeps the small terms' bits.
    """
    ones = tensor.reduce("add", tensor.equal(x, 0).astype(x.dtype), axes, keep=True)
    others = tensor.where(elementwise("ne", x, 0), elementwise("exp", x), 0)
    rest = tensor.reduce("add", others, axes, keep=True)
    return tensor.where(ones > 0, elementwise("log1p", rest + (ones - 1)), elementwise("log", rest))
