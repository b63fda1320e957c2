"""Exact fractions of sizes, such as `(n - 7) / 2 + 1`."""

from __future__ import annotations

from dataclasses import dataclass

from nnkiln.ir import sizes
from nnkiln.ir.sizes import Size


@dataclass(frozen=True)
class Ratio:
    numerator: Size
    denominator: Size = 1
    """Always positive."""

    def __add__(self, other: Ratio) -> Ratio:
        a, b, common = self._aligned(other)
        return Ratio(a + b, common)

    def __neg__(self) -> Ratio:
        return Ratio(-self.numerator, self.denominator)

    def __sub__(self, other: Ratio) -> Ratio:
        return self + -other

    def __mul__(self, other: Ratio) -> Ratio:
        return Ratio(self.numerator * other.numerator, self.denominator * other.denominator)

    def __truediv__(self, other: Ratio) -> Ratio:
        """Raises `ZeroDivisionError` unless the divisor provably stays on one side of 0."""
        if sizes.at_most(other.numerator, -1):
            return -self / -other
        if not sizes.at_most(1, other.numerator):
            raise ZeroDivisionError
        return self * Ratio(other.denominator, other.numerator)

    def minimum(self, other: Ratio) -> Ratio:
        a, b, common = self._aligned(other)
        return Ratio(sizes.minimum(a, b), common)

    def maximum(self, other: Ratio) -> Ratio:
        return -(-self).minimum(-other)

    def floor(self) -> Size:
        return self.numerator // self.denominator

    def ceil(self) -> Size:
        return sizes.ceil_div(self.numerator, self.denominator)

    def trunc(self) -> Size:
        """Rounded toward zero, as C divides."""
        above, below = (sizes.maximum(n, 0) for n in (self.numerator, -self.numerator))
        return above // self.denominator - below // self.denominator

    def _aligned(self, other: Ratio) -> tuple[Size, Size, Size]:
        """Both numerators over one denominator, and that denominator."""
        if self.denominator == other.denominator:
            return self.numerator, other.numerator, self.denominator
        a, b = self.denominator, other.denominator
        return self.numerator * b, other.numerator * a, a * b
