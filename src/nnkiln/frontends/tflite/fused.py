"""Fused activations: the `fused_activation_function` option of an operator."""

from __future__ import annotations

import math

from nnkiln.frontends.tflite.file_format import ActivationFunctionType as Kind
from nnkiln.ir import tensor
from nnkiln.ir.values import Value, elementwise
from nnkiln.support.errors import require

NONE, RELU, RELU_N1_TO_1, RELU6, TANH = (
    Kind.NONE,
    Kind.RELU,
    Kind.RELU_N1_TO_1,
    Kind.RELU6,
    Kind.TANH,
)

_RANGES: dict[int, tuple[float, float]] = {
    NONE: (-math.inf, math.inf),
    RELU: (0, math.inf),
    RELU_N1_TO_1: (-1, 1),
    RELU6: (0, 6),
}


def bounds(activation: int) -> tuple[float, float]:
    require(activation in _RANGES, f"nnkiln does not implement fused activation {activation} here")
    return _RANGES[activation]


def activate(x: Value, activation: int) -> Value:
    low, high = bounds(activation)
    x = tensor.maximum(x, low) if math.isfinite(low) else x
    return tensor.minimum(x, high) if math.isfinite(high) else x


def activate_cell(x: Value, activation: int) -> Value:
    """Like `activate`, but also allows tanh, which only recurrent operators can have."""
    return elementwise("tanh", x) if activation == TANH else activate(x, activation)
