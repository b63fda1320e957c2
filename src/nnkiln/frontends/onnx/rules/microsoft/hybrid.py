"""Dynamic quantisation: layers that multiply integers, and give floats."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.frontends.onnx.arguments import Setting, ranked, setting
from nnkiln.frontends.onnx.registry import MICROSOFT, onnx_op
from nnkiln.frontends.onnx.rules import recurrent
from nnkiln.frontends.onnx.rules.quantized import dynamic_quantize_linear, matmul_integer
from nnkiln.frontends.onnx.rules.windows import biased
from nnkiln.ir import tensor
from nnkiln.ir.types import F32
from nnkiln.ir.values import Value
from nnkiln.support.errors import require


@onnx_op("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Setting,
    b_scale: Setting,
    a_zero_point: Setting | None = None,
    b_zero_point: Setting | None = None,
    bias: Value | None = None,
) -> Value:
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    y = sums.astype(F32) * (a_scale.astype(F32) * b_scale.astype(F32))
    return biased(y.astype(b_scale.dtype), bias)


@onnx_op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Value,
    b: Value,
    b_scale: Setting,
    b_zero_point: Setting | None = None,
    bias: Value | None = None,
) -> Value:
    whole, scale, zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(whole, b, scale, b_scale, zero_point, b_zero_point, bias)


@onnx_op(
    "DynamicQuantizeLSTM",
    domain=MICROSOFT,
    limits="with sequence_lens, states are rounded to other steps than in onnxruntime",
    without=("layout", "linear_before_reset"),
)
def dynamic_quantize_lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    p: Value | None,
    w_scale: Value,
    w_zero_point: Value,
    r_scale: Value,
    r_zero_point: Value,
    *,
    activations: Sequence[str] = recurrent.LSTM_ACTIVATIONS,
    options: recurrent.Recurrence,
) -> list[Value]:
    """The input is quantised as a whole, and the batch's states anew at each step."""
    w, r = ranked(w, "the weight", 3), ranked(r, "the recurrent weight", 3)
    products = _product(w, w_scale, w_zero_point), _product(r, r_scale, r_zero_point)
    operands = x, w.mT, r.mT, b, lengths, initial_h, initial_c, p
    return recurrent.layer(4, products, *operands, activations=activations, options=options)


def _product(weights: Value, scale: Value, zero_point: Value) -> recurrent.Product:
    """Each direction has one scale and zero point, or one for each column."""
    directions, _, columns = weights.shape
    for parameter in scale, zero_point:
        fits = parameter.shape in ((directions,), (directions, columns))
        require(fits, f"{parameter.type} cannot be the scales or zero points of {weights.type}")

    def product(x: Value, matrix: Value, direction: int) -> Value:
        own = (setting(tensor.select(each, 0, direction)) for each in (scale, zero_point))
        return dynamic_quantize_matmul(x, matrix, *own)

    return product
