"""Compares what a written file computes with the float model that it was made from."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nnkiln.frontends import gnam
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir.model import Model, Port
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.types import F32
from nnkiln.quantize.calibration.data import Sample
from nnkiln.quantize.calibration.deviation import Deviation
from nnkiln.quantize.calibration.observers import run_over


class Accuracy(NamedTuple):
    outputs: list[Deviation]
    """The error of each output, in the file's order."""


def compare(model: Model, written: bytes, data: Iterable[Sample]) -> Accuracy:
    exported = gnam.load(written, None, ModelOptions())
    shapes = [fixed_all(port.type.shape) for port in exported.inputs]
    inputs, outputs = _by_name(model.inputs), _by_name(model.outputs)

    def converted(sample: Sample) -> Sample:
        pairs = zip(inputs, shapes, strict=True)
        arrays = (sample.inputs[at].astype(F32).reshape(shape) for at, shape in pairs)
        return sample._replace(inputs=tuple(arrays))

    deviations = [Deviation(model.outputs[at].name) for at in outputs]
    first, second = itertools.tee(data)
    runs = zip(run_over(model, first), run_over(exported, map(converted, second)), strict=True)
    for expected, found in runs:
        for deviation, at, y in zip(deviations, outputs, found, strict=True):
            deviation.add(expected[at].ravel(), y.ravel())
    return Accuracy(deviations)


def _by_name(ports: Sequence[Port]) -> list[int]:
    """The positions of a model's ports, in the order in which a file lists them."""
    return sorted(range(len(ports)), key=lambda at: ports[at].name)
