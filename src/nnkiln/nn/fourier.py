"""The discrete Fourier transform, as products with matrices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnkiln.ir import tensor
from nnkiln.ir.control import branch
from nnkiln.ir.sizes import Size, lower, minimum, upper
from nnkiln.ir.types import I32, I64, Array, DType
from nnkiln.ir.values import Value, conformed, constant, elementwise, lift, size_value
from nnkiln.support.errors import require

_MAX_DIRECT_LENGTH = 64
"""The longest DFT that is one matrix product. A longer one is factored, unless it is prime."""
_MAX_TWO_STAGES, _RADIX = 1024, 16
_MAX_PRIME_LENGTH = 4096
_MAX_VARYING_DIRECT_LENGTH = 256


class Complex(NamedTuple):
    real: Value
    imaginary: Value | None
    """None for a real signal."""

    def each(self, function: Callable[[Value], Value]) -> Complex:
        real, imaginary = self
        return Complex(function(real), None if imaginary is None else function(imaginary))

    def times(self, roots: Array | Complex, product: Callable[[Value, Value], Value]) -> Complex:
        a, b = self
        if isinstance(roots, Complex):
            c, d = roots
            assert d is not None
        else:
            c, d = (constant(part, a.dtype) for part in (roots.real, roots.imag))
        if b is None:
            return Complex(product(a, c), product(a, d))
        return Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    """The twiddle factors `exp(sign * 2j * pi * row * column / length)`, exact at 1, i, -1, -i."""
    turns = np.outer(np.arange(rows), np.arange(columns)) % length
    roots = np.exp(sign * 2j * np.pi * turns / length)
    return np.asarray(np.where(4 * turns % length == 0, roots.round(), roots))


def transform(x: Complex, length: Size, sign: int) -> Complex:
    """The DFT of the last axis, by Cooley-Tukey. `sign` is -1, or 1 for the unscaled inverse."""
    if not isinstance(length, int):
        return _of_varying_length(x, length, sign)
    factors = [n for n in range(1, math.isqrt(length) + 1) if length % n == 0]
    # Two stages do for a short length. A longer one takes fewer multiplications in three or more.
    short = [n for n in factors[1:] if n <= _RADIX] * (length > _MAX_TWO_STAGES)
    rows = max(short or factors)
    if length <= _MAX_DIRECT_LENGTH or rows == 1:
        require(
            length <= _MAX_PRIME_LENGTH,
            f"its length has the prime factor {length}, and the most is {_MAX_PRIME_LENGTH}",
            "pad the signal to a length with small factors",
        )
        return x.times(_roots(length, length, length, sign), Value.__matmul__)
    columns, outer = length // rows, x.real.shape[:-1]
    x = transform(x.each(lambda part: part.reshape((*outer, rows, columns)).mT), rows, sign)
    x = x.times(_roots(columns, rows, length, sign), Value.__mul__)
    x = transform(x.each(lambda part: part.mT), columns, sign)
    return x.each(lambda part: part.mT.reshape((*outer, length)))


def _of_varying_length(x: Complex, length: Size, sign: int) -> Complex:
    """A convolution takes the time of its bound, so far shorter lengths get their own branch."""
    if upper(length) <= _MAX_VARYING_DIRECT_LENGTH:
        return _by_matrix(x, length, sign)
    most = max(upper(length) // 4, _MAX_VARYING_DIRECT_LENGTH // 2)
    if lower(length) >= most:
        return _by_convolution(x, length, sign)

    def parts(y: Complex) -> list[Value]:
        return [conformed(part, x.real.shape) for part in y if part is not None]

    def if_short() -> list[Value]:
        short = minimum(length, most)
        return parts(transform(x.each(lambda part: tensor.narrow(part, -1, 0, short)), short, sign))

    is_short = size_value(length) <= most
    return Complex(*branch(is_short, if_short, lambda: parts(_by_convolution(x, length, sign))))


def _turned(turns: Value, period: Size, sign: int, dtype: DType) -> Complex:
    """`exp(sign * 2j * pi * turns / period)` for integers in `0..period - 1`."""
    nearest = tensor.where(2 * turns > period, turns - period, turns)  # a small angle is accurate
    angles = nearest.astype(dtype) / lift(period, dtype) * (sign * 2 * math.pi)
    return Complex(elementwise("cos", angles), elementwise("sin", angles))


def _by_matrix(x: Complex, length: Size, sign: int) -> Complex:
    """For a length that varies: one product, with a matrix that each run makes."""
    positions = tensor.iota(length, I32)
    turns = elementwise("rem", tensor.unsqueeze(positions, 1) * positions, length)
    roots = _turned(positions, length, sign, x.real.dtype)
    return x.times(roots.each(lambda part: tensor.take(part, turns, 0)), Value.__matmul__)


def _by_convolution(x: Complex, length: Size, sign: int) -> Complex:
    """Bluestein's algorithm: a DFT of any length is a circular convolution of a fixed, longer one.

    That follows from `2 * j * k = j**2 + k**2 - (k - j)**2`.
    """
    size, dtype = 1 << (2 * upper(length) - 2).bit_length(), x.real.dtype

    def chirp(positions: Value, sign: int) -> Complex:
        return _turned(
            elementwise("rem", positions * positions, 2 * length), 2 * length, sign, dtype
        )

    positions, forward = tensor.iota(size, I64), chirp(tensor.iota(length), sign)
    response = transform(chirp(tensor.minimum(positions, size - positions), -sign), size, -1)
    x = x.times(forward, Value.__mul__).each(lambda part: tensor.pad_to(part, -1, size))
    x = transform(transform(x, size, -1).times(response, Value.__mul__), size, 1)
    return x.each(lambda part: tensor.narrow(part, -1, 0, length) / size).times(
        forward, Value.__mul__
    )
