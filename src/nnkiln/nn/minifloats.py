"""Rounding to bfloat16 and to floats of 8 or 4 bits. The results are float32."""

from __future__ import annotations

import math

from nnkiln.ir import ops, tensor
from nnkiln.ir.ops.minifloats import F32_MANTISSA
from nnkiln.ir.types import F32, I32
from nnkiln.ir.values import Value, apply, elementwise


def rounded(x: Value, format: ops.Minifloat, saturates: bool = False) -> Value:
    """The nearest number of `format`, with ties to even.

    One beyond its range becomes the largest if it `saturates`, and else infinity or NaN.
    """
    if x.op == ops.Widen(format) and not saturates:
        return x
    x = x.astype(F32)
    if format == ops.BFLOAT16:
        return apply(ops.Widen(format), elementwise("round_bf16", x))
    largest = float(format.levels[format.top])
    size = tensor.minimum(elementwise("abs", x), 2 * largest)
    # The step between neighbours is the power of 2 below the size, less the mantissa's bits.
    exponent_field = apply(ops.Bitcast(I32), size) & (0xFF << F32_MANTISSA)
    power = tensor.maximum(apply(ops.Bitcast(F32), exponent_field), 2.0 ** (1 - format.bias))
    step = power * 2.0**-format.mantissa
    size = elementwise("rint", size / step) * step
    beyond = math.inf if format.specials == "ieee" else math.nan
    beyond = largest if saturates or not format.specials else beyond
    size = tensor.where(size > largest, beyond, size)
    return tensor.where(x < 0, -size, size)
