"""Chooses the scale factors: how many units of an integer stand for 1."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.ir.types import F32, F64, Array
from nnkiln.quantization.gnam.signals import Signal
from nnkiln.quantization.gnam.statistics import Statistics

CURVE_HEADROOM = 8
"""An activation is fitted over this many times the calibrated range of its input."""
_SUM_HEADROOM = 8
_NARROW, _WIDE = 2**15, 2**31
_FINE_ENOUGH = 512
"""A typical quantised weight of this magnitude has a negligible rounding error."""
_ROUNDING_MARGIN = 0.95


def of_signal(signal: Signal, seen: Statistics, peak: float) -> float:
    """A signal's scale: int16 holds twice its peak, or its activation's whole range if smaller."""
    limit = 2 * (peak or 1)
    if signal.curve:
        sums = np.linspace(-1, 1, 1025) * CURVE_HEADROOM * (seen.sum_peak or 1)
        with np.errstate(all="ignore"):
            highest = min(np.nan_to_num(np.abs(signal.curve(sums))).max(), limit)
        limit = min(limit, max(highest * _NARROW / (_NARROW - 1), peak) or limit)
    return float(F32.type(_NARROW / limit))


def of_sums(terms: Sequence[tuple[Array, int]], bias: Array, peak: float) -> float:
    """The scale of an int32 accumulator. `terms` has `(weights[rows, n], largest integer weight)`.

    If the weights keep enough bits that way, the scale rules out overflow for every input. A wide
    layer would lose too many bits, so it gets headroom of several times `peak` instead.
    """
    sizes = np.abs(np.concatenate([weights for weights, _ in terms], axis=1))
    row_sums = sizes.sum(axis=1, dtype=F64)
    scale = _ROUNDING_MARGIN * _WIDE / ((row_sums * _NARROW + np.abs(bias)).max() or _WIDE)
    counts = np.count_nonzero(sizes, axis=1)
    if counts.any() and np.median(row_sums[counts > 0] / counts[counts > 0]) * scale < _FINE_ENOUGH:
        expected = max(peak * _SUM_HEADROOM, np.abs(bias).max() / _ROUNDING_MARGIN)
        scale = max(scale, _WIDE / expected) if expected else scale
    highest = (most / float(np.abs(weights).max()) for weights, most in terms if weights.any())
    return float(min((scale, *highest)))
