"""Measures the differences between two engines' tensors, and judges them against a tolerance."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from nnkiln.backend.package.tolerance import MIN_MAGNITUDE, Magnitudes
from nnkiln.ir.graph import Graph
from nnkiln.ir.types import F16, F64, Array
from nnkiln.passes.options import CodeOptions

Tensors: TypeAlias = dict[str, Array]

_FLOAT32, _FLOAT16 = 1e-4, 2e-2
_MARGIN = 2
"""A safety factor on the measured rounding noise, since only a few runs sample it."""


class Tolerance(NamedTuple):
    """The errors allowed, relative to a tensor's largest magnitude."""

    floats: float
    integers: float = 0
    is_given: bool = False
    """Whether the user chose it. If not, small floats also get a limit relative to themselves."""

    @staticmethod
    def of(graph: Graph, options: CodeOptions) -> Tolerance:
        has_halves = any(value.dtype == F16 for value in graph.uses)
        is_rounded = options.weights != "float32" or options.precision != "float32"
        return Tolerance(_FLOAT16 if has_halves or is_rounded else _FLOAT32)


DEFAULT = Tolerance(_FLOAT32)


@dataclass(frozen=True)
class Difference:
    """One tensor's largest error, or its average error if only that exceeds the allowance."""

    error: float
    allowed: float
    place: str
    """Describes where the largest error is."""
    is_average: bool = False
    is_loose: bool = False
    """Whether the allowance is as large as the tensor's values, so that passing proves nothing."""

    @property
    def is_small(self) -> bool:
        return self.error <= self.allowed

    def __str__(self) -> str:
        if not self.error:
            return "exact"
        how = " on average" * self.is_average
        return f"off by {self.error:.3g}{how}, where {self.allowed:.3g} is allowed"


Differences: TypeAlias = Mapping[str, Difference]


@dataclass(frozen=True)
class Gap:
    """The raw errors between two versions of one tensor, over all samples."""

    largest: float
    average: float
    place: str
    """Describes where the largest error is."""
    magnitude: float
    is_float: bool
    overlooked: Difference | None = None
    """The worst error that is small beside `magnitude`, but too large for its own element."""


def gaps(
    found: Sequence[Tensors], right: Sequence[Tensors], tolerance: Tolerance = DEFAULT
) -> dict[str, Gap]:
    """The gap for each tensor that both sides have. Each side has one dict for each sample."""
    return {
        name: _gap([x[name] for x in found], [y[name] for y in right], tolerance)
        for name in found[0]
        if name in right[0]
    }


def are_small(found: Differences) -> bool:
    return all(each.is_small for each in found.values())


def _largest_magnitude(x: Array) -> float:
    """The largest absolute value among the finite elements."""
    return float(np.abs(x[np.isfinite(x)].astype(F64)).max(initial=0))


def difference(
    gap: Gap, tolerance: Tolerance, benign: Sequence[Gap] = (), noise: float = 0
) -> Difference:
    """Judge a gap against the tolerance.

    `benign` has gaps between runs that differ only in rounding, which widen the tolerance. `noise`
    is the measured rounding error of small elements, and widens only their limit.
    """
    floor = gap.magnitude * (tolerance.floats if gap.is_float else tolerance.integers)
    spread = _MARGIN * max((each.largest for each in benign), default=0)
    most, mean = floor + spread, floor + _MARGIN * max((each.average for each in benign), default=0)
    if gap.largest > most:
        return Difference(gap.largest, most, gap.place)
    if gap.average > mean:
        return Difference(gap.average, mean, gap.place, is_average=True)
    if small := gap.overlooked:
        small = replace(small, allowed=small.allowed + spread + _MARGIN * noise)
        if not small.is_small:
            return small
    return Difference(gap.largest, most, gap.place, is_loose=most >= gap.magnitude)


def _gap(found: Sequence[Array], right: Sequence[Array], tolerance: Tolerance) -> Gap:
    magnitude = max(MIN_MAGNITUDE, *map(_largest_magnitude, right))
    is_float = found[0].dtype.kind == "f"
    is_fine = is_float and not tolerance.is_given
    magnitudes = Magnitudes.of(right, tolerance.floats) if is_fine else None
    largest, total, place, overlooked = 0.0, 0.0, "", None
    for sample, (x, y) in enumerate(zip(found, right, strict=True)):
        # Some runtimes add or drop axes of one element.
        if x.squeeze().shape != y.squeeze().shape:
            place = f"sample {sample} has the shape {list(x.shape)}, not {list(y.shape)}"
            return Gap(math.inf, math.inf, place, magnitude, is_float)
        y = y.reshape(x.shape)
        errors = _errors(x, y)
        total += float(errors.sum())
        if errors.max(initial=0) > largest:
            largest, place = float(errors.max()), _place(sample, x, y, int(errors.argmax()))
        if magnitudes and magnitudes.low < magnitude:
            own = magnitudes.at(y)
            allowed = tolerance.floats * own
            missed = np.where((own < magnitude) & (errors > allowed), errors, 0)
            if missed.max(initial=0) > (overlooked.error if overlooked else 0):
                at = int(missed.argmax())
                error, where = float(missed.flat[at]), _place(sample, x, y, at)
                overlooked = Difference(error, float(np.ravel(allowed)[at]), where)
    average = total / max(sum(x.size for x in found), 1)
    return Gap(largest, average, place, magnitude, is_float, overlooked)


def _place(sample: int, x: Array, y: Array, position: int) -> str:
    at = np.unravel_index(position, x.shape)
    return f"sample {sample} has {x[at]!s} at {list(map(int, at))}, not {y[at]!s}"


def _errors(x: Array, y: Array) -> Array:
    """The absolute error of each element. Equal infinities agree, and so do NaNs."""
    with np.errstate(all="ignore"):
        errors = np.abs(x.astype(F64) - y.astype(F64))
    if x.dtype.kind != "f":
        errors = np.maximum(errors, 1)  # float64 cannot tell all integers apart
    agree = (x == y) | (np.isnan(x) & np.isnan(y))
    return np.where(agree, 0, np.where(np.isnan(errors), np.inf, errors))
