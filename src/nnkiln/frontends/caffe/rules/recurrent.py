"""Recurrent layers over `x[time, streams, ...]`.

The second bottom, `[time, streams]`, is 0 where a sequence starts and 1 where it goes on. Then
may come an input that is the same at each step and, with `expose_hidden`, the first states.
Without `expose_hidden`, the states are kept from one run to the next.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.frontends.builder import Variables
from nnkiln.frontends.caffe.fillers import ZEROS, Filler
from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.frontends.caffe.rules.blobs import flattened
from nnkiln.frontends.caffe.weights import Weights
from nnkiln.ir import sizes, tensor, tracing
from nnkiln.ir.types import F32
from nnkiln.ir.values import Value, conformed
from nnkiln.nn import activations, recurrent
from nnkiln.nn.indexing import fixed_size
from nnkiln.support.errors import require

_NOTE = "keeps its state between runs, unless it has expose_hidden"


@caffe_layer("LSTM", "recurrent_param", _NOTE)
def lstm(
    x: Value,
    goes_on: Value,
    *rest: Value,
    weights: Weights,
    variables: Variables,
    num_output: int,
    expose_hidden: bool = False,
    weight_filler: Filler | None = None,
    bias_filler: Filler = ZEROS,
) -> list[Value]:
    static, given = _divided(rest, 2 if expose_hidden else 0)
    projected = _projected(x, static, weights, 4 * num_output, weight_filler, bias_filler)
    cell = recurrent.Lstm(
        weights.take(4 * num_output, num_output, filler=weight_filler).mT, order="ifoc"
    )
    states = given or [_kept(variables, name, x, num_output) for name in ("h", "c")]
    return _scan(cell, projected, goes_on, states, num_output, None if given else variables)


@caffe_layer("RNN", "recurrent_param", _NOTE)
def rnn(
    x: Value,
    goes_on: Value,
    *rest: Value,
    weights: Weights,
    variables: Variables,
    num_output: int,
    expose_hidden: bool = False,
    weight_filler: Filler | None = None,
    bias_filler: Filler = ZEROS,
) -> list[Value]:
    static, given = _divided(rest, 1 if expose_hidden else 0)
    projected = _projected(x, static, weights, num_output, weight_filler, bias_filler)
    cell = recurrent.Rnn(weights.take(num_output, num_output, filler=weight_filler).mT)
    states = given or [_kept(variables, "h", x, num_output)]
    hidden, *last = _scan(
        cell, projected, goes_on, states, num_output, None if given else variables
    )
    outputs = _projected(hidden, [], weights, num_output, weight_filler, bias_filler)
    return [activations.tanh(outputs), *last]


def _divided(rest: Sequence[Value], states: int) -> tuple[Sequence[Value], Sequence[Value]]:
    """Split the further bottoms into the static input, if there is one, and the initial states."""
    static = len(rest) - states
    require(static in (0, 1), f"it takes {states + 2} or {states + 3} bottoms, not {len(rest) + 2}")
    return rest[:static], rest[static:]


def _projected(
    x: Value,
    static: Sequence[Value],
    weights: Weights,
    width: int,
    weight_filler: Filler | None,
    bias_filler: Filler,
) -> Value:
    require(x.rank >= 2, f"{x.type} has no axes of time and streams")
    x = x.reshape((*x.shape[:2], sizes.product(x.shape[2:])))
    projected = x @ weights.take(width, x.shape[-1], filler=weight_filler).mT
    projected += weights.take(width, filler=bias_filler)
    for extra in static:
        extra = flattened(extra, 1)
        extra = conformed(extra, (x.shape[1], extra.shape[1]))
        projected += extra @ weights.take(width, extra.shape[1], filler=weight_filler).mT
    return projected


def _kept(variables: Variables, name: str, x: Value, units: int) -> Value:
    """Declare a state variable that starts as zeros and persists between runs."""
    zeros = np.broadcast_to(F32.type(0), (1, fixed_size(x, 1), units))
    return variables.declare("/".join((*tracing.current_origin.get(), name)), zeros)


def _scan(
    cell: recurrent.Cell,
    projected: Value,
    goes_on: Value,
    states: Sequence[Value],
    units: int,
    variables: Variables | None,
) -> list[Value]:
    """Run the cell. The final states go to `variables` if given, and else follow the output."""
    time, streams, width = projected.shape
    flags = tensor.unsqueeze(conformed(goes_on, (time, streams)), 2)

    def step(inputs: Value, states: Sequence[Value]) -> Sequence[Value]:
        gates, flag = tensor.split(inputs, 1, [width, 1])
        return cell(gates, [flag * state for state in states])

    first = [tensor.squeeze(conformed(state, (1, streams, units)), 0) for state in states]
    outputs, last = recurrent.scan(step, tensor.concat([projected, flags], 2), first)
    last = [tensor.unsqueeze(state, 0) for state in last]
    if variables is None:
        return [outputs, *last]
    for start, end in zip(states, last, strict=True):
        variables.assign(start, end)
    return [outputs]
