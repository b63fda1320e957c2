"""The piecewise-linear activation, exactly, in 32-bit arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from nnkiln.formats.gnam.records import SEGMENT
from nnkiln.frontends.gnam.memory import Bounded
from nnkiln.ir import tensor
from nnkiln.ir.static import known
from nnkiln.ir.types import I16, I32, I64, Array
from nnkiln.ir.values import Value, constant, literal
from nnkiln.support.errors import require

_LOWEST, _HIGHEST = -(2**15), 2**15 - 1
_FEW_SEGMENTS = 4
"""With up to this many segments, as in a ReLU, comparisons are faster than a binary search."""

_Chooser: TypeAlias = Callable[[Array], Value]
"""Given a number per segment, selects for each element that of the segment that contains it."""


def activate(x: Value, table: Value) -> Bounded:
    """Map int32 sums to int16. `table` has the segments, as two int32 each."""
    words = known(table)
    require(words is not None, "another layer writes over its activation, which is not supported")
    segments = np.ascontiguousarray(words, "<i4").view(SEGMENT).ravel()
    starts, shifts = segments["x"] & ~3, 8 * ((segments["x"] & 3) + 1)
    require(np.all(starts[:-1] <= starts[1:]), "the segments of its activation are out of order")
    chosen = (_by_comparing if len(starts) <= _FEW_SEGMENTS else _by_bisecting)(x, starts)

    # The distance has 32 bits and no sign, so it is multiplied by the slope in two halves.
    distance, slope, shift = x - chosen(starts), chosen(segments["slope"]), chosen(shifts)
    low = (distance & 0xFFFF) * slope
    by_16 = ((distance >> 16) & 0xFFFF) * slope + (low >> 16)
    far = 4 * _HIGHEST
    by_8 = (tensor.clip(by_16, -far, far) << 8) | ((low >> 8) & 0xFF)
    rise = tensor.where(shift < 16, by_8, by_16 >> tensor.maximum(shift - 16, 0))
    y = tensor.clip(chosen(segments["y"]) + tensor.clip(rise, -far, far), _LOWEST, _HIGHEST)
    y = tensor.where(x <= int(starts[0]), int(segments["y"][0]), y)

    lengths = np.diff(starts.astype(I64), append=2**31)
    ends = segments["y"] + (lengths * segments["slope"] >> shifts)
    peak = int(np.abs(np.concatenate((segments["y"], ends))).max())
    return Bounded(y.astype(I16), min(peak, -_LOWEST))


def _by_comparing(x: Value, starts: Array) -> _Chooser:
    reached = [x >= start for start in starts[1:].tolist()]

    def chosen(column: Array) -> Value:
        found = literal(column[0], I32)
        for flag, number in zip(reached, column[1:].tolist(), strict=True):
            found = tensor.where(flag, number, found)
        return found

    return chosen


def _by_bisecting(x: Value, starts: Array) -> _Chooser:
    last = len(starts) - 1
    steps = [1 << bit for bit in reversed(range(last.bit_length()))]
    padded = constant(np.pad(starts, (0, 2 * steps[0] - len(starts)), "edge"), I32)
    found = (x >= int(starts[steps[0]])).astype(I32) * steps[0]
    for step in steps[1:]:
        found = tensor.where(x >= tensor.take(padded, found + step, 0), found + step, found)
    found = tensor.minimum(found, last)
    return lambda column: tensor.take(constant(column, I32), found, 0)
