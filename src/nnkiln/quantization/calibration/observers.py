"""Calibration observers: runs a model in the interpreter, with a callback on each node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import Array, TensorType
from nnkiln.ir.values import Node, Value
from nnkiln.quantization.calibration.data import Sample
from nnkiln.support.errors import located


class Execution(NamedTuple):
    """One execution of one node."""

    node: Node
    operands: Sequence[Array]
    results: Sequence[Array]
    sizes: dict[Symbol, int]


Observer: TypeAlias = Callable[[Execution], Sequence[Array] | None]
"""Called after each execution of a node. If it returns arrays, they replace the node's results."""


class Range(NamedTuple):
    """The lowest and the highest element of a value. Both are NaN if any element was."""

    low: float
    high: float


def run_over(
    model: Model,
    samples: Iterable[Sample],
    observe: Observer | None = None,
    unit: str = "calibration sample",
) -> Iterator[list[Array]]:
    """The outputs for each sample in turn. State is carried through each sequence.

    `observe` sees each node that has operands, those in branches and loops too, whenever it runs.
    `unit` is what an error calls a sample.
    """
    graph = _instrumented(model.graph, observe) if observe else model.graph
    states = initial = [state.initial for state in model.states]
    for number, (inputs, sizes, starts_sequence) in enumerate(samples):
        with located(f"{unit} {number}"):
            results = graph.run([*inputs, *(initial if starts_sequence else states)], dict(sizes))
        states = results[len(model.outputs) :]
        yield results[: len(model.outputs)]


def floats_in(step: Execution) -> Iterator[tuple[Value, Array]]:
    """The non-empty float results of a node, and those of its operands that are graph inputs."""
    read = zip(step.node.args, step.operands, strict=True)
    inputs = (pair for pair in read if isinstance(pair[0].op, ops.Input))
    for value, array in (*inputs, *zip(step.node.results, step.results, strict=True)):
        if value.type.is_float and array.size:
            yield value, array


def observe_ranges(
    model: Model, samples: Iterable[Sample], observe: Observer = lambda step: None
) -> dict[Value, Range]:
    """Min-max observer: the range of each float input or result that ever had elements.

    `observe` can gather more in the same run.
    """
    ranges: dict[Value, Range] = {}

    def widen(value: Value, array: Array) -> None:
        low, high = ranges.get(value, (np.inf, -np.inf))
        ranges[value] = Range(float(array.min(initial=low)), float(array.max(initial=high)))

    def visit(step: Execution) -> None:
        observe(step)
        for pair in floats_in(step):
            widen(*pair)

    for outputs in run_over(model, samples, visit):
        # An output may be an input or a constant, which no node shows.
        for value, array in zip(model.graph.outputs, outputs, strict=False):
            if not value.args and value.type.is_float and array.size:
                widen(value, array)
    return ranges


@ops.op
class _Observed(ops.Op):
    """Wraps the op `inner`, and reports each execution to `observe` as one of `node`."""

    is_pure = False

    inner: ops.Op
    node: Node
    observe: Observer

    def infer(self, *types: TensorType) -> TensorType | tuple[TensorType, ...]:
        return self.inner.infer(*types)

    def execute(self, sizes: dict[Symbol, int], *arrays: Array) -> Any:
        found = self.inner.execute(sizes, *arrays)
        results = tuple(map(np.asarray, found if isinstance(found, tuple) else (found,)))
        return tuple(self.observe(Execution(self.node, arrays, results, sizes)) or results)


def _instrumented(graph: Graph, observe: Observer) -> Graph:
    new: dict[Node, Node] = {}

    def moved(values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(new[value.node].results[value.number] for value in values)

    for node in graph.nodes:
        op = node.op
        if isinstance(op, Control):
            op = op.with_bodies([_instrumented(body, observe) for body in op.bodies])
        is_source = not node.args and op is node.op
        new[node] = (
            node if is_source else Node(_Observed(op, node, observe), moved(node.args), node.origin)
        )
    return Graph(graph.inputs, moved(graph.outputs), tuple(new[node] for node in graph.effects))
