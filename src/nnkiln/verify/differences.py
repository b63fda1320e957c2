"""How far apart two engines' tensors are, and how far they may be."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from nnkiln.ir.graph import Graph
from nnkiln.ir.types import F16, F64, Array
from nnkiln.tuning import Tuning

Tensors: TypeAlias = dict[str, Array]

_FLOAT32, _FLOAT16 = 1e-4, 2e-2
_LEAST_MAGNITUDE = 0.01
"""A tensor whose terms cancel is all rounding error, and no measure of what is small."""
_MARGIN = 2
"""Over the worst of the honest gaps, which are only a few."""


class Tolerance(NamedTuple):
    """As shares of a tensor's largest magnitude."""

    floats: float
    integers: float = 0

    @staticmethod
    def of(graph: Graph, tuning: Tuning) -> Tolerance:
        has_halves = any(value.dtype == F16 for value in graph.uses)
        return Tolerance(_FLOAT16 if has_halves or tuning.weights == "float16" else _FLOAT32)


@dataclass(frozen=True)
class Gap:
    """Between two versions of one tensor, over all samples."""

    largest: float
    average: float
    place: str
    """Of the largest error."""
    magnitude: float
    is_float: bool


@dataclass(frozen=True)
class Difference:
    """Of one tensor: the largest error, or the average one if that alone is too large."""

    error: float
    allowed: float
    place: str
    """Of the largest error."""
    is_average: bool = False

    @property
    def is_small(self) -> bool:
        return self.error <= self.allowed


Differences: TypeAlias = Mapping[str, Difference]


def gaps(found: Sequence[Tensors], right: Sequence[Tensors]) -> dict[str, Gap]:
    """Of the tensors that both have. Each has those of every sample."""
    return {
        name: _gap([x[name] for x in found], [y[name] for y in right])
        for name in found[0]
        if name in right[0]
    }


def are_small(found: Differences) -> bool:
    return all(each.is_small for each in found.values())


def largest_magnitude(x: Array) -> float:
    """Of the finite elements."""
    return float(np.abs(x[np.isfinite(x)].astype(F64)).max(initial=0))


def difference(gap: Gap, tolerance: Tolerance, honest: Sequence[Gap] = ()) -> Difference:
    """`honest` has gaps between right results, which add to the tolerance."""
    floor = gap.magnitude * (tolerance.floats if gap.is_float else tolerance.integers)
    most = floor + _MARGIN * max((each.largest for each in honest), default=0)
    mean = floor + _MARGIN * max((each.average for each in honest), default=0)
    if gap.largest <= most and gap.average > mean:
        return Difference(gap.average, mean, gap.place, is_average=True)
    return Difference(gap.largest, most, gap.place)


def _gap(found: Sequence[Array], right: Sequence[Array]) -> Gap:
    largest, total, place = 0.0, 0.0, ""
    for sample, (x, y) in enumerate(zip(found, right, strict=True)):
        # Some runtimes add or drop axes of one element.
        if x.squeeze().shape != y.squeeze().shape:
            largest = total = math.inf
            place = f"sample {sample} has the shape {list(x.shape)}, not {list(y.shape)}"
            break
        y = y.reshape(x.shape)
        errors = _errors(x, y)
        total += float(errors.sum())
        if errors.max(initial=0) > largest:
            at = np.unravel_index(errors.argmax(), x.shape)
            largest = float(errors[at])
            place = f"sample {sample} has {x[at]!s} at {list(map(int, at))}, not {y[at]!s}"
    average = total / max(sum(x.size for x in found), 1)
    magnitude = max(_LEAST_MAGNITUDE, *map(largest_magnitude, right))
    return Gap(largest, average, place, magnitude, found[0].dtype.kind == "f")


def _errors(x: Array, y: Array) -> Array:
    """Equal infinities agree, and so do NaNs."""
    with np.errstate(all="ignore"):
        errors = np.abs(x.astype(F64) - y.astype(F64))
    if x.dtype.kind != "f":
        errors = np.maximum(errors, 1)  # float64 cannot tell all integers apart
    agree = (x == y) | (np.isnan(x) & np.isnan(y))
    return np.where(agree, 0, np.where(np.isnan(errors), np.inf, errors))
