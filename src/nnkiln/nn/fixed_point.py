"""Fixed-point arithmetic, with the roundings that integer runtimes inherited from gemmlowp."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from nnkiln.ir import tensor
from nnkiln.ir.types import F64, I32, I64, Array
from nnkiln.ir.values import Liftable, Value, constant, elementwise, literal
from nnkiln.support.errors import require


class Multiplier(NamedTuple):
    """The factor `mantissa / 2**31 * 2**exponent`: a scalar, or one per channel (the last axis)."""

    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, real: Any) -> Multiplier:
        """The multiplier nearest to `real`. Anything below 2**-32 becomes 0."""
        real = np.asarray(real, F64)
        require((abs(real) < 2**31 - 1).all(), f"its scales have the ratio {real.max():.3g}")
        fraction, exponent = np.frexp(real)
        mantissa = round_array(fraction * 2**31).astype(I64)
        carry = mantissa == 2**31
        kept = exponent + carry >= -31
        return cls((mantissa >> carry) * kept, (exponent + carry) * kept)


def round_array(x: Any) -> Any:
    """Round a NumPy array to whole numbers, with ties away from zero."""
    whole = np.trunc(x)
    return whole + np.where(abs(x - whole) >= 0.5, np.sign(x), 0)


def round_away(x: Value) -> Value:
    """Round with ties away from zero. It adds just under 0.5, or 0.49999997 would round to 1."""
    half = float(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)))
    return elementwise("trunc", tensor.where(x < 0, x - half, x + half))


def shift_rounding(x: Value, amount: Liftable) -> Value:
    """`x / 2**amount`, with ties away from zero."""
    return elementwise("shr_round", x, amount)


def rescale(x: Value, multiplier: Multiplier) -> Value:
    """Multiply int32 `x` with double rounding: after the mantissa, and again after the shift."""
    left, right = np.maximum(multiplier.exponent, 0), np.maximum(-multiplier.exponent, 0)
    x = x << constant(left, I32) if left.any() else x
    x = elementwise("mul_high", x, constant(multiplier.mantissa, I32))
    return shift_rounding(x, constant(right, I32)) if right.any() else x


def rescale_by(x: Value, mantissa: Value, right: Value) -> Value:
    """`rescale` by a run-time multiplier of at most 1: `mantissa / 2**31 / 2**right`."""
    return shift_rounding(elementwise("mul_high", x, mantissa), right)


def rescale_wide(x: Value, multiplier: Multiplier) -> Value:
    """Rescale a 64-bit accumulator to int32, rounding once. The mantissa is cut to 16 bits."""
    mantissa = np.minimum((multiplier.mantissa + 2**15) >> 16, 2**15 - 1)
    shift = 15 - multiplier.exponent.astype(I64)
    require((shift > 0).all(), "the ratio of its scales is too large")
    if x.dtype == I32:
        return elementwise("mul_shr", x, constant(mantissa, I32), constant(shift, I32))
    product = x * constant(mantissa, I64) + constant(1 << (shift - 1), I64)
    return (product >> constant(shift, I64)).astype(I32)


def rescale_real(x: Value, real: Array, low: int, high: int) -> Value:
    """`round(x * real)` as computed in float64, as int32. Only results in `low..high` are exact.

    It avoids float64 if some fixed-point mantissa gives the same results. Both functions are
    monotonic, so it is enough to compare them around each `x` at which the result changes.
    """
    mantissa, exponent = Multiplier.of(real)
    shift = 31 - exponent.astype(I64)
    if x.dtype == I32 and high - low < 256 and (shift > 0).all() and mantissa.all():
        halves = (np.arange(low, high) + 0.5).reshape(-1, *(1,) * real.ndim)
        steps = np.concatenate([np.floor(halves / real) + near for near in (-1, 0, 1)])
        steps = steps.clip(-(2**31), 2**31 - 1).astype(I64)
        wanted, chosen = round_array(steps * real), np.zeros_like(mantissa)
        for candidate in (mantissa - 1, np.minimum(mantissa + 1, 2**31 - 1), mantissa):
            found = (steps * candidate + (1 << (shift - 1))) >> shift
            chosen = np.where((found == wanted).all(axis=0), candidate, chosen)
        if chosen.all():
            return elementwise("mul_shr", x, constant(chosen, I32), constant(shift, I32))
    product = tensor.clip(x.astype(F64) * constant(real, F64), low, high)
    return round_away(product).astype(I32)


class Fixed(NamedTuple):
    """gemmlowp's functions on signed fixed-point numbers of 16 or 32 `bits`, held in int32.

    An argument has `int_bits` integer bits. Results have none: they are in Q15 or Q31.
    """

    bits: int

    @property
    def one(self) -> int:
        """The largest representable number, which stands in for 1.0."""
        return int(2 ** (self.bits - 1) - 1)

    def number(self, real: float, int_bits: int = 0) -> int:
        """The integer that represents `real` in a format with `int_bits` integer bits."""
        return int(round_array(round(real * 2 ** (31 - int_bits)) / 2 ** (32 - self.bits)))

    def times(self, a: Value, b: Liftable) -> Value:
        return elementwise("mul_high", a, b) if self.bits == 32 else (a * b + 2**14) >> 15

    def shift_up(self, x: Value, amount: Liftable) -> Value:
        """`x * 2**amount`, saturated."""
        if self.bits == 16:
            return tensor.clip(x << amount, ~self.one, self.one)
        most = literal(self.one, I32) >> amount
        return tensor.where(x > most, self.one, tensor.maximum(x, ~most) << amount)

    def exp(self, x: Value, int_bits: int) -> Value:
        """`exp(x)` for `x <= 0`: a series for `x` mod 1/4, times a factor for each higher bit."""
        point = self.bits - 1 - int_bits
        quarter = 1 << (point - 2)
        part = (x & (quarter - 1)) - quarter
        rest, result = part - x, self._exp_of_part(part << int_bits)
        for bit in range(-2, min(int_bits, 5)):
            scaled = self.times(result, self.number(math.exp(-(2.0**bit))))
            result = tensor.where(tensor.equal(rest & (1 << (point + bit)), 0), result, scaled)
        if int_bits > 5:
            result = tensor.where(x < -(32 << point), 0, result)
        return tensor.where(tensor.equal(x, 0), self.one, result)

    def _exp_of_part(self, x: Value) -> Value:
        """`exp(x)` for `-1/4 <= x < 0`, by the Taylor series of degree 4 around -1/8."""
        x = x + self.number(1 / 8)
        square = self.times(x, x)
        higher = shift_rounding(self.times(square, square), 2) + self.times(square, x)
        series = x + shift_rounding(self.times(higher, self.number(1 / 3)) + square, 1)
        centre = self.number(math.exp(-1 / 8))
        return tensor.minimum(self.times(series, centre), self.one - centre) + centre

    def reciprocal(self, x: Value) -> Value:
        """`1 / (1 + x)`, for `0 <= x < 1`."""
        return self.shift_up(self._twice_reciprocal(x), 1)

    def _twice_reciprocal(self, x: Value) -> Value:
        """`2 / (1 + x)` by Newton's method. The result has two integer bits."""
        half = (x >> 1) + self.number(1 / 2)
        guess = self.times(half, self.number(-32 / 17, 2)) + self.number(48 / 17, 2)
        for _ in range(3):
            error = self.number(1, 2) - self.times(half, guess)
            guess = guess + self.shift_up(self.times(guess, error), 2)
        return guess

    def sigmoid(self, x: Value, int_bits: int) -> Value:
        upper = self.reciprocal(self.exp(tensor.minimum(x, -x), int_bits))
        result = tensor.where(x > 0, upper, self.one - upper)
        return tensor.where(tensor.equal(x, 0), self.number(1 / 2), result)

    def tanh(self, x: Value, int_bits: int) -> Value:
        twice = self._twice_reciprocal(self.exp(tensor.minimum(x, -x), int_bits + 1))
        upper = self.shift_up(twice - self.number(1, 2), 2)
        return tensor.where(tensor.equal(x, 0), 0, tensor.where(x < 0, -upper, upper))


