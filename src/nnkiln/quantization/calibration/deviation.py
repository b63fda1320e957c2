"""How far a quantised tensor is from its float values, sample by sample."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnkiln.ir.types import F64, Array

_MIN_RMS_SHARE = 0.1
"""A floor on a sample's RMS, as a share of the median's. Else silence always scores worst."""


class Deviation:
    """Accumulates each sample's relative error, so that a loud sample cannot hide the others."""

    def __init__(self, name: str, kind: str = "output", is_float: bool = True) -> None:
        self.name, self.kind, self.is_float = name, kind, is_float
        self.largest = 0.0
        """The largest absolute error of a float element."""
        self._noise, self._signal = array("d"), array("d")

    def add(self, exact: Array, found: Array) -> None:
        """Record one sample. A result of another shape, such as more boxes, is 100% wrong."""
        kept = np.isfinite(exact)
        wanted = exact[kept].astype(F64)
        signal = _rms(wanted) if self.is_float and wanted.size else 1.0
        if found.shape != exact.shape:
            noise = signal
        elif not wanted.size:
            noise = math.nan
        elif self.is_float:
            misses = np.nan_to_num(np.abs(found[kept] - wanted), nan=np.inf, posinf=np.inf)
            noise, self.largest = _rms(misses), max(self.largest, float(misses.max()))
        else:
            noise = float(np.mean(found != exact))
        self._noise.append(noise)
        self._signal.append(signal)

    @property
    def errors(self) -> Array:
        """For each sample, the RMS error over the RMS value, or the share of integers that differ.

        It is NaN for a sample with nothing to compare.
        """
        noise, signal = np.array(self._noise), np.array(self._signal)
        sizes = signal[(signal > 0) & ~np.isnan(noise)]
        floor = _MIN_RMS_SHARE * np.median(sizes) if sizes.size else 0
        with np.errstate(all="ignore"):
            return np.where(noise == 0, 0, noise / np.maximum(signal, floor))

    @property
    def is_measured(self) -> bool:
        """Whether any sample had a finite number to compare."""
        return not np.isnan(self._noise).all()

    @property
    def typical(self) -> float:
        """The median error. For integers, most of which may be exact, it is the mean."""
        middle = np.nanmedian if self.is_float else np.nanmean
        return float(middle(self.errors)) if self.is_measured else 0.0

    @property
    def worst(self) -> float:
        return float(np.nanmax(self.errors)) if self.is_measured else 0.0

    @property
    def worst_sample(self) -> int:
        return int(np.nanargmax(self.errors)) if self.is_measured else 0

    @property
    def rms(self) -> float:
        """The absolute RMS error over all samples."""
        return math.sqrt(np.nanmean(np.square(self._noise))) if self.is_measured else 0.0


class Deviations(NamedTuple):
    outputs: Sequence[Deviation]
    layers: Sequence[Deviation] = ()
    """Worst first, by their typical errors."""


def _rms(x: Array) -> float:
    return math.sqrt(x @ x / x.size)
