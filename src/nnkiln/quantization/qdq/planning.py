"""Decides which nodes work on integers, and on which grids.

Convolutions and matrix products always do, since the gain is there. A cheap op (add, concat,
pooling, data movement) does only between two products, where that saves conversions. Everything
else stays in float, and costs no accuracy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from nnkiln.formats.onnx_writer.operators import kind_of
from nnkiln.formats.onnx_writer.raising import WEIGHTED, clamp_bounds
from nnkiln.ir import ops
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, DType
from nnkiln.ir.values import Node, Value
from nnkiln.passes.simplify.folding import number_in
from nnkiln.quantization.calibration.observers import Range
from nnkiln.quantization.qdq.grids import Grid, activation_grid
from nnkiln.support.errors import require

_AVERAGES = ("AveragePool", "GlobalAveragePool", "ReduceMean")
_JOINS = (ops.Map("add"), ops.Map("mul"))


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


def all_graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield from all_graphs(body)


def is_product(value: Value) -> bool:
    multiplies = isinstance(value.op, ops.MatMul) or kind_of(value) in WEIGHTED
    return multiplies and value.dtype == F32 and not value.node.is_static


def name_of(node: Node) -> str:
    return node.origin[0] if node.origin else node.op.name


def make_plan(
    graph: Graph, ranges: Mapping[Value, Range], dtype: DType, stays_float: Callable[[Node], bool]
) -> Plan:
    plan = Plan()
    for each in all_graphs(graph):
        values = [n.results[0] for n in each.nodes if len(n.results) == 1 and not stays_float(n)]
        plan.unreached += [x.node for x in values if is_product(x) and x not in ranges]
        clamps = {x.args[0]: x for x in values if clamp_bounds(x) and each.uses[x.args[0]] == 1}
        possible = _candidates([x for x in values if x in ranges], ranges)
        rounded = _choose(plan, possible, clamps)
        for value in (x for node in each.nodes for x in node.results if x in rounded):
            is_moved = value.node in plan.movements
            plan.grids[value] = (
                plan.grids[value.args[0]] if is_moved else activation_grid(ranges[value], dtype)
            )
    return plan


def _candidates(values: list[Value], ranges: Mapping[Value, Range]) -> list[Value]:
    """Forward pass: the values that could be integers, which are products and cheap ops on them."""
    possible: dict[Value, None] = {}
    for value in values:
        is_finite = all(math.isfinite(end) for end in ranges[value])
        if is_product(value):
            require(
                is_finite,
                f"layer '{name_of(value.node)}' gives NaN or infinity on the calibration data",
                "check that the data is scaled as the model expects, or see --keep-float",
            )
            if all(arg in ranges for arg in _data(value)):
                possible[value] = None
        elif is_finite and _is_cheap(value) and all(arg in possible for arg in _data(value)):
            possible[value] = None
    return list(possible)


def _choose(plan: Plan, possible: list[Value], clamps: Mapping[Value, Value]) -> set[Value]:
    """Backward pass: add to `plan` the products, and the cheap ops that feed them.

    Returns the activations that have to be quantised.
    """
    rounded: set[Value] = set()
    ends = {
        x: clamps[x] for x in possible if x in clamps and not (_is_movement(x) or clamp_bounds(x))
    }
    for value in reversed(possible):
        end = ends.get(value, value)
        if value.args[0] in ends or not (is_product(value) or end in rounded):
            continue
        rounded.update(_data(value))
        if _is_movement(value):
            plan.movements.add(value.node)
        else:
            plan.layers[value.node] = end
        # Runtimes have integer convolutions only with an integer result.
        if kind_of(value) in ("Conv", "ConvTranspose"):
            rounded.add(end)
    return rounded


def _is_movement(value: Value) -> bool:
    if isinstance(value.op, ops.Pad):
        return number_in(value.args[1]) == 0
    return isinstance(value.op, ops.View | ops.Gather) or kind_of(value) == "MaxPool"


def _is_cheap(value: Value) -> bool:
    joins = value.op in _JOINS or isinstance(value.op, ops.Concat)
    return joins or _is_movement(value) or kind_of(value) in _AVERAGES or bool(clamp_bounds(value))


def _data(value: Value) -> tuple[Value, ...]:
    """The operands that must be quantised activations, as opposed to weights or indices."""
    if is_product(value):
        return tuple(arg for arg in value.args if known(arg) is None)
    return value.args[:1] if _is_movement(value) else value.args
