"""Fused activations: the `fused_activation_function` option of an operator."""

from __future__ import annotations

import math

from nnkiln.frontends.tflite.file_format import ActivationFunctionType as Kind
from nnkiln.ir import tensor
from nnkiln.ir.values import Value
from nnkiln.support.errors import require

NONE, TANH = Kind.NONE, Kind.TANH

_RANGES: dict[int, tuple[float, float]] = {
    NONE: (-math.inf, math.inf),
    Kind.RELU: (0, math.inf),
    Kind.RELU_N1_TO_1: (-1, 1),
    Kind.RELU6: (0, 6),
}


def bounds(activation: int) -> tuple[float, float]:
    require(activation in _RANGES, f"nnkiln does not implement fused activation {activation} here")
    return _RANGES[activation]


def activate(x: Value, activation: int) -> Value:
    low, high = bounds(activation)
    x = tensor.maximum(x, low) if math.isfinite(low) else x
    return tensor.minimum(x, high) if math.isfinite(high) else x
