"""Fits the segments of a piecewise-linear activation to a curve."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator

import numpy as np

from nnkiln.formats.gnam import records
from nnkiln.formats.gnam.records import SEGMENT
from nnkiln.ir.types import I64, Array

_LOWEST, _HIGHEST = -(2**15), 2**15 - 1
_STEP = 4
"""Segments start at multiples of this, since the low two bits of `x` hold the shift."""
_MIN_TOLERANCE = 0.25
"""The smallest error that is worth another segment, in units of the result."""
_FIRST_POINTS, _MAX_POINTS = 2049, 30000

IDENTITY = np.array([(-(2**31), _LOWEST, 0), (_LOWEST, _LOWEST, 256)], SEGMENT)
"""The segments of the identity function, which is exact for every int16."""


def fit(curve: Callable[[Array], Array], reach: float) -> Array:
    """Fit segments to a curve from int32 to int16, with uniform error over `-reach..reach`.

    Below that range the result is constant, and above it the last segment extends.
    """
    reach = min(max(reach, 16 * _STEP), 2**31 - _STEP)
    x, y = _sampled(lambda x: np.clip(np.nan_to_num(curve(x)), _LOWEST, _HIGHEST), reach)
    tolerance = _MIN_TOLERANCE
    while len(segments := list(_cover(x, y, tolerance))) > records.MAX_SEGMENTS:
        # On a smooth curve, the error grows with the square of a segment's length.
        tolerance *= 1.05 * min(len(segments) / records.MAX_SEGMENTS, 4) ** 2
    if len(segments) == 1:
        segments.insert(0, (-(2**31), segments[0][1], 0))
    return np.array(segments, SEGMENT)


def exact_slope(slope: float) -> float:
    """Round `slope` up to one that a segment can represent."""
    shift = _shift(slope)
    return math.ldexp(math.ceil(math.ldexp(slope, shift)), -shift)


def _shift(slope: float) -> int:
    return next((bits for bits in (32, 24, 16) if math.ldexp(abs(slope), bits) <= _HIGHEST), 8)


def _sampled(curve: Callable[[Array], Array], reach: float) -> tuple[Array, Array]:
    """Sample the curve adaptively, until linear interpolation follows it even at its corners."""
    x = np.unique(np.linspace(-reach, reach, _FIRST_POINTS).astype(I64) // _STEP * _STEP)
    while True:
        y, middles = curve(x), (x[:-1] + x[1:]) // (2 * _STEP) * _STEP
        missed = middles[np.abs(curve(middles) - np.interp(middles, x, y)) > _MIN_TOLERANCE / 2]
        if not missed.size or len(x) > _MAX_POINTS:
            return x, y
        x = np.union1d(x, missed)


def _cover(x: Array, y: Array, tolerance: float) -> Iterator[tuple[int, int, int]]:
    """Cover the points greedily from the left, each segment as long as `tolerance` allows."""
    first = 0

    def line(last: int) -> tuple[float, float, int, int]:
        """Fit the points `first..last`. Returns the error, start value, slope and shift."""
        real = (y[last] - y[first]) / (x[last] - x[first])
        shift = _shift(real)
        slope = min(max(round(math.ldexp(real, shift)), _LOWEST), _HIGHEST)
        rest = y[first : last + 1] - (x[first : last + 1] - x[first]) * math.ldexp(slope, -shift)
        low, high = rest.min(), rest.max()
        return (high - low) / 2, (high + low) / 2 if last > first + 1 else y[first], slope, shift

    while first < len(x) - 1:
        ends = range(first + 2, len(x))
        last = first + 1 + bisect.bisect(ends, tolerance, key=lambda end: line(end)[0])
        _, start, slope, shift = line(last)
        # Along a slope the activation rounds down, which loses half a unit on average.
        base = min(max(round(start + (0.49 if slope else 0)), _LOWEST), _HIGHEST)
        yield int(x[first]) + shift // 8 - 1, base, slope
        first = last
