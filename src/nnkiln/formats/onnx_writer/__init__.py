"""Writes the core IR as standard ONNX."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper

from nnkiln.formats.onnx_writer.expanding import expanded
from nnkiln.formats.onnx_writer.graphs import write_graph
from nnkiln.formats.onnx_writer.operators import OPSET, WIDE_OPSET
from nnkiln.formats.onnx_writer.raising import raised
from nnkiln.formats.onnx_writer.scope import Names, Scope, described
from nnkiln.frontends.builder import unique_names
from nnkiln.frontends.onnx.graphs import all_tensors
from nnkiln.ir.model import Model
from nnkiln.ir.types import BOOL, Array


class Written(NamedTuple):
    proto: ModelProto
    state: dict[str, str]
    """For each input that is state, the output to feed back into it, starting from zeros."""


def prepare(model: Model) -> Model:
    """Convert a simplified model for `write`, so that most ops map to one ONNX node each."""
    return model.with_graph(expanded(raised(model.graph)))


def write(model: Model, next_names: Mapping[str, str]) -> Written:
    """Write a prepared model. `next_names` may name the output for each state's next value."""
    graph, count = model.graph, len(model.inputs)
    inputs = unique_names([x.name for x in model.inputs] + [x.name for x in model.states], "state")
    wanted = [port.name for port in model.outputs]
    wanted += [next_names.get(name, f"{name}_next") for name in inputs[count:]]
    outputs = unique_names((*inputs, *wanted), "output")[len(inputs) :]
    scope = Scope(Names((*inputs, *outputs)))

    for found in model.size_solutions:
        size = scope.add("Shape", inputs[found.input], start=found.axis, end=found.axis + 1)
        if found.offset != 0:
            size = scope.add("Sub", size, scope.vector([found.offset]))
        if found.factor != 1:
            size = scope.add("Div", size, scope.vector([found.factor]))
        scope.sizes[found.symbol.size] = size
    tensors = list(inputs)
    for at, state in enumerate(model.states, count):
        tensors[at] = _offset(scope, "Add", tensors[at], state.initial)
    results = write_graph(scope, graph, tensors)
    for at, state in enumerate(model.states, len(model.outputs)):
        results[at] = _offset(scope, "Sub", results[at], state.initial)

    declared = [
        [described(name, value.type) for name, value in zip(names, values, strict=True)]
        for names, values in ((inputs, graph.inputs), (outputs, graph.outputs))
    ]
    written = scope.finished(declared[0], list(zip(results, declared[1], strict=True)))
    opset = helper.make_opsetid("", OPSET)
    proto = helper.make_model(written, opset_imports=[opset], producer_name="nnkiln")
    if any(tensor.data_type == TensorProto.INT16 for tensor in all_tensors(proto)):
        proto.opset_import[0].version = WIDE_OPSET
    proto.ir_version = helper.find_min_ir_version_for(proto.opset_import)
    return Written(proto, dict(zip(inputs[count:], outputs[len(model.outputs) :], strict=True)))


def _offset(scope: Scope, kind: str, state: str, initial: Array) -> str:
    """ONNX state starts at zero, so it is passed in and out as an offset from `initial`."""
    if not np.any(initial):
        return state
    return scope.add("Xor" if initial.dtype == BOOL else kind, state, scope.constant(initial))
