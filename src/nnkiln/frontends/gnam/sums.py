"""Exact saturating sums wider than 32 bits, in arithmetic that vectorises: int32 and float32."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnkiln.frontends.gnam.memory import Bounded
from nnkiln.ir import tensor
from nnkiln.ir.sizes import fixed
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, I8, I16, I32, I64, Array
from nnkiln.ir.values import Value, constant

_LOWEST, _HIGHEST = -(2**31), 2**31 - 1
_FEW_PARTS = 3
"""Split by rows (a kernel each) up to this many parts. Past it, split by bytes: twice the work."""


@dataclass(frozen=True)
class Sum:
    """Integers of up to 45 bits, as their wrapped low 32 bits and a float32 estimate.

    If the estimate is more than 2**31 from the wrapped value, the sum has overflowed int32 in that
    direction. If the bound `peak` rules overflow out, the estimate is dead code.
    """

    wrapped: Value
    estimate: Value
    peak: int

    @staticmethod
    def of(term: Bounded) -> Sum:
        return Sum(term.value.astype(I32), term.value.astype(F32), term.peak)

    def __add__(self, other: Sum) -> Sum:
        return Sum(
            self.wrapped + other.wrapped, self.estimate + other.estimate, self.peak + other.peak
        )

    def __mul__(self, other: Sum) -> Sum:
        return Sum(
            self.wrapped * other.wrapped, self.estimate * other.estimate, self.peak * other.peak
        )

    def mapped(self, linear: Callable[[Value], Value], gain: int) -> Sum:
        """Apply a linear function whose results are at most `gain` times `peak`."""
        return Sum(linear(self.wrapped), linear(self.estimate), self.peak * gain)

    def saturated(self) -> Bounded:
        if self.peak <= _HIGHEST:
            return Bounded(self.wrapped, self.peak)
        lost = self.estimate - self.wrapped.astype(F32)
        inside = tensor.where(lost < _LOWEST, _LOWEST, self.wrapped)
        return Bounded.of(tensor.where(lost > _HIGHEST, _HIGHEST, inside))


def contract(
    product: Callable[[Value, int], Value], peak: int, weights: Value, gains: Bounded | None = None
) -> Sum:
    """The exact sums of `weights[K, M]` times inputs of at most `peak`, each column times its gain.

    `product(rows, start)` multiplies some rows of the weights, the first of which is `start`, into
    wrapping int32. It is called for as few parts as it takes to prove that none of them wraps.
    """

    def by_rows(rows: Value, start: int) -> Sum:
        if (reach := int(_sum_bounds(rows, peak).max())) <= _HIGHEST:
            return Sum.of(Bounded(product(_narrowed(rows), start), reach))
        count = fixed(rows.shape[0])
        first, second = tensor.split(rows, 0, [count // 2, count - count // 2])
        return by_rows(first, start) + by_rows(second, start + count // 2)

    reaches = _sum_bounds(weights, peak)
    if weights.dtype == I8 or reaches.max() <= _FEW_PARTS * _HIGHEST:
        total = by_rows(weights, 0)
    else:
        low = weights.astype(I8)
        high = ((weights.astype(I32) - low.astype(I32)) >> 8).astype(I16)
        total = by_rows(high, 0).mapped(lambda x: x * 256, 256) + by_rows(low, 0)
    if gains is not None:
        total *= Sum.of(gains)
        factors = known(gains.value)
        reaches = reaches * (gains.peak if factors is None else factors)
    return dataclasses.replace(total, peak=int(reaches.max()))


def _sum_bounds(weights: Value, peak: int) -> Array:
    """An upper bound on the absolute value of each column's sum."""
    data = known(weights)
    if data is None:
        return np.array(fixed(weights.shape[0]) * Bounded.of(weights).peak * peak)
    return np.asarray(np.abs(data.astype(I32)).sum(axis=0, dtype=I64) * peak)


def _narrowed(weights: Value) -> Value:
    """The weights as one constant of the narrowest type, unless a layer computes them."""
    data = known(weights)
    if data is None:
        return weights
    return constant(data, I8 if np.array_equal(data.astype(I8), data) else I16)
