"""Judges whether nnkiln matches onnxruntime on a model that magnifies rounding errors.

A model that rounds its activations turns an error in the last bit into a whole step, and later
layers spread that. No fixed tolerance fits it. So the yardstick is how far onnxruntime's own
results move when the model's float weights each change by one unit in the last place.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nnkiln.ir.types import Array
from nnkiln.verification.runtimes import onnxruntime_session

_TOLERANCE = 1e-3
"""What any model may be off by, as a share of a tensor's root mean square."""
_NUDGED_RUNS, _MARGIN = 4, 2
_MIN_WEIGHTS = 64
"""A smaller tensor may be a setting that has to stay exact, such as the scales of a Resize."""


@dataclass(frozen=True)
class Match:
    name: str
    error: float
    noise: float
    """The most that onnxruntime moves by, in the nudged runs."""

    @property
    def holds(self) -> bool:
        return self.error <= max(_TOLERANCE, _MARGIN * self.noise)

    def __str__(self) -> str:
        verdict = "" if self.holds else " WRONG"
        return f"{self.name}: off by {self.error:.1e} (onnxruntime moves {self.noise:.1e}){verdict}"


def results(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """What onnxruntime gives."""
    session = onnxruntime_session(model.SerializeToString(), precise=True)
    names = [output.name for output in model.graph.output]
    return dict(zip(names, session.run(names, inputs), strict=True))


def matches(
    got: Mapping[str, Array], model: onnx.ModelProto, inputs: Mapping[str, Array]
) -> list[Match]:
    wanted = results(model, inputs)
    others = [results(_nudged(model, seed), inputs) for seed in range(_NUDGED_RUNS)]
    # A run in which a length changes says nothing of how far the elements move.
    return [
        Match(
            name,
            _error(got[name], y),
            max((_error(x[name], y) for x in others if x[name].shape == y.shape), default=0),
        )
        for name, y in wanted.items()
    ]


def _error(got: Array, wanted: Array) -> float:
    if got.shape != wanted.shape:
        return np.inf
    return float(np.linalg.norm(got.astype(float) - wanted) / np.linalg.norm(wanted.astype(float)))


def _nudged(model: onnx.ModelProto, seed: int) -> onnx.ModelProto:
    copy, random = deepcopy(model), np.random.default_rng(seed)
    for tensor in copy.graph.initializer:
        if tensor.data_type == tensor.FLOAT and np.prod(tensor.dims) >= _MIN_WEIGHTS:
            weights = numpy_helper.to_array(tensor)
            towards = weights * random.choice(np.array([0, 2], np.float32), weights.shape)
            tensor.CopyFrom(numpy_helper.from_array(np.nextafter(weights, towards), tensor.name))
    return copy


def cut(
    model: onnx.ModelProto, tensors: Mapping[str, str], inputs: Mapping[str, Array]
) -> dict[str, Array]:
    """Cut a model into stages at these float tensors, so that each stage is judged on its own.

    Each tensor becomes an output under its key, and its readers get a new input in its place. Gives
    those inputs, which hold what onnxruntime computes there.
    """
    graph, nodes = model.graph, list[onnx.NodeProto]()
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors.values())
    found = results(model, inputs)
    del graph.output[-len(tensors) :]
    keys, given = {name: key for key, name in tensors.items()}, {}
    for node in graph.node:
        nodes.append(deepcopy(node))
        nodes[-1].input[:] = (f"{keys[x]}/shaped" if x in keys else x for x in node.input)
        for name in filter(keys.__contains__, node.output):
            key = keys[name]
            nodes += _splice(name, key)
            given[f"{key}/given"] = data = found[name].ravel()
            graph.output.append(onnx.ValueInfoProto(name=key))
            graph.input.append(
                helper.make_tensor_value_info(f"{key}/given", onnx.TensorProto.FLOAT, data.shape)
            )
    del graph.node[:]
    graph.node.extend(nodes)
    return given


def _splice(name: str, key: str) -> Iterable[onnx.NodeProto]:
    """The given numbers take the tensor's shape, so the sizes stay those of the whole model."""
    yield helper.make_node("Identity", [name], [key])
    yield helper.make_node("Shape", [name], [f"{key}/shape"])
    yield helper.make_node("Reshape", [f"{key}/given", f"{key}/shape"], [f"{key}/shaped"])
