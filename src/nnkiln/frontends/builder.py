"""Declares a model's inputs, outputs and state, with the user's options applied to them."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.frontends.input_shapes import Declared as Declared
from nnkiln.frontends.input_shapes import fixed_sizes, input_shapes
from nnkiln.frontends.options import EVERY_TENSOR, ModelOptions, check_names
from nnkiln.frontends.state import Variables as Variables
from nnkiln.ir import ops, tensor
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model, Port
from nnkiln.ir.sizes import maximum
from nnkiln.ir.tracing import collecting_effects, collecting_layers, limiting_lengths
from nnkiln.ir.types import Array, TensorType, type_text
from nnkiln.ir.values import Node, Value, apply, constant
from nnkiln.nn import random
from nnkiln.nn.constants import NotConstantError
from nnkiln.support.errors import NnkilnError, located, require


@dataclass(frozen=True)
class Result:
    """An output as a frontend computed it."""

    name: str
    value: Value
    scale: float | None = None
    zero_point: int | None = None


class Inner(Result):
    """An intermediate tensor. It becomes an output only if `output_tensors` asks for it."""


def build_model(
    declared: Sequence[Declared],
    options: ModelOptions,
    compute: Callable[[list[Value], Variables], Sequence[Result]],
) -> Model:
    """Call `compute` with a value for each declared input, and wrap what it gives as a model."""
    names = unique_names((entry.name for entry in declared), "input")
    for flag, given in (
        ("--input-shape", options.input_shapes),
        ("--constant", options.constants),
        ("--state", options.state),
    ):
        check_names(flag, given, names, "input")
    for name in options.state:
        require(name not in options.constants, f"input '{name}' is both a constant and state")
    declared = [dataclasses.replace(d, name=name) for name, d in zip(names, declared, strict=True)]
    shapes, variables = input_shapes(declared, options), Variables()

    values: dict[str, Value] = {}
    inputs = []
    for name, entry in zip(names, declared, strict=True):
        if name in options.constants:
            values[name] = constant(pinned_array(entry, options))
            continue
        type = TensorType(entry.dtype, shapes[name])
        if name in options.state:
            values[name] = variables.declare_input(name, type)
        else:
            values[name] = apply(ops.Input(name, type))
            inputs.append(Port(name, type, entry.scale, entry.zero_point))

    limited = limiting_lengths(options.max_length)
    with collecting_effects() as effects, collecting_layers() as kinds, limited:
        try:
            with random.drawing() as generator:
                computed = compute(list(values.values()), variables)
        except NotConstantError as error:
            error.blame(values)
            raise
        results = [result for result in computed if not isinstance(result, Inner)]
        named = dict(zip(unique_names((r.name for r in results), "output"), results, strict=True))
        require(named, "the model has no outputs")
        check_names("--state", options.state.values(), list(named), "output")
        for name, source in options.state.items():
            variables.assign(values[name], named[source].value)

    shown = {name: r for name, r in named.items() if name not in options.state.values()}
    if options.output_tensors:
        shown |= _exposed(options.output_tensors, named, computed)
    check_names("--last-position", options.last_position, list(shown), "output")
    shown |= {name: _last_position(shown[name], effects) for name in options.last_position}
    starts, ends = (values[port.name] for port in inputs), (r.value for r in shown.values())
    graph, states = variables.added_to(Graph(tuple(starts), tuple(ends), tuple(effects)))
    outputs = (Port(name, r.value.type, r.scale, r.zero_point) for name, r in shown.items())
    model = Model(graph, tuple(inputs), tuple(outputs), states, layer_kinds=kinds)
    return generator.added_to(model)


def _last_position(result: Result, effects: list[Node]) -> Result:
    """Of `[..., positions, features]`, only the last position. A run without any stops."""
    x = result.value
    with located(f"--last-position of output '{result.name}'"), collecting_effects() as checks:
        require(x.rank > 1, f"it is {x.type}, which has no axes for positions and features")
        tensor.require_at_most(1, x.shape[-2], f"it is {x.type}, which has no positions")
        last = tensor.narrow(x, -2, maximum(x.shape[-2] - 1, 0), 1)
    effects += checks
    return dataclasses.replace(result, value=last)


def _exposed(
    wanted: Sequence[str], outputs: dict[str, Result], computed: Sequence[Result]
) -> dict[str, Result]:
    """The tensors that `wanted` names. On a clash an output wins, else the last inner tensor."""
    offered = {result.name: result for result in computed if result.name} | outputs
    exposed = {}
    for name in wanted:
        if name in offered:
            exposed[name] = offered[name]
        elif name == EVERY_TENSOR:
            exposed |= offered
        else:
            near = difflib.get_close_matches(name, offered, n=5, cutoff=0.3) or list(offered)[:5]
            raise NnkilnError(
                f"--output-tensor names '{name}', but the model computes no such tensor",
                f"it has {', '.join(map(repr, near))}",
                "`nnkiln inspect MODEL --output-tensor '*'` lists them all",
            )
    return exposed


def unique_names(names: Iterable[str], kind: str) -> list[str]:
    """Make names unique: an empty one becomes `input0` or the like, and a repeat gets `_1`."""
    given = list(names)
    taken, unique = set(given), dict[str, None]()
    for position, name in enumerate(given):
        if not name or name in unique:
            stem = name = name or f"{kind}{position}"
            repeat = 0
            while name in taken:
                repeat += 1
                name = f"{stem}_{repeat}"
            taken.add(name)
        unique[name] = None
    return list(unique)


def pinned_array(entry: Declared, options: ModelOptions) -> Array:
    """The `--constant` value for an input, checked and converted to the input's type and shape."""
    name = entry.name
    with located(f"the constant for input '{name}'"), np.errstate(all="ignore"):
        try:
            given = np.asarray(options.constants[name])
        except ValueError as error:
            raise NnkilnError("its rows differ in length") from error
        require(given.dtype.kind in "biuf", "it is not a number or an array of numbers")
        data = given.astype(entry.dtype)
        fits = entry.dtype.kind == "f" or np.array_equal(data, given)
        require(fits, f"its values do not fit {entry.dtype}")
        sizes = fixed_sizes(entry, options)
        if sizes is None:
            return data
        if data.size == 1 and data.ndim != len(sizes):
            data = np.full([1 if size is None else size for size in sizes], data.item(), data.dtype)
        fits = data.ndim == len(sizes)
        fits = fits and all(a in (None, b) for a, b in zip(sizes, data.shape, strict=True))
        require(fits, f"its shape {list(data.shape)} does not fit {type_text(entry.dtype, sizes)}")
        return data
