"""The op that takes an integer accumulator to the steps of a quantised tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.composites import Composite
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, I32, I64, Array, TensorType
from nnkiln.ir.values import Value, constant, elementwise
from nnkiln.support.errors import require

_MAX_FACTOR = 2.0**18
"""Beyond it, any integer but 0 saturates a type of 16 bits."""
_MIN_FACTOR = 2.0**-32
"""Up to it, every int32 rounds to 0."""
_MAX_WORD = 2**31 - 1


@ops.op
class Rescale(Composite, ops.Elementwise):
    """`clip(rint(x * factor) + zero_point, low, high)`, for an int32 `x` and a float32 constant.

    The product is exact, so there is one rounding, with ties to even. Any way to compute it
    therefore gives the same bits: a fused multiply-add, or the integers of `decompose`.
    """

    zero_point: int
    low: int
    high: int
    reach: int
    """A bound on the magnitude of `x`."""

    @property
    def steps(self) -> int:
        """The rounded product saturates if its magnitude is above this."""
        return max(abs(end - self.zero_point) for end in (self.low, self.high))

    def infer(self, x: TensorType, factor: TensorType) -> TensorType:
        require((x.dtype, factor.dtype) == (I32, F32), f"{factor} does not rescale {x}")
        return ops.Map("mul").infer(x, factor.with_dtype(I32))

    def evaluate(self, x: Array, factor: Array) -> Any:
        mantissa, places = _as_fixed_point(factor)
        product = x * mantissa
        is_odd = product >> places & 1
        rounded = (product + (1 << (places - 1)) - 1 + is_odd) >> places
        return np.clip(rounded + self.zero_point, self.low, self.high)

    def decompose(self, x: Value, factor: Value) -> Value:
        factors = known(factor)
        assert factors is not None
        mantissa, places = _as_fixed_point(factors)
        is_tie = self._is_tie(x, mantissa, places)
        if is_tie is None:
            y = self._ties_upward(x, mantissa, places, self.zero_point)
        else:
            y = self._ties_upward(x, mantissa, places, 0)
            y = y - (y & is_tie.astype(I32)) + self.zero_point
        return tensor.clip(y, self.low, self.high)

    def _is_tie(self, x: Value, mantissa: Array, places: Array) -> Value | None:
        """Where the product is a whole number and a half. None if that cannot matter.

        A factor of `odd / 2**n` has its ties at the odd multiples of `2**(n - 1)`. The smallest
        gives `odd / 2`, which saturates unless the factor has only a few significant bits.
        """
        lowest_bit = np.maximum(mantissa & -mantissa, 1)
        first = (1 << (places - 1)) // lowest_bit
        matters = (mantissa != 0) & (first > 0) & (first <= min(self.reach, 2**30))
        matters &= abs(mantissa) // lowest_bit <= 2 * self.steps
        if not matters.any():
            return None
        mask, pattern = np.where(matters, 2 * first - 1, 0), np.where(matters, first, 1)
        return tensor.equal(x & constant(mask, I32), constant(pattern, I32))

    def _ties_upward(self, x: Value, mantissa: Array, places: Array, offset: int) -> Value:
        """The high word of the product, and a rounding shift by the places that are left."""
        left = np.maximum(33 - places, 0)
        if self.reach << int(left.max()) <= _MAX_WORD and places.max() + left.max() <= 62:
            left = left.max()
        else:  # What this clips saturates anyway.
            most = constant(_MAX_WORD >> left, I32)
            x = tensor.clip(x, ~most, most)
        x, right = x << constant(left, I32), places + left - 32
        # A float32 fills only 24 bits of a mantissa, so channels can usually share their shift.
        shared = int(right.min())
        shifted = mantissa >> (right - shared)
        if (shifted << (right - shared) == mantissa).all() and abs(offset) << shared < 2**29:
            high = elementwise("mul_high_word", x, constant(shifted, I32))
            return (high + ((2 * offset + 1) << (shared - 1))) >> shared
        high = elementwise("mul_high_word", x, constant(mantissa, I32))
        return elementwise("scale_down", high, constant(-right, I32), offset)


def _as_fixed_point(factor: Array) -> tuple[Array, Array]:
    """The factor as `mantissa / 2**places`: the mantissa fits int32, and the places are 12..62."""
    fraction, exponent = np.frexp(np.clip(factor, -_MAX_FACTOR, _MAX_FACTOR))
    counts = abs(factor) > _MIN_FACTOR
    usual = exponent[counts].max() if counts.any() else -2
    mantissa = np.where(counts, np.ldexp(fraction, 31), 0).astype(I64)
    return mantissa, 31 - np.where(counts, exponent, usual).astype(I64)
