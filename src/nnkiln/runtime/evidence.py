"""Judges whether comparing a tensor says anything about the code that computes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from nnkiln.backend.package.tolerance import Magnitudes
from nnkiln.ir.model import Model
from nnkiln.ir.types import Array

Tensors: TypeAlias = Mapping[str, Array]

_MIN_FINITE_SHARE = 0.1
_MIN_CHANGE = 1e-4
"""A float that changes by less than this share of its magnitude counts as the same."""


class Strength(IntEnum):
    NONE = 0
    """There are almost no finite numbers to compare."""
    WEAK = 1
    """There are numbers, but wrong code could give them too: zeros, or saturated results."""
    GOOD = 2


class Evidence(NamedTuple):
    """How much a comparison of one tensor proves, over all samples."""

    strength: Strength
    defined_share: float = 1.0
    """The fraction of the elements that are not NaN."""
    flaw: str = ""
    """Why it is not good, as in "output 'y' is always empty"."""

    @property
    def rank(self) -> float:
        """Higher is better."""
        return 2 * self.strength + self.defined_share


BEST = Evidence(Strength.GOOD)


def assess(
    model: Model, samples: Sequence[Tensors], results: Sequence[Tensors]
) -> dict[str, Evidence]:
    """The evidence of each output in `results`, except for constant and empty ones."""
    inputs_vary = any(
        not np.array_equal(x, samples[0][name]) for each in samples[1:] for name, x in each.items()
    )
    return {
        port.name: _evidence([each[port.name] for each in results], inputs_vary)
        for port, value in zip(model.outputs, model.graph.outputs, strict=False)
        if port.name in results[0] and port.type.max_size and not value.node.is_static
    }


def _evidence(tensors: Sequence[Array], inputs_vary: bool) -> Evidence:
    size = sum(y.size for y in tensors)
    if not size:
        return Evidence(Strength.NONE, 0, "is always empty")
    numbers = np.concatenate([y[np.isfinite(y)] for y in tensors])
    nans = sum(int(np.isnan(y).sum()) for y in tensors)
    defined = 1 - nans / size
    if not numbers.size:
        return Evidence(Strength.NONE, defined, "holds only NaN or infinity")
    if numbers.size < _MIN_FINITE_SHARE * (numbers.size + nans):
        return Evidence(Strength.NONE, defined, f"is NaN in {nans:,} of {size:,} elements")
    if numbers.size < _MIN_FINITE_SHARE * size:  # A mask of -inf can cause this on any data.
        return Evidence(
            Strength.WEAK, defined, f"is finite in {numbers.size:,} of {size:,} elements"
        )
    if (numbers == numbers[0]).all() and float(numbers[0]).is_integer():
        return Evidence(Strength.WEAK, defined, f"is always {float(numbers[0]):g}")
    if inputs_vary and _are_all_equal(tensors):
        return Evidence(Strength.WEAK, defined, "is the same for every sample")
    return Evidence(Strength.GOOD, defined)


def _are_all_equal(tensors: Sequence[Array]) -> bool:
    first, *others = tensors
    if first.dtype.kind != "f":
        return all(np.array_equal(y, first) for y in others)
    slack = _MIN_CHANGE * Magnitudes.of(tensors, _MIN_CHANGE).at(first)
    return all(
        y.shape == first.shape and np.isclose(y, first, 0, slack, equal_nan=True).all()
        for y in others
    )
