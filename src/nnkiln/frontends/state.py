"""A model's state: the variables that its file defines, and the pairs given with `--state`.

A state with an axis that varies is a cache. Its length on that axis is kept in a state of its own,
a counter, which all caches along one dimension share.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnkiln.analysis.appending import additions
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.control import If
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Growth, State
from nnkiln.ir.sizes import Formula, Size, Symbol, fixed_all
from nnkiln.ir.tracing import collecting_effects
from nnkiln.ir.types import I64, Array, TensorType, replaced
from nnkiln.ir.values import Node, Value, apply, conformed, in_order, perform, size_value
from nnkiln.support.errors import require


class Variables:
    """The states of a model that is being built."""

    def __init__(self) -> None:
        self._states: dict[Value, State] = {}
        self._ends: dict[Value, Value] = {}
        self._axes: dict[Value, int] = {}
        """For each cache, the axis along which it grows."""

    def declare(self, name: str, initial: Array) -> Value:
        """Add a state variable, and return its value at the start of a run."""
        return self._declare(State(name, initial), TensorType(initial.dtype, initial.shape))

    def declare_input(self, name: str, type: TensorType) -> Value:
        """The same for an input that is fed back. It starts as zeros, or empty if it is a cache."""
        axes = [axis for axis, size in enumerate(type.shape) if isinstance(size, Formula)]
        require(
            len(axes) < 2 and all(_symbol(type.shape[axis]) for axis in axes),
            f"state '{name}' is {type}, but a state can vary only in one size, on one axis",
            "fix its other sizes with --dim, or name its axes with --input-shape",
        )
        shape = fixed_all(replaced(type.shape, axes[0], 0) if axes else type.shape)
        start = self._declare(State(name, np.zeros(shape, type.dtype)), type)
        self._axes.update((start, axis) for axis in axes)
        return start

    def _declare(self, state: State, type: TensorType) -> Value:
        start = apply(ops.Input(state.name, type))
        self._states[start], self._ends[start] = state, start
        return start

    def assign(self, start: Value, end: Value) -> None:
        """Set the value at the end of a run of the variable that `declare` gave as `start`."""
        fits, shape = end.dtype == start.dtype and end.rank == start.rank, start.shape
        if fits and start in self._axes:
            shape = replaced(shape, self._axes[start], end.shape[self._axes[start]])
        pairs = zip(end.shape, shape, strict=False)
        fits = fits and all(a == b or isinstance(a, Formula) for a, b in pairs)
        name = self._states[start].name
        require(fits, f"state '{name}' is {start.type}, but its next value is {end.type}")
        self._ends[start] = conformed(end, shape)

    def added_to(self, graph: Graph) -> tuple[Graph, tuple[State, ...]]:
        """The graph with the states after its inputs and outputs, and those states."""
        given = sizes.symbols_in(*(size for x in graph.inputs for size in x.shape))
        starts, ends = tuple(self._ends), tuple(self._ends.values())
        graph = Graph((*graph.inputs, *starts), (*graph.outputs, *ends), graph.effects)
        if not self._axes:
            return graph, tuple(self._states.values())
        added = {x: additions(graph, x, self._ends[x], self._axes.get(x, -1)) for x in starts}
        dimensions: dict[Symbol | None, list[Value]] = {}
        for start, axis in self._axes.items():
            dimensions.setdefault(_symbol(start.shape[axis]), []).append(start)

        counters, states, effects = Variables(), dict(self._states), list(graph.effects)
        for number, (length, caches) in enumerate(dimensions.items()):
            assert length is not None
            first, *others = dict.fromkeys(self._ends[x].shape[self._axes[x]] for x in caches)
            steps = [n for x in caches for n in added[x] or [first - length.size]]
            capacity = length.bounds[1] + max(min(map(sizes.lower, steps)), 0)
            # Only if every state keeps what it had is a shorter cache an earlier state.
            can_rewind = any(step != 0 for step in steps) and all(added.values())
            for x in caches:
                growth = Growth(number, self._axes[x], capacity, can_rewind)
                states[x] = replace(states[x], growth=growth)

            if (is_unread := _unread_if(caches, graph)) is None:
                _require_growth(states[caches[0]].name, length, first)
            held = counters.declare(length.name, np.zeros((), I64))
            counters.assign(held, size_value(first))
            effects[:0] = _opening(held, length, length in given, is_unread)
            for following in (first, *others):
                effects = list(_with_room(effects, following, first, capacity))

        inputs, outputs = graph.inputs[: -len(starts)], graph.outputs[: -len(starts)]
        graph = Graph(
            (*inputs, *counters._ends, *starts),
            (*outputs, *counters._ends.values(), *ends),
            tuple(effects),
        )
        return graph, (*counters._states.values(), *states.values())


def _symbol(size: Size) -> Symbol | None:
    return next((symbol for symbol in sizes.symbols_in(size) if symbol.size == size), None)


def _require_growth(name: str, length: Symbol, following: Size) -> None:
    about, (low, high) = f"state '{name}' varies in '{length.name}'", length.bounds
    require(
        sizes.substitute(following, {length: 0}) != 0,
        f"{about}, and so starts empty, but no run makes it longer",
        f"fix its size with --dim {length.name}={high}",
    )
    require(
        low == 0,
        f"{about}, and so starts empty, but that size is at least {low}",
        f"give --dim {length.name}=0..{high}",
    )


def _opening(held: Value, length: Symbol, is_given: bool, is_unread: Value | None) -> list[Node]:
    """The effects that give `length` the value `held`, or compare the two if an input has it."""
    with collecting_effects() as effects:
        tensor.check(held <= length.bounds[1], ops.Fault.CACHE_FULL)
        if is_given:
            is_right = tensor.equal(held, size_value(length.size))
            is_right = is_right if is_unread is None else is_right | is_unread
            tensor.check(is_right, ops.Fault.CACHE_MISMATCH)
        else:
            perform(ops.Measure(length, can_fail=False), held)
    return effects


def _unread_if(caches: Collection[Value], graph: Graph) -> Value | None:
    """The condition under which nothing reads the caches, if only one side of a branch does."""
    readers = [node for node in graph.nodes if any(arg in caches for arg in node.args)]
    if len(readers) != 1 or not isinstance(branch := readers[0].op, If):
        return None
    condition, *operands = readers[0].args
    places = [at for at, operand in enumerate(operands) if operand in caches]
    reads = [any(body.uses[body.inputs[at]] for at in places) for body in branch.bodies]
    # The condition is needed before the model's own checks and measurements have run.
    plain = ops.Input | ops.Literal | ops.Constant | ops.View | ops.Elementwise
    is_early = all(isinstance(x.op, plain) and not x.op.symbols for x in in_order([condition.node]))
    if all(reads) or not is_early or any(x in caches for x in graph.outputs):
        return None
    return ~condition if reads[0] else condition


def _with_room(effects: Sequence[Node], length: Size, first: Size, capacity: int) -> Iterator[Node]:
    """The effects, with a test of a cache's next length as soon as that is known.

    It thus runs before anything is written to the cache. `first` is the next length of the first
    cache along the same dimension.
    """
    with collecting_effects() as checks:
        if not sizes.at_most(length, capacity):
            perform(ops.Check(ops.Fault.CACHE_FULL), size_value(length) <= capacity)
        if length != first:
            perform(ops.Check(ops.Fault.BAD_SIZE), tensor.equal(*map(size_value, (length, first))))
    needed = sizes.symbols_in(length, first)
    measured = (
        at + 1
        for at, node in enumerate(effects)
        if isinstance(node.op, ops.Measure) and node.op.symbol in needed
    )
    at = max(measured, default=0)
    yield from (*effects[:at], *checks, *effects[at:])
