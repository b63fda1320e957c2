"""`If` and `Loop`, and the functions that build them.

A body is closed: all that it reads from outside is an operand of the op and an input of the body.
Constants and dynamic sizes are the exceptions; they are visible everywhere.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.elements import extent
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Dimension, Size, Symbol, fixed, fixed_all, substitute, symbols_in
from nnkiln.ir.static import known
from nnkiln.ir.tracing import collecting_effects, in_trip
from nnkiln.ir.types import BOOL, Array, TensorType, replaced
from nnkiln.ir.values import Node, Value, apply, conformed, in_order, next_serial, types_of
from nnkiln.support.errors import require

UNBOUNDED = 2**31 - 1
"""The trip count of a loop that only its condition ends."""

FLAG = TensorType(BOOL, ())


@ops.op
class Control(ops.Op):
    is_pure = False

    bodies: tuple[Graph, ...]

    def with_bodies(self, bodies: Sequence[Graph]) -> Self:
        return dataclasses.replace(self, bodies=tuple(bodies))


def all_graphs(graph: Graph) -> Iterator[Graph]:
    """The graph, and the bodies of its branches and loops at any depth."""
    yield graph
    for node in graph.nodes:
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield from all_graphs(body)


@ops.op
class If(Control):
    """Run the first body if the first operand is true, else the second, on the other operands."""

    def infer(self, condition: TensorType, *operands: TensorType) -> tuple[TensorType, ...]:
        require(condition == FLAG, f"{condition} is not a condition")
        assert all(types_of(body.inputs) == operands for body in self.bodies)
        then, otherwise = (types_of(body.outputs) for body in self.bodies)
        require(
            then == otherwise,
            f"one branch gives {_listed(then)} and the other {_listed(otherwise)}",
        )
        for body in self.bodies:
            _check_visible(then, body)
        return then

    def execute(self, sizes: dict[Symbol, int], *arrays: Array) -> tuple[Array, ...]:
        return tuple(self.bodies[0 if arrays[0] else 1].run(arrays[1:], sizes))


class Placement(NamedTuple):
    """Where an iteration writes its part of a scan output: at `start` on an `axis` of `length`."""

    axis: int
    start: Size
    length: Size


@ops.op
class Loop(Control):
    """Run the body for each value of `counter`.

    The first `carried` operands are loop-carried: after each iteration the body's first outputs
    replace them, and their last values are the loop's first results. The other results are scan
    outputs, of which each iteration gives one part. A `conditional` loop ends early once its first
    carried value is false, and the parts that were never written are then unspecified.
    """

    counter: Symbol
    carried: int
    placements: tuple[Placement, ...]
    conditional: bool = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        (body,) = self.bodies
        assert types_of(body.inputs) == operands
        before, after = operands[: self.carried], types_of(body.outputs[: self.carried])
        require(before == after, f"a loop turns {_listed(before)} into {_listed(after)}")
        require(not self.conditional or before[:1] == (FLAG,), "a loop has no condition")
        scanned = tuple(
            part.type.with_shape(replaced(part.shape, at.axis, at.length))
            for part, at in zip(body.outputs[self.carried :], self.placements, strict=True)
        )
        _check_visible(scanned, body, self.counter)
        return before + scanned

    def execute(self, sizes: dict[Symbol, int], *arrays: Array) -> tuple[Array, ...]:
        (body,) = self.bodies
        carried, rest = list(arrays[: self.carried]), arrays[self.carried :]
        scanned = [
            np.zeros(fixed_all(substitute(size, sizes) for size in result.shape), result.dtype)
            for result in self.infer(*types_of(body.inputs))[self.carried :]
        ]
        for trip in range(fixed(substitute(extent(self.counter), sizes))):
            if self.conditional and not carried[0]:
                break
            inner = sizes | {self.counter: trip}
            outputs = body.run([*carried, *rest], inner)
            carried, parts = outputs[: self.carried], outputs[self.carried :]
            for result, part, at in zip(scanned, parts, self.placements, strict=True):
                start = fixed(substitute(at.start, inner))
                result.swapaxes(0, at.axis)[start:][: part.shape[at.axis]] = part.swapaxes(
                    0, at.axis
                )
        return (*carried, *scanned)


class Part(NamedTuple):
    """One iteration's part of a scan output: `value`, at `start` on an `axis` of `length`."""

    value: Value
    axis: int
    start: Size
    length: Size


