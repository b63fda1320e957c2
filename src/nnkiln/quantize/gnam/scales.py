"""Chooses the scale factors: how many units of an integer stand for 1."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.ir.types import F32, F64, Array
from nnkiln.quantize.gnam.signals import Signal
from nnkiln.quantize.gnam.statistics import Statistics

CURVE_HEADROOM = 8
"""An activation is fitted to this many times the range that calibration saw of its sums."""
_SUM_HEADROOM = 8
_NARROW, _WIDE = 2**15, 2**31
_FINE_ENOUGH = 512
"""The size of a typical weight whose rounding no longer matters."""
_ROUNDING_MARGIN = 0.95


def of_signal(signal: Signal, seen: Statistics, peak: float) -> float:
    """Leaves room for twice the peak, or for as much as the curve can give if that is less."""
    limit = 2 * (peak or 1)
    if signal.curve:
        sums = np.linspace(-1, 1, 1025) * CURVE_HEADROOM * (seen.sum_peak or 1)
        with np.errstate(all="ignore"):
            highest = min(np.nan_to_num(np.abs(signal.curve(sums))).max(), limit)
        limit = min(limit, max(highest * _NARROW / (_NARROW - 1), peak) or limit)
    return float(F32.type(_NARROW / limit))


def of_sums(terms: Sequence[tuple[Array, int]], bias: Array, peak: float) -> float:
    """For `bias` plus each `weights[rows, n]` times inputs. Each comes with its type's limit.

    Where the weights keep enough bits, no input at all can take a sum out of int32. Wide layers
    would lose too many, so they leave room for several times `peak` instead.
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
