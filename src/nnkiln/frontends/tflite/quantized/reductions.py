"""Quantised operators that sum along axes."""

from __future__ import annotations

import numpy as np

from nnkiln.frontends.tflite.arithmetic import centred, clamp, encode, plus, ratio, scaled
from nnkiln.frontends.tflite.quantized import tables
from nnkiln.frontends.tflite.rules import Operand, Site, numbers, quantized, require_type
from nnkiln.ir import sizes, tensor
from nnkiln.ir.types import F32, F64, I8, I16, I32, I64, U8, limits
from nnkiln.ir.values import Value, constant, elementwise, lift, literal
from nnkiln.nn import fixed_point
from nnkiln.nn.fixed_point import Q31, Multiplier, shift_rounding
from nnkiln.support.errors import require


@quantized("MEAN", "SUM")
def total(x: Operand, axes: list[int], *, site: Site, keep_dims: bool = False) -> Value:
    """A mean's division by the count is merged into the requantisation multiplier."""
    out, axes = site.output, axes if x.value.rank else []
    sums = tensor.reduce("add", centred(x), axes, keep_dims)
    mantissa, exponent = map(int, Multiplier.of(ratio(x, out)))
    averaged = set(map(x.value.axis, axes)) if site.operator.name == "MEAN" else set()
    count = lift(sizes.maximum(sizes.product(x.value.shape[axis] for axis in averaged), 1), I32)
    shift = tensor.minimum(31 - elementwise("clz", count), 31 + exponent)
    shared = ((literal(mantissa, I64) << shift.astype(I64)) / count.astype(I64)).astype(I32)
    left, right = tensor.maximum(exponent - shift, 0), tensor.maximum(shift - exponent, 0)
    return encode(fixed_point.rescale_by(sums << left, shared, right), out)


@quantized("L2_NORMALIZATION")
def l2_normalization(x: Operand, *, site: Site) -> Value:
    """The output's scale is always 1/128."""
    require_type(x, I8, U8)
    value = centred(x)
    mantissa, right = fixed_point.inverse_root(tensor.reduce("add", value * value, [-1], keep=True))
    up = 7 if x.dtype == U8 else tensor.maximum(7 - right, 0)
    y = fixed_point.rescale_by(value << up, mantissa, right + up - 7)
    return clamp(plus(y, 128 * (x.dtype == U8)), x.dtype).astype(x.dtype)


@quantized("SOFTMAX")
def softmax(x: Operand, *, site: Site, beta: float) -> Value:
    """The output's range always stands for 0..1."""
    require_type(x, I8, U8, I16)
    require(beta > 0, f"its beta is {beta}")
    dtype = site.output.dtype
    require_type(site.output, x.dtype, I16)
    if x.dtype == I16:
        return _softmax_16(_below_highest(x), float(x.scale * np.float32(beta)))
    _, powers, sums = _exponentials(x, beta)
    inverse, zeros = fixed_point.reciprocal(sums)
    right = (43 - 8 * dtype.itemsize) - zeros
    y = fixed_point.rescale_by(
        powers, tensor.where(right > 31, 0, inverse), tensor.minimum(right, 31)
    )
    return clamp(plus(y, int(limits(dtype)[0])), dtype).astype(dtype)


@quantized("LOG_SOFTMAX")
def log_softmax(x: Operand) -> Value:
    """The output's range always stands for -16..0."""
    require_type(x, I8, U8)
    exponents, _, sums = _exponentials(x, 1.0)
    y = shift_rounding(exponents - fixed_point.log(sums, 12, 5), 22)
    return clamp(y + int(limits(x.dtype)[1]), x.dtype).astype(x.dtype)


def _below_highest(x: Operand) -> Value:
    return tensor.reduce("max", x.value, [-1], keep=True).astype(I32) - x.value.astype(I32)


def _exponentials(x: Operand, beta: float) -> tuple[Value, Value, Value]:
    """`x - max(x)` in Q5.26, its exponential in Q0.31, and their sum in Q12.19, from tables."""
    multiplier = Multiplier.of(min(beta * float(x.scale) * 2**26, 2**31 - 2))
    distances = constant(np.arange(256), I32)
    exponents = fixed_point.rescale(-distances, multiplier)
    counted = distances <= min(int(31 * 2.0 ** (26 - int(multiplier.exponent))), 255)
    negligible = -17 << 26
    columns = (
        tensor.where(counted, tensor.maximum(exponents, negligible), negligible),
        tensor.where(counted, Q31.exp(exponents, 5), 0),
    )
    found = _below_highest(x)
    exponents, powers = (tensor.take(constant(numbers(column)), found, 0) for column in columns)
    return exponents, powers, tensor.reduce("add", shift_rounding(powers, 12), [-1], keep=True)


def _softmax_16(distances: Value, gain: float) -> Value:
    """int16 softmax from two tables: exp over -10..0, and 1 / (1 + x) over 0..1."""
    unit = tables.Grid(2 / 65535, 0)
    exponents = clamp(scaled(-distances, gain / (10 / 65535)) + 32767, I16)
    powers = tables.interpolated(
        exponents, lambda x: np.exp(x.astype(F64)).astype(F32), tables.Grid(10 / 65535, 32767), unit
    )
    sums = tensor.reduce("add", powers, [-1], keep=True)
    zeros = elementwise("clz", sums)
    fraction = clamp(((((sums << (zeros - 1)) >> 13) + 1) >> 1) - 3 * 2**15, I16)
    inverse = tables.interpolated(
        fraction, lambda x: 1 / (1 + x), tables.Grid(1 / 65535, -32768), unit
    )
    return tensor.clip(elementwise("mul_shr", powers, inverse, 31 - zeros), 0, 32767).astype(I16)
