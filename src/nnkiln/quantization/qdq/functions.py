"""Finds activation functions, however they are spelled: elementwise ops on one tensor.

One that lies between two quantised tensors is a table, so nothing inside it needs to be rounded.
"""

from __future__ import annotations

from nnkiln.formats.onnx_writer.operators import kind_of
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph
from nnkiln.ir.values import Value

_OPERATORS = ("Relu", "Clip", "LeakyRelu", "PRelu")
_STEEP = ("sqrt", "pow", "log")
"""Their operands have too wide a range for 8 bits, as the variance in a norm has."""


def arguments_of(graph: Graph) -> dict[Value, Value]:
    """For each value that is a function of one tensor, that tensor."""
    found: dict[Value, Value] = {}
    for value in (x for node in graph.nodes for x in node.results if _is_pointwise(x)):
        # Constants that differ by channel would multiply the table, so a new function starts.
        arguments = {
            x if _is_by_channel(x) and not _is_by_channel(value) else found.get(x, x)
            for x in value.args
            if not x.node.is_static
        }
        if len(arguments) == 1:
            found[value] = arguments.pop()
    return found


def _is_pointwise(value: Value) -> bool:
    if isinstance(value.op, ops.Map):
        is_reciprocal = value.op.function == "div" and value.args[0].node.is_static
        return not (is_reciprocal or value.op.function in _STEEP)
    return kind_of(value) in _OPERATORS


def _is_by_channel(value: Value) -> bool:
    return any(x.node.is_static and x.type.size != 1 for x in value.args)
