"""Elementwise functions of one quantised tensor. For 8 bits, most become a lookup table."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nnkiln.frontends.tflite.arithmetic import (
    centred,
    check_radicand,
    clamp,
    elements_between,
    encode,
    output_range,
    plus,
    ratio,
    real_values,
    scaled,
    tabulated,
)
from nnkiln.frontends.tflite.quantized import tables
from nnkiln.frontends.tflite.rules import Operand, Site, numbers, quantized, require_type
from nnkiln.frontends.tflite.schema import Encoding
from nnkiln.ir import tensor
from nnkiln.ir.types import F32, F64, I8, I16, I32, U8, limits
from nnkiln.ir.values import Value, constant, elementwise
from nnkiln.nn import fixed_point, normalization
from nnkiln.nn.fixed_point import Q15, Q31, Multiplier, round_array, round_away, shift_rounding
from nnkiln.support.errors import require

_RECTIFIERS = {
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


@quantized(*_RECTIFIERS)
def rectify(x: Operand, *, site: Site) -> Value:
    out = site.output
    low, high = elements_between(out, _RECTIFIERS[site.operator.name])
    if site.is_micro and site.operator.name == "RELU6":  # tflite-micro's RELU6 does not rescale
        six = x.zero_point + round_array(np.float32(6) / x.scale)
        return tensor.clip(x.value, x.zero_point, int(min(six, limits(x.dtype)[1])))
    y = centred(x) if x.scale == out.scale else scaled(centred(x), ratio(x, out))
    return tensor.clip(plus(y, out.zero_point), low, high).astype(out.dtype)


@quantized("LEAKY_RELU")
def leaky_relu(x: Operand, *, site: Site, alpha: float = 0.0) -> Value:
    out, value = site.output, centred(x)
    negative = scaled(value, float(x.scale) * alpha / float(out.scale))
    return encode(tensor.where(value < 0, negative, scaled(value, ratio(x, out))), out)


@quantized("ABS")
def absolute(x: Operand, *, site: Site) -> Value:
    return encode(scaled(elementwise("abs", centred(x)), ratio(x, site.output)), site.output)


@quantized("HARD_SWISH")
def hard_swish(x: Operand, *, site: Site) -> Value:
    """In 16-bit fixed point: the input at the output's scale, times a ramp from 0 to 1."""
    require_type(x, I8, U8)
    out, fine_scale = site.output, x.scale / 128

    def narrowed(real: np.float32) -> tuple[int, int]:
        mantissa, exponent = map(int, Multiplier.of(real))
        return min((mantissa + 2**15) >> 16, Q15.one), exponent

    def function(x: Operand) -> Value:
        fine = centred(x) << 7
        mantissa, exponent = narrowed(fine_scale / np.float32(3 / 32768))
        ramp = Q15.times(Q15.shift_up(fine, min(max(exponent - 1, 0), 15)), mantissa)
        ramp = Q15.shift_up(ramp, 1) if exponent > 0 else shift_rounding(ramp, -exponent)
        mantissa, exponent = narrowed(fine_scale / out.scale)
        require(exponent <= 0, "its output's scale is too fine for its input's")
        y = ((ramp + 2**15) >> 1) * Q15.times(fine, mantissa) / 2**15
        return encode(shift_rounding(y, -exponent), out)

    return tabulated(x, function)


@quantized("LOGISTIC", "TANH")
def squash(x: Operand, *, site: Site) -> Value:
    out, is_tanh = site.output, site.operator.name == "TANH"
    if x.dtype == I16:
        require_type(out, I16)
        return (tables.tanh if is_tanh else tables.sigmoid)(_in_thirds(x, is_tanh)).astype(I16)
    if not (site.is_micro and x.dtype == out.dtype == I8):
        curve = partial(_libm, "tanh") if is_tanh else lambda x: 1 / (1 + _libm("exp", -x))
        return _through_floats(x, curve, out)

    def function(x: Operand) -> Value:
        """tflite-micro's kernel, in Q4.27. The format fixes the output's scale and zero point."""
        value, multiplier = centred(x), Multiplier.of(float(x.scale) * 2**27)
        radius = math.floor(15 * 2.0 ** (27 - int(multiplier.exponent)))
        argument = fixed_point.rescale(value, multiplier)
        if is_tanh:
            y = shift_rounding(Q31.tanh(argument, 4), 24)
        else:
            y = shift_rounding(Q31.sigmoid(argument, 4), 23) - 128
        y = tensor.where(value <= -radius, -128, tensor.where(value >= radius, 127, y))
        return clamp(y, I8).astype(I8)

    return tabulated(x, function)


