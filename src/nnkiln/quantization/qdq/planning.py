"""Decides which nodes work on integers, and on which grids.

Convolutions and matrix products always do, since the gain is there. A cheap op (add, concat,
pooling, data movement) does only between two products, where that saves conversions. Everything
else stays in float, and costs no accuracy.

With integer inputs and outputs, the aim is to leave no float at all. Those count as products then,
and activation functions and softmax as cheap.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nnkiln.formats.onnx_writer.operators import kind_of
from nnkiln.formats.onnx_writer.raising import WEIGHTED, clamp_bounds
from nnkiln.ir import ops
from nnkiln.ir.composites import Normalized
from nnkiln.ir.control import all_graphs
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, DType
from nnkiln.ir.values import Node, Value
from nnkiln.passes.simplify.folding import number_in
from nnkiln.quantization.calibration.observers import Range
from nnkiln.quantization.qdq.functions import arguments_of
from nnkiln.quantization.qdq.grids import Grid, activation_grid, symmetric_grid
from nnkiln.support.errors import require

_AVERAGES = ("AveragePool", "GlobalAveragePool", "ReduceMean")
_JOINS = (ops.Map("add"), ops.Map("mul"))
_MORE_JOINS = tuple(map(ops.Map, ("sub", "min", "max")))


@dataclass
class Plan:
    layers: dict[Node, Value] = field(default_factory=dict)
    """Each node that computes on integers, and its result after any clamp that is fused into it."""
    movements: set[Node] = field(default_factory=set)
    """The data movement and max pools on integers. Their results keep their operands' grids."""
    grids: dict[Value, Grid] = field(default_factory=dict)
    """The grid of each activation that is quantised."""
    unreached: list[Node] = field(default_factory=list)
    """The products that the calibration data never ran."""
    ports: dict[Graph, list[Grid | None]] = field(default_factory=dict)
    """For a graph that takes and gives integers, the grid of each output."""


def is_product(value: Value) -> bool:
    multiplies = isinstance(value.op, ops.MatMul) or kind_of(value) in WEIGHTED
    return multiplies and value.dtype == F32 and not value.node.is_static


def name_of(node: Node) -> str:
    return node.origin[0] if node.origin else node.op.name


def make_plan(
    model: Model,
    ranges: Mapping[Value, Range],
    dtype: DType,
    stays_float: Callable[[Node], bool],
    integer_io: bool = False,
) -> Plan:
    plan = Plan()
    for graph in all_graphs(model.graph):
        values = [n.results[0] for n in graph.nodes if len(n.results) == 1 and not stays_float(n)]
        plan.unreached += [x.node for x in values if is_product(x) and x not in ranges]
        clamps = {x.args[0]: x for x in values if clamp_bounds(x) and graph.uses[x.args[0]] == 1}
        is_whole = integer_io and graph is model.graph
        choice = _EndToEnd(graph) if is_whole else _Choice()
        choice.choose(plan, choice.candidates([x for x in values if x in ranges], ranges), clamps)
        fixed = _state_grids(model, plan, ranges, dtype) if is_whole else {}
        for value in (x for node in graph.nodes for x in node.results if x in choice.rounded):
            if value.node in plan.movements:
                plan.grids[value] = plan.grids[value.args[0]]
            else:
                plan.grids[value] = fixed.get(value) or activation_grid(_span(value, ranges), dtype)
        if is_whole:
            ends = (*graph.outputs[: len(model.outputs)], *graph.inputs[len(model.inputs) :])
            plan.ports[graph] = list(map(plan.grids.get, ends))
    return plan


