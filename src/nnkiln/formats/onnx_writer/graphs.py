"""Writes a graph node by node, with its branches and loops."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import ValueInfoProto

from nnkiln.formats.onnx_writer.nodes import flipped, write_value
from nnkiln.formats.onnx_writer.scope import Scope, described
from nnkiln.ir import ops
from nnkiln.ir.control import FLAG, If, Loop, Placement
from nnkiln.ir.elements import extent
from nnkiln.ir.graph import Graph
from nnkiln.ir.types import I64, TensorType
from nnkiln.ir.values import Node, Value
from nnkiln.support.errors import located


def write_graph(scope: Scope, graph: Graph, inputs: Sequence[str]) -> list[str]:
    """Write the nodes, and return the outputs' names. Checks are dropped: ONNX has no assert."""
    measures = tuple(node for node in graph.effects if isinstance(node.op, ops.Measure))
    nodes = Graph(graph.inputs, graph.outputs, measures).nodes[len(inputs) :]
    names, around = dict(zip(graph.inputs, inputs, strict=True)), scope.layer
    for node in nodes:
        scope.layer = node.origin[0] if node.origin else around
        with located(f"layer '{scope.layer}'"):
            results = _write_node(scope, node, [names[arg] for arg in node.args])
        names.update(zip(node.results, results, strict=True))
    scope.layer = around
    return [names[value] for value in graph.outputs]


def _write_node(scope: Scope, node: Node, args: Sequence[str]) -> list[str]:
    match node.op:
        case ops.Measure(symbol):
            scope.bind(symbol, *args)
            return []
        case If():
            return _write_if(scope, node.op, args)
        case Loop():
            return _write_loop(scope, node.op, args, node.results)
    return [write_value(scope, node.results[0], args)]


def _write_if(scope: Scope, op: If, args: Sequence[str]) -> list[str]:
    branches = {}
    for attribute, body in zip(("then_branch", "else_branch"), op.bodies, strict=True):
        inner = scope.nested()
        results = zip(write_graph(inner, body, args[1:]), body.outputs, strict=True)
        outputs = [(name, _declared(inner, value.type)) for name, value in results]
        branches[attribute] = inner.finished([], outputs)
    return scope.many("If", args[:1], len(outputs), **branches)


def _write_loop(scope: Scope, op: Loop, args: Sequence[str], results: Sequence[Value]) -> list[str]:
    (body,), inner, carried = op.bodies, scope.nested(), op.carried
    types = [TensorType(I64, ()), FLAG, *(value.type for value in results[:carried])]
    inputs = [_declared(inner, type) for type in types]
    counter, goes_on, *current = (info.name for info in inputs)
    inner.bind(op.counter, counter)
    following = write_graph(inner, body, [*current, *args[carried:]])

    named = [following[0] if op.conditional else goes_on, *following[:carried]]
    outputs = list(zip(named, types[1:], strict=True))
    parts = zip(following[carried:], body.outputs[carried:], op.placements, strict=True)
    for name, part, (axis, _, _) in parts:
        item = part.type.with_shape(part.shape[:axis] + part.shape[axis + 1 :])
        outputs.append((inner.add("Squeeze", name, inner.vector([axis])), item))
    graph = inner.finished(inputs, [(name, _declared(inner, type)) for name, type in outputs])

    starts = args[0] if op.conditional else scope.constant(True)
    operands = [scope.scalar(extent(op.counter)), starts, *args[:carried]]
    names = scope.many("Loop", operands, len(results), body=graph)
    stacks = zip(names[carried:], op.placements, results[carried:], strict=True)
    return names[:carried] + [_placed(scope, op, *stack) for stack in stacks]


def _placed(scope: Scope, op: Loop, stack: str, place: Placement, whole: Value) -> str:
    """Turn a Loop's scan output, stacked in iteration order, into the layout of `whole`."""
    axis, start, length = place
    trip = op.counter.size
    assert length == extent(op.counter) and start in (trip, length - 1 - trip)
    if op.conditional:
        none = scope.vector((0,) * whole.rank)
        missing = scope.add("Sub", scope.vector([length]), scope.add("Shape", stack, end=1))
        pads = scope.add("Concat", none, missing, scope.vector((0,) * (whole.rank - 1)), axis=0)
        stack = scope.add("Pad", stack, pads)
    if start != trip:
        stack = flipped(scope, stack, [0])
    if axis:
        perm = [*range(1, axis + 1), 0, *range(axis + 1, whole.rank)]
        stack = scope.add("Transpose", stack, perm=perm)
    return stack


def _declared(scope: Scope, type: TensorType) -> ValueInfoProto:
    return described(scope.fresh("value"), type)
