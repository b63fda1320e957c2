"""Plain recurrent layers and SVDF, and how any cell runs over a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from nnkiln.frontends.signatures import Group
from nnkiln.frontends.tflite.arithmetic import (
    centred,
    clamp,
    encode,
    gain,
    plus,
    real_values,
    scaled,
    symmetric,
)
from nnkiln.frontends.tflite.fused import TANH, activate
from nnkiln.frontends.tflite.products import MATRIX, Weights, integer_sums, real_sums
from nnkiln.frontends.tflite.rules import Operand, Site, either, require_rank
from nnkiln.frontends.tflite.schema import Encoding
from nnkiln.ir import tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.values import Value, conformed
from nnkiln.nn import recurrent
from nnkiln.nn.activations import tanh
from nnkiln.support.errors import require


@dataclass(frozen=True, kw_only=True)
class Recurrence(Group):
    """The options that the recurrent layers share."""

    site: Site
    fused_activation_function: int
    time_major: bool = False
    asymmetric_quantize_inputs: bool = False

    def activate(self, x: Value) -> Value:
        """The fused activation, which only in these layers may be tanh."""
        kind = self.fused_activation_function
        return tanh(x) if kind == TANH else activate(x, kind)

    def dense(self, matrices: Sequence[Operand], x: Encoding) -> recurrent.Activation:
        """The float or hybrid product of values like `x` with matrices `[units, features]`."""
        w, asymmetric = Weights.side_by_side(matrices, x), self.asymmetric_quantize_inputs
        return lambda value: real_sums(value, w, MATRIX, asymmetric)

    def run(
        self,
        cell: recurrent.Cell,
        projected: Value,
        states: Sequence[Operand],
        reverse: bool = False,
    ) -> Value:
        """Run a cell over a sequence, or one step if there is no time axis, and update `states`."""
        require_rank(projected, 2, 3)
        steps = projected if projected.rank == 3 else tensor.unsqueeze(projected, 0)
        swap = (0, 1, 2) if self.time_major or projected.rank == 2 else (1, 0, 2)
        steps = steps.transpose(swap)
        initial = [state.value.reshape((steps.shape[1], -1)) for state in states]
        outputs, last = recurrent.scan(cell, steps, initial, reverse)
        for state, value in zip(states, last, strict=True):
            self.site.importer.store.write(state.tensor, value.reshape(state.value.shape))
        return outputs.transpose(swap) if projected.rank == 3 else tensor.squeeze(outputs, 0)


@dataclass(frozen=True, kw_only=True)
class LstmOptions(Recurrence):
    cell_clip: float
    proj_clip: float


def both_ways(forward: Value, backward: Value, merge: bool) -> list[Value]:
    return [tensor.concat([forward, backward], -1)] if merge else [forward, backward]


def refuse_second_input(inputs: Sequence[Operand | None]) -> None:
    unused = all(x is None or x.value.type.size == 0 for x in inputs)
    require(unused, "nnkiln does not implement its auxiliary input")


@either("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(
    x: Operand,
    w: Operand,
    recurrent_w: Operand,
    bias: Value,
    state: Operand,
    *,
    layer: Recurrence,
    reverse: bool = False,
) -> Value:
    cell = recurrent.Rnn(layer.dense([recurrent_w], state), layer.activate)
    return layer.run(cell, layer.dense([w], x)(x.value) + bias, [state], reverse)


@either("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(
    x: Operand,
    forward_w: Operand,
    forward_recurrent_w: Operand,
    forward_bias: Value,
    forward_state: Operand,
    backward_w: Operand,
    backward_recurrent_w: Operand,
    backward_bias: Value,
    backward_state: Operand,
    *second: Operand | None,
    layer: Recurrence,
    merge_outputs: bool,
) -> list[Value]:
    refuse_second_input(second)
    one_way = partial(rnn, x, layer=layer)
    forward = one_way(forward_w, forward_recurrent_w, forward_bias, forward_state)
    backward = one_way(
        backward_w, backward_recurrent_w, backward_bias, backward_state, reverse=True
    )
    return both_ways(forward, backward, merge_outputs)


@either("SVDF")
def svdf(
    x: Operand,
    feature_w: Operand,
    time_w: Operand,
    bias: Value | None,
    state: Operand,
    *,
    layer: Recurrence,
    site: Site,
    rank: int,
) -> Value:
    """Each filter keeps a history of its responses; the sums of `rank` filters make one unit."""
    require_rank(x.value, 2)
    require_rank(time_w.value, 2)
    batch, (filters, memory) = x.value.shape[0], time_w.value.shape
    require(
        rank > 0 and filters % rank == 0 and memory != 0,
        f"its rank {rank} does not fit {time_w.value.type}",
    )
    if x.is_quantized:
        sums = integer_sums(x, Weights.side_by_side([feature_w], x), None, MATRIX)
        newest = clamp(scaled(sums, gain(x, feature_w, state)), state.dtype)
        newest = plus(newest, state.zero_point).astype(state.dtype)
    else:
        newest = layer.dense([feature_w], x)(x.value)
    history = _remember(state, conformed(newest, (batch, filters)), memory, site)

    time_w = symmetric(time_w, x)
    if x.is_quantized:
        terms = centred(Operand.of(state.tensor, history)) * centred(time_w).mT
    else:
        terms = history * real_values(time_w).mT
    y = tensor.reduce("add", terms, [1]).reshape((batch, filters // rank, rank))
    y = tensor.reduce("add", y, [2])
    y = y if bias is None else y + conformed(bias, y.shape[1:])
    if x.is_quantized:  # the runtimes leave the activation to the output's range
        return encode(scaled(y, gain(state, time_w, site.output)), site.output)
    return layer.activate(y)


def _remember(state: Operand, newest: Value, memory: Size, site: Site) -> Value:
    """Shift `newest` into the state, and return the history `[batch, memory, filters]`.

    The file's layout is `[batch, filters, memory]`. If no other operator reads the state, it is
    kept transposed, so that both the shift and the sums vectorise over the filters.
    """
    batch, filters = newest.shape
    private = site.importer.use_counts[state.tensor] == 1
    old = state.value.reshape((batch, memory, filters) if private else (batch, filters, memory))
    older = tensor.narrow(old if private else old.mT, 1, 1, memory - 1)
    history = tensor.concat([older, tensor.unsqueeze(newest, 1)], 1)
    kept = history if private else history.mT
    site.importer.store.write(state.tensor, kept.reshape(state.value.shape))
    return history
