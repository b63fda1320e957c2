"""LSTM: one step, a sequence, or a sequence in both directions."""

from __future__ import annotations

from nnkiln.frontends.tflite.arithmetic import real_values, symmetric
from nnkiln.frontends.tflite.fused import NONE, TANH
from nnkiln.frontends.tflite.lstm_parts import LstmParts
from nnkiln.frontends.tflite.operators.recurrent import LstmOptions, both_ways, refuse_second_input
from nnkiln.frontends.tflite.quantized.lstm import IntegerLstm
from nnkiln.frontends.tflite.rules import Operand, either
from nnkiln.ir import tensor
from nnkiln.ir.values import Value
from nnkiln.nn import normalization, recurrent
from nnkiln.support.errors import require


@either("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(x: Operand, *inputs: Operand | None, layer: LstmOptions) -> Value:
    parts = LstmParts.of(inputs)
    if not x.is_quantized:
        return _in_floats(x, parts, layer)
    require(layer.fused_activation_function == TANH, "an integer LSTM needs the activation tanh")
    cell = IntegerLstm(x, parts, layer.site, layer.cell_clip, layer.proj_clip)
    return layer.run(cell, cell.projected(), [parts.output, parts.cell])


@either("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    x: Operand, *inputs: Operand | None, layer: LstmOptions, merge_outputs: bool
) -> list[Value]:
    refuse_second_input(inputs[38:])
    outputs = []
    for way in (0, 1):
        parts = LstmParts.of((*inputs[17 * way :][:17], *inputs[34 + 2 * way :][:2]))
        outputs.append(_in_floats(x, parts, layer, reverse=way == 1))
    return both_ways(outputs[0], outputs[1], merge_outputs)


def _in_floats(x: Operand, parts: LstmParts, layer: LstmOptions, reverse: bool = False) -> Value:
    require(
        layer.fused_activation_function != NONE,
        "it has no activation, and LiteRT then puts a gate in the place of the cell's state",
        "convert the model with the layer unrolled or as a loop, not as a fused LSTM",
    )

    def normalize(letter: str, sums: Value) -> Value:
        if not parts.norms:
            return sums
        normal = normalization.layer_norm(sums, [-1], 1e-8)
        return normal * parts.norms[letter].value + parts.biases[letter].value

    def project(output: Value) -> Value:
        if not parts.projection:
            return output
        output = layer.dense([parts.projection], parts.output)(output)
        output = output + parts.projection_bias.value if parts.projection_bias else output
        limit = layer.proj_clip
        return tensor.clip(output, -limit, limit) if limit > 0 else output

    cell = recurrent.Lstm(
        layer.dense(list(parts.recurrent.values()), parts.output),
        parts.order,
        {letter: real_values(symmetric(w, parts.output)) for letter, w in parts.peepholes.items()},
        normalize,
        layer.cell_clip if layer.cell_clip > 0 else None,
        project,
        activation=layer.activate,
        output_activation=layer.activate,
    )
    projected = layer.dense(list(parts.weights.values()), x)(x.value)
    if not parts.norms:  # with layer normalisation, the biases are added after that
        projected += tensor.concat([bias.value for bias in parts.biases.values()], 0)
    return layer.run(cell, projected, [parts.output, parts.cell], reverse)
