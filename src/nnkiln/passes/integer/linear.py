"""Real tensors as linear combinations of integer tensors, and their conversion to fixed point."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from nnkiln.ir.types import F64, I32, Array
from nnkiln.ir.values import Value, constant, elementwise, literal

MAX_FIXED = 2**29
"""The largest magnitude of a fixed-point tensor. It leaves int32 room for sums and roundings."""
_NEGLIGIBLE = 2.0**-26
"""An error of this share of a tensor's magnitude is below that of float32."""
_ACCEPTABLE = 2.0**-20
"""An error of this share is worth the multiplication that it saves."""


def compact(numbers: Any) -> Array:
    """As float64, and as a scalar if all are equal."""
    array = np.asarray(numbers, F64)
    return np.asarray(array.flat[0]) if array.size and (array == array.flat[0]).all() else array


def largest(numbers: Any) -> float:
    return float(np.abs(numbers).max(initial=0))


@dataclass(frozen=True, eq=False)
class Term:
    """`integers * scale`. The scale is a scalar, or has their rank and broadcasts against them."""

    integers: Value
    reach: int
    """A bound on the integers' magnitude."""
    scale: Array

    def times(self, other: Term) -> tuple[Term, float]:
        """The product and its error. If int32 cannot hold it, only its high bits are computed."""
        scale = compact(self.scale * other.scale)
        if (reach := self.reach * other.reach) < 2**31:
            return Term(self.integers.astype(I32) * other.integers.astype(I32), reach, scale), 0
        (a, first), (b, second) = self._normalized(), other._normalized()
        scale = np.ldexp(scale, 32 - first - second)
        reach = (reach << first + second >> 32) + 1
        return Term(elementwise("mul_high_word", a, b), reach, scale), largest(scale)

    def in_units(self, unit: float) -> tuple[Value, float]:
        """As a number of units, which has to be within `MAX_FIXED`, and the error of that."""
        ratio = self.scale / unit
        error = largest(ratio - np.rint(ratio)) * self.reach
        if (error <= max(_ACCEPTABLE * MAX_FIXED, 1) and self.reach <= 256) or not error:
            return self.integers.astype(I32) * constant(np.rint(ratio), I32), error * unit
        x, places = self._normalized()
        mantissa = np.rint(np.ldexp(ratio, 32 - places)).clip(1 - 2**31, 2**31 - 1)
        return elementwise("mul_high_word", x, constant(mantissa, I32)), 2 * unit

    def _normalized(self) -> tuple[Value, int]:
        """The integers shifted left until they fill int32, and by how many places."""
        places = max(31 - self.reach.bit_length(), 0)
        return self.integers.astype(I32) << places, places


@dataclass(frozen=True, eq=False)
class Linear:
    """The sum of the terms and the offset, which is within `error` of the real tensor."""

    terms: tuple[Term, ...]
    offset: Array
    error: float = 0
    relative_error: float = 0
    """Of `error`, this much times `magnitude` is known to shrink in proportion with an element."""

    @staticmethod
    def of(term: Term, error: float = 0) -> Linear:
        return Linear((term,), compact(0), error)

    @property
    def magnitude(self) -> float:
        return largest(sum(abs(term.scale) * term.reach for term in self.terms) + abs(self.offset))

    @property
    def is_uniform(self) -> bool:
        """Whether all elements have the same scales and offset."""
        return not (self.offset.ndim or any(term.scale.ndim for term in self.terms))

    def __add__(self, other: Linear) -> Linear:
        offset = compact(self.offset + other.offset)
        return Linear(self.terms + other.terms, offset, self.error + other.error)

    def scaled(self, factor: Any) -> Linear:
        terms = tuple(replace(term, scale=compact(term.scale * factor)) for term in self.terms)
        offset, error = compact(self.offset * factor), self.error * largest(factor)
        return Linear(terms, offset, error, 0 if np.ndim(factor) else self.relative_error)

    def moved(self, view: Callable[[Value], Value], same: Callable[[Array], Array]) -> Linear:
        """After a movement, which `view` applies to a tensor and `same` to an array."""

        def numbers(array: Array) -> Array:
            return same(array) if array.ndim else array

        terms = tuple(Term(view(x.integers), x.reach, numbers(x.scale)) for x in self.terms)
        return replace(self, terms=terms, offset=numbers(self.offset))

    def with_bias(self, slack: float | None = None, limit: int = 2**31 - 1) -> Linear | None:
        """One term with no offset, by adding the offset to its integers as a bias.

        They are shifted left until that adds no more than `slack` to the error. None if there are
        several terms, or if the integers would then exceed `limit`.
        """
        if len(self.terms) != 1 or not self.terms[0].scale.all():
            return None
        (term,), slack = self.terms, _NEGLIGIBLE * self.magnitude if slack is None else slack
        for places in range(31):
            scale = np.ldexp(term.scale, -places)
            bias = np.rint(self.offset / scale)
            reach, error = (term.reach << places) + largest(bias), self.offset - bias * scale
            if reach > limit:
                break
            if largest(error) <= slack:
                biased = (term.integers.astype(I32) << places) + constant(bias, I32)
                return Linear.of(Term(biased, int(reach), scale), self.error + largest(error))
        return None

    def in_units(self, unit: float) -> Linear:
        """One term with this scale and no offset, if that takes no more than `MAX_FIXED` units."""
        parts = [term.in_units(unit) for term in self.terms]
        bias = np.rint(self.offset / unit)
        total = reduce(add, (x for x, _ in parts)) if parts else literal(0, I32)
        error = sum(error for _, error in parts) + largest(self.offset - bias * unit)
        reach = math.ceil((self.magnitude + error) / unit)
        return Linear.of(
            Term(total + constant(bias, I32), reach, compact(unit)), self.error + error
        )

    def coarser(self, unit: float) -> Linear:
        """A single term, without the bits that are finer than `unit`."""
        (term,) = self.terms
        places = np.floor(np.log2(unit / abs(term.scale))).clip(0, 31)
        if not places.any():
            return self
        reach = (term.reach >> int(places.min())) + 1
        short = Term(term.integers >> constant(places, I32), reach, term.scale * 2**places)
        return Linear((short,), self.offset, self.error + unit)

    def collapsed(self) -> Linear:
        """One term with no offset, in the cheapest way."""
        return self.with_bias() or self.in_units(unit_for([self]))


def unit_for(forms: Sequence[Linear], limit: float = MAX_FIXED) -> float:
    """The finest power of two in whose multiples no form exceeds `limit`."""
    most = max(form.magnitude for form in forms)
    return 2.0 ** math.ceil(math.log2(most / limit)) if most else 1.0
