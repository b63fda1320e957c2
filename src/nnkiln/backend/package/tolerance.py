"""The magnitudes against which the errors of a float tensor are measured.

Rounding errors grow with the terms of a sum, so the usual measure is the tensor's largest
magnitude. But one huge element, such as a mask of -1e9, would then excuse any error in the rest.
So each element must also be right to the square root of the tolerance (1% for 1e-4), relative to
its own magnitude or to a typical one, whichever is larger.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnkiln.ir.types import F64, Array

MIN_MAGNITUDE = 0.01
"""Functions such as the sigmoid and erf have an absolute error, however small their result is."""
_MAX_SAMPLED = 1 << 16
"""The typical magnitude is estimated from a sample of at most this many elements."""


class Magnitudes(NamedTuple):
    """An element `y` may be off by the tolerance times `clip(gain * |y|, low, high)`."""

    gain: float
    low: float
    high: float

    @staticmethod
    def of(tensors: Sequence[Array], tolerance: float) -> Magnitudes:
        """`tensors` holds the tensor's expected values, one array for each sample."""
        sizes = np.concatenate([np.abs(y[np.isfinite(y) & (y != 0)]) for y in tensors])
        gain = tolerance**-0.5 if tolerance else 1.0
        if not sizes.size:
            return Magnitudes(gain, MIN_MAGNITUDE, MIN_MAGNITUDE)
        largest = float(sizes.max())
        if sizes.size > _MAX_SAMPLED:
            sizes = np.random.default_rng(0).choice(sizes, _MAX_SAMPLED)
        # The lower quartile of the distinct values, since a mask may fill most of the tensor.
        distinct = np.unique(sizes)
        typical = float(distinct[len(distinct) // 4])
        low = max(min(gain * typical, largest), min(gain * largest, MIN_MAGNITUDE))
        return Magnitudes(gain, low, max(largest, low))

    def at(self, y: Array) -> Array:
        with np.errstate(over="ignore"):
            sizes = self.gain * np.abs(np.nan_to_num(y).astype(F64))
        return np.asarray(sizes.clip(self.low, self.high))
