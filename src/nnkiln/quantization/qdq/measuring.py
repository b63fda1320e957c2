"""Measures what quantisation costs, in each layer on its own and in the model's outputs."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import tee

from nnkiln.formats.onnx_writer.operators import kind_of
from nnkiln.formats.onnx_writer.raising import clamp_bounds
from nnkiln.ir.model import Model
from nnkiln.ir.values import Value
from nnkiln.quantization.calibration.data import Sample
from nnkiln.quantization.calibration.deviation import Deviation, Deviations
from nnkiln.quantization.calibration.observers import Execution, run_over
from nnkiln.quantization.qdq.insertion import QdqInserter
from nnkiln.quantization.qdq.planning import name_of


def measure(
    model: Model, quantized: Model, inserter: QdqInserter, samples: Iterable[Sample]
) -> Deviations:
    """Measure the errors. Each layer gets float operands, so its error excludes earlier layers'."""
    ends = inserter.plan.layers
    layers = {node: Deviation(name_of(node), _kind(node.results[0])) for node in reversed(ends)}
    alone = {node: inserter.alone(node) for node in ends}
    outputs = [Deviation(port.name, "output", port.type.is_float) for port in model.outputs]

    def compare(step: Execution) -> None:
        if step.node in layers:
            (exact,), bounds = step.results, clamp_bounds(ends[step.node])
            (found,) = alone[step.node].run(step.operands, step.sizes)
            layers[step.node].add(exact.clip(*bounds) if bounds else exact, found)

    first, second = tee(samples)
    for pair in zip(run_over(model, first, compare), run_over(quantized, second), strict=True):
        for deviation, exact, found in zip(outputs, *pair, strict=True):
            deviation.add(exact, found)

    worst: dict[str, Deviation] = {}  # one layer of the user's may be several of ours
    for deviation in sorted(layers.values(), key=lambda deviation: -deviation.typical):
        worst.setdefault(deviation.name, deviation)
    return Deviations(outputs, list(worst.values()))


def _kind(value: Value) -> str:
    name = getattr(value.op, "function", value.op.name)
    return kind_of(value) or name.title().replace("_", "")
