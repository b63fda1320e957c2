"""Carries out a plan, by putting QuantizeLinear and DequantizeLinear around its nodes."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.ir import ops
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.static import known
from nnkiln.ir.tracing import origin
from nnkiln.ir.values import Node, Value, apply
from nnkiln.quantize import grids
from nnkiln.quantize.planning import Plan, is_product
from nnkiln.writers.onnx.operators import kind_of
from nnkiln.writers.onnx.raising import clamp_bounds

_FILTER_AXES: dict[str | None, int] = {"Conv": 0, "ConvTranspose": 1, "Gemm": 1}


class Rounder:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._constants = {node: _stored(node, plan) for node in plan.layers}

    def graph(self, graph: Graph) -> Graph:
        """The graph, quantised. Float nodes go on reading a float value that others round."""
        plan, effects = self.plan, []
        new: dict[Value, Value] = {}
        on_grid: dict[Value, Value] = {}
        for node in graph.nodes:
            if node.results and node.results[0] in new:  # a clamp that ended its layer
                continue
            if node not in plan.layers and node not in plan.moves:
                op = node.op
                if isinstance(op, Control):
                    op = op.with_bodies([self.graph(body) for body in op.bodies])
                rebuilt = Node(op, [new[arg] for arg in node.args], node.origin)
                new.update(zip(node.results, rebuilt.results, strict=True))
                effects += [] if node.results else [rebuilt]
                continue
            with origin(*node.origin):
                for arg in node.args:
                    if arg in plan.grids and arg not in on_grid:
                        on_grid[arg] = plan.grids[arg].rounded(new[arg])
                end = plan.layers.get(node, node.results[0])
                new[end] = self._applied(node, [on_grid.get(arg, new[arg]) for arg in node.args])
            if end in plan.grids:
                on_grid[end] = new[end]
        inputs, outputs = (tuple(map(new.__getitem__, xs)) for xs in (graph.inputs, graph.outputs))
        return Graph(inputs, outputs, tuple(effects))

    def alone(self, node: Node) -> Graph:
        """One layer, quantised, as a function of its float operands."""
        inputs = tuple(apply(ops.Input("operand", arg.type)) for arg in node.args)
        operands = [
            self.plan.grids[arg].rounded(x) if arg in self.plan.grids else x
            for arg, x in zip(node.args, inputs, strict=True)
        ]
        return Graph(inputs, (self._applied(node, operands),))

    def _applied(self, node: Node, operands: Sequence[Value]) -> Value:
        constants = self._constants.get(node, {})
        (y,) = node.with_args(constants.get(at, x) for at, x in enumerate(operands)).results
        end = self.plan.layers.get(node, node.results[0])
        grid, bounds = self.plan.grids.get(end), clamp_bounds(end)
        if bounds and end.node is not node and not (grid and grid.lies_within(*bounds)):
            y = end.with_args(y)
        return grid.rounded(y) if grid else y


def _stored(node: Node, plan: Plan) -> dict[int, Value]:
    """The constant operands of a product as integers, by their positions."""
    (result,) = node.results
    if not is_product(result):
        return {}
    found = {at: data for at, arg in enumerate(node.args) if (data := known(arg)) is not None}
    bias, data = found.pop(2, None), plan.grids.get(node.args[0])
    axis = _FILTER_AXES.get(kind_of(result))
    with origin(*node.origin):
        if axis is None or data is None or 1 not in found:
            return {at: grids.weight_grid(w, None).stored(w) for at, w in found.items()}
        if bias is None:
            return {1: grids.weight_grid(found[1], axis).stored(found[1])}
        # The groups of a ConvTranspose share one axis of filters.
        least = grids.least_weight_scale(bias, data).reshape(-1, found[1].shape[axis]).max(0)
        weights = grids.weight_grid(found[1], axis, least)
        sums = grids.bias_grid(data, weights, len(bias))
        return {1: weights.stored(found[1]), 2: sums.stored(bias)}
