"""How far apart two engines' tensors are, and how far they may be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.composites import Composite
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.types import F16, Array
from nnkiln.ir.values import Value
from nnkiln.tuning import Tuning

_FLOAT32, _FLOAT16 = 1e-4, 2e-2
_ROUNDED, _ROUNDED_ON_AVERAGE = 0.25, 0.05
"""One step's difference spreads: two right engines can end a tenth apart, at a few elements."""
_LEAST_MAGNITUDE = 0.01
"""A tensor whose terms cancel is all rounding error, and no measure of what is small."""


@dataclass(frozen=True)
class Tolerance:
    """As shares of a tensor's largest magnitude."""

    floats: float
    integers: float = 0
    average: float = math.inf

    @staticmethod
    def of(graph: Graph, tuning: Tuning) -> Tolerance:
        if _rounds_sums(graph):
            return Tolerance(_ROUNDED, _ROUNDED, _ROUNDED_ON_AVERAGE)
        has_halves = any(value.dtype == F16 for value in graph.uses)
        return Tolerance(_FLOAT16 if has_halves or tuning.weights == "float16" else _FLOAT32)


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


def difference(found: Sequence[Array], right: Sequence[Array], tolerance: Tolerance) -> Difference:
    """Each has the tensor of every sample. Equal infinities agree, and so do NaNs."""
    error, total, magnitude, place = 0.0, 0.0, _LEAST_MAGNITUDE, ""
    for sample, (x, y) in enumerate(zip(found, right, strict=True)):
        # Some runtimes add or drop axes of one element.
        if x.squeeze().shape != y.squeeze().shape:
            shapes = f"sample {sample} has the shape {list(x.shape)}, not {list(y.shape)}"
            return Difference(math.inf, 0, shapes)
        y = y.reshape(x.shape)
        errors = _errors(x, y)
        total += float(errors.sum())
        magnitude = np.abs(y[np.isfinite(y)].astype(np.float64)).max(initial=magnitude)
        if errors.max(initial=0) > error:
            at = np.unravel_index(errors.argmax(), x.shape)
            error = float(errors[at])
            place = f"sample {sample} has {x[at]!s} at {list(map(int, at))}, not {y[at]!s}"
    share = tolerance.floats if found[0].dtype.kind == "f" else tolerance.integers
    largest = Difference(error, share * float(magnitude), place)
    mean = total / max(sum(x.size for x in found), 1)
    average = Difference(mean, tolerance.average * float(magnitude), place, is_average=True)
    return average if largest.is_small and not average.is_small else largest


def _errors(x: Array, y: Array) -> Array:
    with np.errstate(all="ignore"):
        errors = np.abs(x.astype(np.float64) - y.astype(np.float64))
    if x.dtype.kind != "f":
        errors = np.maximum(errors, 1)  # float64 cannot tell all integers apart
    agree = (x == y) | (np.isnan(x) & np.isnan(y))
    return np.where(agree, 0, np.where(np.isnan(errors), np.inf, errors))


def _rounds_sums(graph: Graph) -> bool:
    """Whether a float sum is quantised, so that the order of its terms can cost a whole step."""
    inexact: set[Value] = set()
    for node in graph.nodes:
        if isinstance(node.op, Control) and any(map(_rounds_sums, node.op.bodies)):
            return True
        follows = not inexact.isdisjoint(node.args)
        if follows and isinstance(node.op, ops.Cast) and node.op.dtype.kind in "iu":
            return True
        sums = isinstance(node.op, ops.Anchor | Composite | Control) and not node.is_static
        if follows or sums:
            inexact.update(value for value in node.results if value.type.is_float)
    return False
