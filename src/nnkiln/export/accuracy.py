"""Compares what a written file computes with the float model that it was made from."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nnkiln.calibration.data import Sample
from nnkiln.calibration.observing import run_over
from nnkiln.frontends import gnam
from nnkiln.frontends.options import Options
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.types import F32, F64, Array


class Error(NamedTuple):
    """Of one output."""

    name: str
    rms: float
    largest: float
    float_rms: float
    """The size of the float model's output, to compare them with."""


def compare(model: Model, written: bytes, data: Iterable[Sample]) -> list[Error]:
    exported = gnam.load(written, None, Options())
    shapes = [fixed_all(port.type.shape) for port in exported.inputs]

    def converted(sample: Sample) -> Sample:
        pairs = zip(sample.inputs, shapes, strict=True)
        return sample._replace(inputs=tuple(x.astype(F32).reshape(shape) for x, shape in pairs))

    first, second = itertools.tee(data)
    runs = zip(run_over(model, first), run_over(exported, map(converted, second)), strict=True)
    squares = np.array([list(map(_squares, expected, found)) for expected, found in runs])
    (rms, _, sizes), (_, largest, _) = np.sqrt((squares.mean(axis=0).T, squares.max(axis=0).T))
    return list(map(Error, (port.name for port in model.outputs), rms, largest, sizes))


def _squares(expected: Array, found: Array) -> tuple[float, float, float]:
    """The mean and the largest square of the error, and the mean square of what was expected."""
    wide = expected.ravel().astype(F64)
    misses = (wide - found.ravel()) ** 2
    return misses.mean(), misses.max(), np.mean(wide**2)
