"""Applies a plan, by inserting QuantizeLinear and DequantizeLinear around its nodes."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.formats.onnx_writer.operators import Operator, operator
from nnkiln.formats.onnx_writer.raising import clamp_bounds
from nnkiln.ir import ops
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.tracing import origin
from nnkiln.ir.values import Node, Value, apply
from nnkiln.quantization.qdq.planning import Plan, is_product
from nnkiln.quantization.qdq.weights import WeightQuantizer


class QdqInserter:
    def __init__(self, plan: Plan, weights: WeightQuantizer) -> None:
        self.plan = plan
        self._constants: dict[Node, dict[int, Value]] = {}
        for node in plan.layers:
            if is_product(node.results[0]):
                with origin(*node.origin):
                    self._constants[node] = weights.stored(node, plan.grids.get(node.args[0]))

    def graph(self, graph: Graph) -> Graph:
        """Quantise a graph. A float node reads a float result as it is, even if others round it."""
        plan, effects = self.plan, []
        new = {x: x for x in graph.inputs}
        on_grid: dict[Value, Value] = {}
        ports = plan.ports.get(graph)
        for x in (x for x in graph.inputs if ports is not None and x in plan.grids):
            with origin("input"):
                new[x] = on_grid[x] = plan.grids[x].fake_quantized(x)
        for node in graph.nodes:
            if node.results and node.results[0] in new:  # an input, or a clamp fused into a layer
                continue
            if node not in plan.layers and node not in plan.movements:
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
                        on_grid[arg] = plan.grids[arg].fake_quantized(new[arg])
                end = plan.layers.get(node, node.results[0])
                new[end] = self._applied(node, [on_grid.get(arg, new[arg]) for arg in node.args])
            if end in plan.grids:
                on_grid[end] = new[end]
        outputs = [new[y] for y in graph.outputs]
        for at, (y, grid) in enumerate(zip(graph.outputs, ports or (), strict=False)):
            if grid and not (on_grid.get(y) is new[y] and grid is plan.grids[y]):
                with origin(*y.node.origin):
                    outputs[at] = grid.fake_quantized(new[y])
        return Graph(graph.inputs, tuple(outputs), tuple(effects))

    def alone(self, node: Node) -> Graph:
        """One layer, quantised, as a function of its float operands."""
        inputs = tuple(apply(ops.Input("operand", arg.type)) for arg in node.args)
        operands = [
            self.plan.grids[arg].fake_quantized(x) if arg in self.plan.grids else x
            for arg, x in zip(node.args, inputs, strict=True)
        ]
        return Graph(inputs, (self._applied(node, operands),))

    def _applied(self, node: Node, operands: Sequence[Value]) -> Value:
        args = list((dict(enumerate(operands)) | self._constants.get(node, {})).values())
        if isinstance(op := node.op, Operator) and len(args) > len(operands):  # it gains a bias
            y = operator(op.kind, *args, **op.keywords)
        else:
            (y,) = node.with_args(args).results
        end = self.plan.layers.get(node, node.results[0])
        grid, bounds = self.plan.grids.get(end), clamp_bounds(end)
        if bounds and end.node is not node and not (grid and grid.lies_within(*bounds)):
            y = end.with_args(y)
        return grid.fake_quantized(y) if grid else y
