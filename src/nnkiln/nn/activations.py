"""Activation functions."""

from __future__ import annotations

import math

from nnkiln.ir import tensor
from nnkiln.ir.composites import LogSoftmax, Softmax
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
    return apply(LogSoftmax(x.axis(axis)), x)
