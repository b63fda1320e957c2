"""Measures what quantisation costs, in each layer on its own and in the model's outputs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import tee

import numpy as np

from nnkiln.calibration.data import Sample
from nnkiln.calibration.observing import Step, run_over
from nnkiln.ir.model import Model
from nnkiln.ir.types import F64, Array
from nnkiln.ir.values import Value
from nnkiln.quantize.planning import name_of
from nnkiln.quantize.rounding import Rounder
from nnkiln.writers.onnx.operators import kind_of
from nnkiln.writers.onnx.raising import clamp_bounds


@dataclass
class Deviation:
    """How far one tensor is from its float values, over all samples."""

    name: str
    kind: str
    is_float: bool = True
    _noise: float = 0.0
    _signal: float = 0.0

    def add(self, exact: Array, found: Array) -> None:
        """A result of another shape, such as a longer list of boxes, is wholly wrong."""
        if self.is_float:
            kept = np.isfinite(exact)
            wanted = exact[kept].astype(F64)
            gap = found[kept] - wanted if found.shape == exact.shape else wanted
            self._noise += float(gap @ gap)
            self._signal += float(wanted @ wanted)
        else:
            self._noise += int((found != exact).sum()) if found.shape == exact.shape else exact.size
            self._signal += exact.size

    @property
    def error(self) -> float:
        """For floats, the RMS error over the RMS value; otherwise the share that differs."""
        share = self._noise / self._signal if self._signal else self._noise and math.inf
        return math.sqrt(share) if self.is_float else share


def measure(
    model: Model, quantized: Model, rounder: Rounder, samples: Iterable[Sample]
) -> tuple[list[Deviation], list[Deviation]]:
    """The deviations of the layers, worst first, and those of the outputs.

    Each layer is given the float model's operands, so it is not blamed for those before it.
    """
    ends = rounder.plan.layers
    layers = {node: Deviation(name_of(node), _kind(node.results[0])) for node in reversed(ends)}
    alone = {node: rounder.alone(node) for node in ends}
    outputs = [Deviation(port.name, "output", port.type.is_float) for port in model.outputs]

    def compare(step: Step) -> None:
        if step.node in layers:
            (exact,), bounds = step.results, clamp_bounds(ends[step.node])
            (found,) = alone[step.node].run(step.operands, step.sizes)
            layers[step.node].add(exact.clip(*bounds) if bounds else exact, found)

    first, second = tee(samples)
    for pair in zip(run_over(model, first, compare), run_over(quantized, second), strict=True):
        for deviation, exact, found in zip(outputs, *pair, strict=True):
            deviation.add(exact, found)

    worst: dict[str, Deviation] = {}  # one layer of the user's may be several of ours
    for deviation in sorted(layers.values(), key=lambda deviation: -deviation.error):
        worst.setdefault(deviation.name, deviation)
    return list(worst.values()), outputs


def _kind(value: Value) -> str:
    name = getattr(value.op, "function", value.op.name)
    return kind_of(value) or name.title().replace("_", "")
