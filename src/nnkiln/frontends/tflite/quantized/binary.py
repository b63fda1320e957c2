"""Elementwise operators of two quantised tensors."""

from __future__ import annotations

import math

from nnkiln.frontends.tflite.arithmetic import (
    centred,
    check_divisor,
    clamp,
    encode,
    gain,
    ratio,
    scaled,
)
from nnkiln.frontends.tflite.fused import NONE
from nnkiln.frontends.tflite.operators.elementwise import COMPARISONS
from nnkiln.frontends.tflite.rules import Operand, Site, quantized
from nnkiln.frontends.tflite.schema import Encoding
from nnkiln.ir import tensor
from nnkiln.ir.types import I16
from nnkiln.ir.values import Value, elementwise
from nnkiln.nn import fixed_point
from nnkiln.nn.fixed_point import Multiplier, shift_rounding


@quantized("ADD", "SUB")
def add(
    a: Operand,
    b: Operand,
    *,
    site: Site,
    fused_activation_function: int = NONE,
    pot_scale_int16: bool = False,
) -> Value:
    out, function = site.output, site.operator.name.lower()
    shifts = [_shift_between(x, out) for x in (a, b)]
    if pot_scale_int16 and out.dtype == I16 and not site.is_micro and None not in shifts:
        first, second = (
            shift_rounding(centred(x), n or 0) for x, n in zip((a, b), shifts, strict=True)
        )
        return encode(elementwise(function, first, second), out, fused_activation_function)
    first, second, scale = _on_one_scale(a, b, 15 if out.dtype == I16 else 20)
    y = scaled(elementwise(function, first, second), scale / float(out.scale))
    return encode(y, out, fused_activation_function)


@quantized("SQUARED_DIFFERENCE")
def squared_difference(a: Operand, b: Operand, *, site: Site) -> Value:
    first, second, scale = _on_one_scale(a, b, 0 if a.dtype == I16 else 7)
    difference = first - second
    return encode(scaled(difference * difference, scale**2 / float(site.output.scale)), site.output)


@quantized("MUL")
def mul(a: Operand, b: Operand, *, site: Site, fused_activation_function: int = NONE) -> Value:
    out = site.output
    y = scaled(centred(a) * centred(b), gain(a, b, out))
    return encode(y, out, fused_activation_function)


@quantized("DIV")
def div(a: Operand, b: Operand, *, site: Site, fused_activation_function: int = NONE) -> Value:
    """Normalises the dividend by a left shift, and multiplies it by a fixed-point reciprocal."""
    dividend, divisor, out = centred(a), check_divisor(centred(b)), site.output
    dividend = tensor.where(divisor < 0, -dividend, dividend)
    inverse, zeros = fixed_point.reciprocal(elementwise("abs", divisor))
    room = elementwise("clz", tensor.where(dividend < 0, ~dividend, dividend)) - 1
    quotient = elementwise("mul_high", dividend << room, inverse)
    mantissa, exponent = map(
        int, Multiplier.of(float(a.scale) / (float(b.scale) * float(out.scale)))
    )
    right = room - zeros + (31 - exponent)
    y = shift_rounding(elementwise("mul_high", quotient, mantissa), tensor.clip(right, 0, 31))
    return encode(tensor.where(right > 31, 0, clamp(y, I16)), out, fused_activation_function)


@quantized("PRELU")
def prelu(x: Operand, slope: Operand, *, site: Site) -> Value:
    out, value = site.output, centred(x)
    negative = scaled(value * centred(slope), gain(x, slope, out))
    return encode(tensor.where(value < 0, negative, scaled(value, ratio(x, out))), out)


@quantized(*COMPARISONS)
def compare(a: Operand, b: Operand, *, site: Site) -> Value:
    """As in the runtimes, it compares in steps of 1/256, however fine the scales are."""
    return COMPARISONS[site.operator.name](*(scaled(centred(x) << 8, x.scale) for x in (a, b)))


def _on_one_scale(a: Operand, b: Operand, finer: int) -> tuple[Value, Value, float]:
    """Rescale both to a common scale, `2 * max(scales) / 2**finer`, which is returned third."""
    twice = 2 * float(max(a.scale, b.scale))

    def converted(x: Operand) -> Value:
        share = float(x.scale) / twice
        if share == 0.5 and finer:
            return centred(x) << (finer - 1)
        return scaled(centred(x) << finer, share)

    return converted(a), converted(b), twice / 2**finer


def _shift_between(x: Encoding, out: Encoding) -> int | None:
    """The right shift from the scale of `x` to that of `out`, if both are nearly powers of two."""
    powers = [math.log2(y.scale) for y in (x, out)]
    shift = round(powers[1]) - round(powers[0])
    return shift if all(abs(p - round(p)) < 1e-3 for p in powers) and 0 <= shift < 32 else None
