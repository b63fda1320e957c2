"""Winograd's inner product for `Shared` weights, which may be stored only once.

Only the scaled matrix is stored. Its scales are powers of two, so a gather that multiplies by them
gets the model's own numbers back.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.types import F32
from nnkiln.ir.values import Node, Value, apply
from nnkiln.passes.fast.winograd_inner_product import Weights, as_paired, balanced, gains_by_pairs
from nnkiln.passes.rewriting import Uses, rewrite
from nnkiln.targets import Target


def pair_shared(graph: Graph, target: Target) -> Graph:
    products: defaultdict[ops.Shared, list[Value]] = defaultdict(list)
    for node in _nodes(graph):
        if node.results and (shared := _multiplied(node.results[0])):
            products[shared].append(node.results[0])
    prepared: dict[ops.Op, tuple[Value, Weights]] = {}
    for shared, readers in products.items():
        if all(gains_by_pairs(product, target.lanes) for product in readers):
            parts = balanced(shared.evaluate().T, is_exact=True)
            rows = apply(ops.Shared.of(parts.matrix.T, panel=1))
            prepared[shared] = rows, Weights.of(parts, apply(ops.Strided((1, 0)), rows))

    def pair_shared(value: Value, uses: Uses) -> Value | None:
        if (shared := _multiplied(value)) and shared in prepared:
            return as_paired(value, prepared[shared][1])
        if value.op == ops.Gather(0) and value.args[0].op in prepared:
            (rows, weights), indices = prepared[value.args[0].op], value.args[1]
            scaled = tensor.narrow(tensor.take(rows, indices, 0), -1, 0, value.shape[-1])
            return (
                scaled * tensor.take(weights.columns.reshape((-1, 1)), indices, 0) * weights.terms
            )
        return None

    return rewrite(graph, (), [pair_shared]) if prepared else graph


def _multiplied(product: Value) -> ops.Shared | None:
    """The shared weights of a float product, in the form that `share_weights` gives it."""
    if product.op != ops.MatMul() or product.dtype != F32:
        return None
    w = product.args[1]
    match w.args[0] if isinstance(w.op, ops.Reshape) else w:
        case Value(ops.Strided(), (Value(ops.Shared() as shared),)):
            return shared
    return None


def _nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield from _nodes(body)