def branch(
    condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    """Choose by a bool scalar. If it is known already, the other function is never called."""
    if (decided := known(condition)) is not None:
        return list(then() if decided else otherwise())
    start = next_serial()
    bodies = []
    for build in (then, otherwise):
        with collecting_effects() as effects:
            bodies.append(Graph((), tuple(build()), tuple(effects)))
    return either(condition, bodies, start)


def either(condition: Value, bodies: Sequence[Graph], start: int) -> list[Value]:
    """An `If` of two bodies that were built after the serial number `start`, and are not closed."""
    closed, captured = _close(bodies, start)
    return list(Node(If(closed), (condition, *captured)).results)


def loop(
    trips: Size,
    initial: Sequence[Value],
    step: Callable[[Size, list[Value]], tuple[Sequence[Value], Sequence[Part]]],
    conditional: bool = False,
) -> tuple[list[Value], list[Value]]:
    """Build `step(counter, carried) -> (carried, parts)` once, as the body of a loop.

    Returns the last carried values, and the scan outputs. To read a part of an outer value,
    the step slices it at a formula of the counter.
    """
    if trips == 1 and not conditional:
        with in_trip(0):
            last, parts = step(0, list(initial))
        return list(last), [part.value for part in parts]
    start, counter = next_serial(), Dimension("t", 0, trips - 1)
    inputs = [apply(ops.Input("carried", value.type)) for value in initial]
    with collecting_effects() as effects, in_trip(counter.size):
        last, parts = step(counter.size, inputs)
        require(len(last) == len(inputs), f"a loop turns {len(inputs)} values into {len(last)}")
        outputs = [_keeping_shape(new, old) for new, old in zip(last, inputs, strict=True)]
    outputs += [part.value for part in parts]
    bodies, captured = _close([Graph(tuple(inputs), tuple(outputs), tuple(effects))], start)
    placements = tuple(Placement(*part[1:]) for part in parts)
    op = Loop(bodies, counter, len(inputs), placements, conditional)
    results = list(Node(op, (*initial, *captured)).results)
    return results[: len(inputs)], results[len(inputs) :]


def _keeping_shape(new: Value, old: Value) -> Value:
    require(
        new.shape == old.shape or not (new.type.is_fixed and old.type.is_fixed),
        f"a value that a loop carries changes from {old.type} to {new.type}",
        "memory is planned ahead of time; carry a tensor of the final shape and update it",
    )
    return conformed(new, old.shape)


def _close(bodies: Sequence[Graph], start: int) -> tuple[tuple[Graph, ...], list[Value]]:
    """Closure conversion: values from before `start` that the bodies use become their inputs."""

    def is_outer(node: Node) -> bool:
        return node.serial < start or node.is_static

    insides = [in_order((*b.effects, *(x.node for x in b.outputs)), is_outer) for b in bodies]
    used = [arg for inside in insides for node in inside for arg in node.args]
    used += [output for body in bodies for output in body.outputs]
    captured = [x for x in dict.fromkeys(used) if is_outer(x.node) and not x.node.is_static]
    closed = []
    for body, inside in zip(bodies, insides, strict=True):
        inputs = tuple(apply(ops.Input("outer", value.type)) for value in captured)
        new = dict(zip(captured, inputs, strict=True))
        nodes = {}
        for node in inside:
            nodes[node] = node.with_args(new.get(arg, arg) for arg in node.args)
            new.update(zip(node.results, nodes[node].results, strict=True))
        outputs = tuple(new.get(value, value) for value in body.outputs)
        closed.append(
            Graph(body.inputs + inputs, outputs, tuple(map(nodes.__getitem__, body.effects)))
        )
    return tuple(closed), captured


def _check_visible(results: Sequence[TensorType], body: Graph, *local: Symbol) -> None:
    """Refuse results whose shapes depend on a size that exists only inside the body."""
    measured = (node.op.symbol for node in body.effects if isinstance(node.op, ops.Measure))
    hidden = {*measured, *local}
    for result in results:
        require(
            hidden.isdisjoint(symbols_in(*result.shape)),
            f"the shape of {result} is decided inside a branch or a loop, and cannot leave it",
            "pad it there to a fixed shape",
        )


def _listed(types: Sequence[Any]) -> str:
    return ", ".join(map(str, types)) or "nothing"