class _Choice:
    """Picks the nodes of one graph."""

    def __init__(self) -> None:
        self.sources: set[Value] = set()
        """The values that are quantised without being computed."""
        self.rounded: set[Value] = set()
        """The activations that have to be quantised."""

    def is_cheap(self, value: Value) -> bool:
        joins = value.op in _JOINS or isinstance(value.op, ops.Concat)
        is_pool = _is_movement(value) or kind_of(value) in _AVERAGES
        return joins or is_pool or bool(clamp_bounds(value))

    def data(self, value: Value) -> tuple[Value, ...]:
        """The operands that must be quantised activations, as opposed to weights or indices."""
        if is_product(value):
            return tuple(arg for arg in value.args if known(arg) is None)
        return value.args[:1] if _is_movement(value) else value.args

    def candidates(self, values: list[Value], ranges: Mapping[Value, Range]) -> list[Value]:
        """Forward pass: the values that could be integers: products, and cheap ops on them."""
        possible: dict[Value, None] = {}

        def can_be_whole(value: Value) -> bool:
            return value in possible or value in self.sources

        for value in values:
            is_finite = all(math.isfinite(end) for end in ranges[value])
            if is_product(value):
                require(
                    is_finite,
                    f"layer '{name_of(value.node)}' gives NaN or infinity on the calibration data",
                    "check that the data is scaled as the model expects, or see --keep-float",
                )
                if all(arg in ranges for arg in self.data(value)):
                    possible[value] = None
            elif is_finite and self.is_cheap(value) and all(map(can_be_whole, self.data(value))):
                possible[value] = None
        return list(possible)

    def choose(self, plan: Plan, possible: list[Value], clamps: Mapping[Value, Value]) -> None:
        """Backward pass: add to `plan` the products, and the cheap ops that feed them."""
        clamped = (x for x in possible if x in clamps)
        ends = {x: clamps[x] for x in clamped if not (_is_movement(x) or clamp_bounds(x))}
        for value in reversed(possible):
            end = ends.get(value, value)
            if value.args[0] in ends or not (is_product(value) or end in self.rounded):
                continue
            self.rounded.update(self.data(value))
            if _is_movement(value):
                plan.movements.add(value.node)
            else:
                plan.layers[value.node] = end
            # Runtimes have integer convolutions only with an integer result.
            if kind_of(value) in ("Conv", "ConvTranspose"):
                self.rounded.add(end)


class _EndToEnd(_Choice):
    """For a graph whose inputs and outputs are integers."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.arguments = arguments_of(graph)
        self.sources = {x for x in graph.inputs if x.dtype == F32}
        compared = (node.args[0] for node in graph.nodes if isinstance(node.op, ops.ArgReduce))
        self.rounded = {x for x in (*graph.inputs, *graph.outputs, *compared) if x.dtype == F32}

    def is_cheap(self, value: Value) -> bool:
        is_sum = isinstance(value.op, ops.Reduce | ops.Pool) and value.op.function != "mul"
        is_simple = value.op in _MORE_JOINS or isinstance(value.op, Normalized)
        is_cheap = is_sum or is_simple or value in self.arguments or super().is_cheap(value)
        return is_cheap and value.dtype == F32 and not value.node.is_static

    def data(self, value: Value) -> tuple[Value, ...]:
        if value in self.arguments:
            return (self.arguments[value],)
        operands = super().data(value)
        return operands if is_product(value) else tuple(x for x in operands if not x.node.is_static)


def _state_grids(
    model: Model, plan: Plan, ranges: Mapping[Value, Range], dtype: DType
) -> dict[Value, Grid]:
    """A state shares its grid with the layer that computes it, so that it is rounded only once.

    The grid is symmetric, since the state of an ONNX model starts from zeros.
    """
    graph, grids = model.graph, {}
    pairs = zip(graph.inputs[len(model.inputs) :], graph.outputs[len(model.outputs) :], strict=True)
    for start, end in (pair for pair in pairs if pair[0].dtype == F32):
        while end.node in plan.movements:
            end = end.args[0]
        peak = max(abs(bound) for x in (start, end) for bound in _span(x, ranges))
        grids[start] = grids[end] = symmetric_grid(peak, dtype)
    return grids


def _span(value: Value, ranges: Mapping[Value, Range]) -> Range:
    span = ranges.get(value, Range(0, 0))
    require(
        all(map(math.isfinite, span)),
        f"layer '{name_of(value.node)}' gives NaN or infinity on the calibration data",
        "no integer can stand for those: check that the data is scaled as the model expects",
    )
    return span


def _is_movement(value: Value) -> bool:
    if isinstance(value.op, ops.Pad):
        return number_in(value.args[1]) == 0
    return isinstance(value.op, ops.View | ops.Gather) or kind_of(value) == "MaxPool"
