"""Quantisation, imported literally: the arithmetic is that of the standard, step by step."""

from __future__ import annotations

from nnkiln.frontends.onnx.arguments import Setting
from nnkiln.frontends.onnx.element_types import (
    MINIFLOATS,
    SUB_BYTE_TYPES,
    element_type,
    working_type,
)
from nnkiln.frontends.onnx.registry import MICROSOFT, onnx_op
from nnkiln.frontends.onnx.rules.windows import Sliding, biased, convolve
from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import ceil_div, fixed
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, I16, I32, U8, DType, replaced
from nnkiln.ir.values import Value, apply, conformed, elementwise, matmul
from nnkiln.nn import minifloats, resize
from nnkiln.nn.windows import channels_first
from nnkiln.support.errors import require

_LATER = ("block_size", "output_dtype")
"""Attributes that the standard gained after onnxruntime copied its two operators."""


def _spread(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point, per tensor, axis or block, shaped to broadcast against `x`."""
    if not parameter.rank:
        return parameter
    axis = x.axis(axis)
    if block_size > 0:
        repeated = resize.repeat(parameter, axis, block_size)
        return conformed(tensor.slice_axis(repeated, axis, 0, x.shape[axis]), x.shape)
    return parameter.reshape(replaced((1,) * x.rank, axis, x.shape[axis]))


def rounded(x: Value, zero_point: Value | None, dtype: DType) -> Value:
    """Round with ties to even, add the zero point, and saturate to `dtype`."""
    require(dtype.kind in "iu", f"{x.type} cannot be quantised to {dtype}")
    y = elementwise("rint", x.astype(F32))
    return apply(ops.Saturate(dtype), y if zero_point is None else y + zero_point.astype(F32))


def centred(x: Value, zero_point: Value | None, axis: int = 0) -> Value:
    """Integers less their zero point, in a type that holds the difference."""
    require(x.dtype.kind in "iu", f"{x.type} is not quantised")
    if zero_point is None:
        return x
    dtype = I16 if x.dtype.itemsize == 1 else I32
    zero_point = _spread(zero_point, x, axis) if zero_point.rank == 1 else zero_point
    return x.astype(dtype) - zero_point.astype(dtype)


@onnx_op("QuantizeLinear")
@onnx_op("QuantizeLinear", domain=MICROSOFT, without=(*_LATER, "precision", "saturate"))
def quantize_linear(
    x: Value,
    scale: Setting,
    zero_point: Setting | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    working = working_type(precision) if precision else scale.dtype if scale.type.is_float else F32
    scaled = x.astype(working) / _spread(scale, x, axis, block_size).astype(working)
    if format := MINIFLOATS.get(output_dtype):
        _require_no_offset(zero_point)
        return minifloats.rounded(scaled, format, bool(saturate))
    narrow = SUB_BYTE_TYPES.get(output_dtype)
    dtype = narrow.holder if narrow else element_type(output_dtype) if output_dtype else U8
    if zero_point is not None:
        dtype, zero_point = zero_point.dtype, _spread(zero_point, x, axis, block_size)
    y = rounded(scaled, zero_point, dtype)
    return tensor.clip(y, *narrow.limits) if narrow else y


def _require_no_offset(zero_point: Value | None) -> None:
    is_zero = zero_point is None or ((data := known(zero_point)) is not None and not data.any())
    require(is_zero, "floats are quantised without a zero point, but it has one that is not 0")


def _steps(x: Value, zero_point: Value | None) -> Value:
    """Quantised numbers less their zero point, as float32. Narrow floats are held as that."""
    return x if x.dtype == F32 and zero_point is None else centred(x, zero_point).astype(F32)


@onnx_op("DequantizeLinear")
@onnx_op("DequantizeLinear", domain=MICROSOFT, without=_LATER)
def dequantize_linear(
    x: Value,
    scale: Setting,
    zero_point: Setting | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = working_type(output_dtype) if output_dtype else scale.dtype
    if x.dtype == F32:
        _require_no_offset(zero_point)
        zero_point = None
    if block_size > 0 and scale.rank and x.type.is_fixed and x.type.size:
        return _dequantized_blocks(x, scale, zero_point, x.axis(axis), block_size).astype(dtype)
    if zero_point is not None:
        zero_point = _spread(zero_point, x, axis, block_size)
    y = _steps(x, zero_point) * _spread(scale, x, axis, block_size).astype(F32)
    return y.astype(dtype)


def _dequantized_blocks(
    x: Value, scale: Value, zero_point: Value | None, axis: int, block_size: int
) -> Value:
    """Each block gets an axis of its own, so that its scale broadcasts and is not repeated."""
    length = x.shape[axis]
    block_size = min(block_size, fixed(length))
    count = ceil_div(length, block_size)

    def per_block(parameter: Value) -> Value:
        return tensor.unsqueeze(conformed(parameter, replaced(x.shape, axis, count)), axis + 1)

    if zero_point is not None and zero_point.rank:
        zero_point = per_block(zero_point)
    padded = tensor.pad_to(x, axis, count * block_size)
    blocks = padded.reshape((*x.shape[:axis], count, block_size, *x.shape[axis + 1 :]))
    y = _steps(blocks, zero_point) * per_block(scale).astype(F32)
    return tensor.narrow(y.reshape(padded.shape), axis, 0, length)


@onnx_op("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    low = tensor.minimum(tensor.reduce("min", x), 0)
    span = tensor.maximum(tensor.reduce("max", x), 0) - low
    scale = tensor.where(tensor.equal(span, 0), 1, span / 255)
    zero_point = rounded(-low / scale, None, U8)
    return rounded(x / scale, zero_point, U8), scale, zero_point


@onnx_op("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero_point: Setting | None = None, b_zero_point: Setting | None = None
) -> Value:
    return matmul(centred(a, a_zero_point, -2), centred(b, b_zero_point, -1), I32)


@onnx_op("QLinearMatMul")
def qlinear_matmul(
    a: Value,
    a_scale: Setting,
    a_zero_point: Setting,
    b: Value,
    b_scale: Setting,
    b_zero_point: Setting,
    y_scale: Setting,
    y_zero_point: Setting,
) -> Value:
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    a_scale = _spread(a_scale, a, -2) if a_scale.rank == 1 else a_scale
    return requantized(sums, a_scale, b_scale, y_scale, y_zero_point)


def requantized(sums: Value, a: Value, b: Value, scale: Value, zero_point: Value) -> Value:
    """Requantise accumulators from the scale `a * b` to `scale` and `zero_point`."""
    factor = a.astype(F32) * b.astype(F32) / scale.astype(F32)
    return rounded(sums.astype(F32) * factor, zero_point, zero_point.dtype)


@onnx_op("ConvInteger")
def conv_integer(
    x: Value,
    w: Value,
    x_zero_point: Setting | None = None,
    w_zero_point: Setting | None = None,
    *,
    sliding: Sliding,
) -> Value:
    x, w = centred(x, x_zero_point, 1), centred(w, w_zero_point)
    return channels_first(convolve(x, w, sliding, I32))


@onnx_op("QLinearConv")
def qlinear_conv(
    x: Value,
    x_scale: Setting,
    x_zero_point: Setting,
    w: Value,
    w_scale: Setting,
    w_zero_point: Setting,
    y_scale: Setting,
    y_zero_point: Setting,
    b: Value | None = None,
    *,
    sliding: Sliding,
) -> Value:
    x, w = centred(x, x_zero_point, 1), centred(w, w_zero_point)
    sums = biased(convolve(x, w, sliding, I32), b)
    return channels_first(requantized(sums, x_scale, w_scale, y_scale, y_zero_point))