Q15, Q31 = Fixed(16), Fixed(32)


def reciprocal(x: Value) -> tuple[Value, Value]:
    """For int32 `x > 0`, a mantissa and `zeros` with `1 / x = mantissa / 2**(62 - zeros)`."""
    zeros = elementwise("clz", x)
    return Q31.reciprocal((x << zeros) & Q31.one), zeros


def log(x: Value, int_bits: int, result_int_bits: int) -> Value:
    """The natural logarithm of a fixed-point `x >= 1`, with `result_int_bits` integer bits.

    Range reduction by powers of sqrt(2) brings `x` near 2**-0.25, where a rational function is
    accurate. `x` is int32, with `int_bits` integer bits.
    """
    times, number, root = Q31.times, Q31.number, 2**0.25
    point, half_root = 30 - result_int_bits, number(math.sqrt(0.5))
    even, odd = elementwise("clz", x), elementwise("clz", times(x, half_root)) - 1
    near = tensor.minimum(Q31.shift_up(times(x << (even - 1), half_root), 1), Q31.shift_up(x, odd))
    power = tensor.maximum(4 * (int_bits - even) + 1, 4 * (int_bits - odd) - 1) << (point - 2)
    centre = number(1 / root)
    offset = near - centre
    mean, gap = centre + ((offset + 1) >> 1), 2 * offset
    square = times(gap, gap)
    above = times(gap, near) + times(times(gap, square), number(11 / 240 * root))
    factor = gap + times(square, number(root / 20)) + number(2 / root - root)
    below = times(mean, factor) + times(gap, number(root / 4))
    quotient = times(shift_rounding(above, 31 - point), Q31.reciprocal(below))
    return Q31.shift_up(times(power, number(math.log(2))) + quotient, 1)


def inverse_root(x: Value) -> tuple[Value, Value]:
    """For int32 `x`, a mantissa and `right` with `1 / sqrt(x) = mantissa / 2**(31 + right)`."""
    pairs = ((elementwise("clz", x) - 1) >> 1) - 1
    normal = tensor.where(pairs < 0, x >> 2, x << (2 * tensor.maximum(pairs, 0)))
    half = shift_rounding(normal >> 1, 1)
    guess = tensor.full((), Q31.number(1, 3), I32)
    for _ in range(5):
        cube = Q31.shift_up(Q31.times(Q31.times(guess, guess), guess), 6)
        guess = Q31.shift_up(Q31.times(guess, Q31.number(1.5, 3)) - Q31.times(half, cube), 3)
    mantissa = Q31.times(guess, Q31.number(math.sqrt(0.5))) << tensor.maximum(pairs - 11, 0)
    return tensor.where(x > 1, mantissa, Q31.one), tensor.maximum(11 - pairs, 0)
