"""Turns a prepared graph into signals and forms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from nnkiln.formats.gnam import records
from nnkiln.formats.gnam.records import Version
from nnkiln.ir import ops, tracing
from nnkiln.ir.control import Loop
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, Array
from nnkiln.ir.values import Value
from nnkiln.quantization.gnam import arithmetic, preparation, sliding
from nnkiln.quantization.gnam.batches import Batch, Gathering, Operand, gather
from nnkiln.quantization.gnam.curves import Curves
from nnkiln.quantization.gnam.signals import Form, Signal
from nnkiln.support.errors import NnkilnError, require

_MAX_LISTED = 10


class LoweredState(NamedTuple):
    """A state tensor as a pair of signals: its current value and its next one."""

    name: str
    signal: Signal
    following: Signal
    """Its value in the next run."""
    inner: int
    """Where its batch axis is: `Batch.inner`."""
    initial: Array


class Lowered(NamedTuple):
    vectors: int
    inputs: list[Signal]
    outputs: list[Batch]
    states: list[LoweredState]


def lower(model: Model, version: Version) -> Lowered:
    """Lower a model to signals. One error lists all the layers that GNAM cannot express."""
    vectors = _count_vectors(model)
    lowering = _Lowering(vectors, version)
    names = [port.name for port in model.inputs] + [state.name for state in model.states]
    sources = [lowering.declare(*pair) for pair in zip(names, model.graph.inputs, strict=True)]
    problems: dict[str, None] = {}
    for node in model.graph.nodes[len(sources) :]:
        for value in () if node.is_static else node.results:
            with tracing.origin(*node.origin):
                try:
                    lowering.add(value)
                except NnkilnError as error:
                    place = f"layer '{node.origin[0]}'" if node.origin else node.op.name
                    problems[f"{place}: {error}".replace("\n", "\n  ")] = None
                    lowering.add_placeholder(value)
    listed = list(problems)[:_MAX_LISTED]
    listed += [f"and {len(problems) - _MAX_LISTED} more"] * (len(problems) > _MAX_LISTED)
    require(not problems, "GNAM cannot hold this model", *listed)

    results = [lowering.batch(value) for value in model.graph.outputs]
    inputs, starts = sources[: len(model.inputs)], sources[len(model.inputs) :]
    outputs, ends = results[: len(model.outputs)], results[len(model.outputs) :]
    states = []
    for state, (signal, inner), end in zip(model.states, starts, ends, strict=True):
        is_alike = vectors == 1 or inner == end.inner
        require(is_alike, f"state '{state.name}' and its next value differ in their batch axis")
        following = arithmetic.stored(end.form)
        # States are all written at the very end, so none may be the next value of another.
        following = following if following.definition else Signal(signal.size, end.form)
        states.append(LoweredState(state.name, signal, following, inner, state.initial))
    return Lowered(vectors, [signal for signal, _ in inputs], outputs, states)


def _count_vectors(model: Model) -> int:
    require(model.inputs, "the model has no inputs")
    for side, ports in (("input", model.inputs), ("output", model.outputs)):
        for port in ports:
            about = f"{side} '{port.name}' is {port.type}"
            require(port.type.is_float, f"{about}, but only float models can be exported")
            require(port.type.is_fixed, f"{about}, but GNAM has fixed sizes", "fix it with --dim")
            require(port.type.size, f"{about}, which is empty")
    batches = {port.type.shape[0] if port.type.rank > 1 else 1 for port in model.inputs}
    counts = fixed_all(batches)
    require(
        len(counts) == 1 and counts[0] <= records.MAX_VECTORS,
        f"the batch size is {' and '.join(map(str, sorted(counts)))}, "
        f"but a GNAM file takes one batch of at most {records.MAX_VECTORS} vectors",
        "the batch is the first axis of each input; set it with --input-shape or --dim",
    )
    for state in model.states:
        about = f"state '{state.name}' is {state.initial.dtype}{list(state.initial.shape)}"
        require(state.initial.dtype.kind == "f", f"{about}, but only float models can be exported")
        has_batch = counts[0] in (1, *state.initial.shape)
        require(has_batch, f"{about}, which has no axis for a batch of {counts[0]}")
    return counts[0]


class _Lowering:
    def __init__(self, vectors: int, version: Version) -> None:
        self._vectors, self._version = vectors, version
        self._batches: dict[Value, Batch] = {}
        self._curves = Curves()

    def declare(self, name: str, value: Value) -> tuple[Signal, int]:
        """A new source signal and its `inner`. The batch is the first axis of the batch's size."""
        shape = fixed_all(value.shape)
        inner = math.prod(shape[shape.index(self._vectors) + 1 :]) if self._vectors > 1 else 1
        signal = Signal(math.prod(shape) // self._vectors, origin=(name,))
        self._batches[value] = Batch(Form.of(signal), shape, inner)
        return signal, inner

    def add_placeholder(self, value: Value) -> None:
        """Declare a dummy signal for a refused value, so that later layers are checked too."""
        if value.type.is_fixed and value.type.size and self._vectors in (1, *value.shape):
            self.declare("", value)

    def batch(self, value: Value) -> Batch:
        operand = self._operand(value)
        if isinstance(operand, Batch):
            return operand
        found = gather([operand], self._vectors, lambda x: [x])
        return Batch(found.tap(0), operand.shape, found.inner)

    def add(self, value: Value) -> None:
        if not all(arg.node.is_static or arg in self._batches for arg in value.args):
            return  # it follows from a value that was refused
        require(value.type.is_fixed, "the size of its result depends on the data")
        require(value.type.size, "its result is empty")
        form, inner = self._lowered(value)
        self._batches[value] = Batch(form, fixed_all(value.shape), inner)

    def _operand(self, value: Value) -> Operand:
        return np.asarray(known(value)) if value.node.is_static else self._batches[value]

    def _gather(
        self, values: Sequence[Value], arrange: Callable[..., Sequence[Array] | Array]
    ) -> Gathering:
        return gather([self._operand(value) for value in values], self._vectors, arrange)

    def _lowered(self, value: Value) -> tuple[Form, int]:
        op, args = value.op, value.args
        match op:
            case ops.View() | ops.Assembly():
                found = self._gather(args, lambda *numbers: [op.evaluate(*numbers)])
                return found.tap(0), found.inner
            case ops.Gather() if args[1].node.is_static:
                found = self._gather(args[:1], lambda x: [op.evaluate(x, self._constant(args[1]))])
                return found.tap(0), found.inner
            case ops.UpdateSlice() if all(start.node.is_static for start in args[2:]):
                starts = map(self._constant, args[2:])
                found = self._gather(args[:2], lambda x, box: [op.evaluate(x, box, *starts)])
                return found.tap(0), found.inner
            case ops.Map() | ops.Cast():
                return self._elementwise(value)
            case ops.Reduce(function, axes):
                count = math.prod(fixed_all(args[0].shape[axis] for axis in axes))
                front = range(len(axes))
                found = self._gather(args, lambda x: np.moveaxis(x, axes, front).reshape(count, -1))
                return _reduced(function, found), found.inner
            case ops.Pool():
                found = self._gather(args, lambda x: [seen for _, seen in op.taps(x, op.window)])
                return _reduced(op.function, found), found.inner
            case ops.MatMul():
                weights = self._constant(args[1])
                is_one = math.prod(weights.shape[:-2]) == 1
                require(is_one, "it multiplies by several matrices at once")
                found = self._gather(args[:1], lambda x: np.moveaxis(x, -1, 0))
                return self._contracted(found, weights.reshape(weights.shape[-2:]))
            case ops.Conv():
                weights = _ungrouped(self._constant(args[1]), op.groups)

                def windows(x: Array) -> Array:
                    taps = op.taps(x, weights.shape[:-2])
                    return np.concatenate([np.moveaxis(seen, -1, 0) for _, seen in taps])

                found = self._gather(args[:1], windows)
                return self._contracted(found, weights.reshape(-1, weights.shape[-1]))
            case Loop():
                raise NnkilnError(
                    f"it is a loop without a fixed count of at most {preparation.MAX_TRIPS}",
                    "export one step of it, and carry what it keeps with --state",
                )
        raise NnkilnError(f"no GNAM layer computes '{op.name}' on data")

    def _constant(self, value: Value) -> Array:
        data = known(value)
        if data is None:
            raise NnkilnError("its weights depend on the inputs")
        return data

    def _contracted(self, found: Gathering, weights: Array) -> tuple[Form, int]:
        (form,), weights = found.forms, weights.astype(F32)
        slides = self._vectors == 1 and found.taps.shape[1] > 1
        layer = sliding.convolved(form, found.taps, weights, self._version) if slides else None
        return layer or sliding.weighted(form, found.taps, weights), found.inner * weights.shape[1]

    def _elementwise(self, value: Value) -> tuple[Form, int]:
        root = self._curves.root(value)
        function = value.op.function if isinstance(value.op, ops.Map) else "cast"
        varying = [arg for arg in value.args if not arg.node.is_static]
        is_linear = function in ("cast", "neg", "add", "sub", "mul") and len(varying) == 1
        is_linear |= function == "div" and value.args[1].node.is_static
        if root is not None and not (is_linear and value.type.is_float):
            form, _, inner = self._batches[root]
            return arithmetic.curved(form, self._curves.curve(value)), inner
        is_real = value.type.is_float or value.args[0].type.is_float
        require(function in _FUNCTIONS and is_real, f"no GNAM layer computes '{function}' here")
        found = self._gather(value.args, np.broadcast_arrays)
        return _FUNCTIONS[function](*map(found.tap, range(len(value.args)))), found.inner


def _reciprocal(form: Form) -> Form:
    return arithmetic.curved(form, np.reciprocal) if form.sources else Form(1 / form.bias)


_FUNCTIONS: dict[str, Callable[..., Form]] = {
    "cast": lambda a: a,
    "neg": lambda a: a * -1.0,
    "add": Form.__add__,
    "sub": Form.__sub__,
    "mul": arithmetic.multiplied,
    "div": lambda a, b: arithmetic.multiplied(a, _reciprocal(b)),
    "fma": lambda a, b, c: arithmetic.multiplied(a, b) + c,
    "max": arithmetic.maximum,
    "greatest": arithmetic.maximum,
    "min": arithmetic.minimum,
    "lt": lambda a, b: arithmetic.curved(b - a, lambda x: np.heaviside(x, 0)),
    "le": lambda a, b: arithmetic.curved(b - a, lambda x: np.heaviside(x, 1)),
    "select": lambda flag, a, b: b + arithmetic.multiplied(flag, a - b),
}
"""How to lower an elementwise op that is not an activation of a single tensor."""


def _reduced(function: str, found: Gathering) -> Form:
    (form,) = found.forms
    if function == "add":
        return reduce(Form.__add__, map(form.take, found.taps))
    if function == "min":
        return sliding.greatest(form * -1.0, found.taps) * -1.0
    require(function in ("max", "greatest"), f"no GNAM layer reduces with '{function}'")
    return sliding.greatest(form, found.taps)


def _ungrouped(weights: Array, groups: int) -> Array:
    """The weights of a grouped convolution as dense ones, with zeros between the groups."""
    *window, depth, filters = weights.shape
    belongs = np.arange(groups)[:, None, None] == np.arange(filters) // (filters // groups)
    return np.asarray(weights[..., None, :, :] * belongs).reshape(*window, groups * depth, filters)
