"""Unrolls, simplifies and decomposes a model into the few ops that `lowering` handles."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Loop
from nnkiln.ir.elements import extent
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import Symbol, fixed, substitute
from nnkiln.ir.tracing import origin
from nnkiln.ir.values import Node, Value
from nnkiln.passes.order import simplify
from nnkiln.passes.rewriting import Uses, rewrite
from nnkiln.passes.simplify.legalize import decompose

MAX_TRIPS = 256


def prepare(model: Model) -> Model:
    graph = model.graph
    graph = Graph(graph.inputs, tuple(_inlined(graph, graph.inputs, {})), graph.effects)
    graph = simplify(model.with_graph(graph)).graph
    return model.with_graph(rewrite(graph, [decompose, _weights_on_the_right]))


def _weights_on_the_right(value: Value, uses: Uses) -> Value | None:
    """w @ x -> (x.T @ w.T).T."""
    match value:
        case Value(ops.MatMul(), (w, x)) if w.node.is_static and not x.node.is_static:
            return value.with_args(x.mT, w.mT).mT
    return None


def _inlined(graph: Graph, inputs: Sequence[Value], counters: dict[Symbol, int]) -> list[Value]:
    """The graph's outputs for these inputs, with short loops unrolled."""
    new = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes[len(inputs) :]:
        op, args = node.op, [new[arg] for arg in node.args]
        if isinstance(op, Loop) and not op.conditional and _trips(op, counters):
            with origin(*node.origin):
                results = _unrolled(op, args, counters)
        elif counters and op.symbols and op.symbols <= counters.keys():
            results = Node(op.bound(counters), args, node.origin).results
        else:
            results = node.with_args(args).results
        new.update(zip(node.results, results, strict=True))
    return [new[value] for value in graph.outputs]


def _trips(loop: Loop, counters: dict[Symbol, int]) -> int:
    """The loop's trip count if it is fixed and small enough to unroll, else 0."""
    count = substitute(extent(loop.counter), counters)
    return count if isinstance(count, int) and count <= MAX_TRIPS else 0


def _unrolled(loop: Loop, args: list[Value], counters: dict[Symbol, int]) -> Sequence[Value]:
    carried, rest = args[: loop.carried], args[loop.carried :]
    wholes: list[dict[int, Value]] = [{} for _ in loop.placements]
    for trip in range(_trips(loop, counters)):
        inner = counters | {loop.counter: trip}
        outputs = _inlined(loop.bodies[0], [*carried, *rest], inner)
        carried, parts = outputs[: loop.carried], outputs[loop.carried :]
        for whole, part, place in zip(wholes, parts, loop.placements, strict=True):
            whole[fixed(substitute(place.start, inner))] = part
    return carried + [
        tensor.concat([whole[start] for start in sorted(whole)], place.axis)
        for whole, place in zip(wholes, loop.placements, strict=True)
    ]
