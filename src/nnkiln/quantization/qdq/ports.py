"""Makes a quantised model take and give its integers, in place of floats."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.formats.onnx_writer.operators import kind_of
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model
from nnkiln.ir.types import F32
from nnkiln.ir.values import Value, apply
from nnkiln.quantization.qdq.planning import Plan
from nnkiln.support.errors import require


def check_ports(model: Model) -> None:
    for port in (*model.inputs, *model.outputs):
        require(
            port.type.dtype == F32 or not port.type.is_float,
            f"--integer-io is for inputs and outputs of float32, but '{port.name}' is {port.type}",
            "export the model in float32",
        )


def with_integer_ports(model: Model, plan: Plan) -> Model:
    """Without the QuantizeLinear after each input and the DequantizeLinear before each output."""
    graph, count = model.graph, len(model.inputs)
    grids = {x: plan.grids[x] for x in graph.inputs if x.dtype == F32}
    new = {
        x: apply(ops.Input("integers", x.type.with_dtype(grid.zero_point.dtype)))
        for x, grid in grids.items()
    }
    inputs, effects = tuple(new.get(x, x) for x in graph.inputs), []
    for node in graph.nodes[len(inputs) :]:
        if not grids.keys().isdisjoint(node.args):
            assert kind_of(node.results[0]) == "QuantizeLinear"
            new[node.results[0]] = new[node.args[0]]
            continue
        rebuilt = node.with_args(new.get(arg, arg) for arg in node.args)
        new.update(zip(node.results, rebuilt.results, strict=True))
        effects += [] if node.results else [rebuilt]

    def integers(y: Value) -> Value:
        return new[y].args[0] if y.dtype == F32 else new.get(y, y)

    outputs = tuple(map(integers, graph.outputs))
    takes, gives = (
        tuple(replace(port, type=x.type) for port, x in zip(ports, values, strict=False))
        for ports, values in ((model.inputs, inputs), (model.outputs, outputs))
    )
    states = tuple(
        replace(state, initial=grids[x].quantized(state.initial)) if x in grids else state
        for state, x in zip(model.states, graph.inputs[count:], strict=True)
    )
    graph = Graph(inputs, outputs, tuple(effects))
    return replace(model, graph=graph, inputs=takes, outputs=gives, states=states)
