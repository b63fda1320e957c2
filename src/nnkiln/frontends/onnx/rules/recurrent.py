"""RNN, GRU and LSTM."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from nnkiln.frontends.onnx.arguments import Floats, choice, ranked
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.frontends.onnx.rules import elementwise
from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.values import Value, conformed
from nnkiln.nn import recurrent
from nnkiln.nn.activations import sigmoid, tanh
from nnkiln.nn.recurrent import Activation, Cell
from nnkiln.support.errors import require


def _affine(x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return alpha * x + beta


def _scaled_tanh(x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return alpha * tanh(beta * x)


_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "relu": elementwise.relu,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "affine": _affine,
    "leakyrelu": elementwise.leaky_relu,
    "thresholdedrelu": elementwise.thresholded_relu,
    "scaledtanh": _scaled_tanh,
    "hardsigmoid": elementwise.hard_sigmoid,
    "elu": elementwise.elu,
    "softsign": elementwise.softsign,
    "softplus": elementwise.softplus,
}
_ACTIVATIONS_BY_GATES = {1: 1, 3: 2, 4: 3}
"""The activations per direction, by number of gates: for an RNN, a GRU and an LSTM."""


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


@dataclass(frozen=True)
class _Direction:
    """The weights and activations of one direction of a layer."""

    number: int
    units: Size
    recurrent: Value
    recurrent_bias: Value | None
    activations: Sequence[Activation]


def _layer(
    make_cell: Callable[[_Direction], tuple[Cell, Value | None]],
    gates: int,
    operands: tuple[Value, Value, Value, Value | None, Value | None],
    initial: Sequence[Value | None],
    activations: Sequence[Activation],
    direction: str,
    hidden_size: int | None,
    layout: int,
) -> list[Value]:
    """Import a layer. `make_cell` gives a cell, and the recurrent bias to hoist out of the loop."""
    x, w, r, b, lengths = operands
    options = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    reversals = choice("direction", direction, options)
    swapped = choice("layout", layout, {0: (0, 1, 2), 1: (1, 0, 2)})
    x = ranked(x, "the input", 3).transpose(swapped)
    (steps, batch, features), count = x.shape, len(reversals)
    units = hidden_size or ranked(r, "the recurrent weight", 3).shape[-1]
    w = conformed(w, (count, gates * units, features))
    r = conformed(r, (count, gates * units, units))
    shape = (count, batch, units)
    states = [
        tensor.full(shape, 0, x.dtype)
        if state is None
        else conformed(ranked(state, "a state", 3).transpose(swapped), shape)
        for state in initial
    ]
    if lengths is not None:
        lengths = conformed(lengths, (batch,))
        tensor.check((lengths >= 0) & (lengths <= steps), ops.Fault.BAD_SIZE)
    each = _ACTIVATIONS_BY_GATES[gates]
    fits = len(activations) >= count * each
    require(fits, f"it has {len(activations)} activations, but needs {count * each}")

    results = []
    for number, reverse in enumerate(reversals):
        bias = recurrent_bias = None
        if b is not None:
            both = tensor.select(conformed(b, (count, 2 * gates * units)), 0, number)
            bias, recurrent_bias = tensor.split(both, 0, 2)
        functions = activations[number * each :][:each]
        own = tensor.select(r, 0, number).mT
        cell, hoisted = make_cell(_Direction(number, units, own, recurrent_bias, functions))
        projected = x @ tensor.select(w, 0, number).mT
        if bias is not None and hoisted is not None:
            projected += bias + hoisted
        first = [tensor.select(state, 0, number) for state in states]
        outputs, last = recurrent.scan(cell, projected, first, reverse, lengths)
        if lengths is not None:  # the standard is silent on an empty sequence; runtimes give zeros
            last = [tensor.where(tensor.unsqueeze(lengths, 1) > 0, state, 0) for state in last]
        results.append([outputs, *last])
    sequences, *finals = zip(*results, strict=True)
    y = tensor.stack(sequences, 1)
    y = tensor.move_axis(y, 2, 0) if layout else y
    return [y, *(tensor.stack(final).transpose(swapped) for final in finals)]


@onnx_op("RNN")
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = ("Tanh",) * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> Sequence[Value]:
    def make_cell(own: _Direction) -> tuple[Cell, Value | None]:
        return recurrent.Rnn(own.recurrent, _clipped(own.activations[0], clip)), own.recurrent_bias

    functions = _activations(activations, activation_alpha, activation_beta)
    operands = (x, w, r, b, sequence_lens)
    return _layer(make_cell, 1, operands, [initial_h], functions, direction, hidden_size, layout)


@onnx_op("GRU")
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh") * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> Sequence[Value]:
    def make_cell(own: _Direction) -> tuple[Cell, Value | None]:
        hoisted, kept = own.recurrent_bias, None
        if linear_before_reset and hoisted is not None:
            hoisted, kept = tensor.split(hoisted, 0, [2 * own.units, own.units])
            hoisted = tensor.pad(hoisted, [0], [own.units])
        gate, activation = (_clipped(function, clip) for function in own.activations)
        cell = recurrent.Gru(own.recurrent, bool(linear_before_reset), kept, gate, activation)
        return cell, hoisted

    functions = _activations(activations, activation_alpha, activation_beta)
    operands = (x, w, r, b, sequence_lens)
    return _layer(make_cell, 3, operands, [initial_h], functions, direction, hidden_size, layout)


@onnx_op("LSTM")
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    p: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
    layout: int = 0,
) -> Sequence[Value]:
    def make_cell(own: _Direction) -> tuple[Cell, Value | None]:
        peepholes = None
        if p is not None:
            weights = tensor.select(conformed(p, (w.shape[0], 3 * own.units)), 0, own.number)
            peepholes = dict(zip("iof", tensor.split(weights, 0, 3), strict=True))
        gate, activation, output_activation = own.activations
        cell = recurrent.Lstm(
            own.recurrent,
            "io-c" if input_forget else "iofc",
            peepholes,
            gate=_clipped(gate, clip),
            activation=_clipped(activation, clip),
            output_activation=output_activation,
        )
        return cell, own.recurrent_bias

    functions = _activations(activations, activation_alpha, activation_beta)
    operands, initial = (x, w, r, b, sequence_lens), [initial_h, initial_c]
    return _layer(make_cell, 4, operands, initial, functions, direction, hidden_size, layout)
