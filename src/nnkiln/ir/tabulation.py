"""Evaluates formulas at every value of their symbols, to settle what the algebra cannot prove."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from nnkiln.ir.sizes import Atom, Minimum, Quotient, Size, Symbol, atoms_in, symbols_in, terms
from nnkiln.ir.types import Array

Points: TypeAlias = Mapping[Symbol, Array]
"""The value of each symbol at each of a batch of points."""

_MAX_POINTS = 2**24
_BATCH = 2**16


def can_enumerate(symbols: Collection[Symbol], most: int = _MAX_POINTS) -> bool:
    return math.prod(map(_count, symbols)) <= most


def all_points(symbols: Collection[Symbol]) -> Iterator[Points]:
    """Every combination of values within the symbols' bounds, in batches."""
    counts = list(map(_count, symbols)) or [1]
    for start in range(0, total := math.prod(counts), _BATCH):
        offsets = np.unravel_index(np.arange(start, min(start + _BATCH, total)), counts)
        yield {x: x.bounds[0] + offset for x, offset in zip(symbols, offsets, strict=False)}


def values_at(size: Size, points: Points) -> Any:
    def of_atom(atom: Atom) -> Any:
        match atom:
            case Quotient(numerator=a, denominator=b):
                return values_at(a, points) // np.maximum(values_at(b, points), 1)
            case Minimum(a=a, b=b):
                return np.minimum(values_at(a, points), values_at(b, points))
        assert isinstance(atom, Symbol)
        return points[atom]

    parts = (factor * math.prod(map(of_atom, monomial)) for monomial, factor in terms(size))
    return sum(parts, np.int64(0))


def always(holds: Callable[..., Any], *sizes: Size) -> bool:
    """Whether `holds` is true of these sizes everywhere. False if it cannot be tried."""
    symbols = symbols_in(*sizes)
    is_possible = can_enumerate(symbols, _MAX_POINTS // 16) and all(map(_fits_int64, sizes))
    return is_possible and all(
        np.all(holds(*(values_at(size, points) for size in sizes)))
        for points in all_points(symbols)
    )


def _fits_int64(size: Size) -> bool:
    """Whether no sum on the way to its value overflows."""
    parts = [size]
    for atom in atoms_in(size):
        match atom:
            case Quotient(numerator=a, denominator=b) | Minimum(a=a, b=b):
                parts += (a, b)
    return all(
        abs(factor) * math.prod(max(1, *map(abs, atom.bounds)) for atom in monomial) < 2**56
        for part in parts
        for monomial, factor in terms(part)
    )


def _count(symbol: Symbol) -> int:
    low, high = symbol.bounds
    return high - low + 1
