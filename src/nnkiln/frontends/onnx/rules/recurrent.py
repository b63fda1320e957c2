"""RNN, GRU and LSTM."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from nnkiln.frontends.onnx.arguments import Floats, choice, ranked
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.frontends.onnx.rules import elementwise
from nnkiln.frontends.signatures import Group
from nnkiln.ir import ops, tensor
from nnkiln.ir.values import Value, conformed
from nnkiln.nn import recurrent
from nnkiln.nn.recurrent import Activation, Cell
from nnkiln.support.errors import require

_ACTIVATIONS = {name.lower(): function for name, function in elementwise.NAMED_ACTIVATIONS.items()}
LSTM_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh") * 2

Product: TypeAlias = Callable[[Value, Value, int], Value]
"""Multiplies rows by the weights of one direction, whose number it is also given."""


@dataclass(frozen=True, kw_only=True)
class Recurrence(Group):
    """The attributes of recurrent layers. The schema of each refuses those that it lacks."""

    activation_alpha: Floats = ()
    activation_beta: Floats = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    input_forget: bool = False
    layout: int = 0
    linear_before_reset: int = 0


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[Activation]:
    """Bind the activations. Each consumes the next alpha or beta only if it has that parameter."""
    left = {"alpha": list(alphas), "beta": list(betas)}
    functions: list[Activation] = []
    for name in names:
        function = choice("activation", name.lower(), _ACTIVATIONS)
        taken = [key for key in inspect.signature(function).parameters if left.get(key)]
        functions.append(partial(function, **{key: left[key].pop(0) for key in taken}))
    return functions


def _clipped(function: Activation, clip: float | None) -> Activation:
    return function if clip is None else lambda x: function(tensor.clip(x, -clip, clip))


def layer(
    gates: int,
    products: tuple[Product, Product],
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    p: Value | None = None,
    *,
    activations: Sequence[str],
    options: Recurrence,
) -> list[Value]:
    """An RNN has 1 gate, a GRU 3 and an LSTM 4. `products` multiply by `w`, and an LSTM's `r`."""
    functions = _activations(activations, options.activation_alpha, options.activation_beta)
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    reversals = choice("direction", options.direction, directions)
    swapped = choice("layout", options.layout, {0: (0, 1, 2), 1: (1, 0, 2)})
    x = ranked(x, "the input", 3).transpose(swapped)
    (steps, batch, features), count = x.shape, len(reversals)
    units = options.hidden_size or ranked(r, "the recurrent weight", 3).shape[-1]
    w = conformed(w, (count, gates * units, features))
    r = conformed(r, (count, gates * units, units))
    shape = (count, batch, units)
    states = [
        tensor.full(shape, 0, x.dtype)
        if state is None
        else conformed(ranked(state, "a state", 3).transpose(swapped), shape)
        for state in ([initial_h, initial_c] if gates == 4 else [initial_h])
    ]
    if lengths is not None:
        lengths = conformed(lengths, (batch,))
        tensor.check((lengths >= 0) & (lengths <= steps), ops.Fault.BAD_SIZE)
    each = max(gates - 1, 1)
    fits = len(functions) >= count * each
    require(fits, f"it has {len(functions)} activations, but needs {count * each}")

    def make_cell(number: int, bias: Value | None) -> tuple[Cell, Value | None]:
        """One direction's cell, and the part of its recurrent bias to hoist out of the loop."""
        weights, own = tensor.select(r, 0, number).mT, functions[number * each :][:each]
        clipped = [_clipped(function, options.clip) for function in own]
        if gates == 1:
            return recurrent.Rnn(weights, clipped[0]), bias
        if gates == 3:
            kept, reset_after = None, bool(options.linear_before_reset)
            if reset_after and bias is not None:
                bias, kept = tensor.split(bias, 0, [2 * units, units])
                bias = tensor.pad(bias, [0], [units])
            return recurrent.Gru(weights, reset_after, kept, *clipped), bias
        peepholes = None
        if p is not None:
            row = tensor.select(conformed(p, (count, 3 * units)), 0, number)
            peepholes = dict(zip("iof", tensor.split(row, 0, 3), strict=True))
        order = "io-c" if options.input_forget else "iofc"
        cell = partial(recurrent.Lstm, lambda h: products[1](h, weights, number), order, peepholes)
        return cell(gate=clipped[0], activation=clipped[1], output_activation=own[2]), bias

    results = []
    for number, reverse in enumerate(reversals):
        bias = recurrent_bias = None
        if b is not None:
            both = tensor.select(conformed(b, (count, 2 * gates * units)), 0, number)
            bias, recurrent_bias = tensor.split(both, 0, 2)
        cell, hoisted = make_cell(number, recurrent_bias)
        projected = products[0](x, tensor.select(w, 0, number).mT, number)
        if bias is not None and hoisted is not None:
            projected += bias + hoisted
        first = [tensor.select(state, 0, number) for state in states]
        outputs, last = recurrent.scan(cell, projected, first, reverse, lengths)
        if lengths is not None:  # the standard is silent on an empty sequence; runtimes give zeros
            last = [tensor.where(tensor.unsqueeze(lengths, 1) > 0, state, 0) for state in last]
        results.append([outputs, *last])
    sequences, *finals = zip(*results, strict=True)
    y = tensor.stack(sequences, 1)
    y = tensor.move_axis(y, 2, 0) if options.layout else y
    return [y, *(tensor.stack(final).transpose(swapped) for final in finals)]


def _times(x: Value, weights: Value, direction: int) -> Value:
    return x @ weights


onnx_op("RNN")(partial(layer, 1, (_times, _times), activations=("Tanh",) * 2))
onnx_op("GRU")(partial(layer, 3, (_times, _times), activations=("Sigmoid", "Tanh") * 2))
onnx_op("LSTM")(partial(layer, 4, (_times, _times), activations=LSTM_ACTIVATIONS))
