"""Recurrent layers over `x[time, streams, ...]`.

The second bottom, `[time, streams]`, is 0 where a sequence starts and 1 where it goes on. Then
may come an input that is the same at each step and, with `expose_hidden`, the first states.
Without `expose_hidden`, the states are kept from one run to the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from nnkiln.frontends.builder import Variables
from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.frontends.caffe.rules.blobs import flattened
from nnkiln.frontends.caffe.rules.learned import Linear
from nnkiln.ir import sizes, tensor, tracing
from nnkiln.ir.types import F32
from nnkiln.ir.values import Value, conformed
from nnkiln.nn import activations, recurrent
from nnkiln.nn.indexing import fixed_size
from nnkiln.nn.normalization import affine
from nnkiln.support.errors import require

_NOTE = "keeps its state between runs, unless it has expose_hidden"


def _layer(
    is_lstm: bool,
    x: Value,
    goes_on: Value,
    *rest: Value,
    linear: Linear,
    variables: Variables,
    expose_hidden: bool = False,
) -> list[Value]:
    names, units = ["h", "c"] if is_lstm else ["h"], linear.num_output
    width, exposed = 4 * units if is_lstm else units, len(names) if expose_hidden else 0
    static = len(rest) - exposed
    require(
        static in (0, 1), f"it takes {exposed + 2} or {exposed + 3} bottoms, not {len(rest) + 2}"
    )
    projected = _projected(x, rest[:static], linear, width)
    w = linear.take(width, units).mT
    cell = recurrent.Lstm(w, order="ifoc") if is_lstm else recurrent.Rnn(w)
    states = rest[static:] or [_kept(variables, name, x, units) for name in names]
    y, *last = _scan(cell, projected, goes_on, states, units, None if exposed else variables)
    return [y if is_lstm else activations.tanh(_projected(y, [], linear, units)), *last]


caffe_layer("LSTM", "recurrent_param", _NOTE)(partial(_layer, True))
caffe_layer("RNN", "recurrent_param", _NOTE)(partial(_layer, False))


def _projected(x: Value, static: Sequence[Value], linear: Linear, width: int) -> Value:
    require(x.rank >= 2, f"{x.type} has no axes of time and streams")
    x = x.reshape((*x.shape[:2], sizes.product(x.shape[2:])))
    projected = affine(x @ linear.take(width, x.shape[-1]).mT, bias=linear.take_bias(width))
    for extra in static:
        extra = flattened(extra, 1)
        extra = conformed(extra, (x.shape[1], extra.shape[1]))
        projected += extra @ linear.take(width, extra.shape[1]).mT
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
