"""Recurrent layers over `x[time, batch, features]`, each as one loop.

The input projection `x @ w + bias` is hoisted out of the loop, and a cell gets one time step of it.
The gates are concatenated on the last axis, both there and in the `recurrent[units, gates]`
weights. States are `[batch, units]`, and a cell's first state is its output.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nnkiln.ir import control, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import I64
from nnkiln.ir.values import Value, conformed
from nnkiln.nn.activations import sigmoid, tanh

Activation: TypeAlias = Callable[[Value], Value]
Matrix: TypeAlias = Value | Activation
"""Weights, or a function that multiplies by them (for hybrid layers)."""
Cell: TypeAlias = Callable[[Value, Sequence[Value]], Sequence[Value]]
"""Maps one step's projected input and the current states to the next states."""


def scan(
    cell: Cell,
    projected: Value,
    initial: Sequence[Value],
    reverse: bool = False,
    lengths: Value | None = None,
) -> tuple[Value, list[Value]]:
    """Run `cell` over time. Returns the outputs `[time, batch, units]`, and the final states.

    The outputs are in input order even with `reverse`. After `lengths[b]` steps, sequence `b` keeps
    its states and outputs zeros.
    """
    steps = projected.shape[0]

    def step(count: Size, states: list[Value]) -> tuple[Sequence[Value], list[control.Part]]:
        time = steps - 1 - count if reverse else count
        following = cell(tensor.select(projected, 0, time), states)
        pairs = list(zip(following, states, strict=True))
        following = [conformed(new, old.shape) for new, old in pairs]
        output = following[0]
        if lengths is not None:
            running = tensor.unsqueeze(lengths.astype(I64), 1) > time
            following = [tensor.where(running, new, old) for new, old in pairs]
            output = tensor.where(running, output, 0)
        return following, [control.Part(tensor.unsqueeze(output, 0), 0, time, steps)]

    last, (outputs,) = control.loop(steps, initial, step)
    return outputs, last


@dataclass(frozen=True)
class Rnn:
    recurrent: Matrix
    activation: Activation = tanh

    def __call__(self, projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        return [self.activation(projected + _times(states[0], self.recurrent))]


@dataclass(frozen=True)
class Gru:
    """The gates are update, reset and candidate."""

    recurrent: Value
    reset_after: bool = True
    """Whether the reset gate applies after the recurrent product (ONNX's `linear_before_reset`)."""
    candidate_bias: Value | None = None
    """The bias of the candidate's recurrent product, for when it cannot be hoisted."""
    gate: Activation = sigmoid
    activation: Activation = tanh

    def __call__(self, projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        (state,) = states
        widths = [2 * state.shape[-1], state.shape[-1]]
        gates, candidate = tensor.split(projected, -1, widths)
        if self.reset_after:
            fed_gates, fed = tensor.split(state @ self.recurrent, -1, widths)
            update, reset = tensor.split(self.gate(gates + fed_gates), -1, 2)
            fed = reset * self._biased(fed)
        else:
            for_gates, for_candidate = tensor.split(self.recurrent, -1, widths)
            update, reset = tensor.split(self.gate(gates + state @ for_gates), -1, 2)
            fed = self._biased((reset * state) @ for_candidate)
        return [(1 - update) * self.activation(candidate + fed) + update * state]

    def _biased(self, fed: Value) -> Value:
        return fed if self.candidate_bias is None else fed + self.candidate_bias


@dataclass(frozen=True)
class Lstm:
    """The states are the output `h` and the cell state `c`."""

    recurrent: Matrix
    order: str = "ifco"
    """The gates' order: input, forget, cell, output. A missing `i` or `f` is 1 minus the other."""
    peepholes: dict[str, Value] | None = None
    """The peephole weights on the cell state, by the letter of their gate."""
    adjust: Callable[[str, Value], Value] = lambda _, gate: gate
    """A hook to normalise or clip a gate's pre-activation. It also gets the gate's letter."""
    cell_clip: float | None = None
    project: Activation = lambda output: output
    gate: Activation = sigmoid
    activation: Activation = tanh
    output_activation: Activation = tanh

    def __call__(self, projected: Value, states: Sequence[Value]) -> Sequence[Value]:
        output, cell = states
        sums = tensor.split(projected + _times(output, self.recurrent), -1, len(self.order))

        def gate(letter: str, cell: Value) -> Value:
            if letter not in self.order:
                return 1 - gate("f" if letter == "i" else "i", cell)
            total = sums[self.order.index(letter)]
            if self.peepholes and letter in self.peepholes:
                total = total + self.peepholes[letter] * cell
            return (self.activation if letter == "c" else self.gate)(self.adjust(letter, total))

        cell = gate("f", cell) * cell + gate("i", cell) * gate("c", cell)
        if self.cell_clip is not None:
            cell = tensor.clip(cell, -self.cell_clip, self.cell_clip)
        return [self.project(gate("o", cell) * self.output_activation(cell)), cell]


def _times(x: Value, weights: Matrix) -> Value:
    return x @ weights if isinstance(weights, Value) else weights(x)
