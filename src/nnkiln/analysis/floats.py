"""Which layers of a quantised model still compute with floats."""

from __future__ import annotations

from nnkiln.ir import ops
from nnkiln.ir.control import Control, all_graphs
from nnkiln.ir.model import Model
from nnkiln.ir.values import Node


def has_integer_products(model: Model) -> bool:
    products = (node for node in _working(model) if isinstance(node.op, ops.Conv | ops.MatMul))
    return any(not node.results[0].type.is_float for node in products)


def float_layers(model: Model) -> dict[str, str]:
    """The kind of each layer that does more with a float than move it, in the model's order."""
    found = {
        layer
        for node in _working(model)
        if not isinstance(node.op, ops.View | ops.Assembly | ops.Gather | Control)
        if any(x.type.is_float and not x.node.is_static for x in (*node.args, *node.results))
        for layer in node.origin
    }
    return {layer: kind for layer, kind in model.layer_kinds.items() if layer in found}


def _working(model: Model) -> list[Node]:
    nodes = (node for graph in all_graphs(model.graph) for node in graph.nodes)
    return [node for node in nodes if node.args and not node.is_static]
