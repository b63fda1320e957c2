"""LSTM: one step, a sequence, or a sequence in both directions."""

from __future__ import annotations

from functools import partial

from nnkiln.frontends.tflite.arithmetic import real_values, symmetric
from nnkiln.frontends.tflite.fused import NONE, TANH, activate_cell
from nnkiln.frontends.tflite.lstm_parts import LstmParts
from nnkiln.frontends.tflite.operators.recurrent import both_ways, dense, refuse_second_input, run
from nnkiln.frontends.tflite.products import MATRIX, Weights, real_sums
from nnkiln.frontends.tflite.quantized.lstm import IntegerLstm
from nnkiln.frontends.tflite.rules import Operand, Site, either
from nnkiln.ir import tensor
from nnkiln.ir.values import Value
from nnkiln.nn import normalization, recurrent
from nnkiln.support.errors import require


@either("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    x: Operand,
    *inputs: Operand | None,
    site: Site,
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
    asymmetric_quantize_inputs: bool,
    time_major: bool = False,
) -> Value:
    parts, asymmetric = LstmParts.of(inputs), asymmetric_quantize_inputs
    cell: recurrent.Cell
    if x.is_quantized:
        require(fused_activation_function == TANH, "an integer LSTM needs the activation tanh")
        cell = integer = IntegerLstm(x, parts, site, cell_clip, proj_clip)
        projected = integer.projected()
    else:
        cell = _cell(parts, fused_activation_function, cell_clip, proj_clip, asymmetric)
        projected = _projected(x, parts, asymmetric)
    return run(cell, projected, [parts.output, parts.cell], site, time_major)


@either("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    x: Operand,
    *inputs: Operand | None,
    site: Site,
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
    merge_outputs: bool,
    time_major: bool,
    asymmetric_quantize_inputs: bool,
) -> list[Value]:
    refuse_second_input(inputs[38:])
    asymmetric, outputs = asymmetric_quantize_inputs, []
    for way in (0, 1):
        parts = LstmParts.of((*inputs[17 * way :][:17], *inputs[34 + 2 * way :][:2]))
        projected = _projected(x, parts, asymmetric)
        cell = _cell(parts, fused_activation_function, cell_clip, proj_clip, asymmetric)
        outputs.append(run(cell, projected, [parts.output, parts.cell], site, time_major, way == 1))
    return both_ways(outputs[0], outputs[1], merge_outputs)


def _projected(x: Operand, parts: LstmParts, asymmetric: bool) -> Value:
    """The input projection of all gates. With layer normalisation, biases are added after that."""
    sums = dense(x, list(parts.weights.values()), asymmetric)
    return (
        sums if parts.norms else sums + tensor.concat([b.value for b in parts.biases.values()], 0)
    )


def _cell(
    parts: LstmParts, activation: int, cell_clip: float, proj_clip: float, asymmetric: bool
) -> recurrent.Cell:
    require(
        activation != NONE,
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
        output = dense(Operand.of(parts.output.tensor, output), [parts.projection], asymmetric)
        output = output + parts.projection_bias.value if parts.projection_bias else output
        return tensor.clip(output, -proj_clip, proj_clip) if proj_clip > 0 else output

    weights = Weights.side_by_side(list(parts.recurrent.values()), parts.output)
    return recurrent.Lstm(
        weights.value
        if weights.scales is None
        else partial(real_sums, w=weights, product=MATRIX, asymmetric=asymmetric),
        parts.order,
        {letter: real_values(symmetric(w, parts.output)) for letter, w in parts.peepholes.items()},
        normalize,
        cell_clip if cell_clip > 0 else None,
        project,
        activation=partial(activate_cell, activation=activation),
        output_activation=partial(activate_cell, activation=activation),
    )
