"""The discrete Fourier transform, as products with constant matrices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnkiln.ir.types import Array
from nnkiln.ir.values import Value, constant
from nnkiln.support.errors import require

_MAX_DIRECT_LENGTH = 64
"""The longest DFT that is one matrix product. A longer one is factored, unless it is prime."""
_MAX_TWO_STAGES, _RADIX = 1024, 16
_MAX_PRIME_LENGTH = 4096


class Complex(NamedTuple):
    real: Value
    imaginary: Value | None
    """None for a real signal."""

    def each(self, function: Callable[[Value], Value]) -> Complex:
        real, imaginary = self
        return Complex(function(real), None if imaginary is None else function(imaginary))

    def times(self, roots: Array, product: Callable[[Value, Value], Value]) -> Complex:
        a, b = self
        c, d = (constant(part, a.dtype) for part in (roots.real, roots.imag))
        if b is None:
            return Complex(product(a, c), product(a, d))
        return Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    """The twiddle factors `exp(sign * 2j * pi * row * column / length)`, exact at 1, i, -1, -i."""
    turns = np.outer(np.arange(rows), np.arange(columns)) % length
    roots = np.exp(sign * 2j * np.pi * turns / length)
    return np.asarray(np.where(4 * turns % length == 0, roots.round(), roots))


def transform(x: Complex, length: int, sign: int) -> Complex:
    """The DFT of the last axis, by Cooley-Tukey. `sign` is -1, or 1 for the unscaled inverse."""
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