def _in_thirds(x: Operand, is_tanh: bool) -> Value:
    """Rescale `x` to the steps of 1 / (3 * 4096) that the sigmoid and tanh tables take."""
    power = math.log2(x.scale) + 12
    if abs(power - round(power)) < 1e-3 and round(power) in (0, is_tanh):
        return centred(x) * (3 << round(power))
    gain, shift = float(x.scale) * 3 * 4096, 0
    require(gain < 2**16, f"the scale {x.scale} is too coarse for 16 bits")
    while gain <= 32767 / 2 and shift <= 30:
        gain, shift = gain * 2, shift + 1
    return (centred(x) * int(gain) + (1 << shift >> 1)) >> shift


@quantized("EXP")
def exp(x: Operand, *, site: Site) -> Value:
    return _through_floats(x, partial(_libm, "exp"), site.output)


@quantized("ELU")
def elu(x: Operand, *, site: Site) -> Value:
    return _through_floats(x, lambda x: tensor.where(x < 0, _libm("expm1", x), x), site.output)


@quantized("GELU")
def gelu(x: Operand, *, site: Site, approximate: bool = False) -> Value:
    def function(x: Value) -> Value:
        if approximate:
            inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
            return 0.5 * x * (1 + _libm("tanh", inner))
        return 0.5 * x * (1 + elementwise("erf", (x * math.sqrt(0.5)).astype(F64))).astype(F32)

    return _through_floats(x, function, site.output)


@quantized("LOG")
def log(x: Operand, *, site: Site) -> Value:
    out = site.output
    lowest = float((output_range(out)[0] - out.zero_point) * out.scale)
    return _through_floats(x, lambda x: tensor.where(x > 0, _libm("log", x), lowest), out)


@quantized("RSQRT")
def rsqrt(x: Operand, *, site: Site) -> Value:
    """An input of 0 gives the highest output value."""
    check_radicand(x)
    out = site.output
    if x.dtype == I16 and not site.is_micro:
        highest = float(32767 * out.scale)
        return _through_floats(
            x, lambda x: tensor.where(x > 0, normalization.rsqrt(x), highest), out
        )

    def function(x: Operand) -> Value:
        mantissa, right = fixed_point.inverse_root(centred(x))
        root = elementwise("mul_high", elementwise("shl", 1, 20 - right), mantissa)
        y = scaled(root, 2**-20 / (math.sqrt(x.scale) * float(out.scale)))
        return encode(tensor.where(centred(x) > 0, y, 2**16), out)

    return tabulated(x, function)


@quantized("SQRT")
def sqrt(x: Operand, *, site: Site) -> Value:
    """The result is rounded down, not to the nearest."""
    check_radicand(x)
    out = site.output

    def function(x: Operand) -> Value:
        return encode((elementwise("sqrt", real_values(x)) / float(out.scale)).astype(I32), out)

    return tabulated(x, function)


def _libm(function: str, x: Value) -> Value:
    """A float32 function, rounded correctly so that tables are the same on every machine."""
    return elementwise(function, x.astype(F64)).astype(F32)


def _through_floats(x: Operand, function: Callable[[Value], Value], out: Encoding) -> Value:
    """Tabulate a float32 function. Its operations must match LiteRT's: each rounding can show."""

    if x.dtype != I16:
        return tabulated(
            x, lambda x: encode(round_away(function(real_values(x)) * float(1 / out.scale)), out)
        )
    require_type(out, I16)
    grids = (tables.Grid(float(y.scale), y.zero_point) for y in (x, out))
    return tables.interpolated(
        x.value.astype(I32), lambda at: numbers(function(constant(at))), *grids
    ).astype(I16)
