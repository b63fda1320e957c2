"""Convolutions and matrix products. `products` gives each its float, integer or hybrid form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nnkiln.frontends.tflite.arithmetic import real_values
from nnkiln.frontends.tflite.custom_options import TRANSPOSE_CONV_BIAS
from nnkiln.frontends.tflite.fused import NONE
from nnkiln.frontends.tflite.operators.images import Window, pads
from nnkiln.frontends.tflite.products import MATRIX, Product, Weights, layer
from nnkiln.frontends.tflite.rules import Operand, Site, either, plain, require_rank, require_type
from nnkiln.ir import tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F32, DType
from nnkiln.ir.values import Value
from nnkiln.nn import windows
from nnkiln.nn.indexing import fixed_size
from nnkiln.support.errors import require

# `quantized_bias_type` repeats the bias tensor's type, and `depth_multiplier` the weights' shape.


@either("CONV_2D", "DEPTHWISE_CONV_2D")
def conv_2d(
    x: Operand,
    w: Operand,
    bias: Value | None = None,
    *,
    site: Site,
    window: Window,
    dilation_h_factor: int,
    dilation_w_factor: int,
    depth_multiplier: int = 0,
    quantized_bias_type: int = 0,
) -> Value:
    require_rank(w.value, 4)
    axis = 0 if site.operator.name == "CONV_2D" else 3
    weights = Weights.of(w, x, axis, lambda w: tensor.move_axis(w, 0, 2 if axis else 3))
    strides, dilations = (window.stride_h, window.stride_w), (dilation_h_factor, dilation_w_factor)
    product = _convolution(window.padding, strides, dilations)
    is_grouped = x.value.shape[-1:] != w.value.shape[-1:]
    asymmetric = bool(axis or is_grouped or (w.scales != w.scales[:1]).any())
    activation = window.fused_activation_function
    return layer(x, weights, bias, product, site.output, activation, asymmetric=asymmetric)


@dataclass(frozen=True, kw_only=True)
class _Conv3DOptions(Window):
    stride_d: int
    dilation_d_factor: int
    dilation_h_factor: int
    dilation_w_factor: int

    @property
    def geometry(self) -> tuple[int, Sequence[int], Sequence[int]]:
        dilations = self.dilation_d_factor, self.dilation_h_factor, self.dilation_w_factor
        return self.padding, (self.stride_d, self.stride_h, self.stride_w), dilations


@plain("CONV_3D")
def conv_3d(
    x: Operand, w: Value, bias: Value | None = None, *, site: Site, options: _Conv3DOptions
) -> Value:
    require_rank(w, 5)
    product = _convolution(*options.geometry)
    return layer(x, Weights(w, None), bias, product, site.output, options.fused_activation_function)


@either("TRANSPOSE_CONV")
def transpose_conv(
    shape: list[Size],
    w: Operand,
    x: Operand,
    bias: Value | None = None,
    *,
    site: Site,
    window: Window,
    quantized_bias_type: int = 0,
) -> Value:
    require_rank(w.value, 4)
    weights = Weights.of(w, x, 0, lambda w: tensor.move_axis(w, 0, 3))
    product = _transposed(shape, window.padding, (window.stride_h, window.stride_w), (1, 1))
    activation = window.fused_activation_function
    return layer(x, weights, bias, product, site.output, activation, asymmetric=True)


@plain(TRANSPOSE_CONV_BIAS)
def transpose_conv_bias(
    x: Operand, w: Operand, bias: Value, *, site: Site, padding: int, stride_h: int, stride_w: int
) -> Value:
    """MediaPipe's transposed convolution, which has no input for the shape of its result."""
    require_rank(x.value, 4)
    require_rank(w.value, 4)
    strides, space = (stride_h, stride_w), []
    require(min(strides) > 0, f"its strides {list(strides)} have to be positive")
    crops = pads(x.value, padding, w.value.shape[1:3], strides, (1, 1))
    for axis, stride, crop in zip((1, 2), strides, crops, strict=True):
        size = (x.value.shape[axis] - 1) * stride + w.value.shape[axis]
        # LiteRT crops to the shape in the file. Only MediaPipe's kernel runs a file without one.
        ends = x.tensor, site.output
        if all(len(t.shape) == 4 and axis not in t.free_axes for t in ends):
            stored = site.output.shape[axis] - x.tensor.shape[axis] * stride
            space.append(x.value.shape[axis] * stride + stored)
        else:
            space.append(size - crop[0] - crop[1])
    window = Window(
        padding=padding, stride_h=stride_h, stride_w=stride_w, fused_activation_function=NONE
    )
    shape = [x.value.shape[0], *space, w.value.shape[0]]
    return transpose_conv(shape, w, x, bias, site=site, window=window)


@plain("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    shape: list[Size],
    w: Value,
    x: Operand,
    bias: Value | None = None,
    *,
    site: Site,
    options: _Conv3DOptions,
) -> Value:
    require_rank(w, 5)
    weights, product = Weights(w.mT, None), _transposed(shape, *options.geometry)
    return layer(x, weights, bias, product, site.output, options.fused_activation_function)


@either("FULLY_CONNECTED")
def fully_connected(
    x: Operand,
    w: Operand,
    bias: Value | None = None,
    *,
    site: Site,
    fused_activation_function: int = NONE,
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: int = 0,
) -> Value:
    require_rank(w.value, 2)
    if not keep_num_dims:
        x = Operand.of(x.tensor, x.value.reshape((-1, w.value.shape[1])))
    if blockwise := w.tensor.blockwise:
        require_type(x, F32)
        weights = Weights(real_values(w).mT, None, is_hybrid=True)
        asymmetric_quantize_inputs = asymmetric_quantize_inputs or blockwise.is_legacy
    else:
        weights = Weights.of(w, x, 0, lambda w: w.mT, signed_zero_point=True)
        if w.tensor.packed_bits and x.dtype == F32:
            weights = weights.dequantized()
    return layer(
        x,
        weights,
        bias,
        MATRIX,
        site.output,
        fused_activation_function,
        asymmetric=asymmetric_quantize_inputs,
        round_once=not site.is_micro,
    )


@either("BATCH_MATMUL")
def batch_matmul(
    a: Operand,
    b: Operand,
    *,
    site: Site,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Value:
    require(min(a.value.rank, b.value.rank) >= 2, "its inputs are not matrices")
    a = Operand.of(a.tensor, a.value.mT) if adj_x else a
    weights = Weights.of(
        b, a, -2 if adj_y else -1, lambda w: w.mT if adj_y else w, signed_zero_point=True
    )
    return layer(a, weights, None, MATRIX, site.output, asymmetric=asymmetric_quantize_inputs)


def _convolution(padding: int, strides: Sequence[int], dilations: Sequence[int]) -> Product:
    def compute(x: Value, w: Value, fill: int, dtype: DType | None) -> Value:
        x = windows.pad_space(x, pads(x, padding, w.shape[:-2], strides, dilations), fill)
        groups = fixed_size(x, -1) // max(fixed_size(w, -2), 1)
        return windows.conv(x, w, strides, dilations, [(0, 0)] * len(strides), groups, dtype)

    rank = len(strides) + 2
    return Product(compute, range(rank - 1), range(1, rank))


def _transposed(
    shape: Sequence[Size], padding: int, strides: Sequence[int], dilations: Sequence[int]
) -> Product:
    """The transpose of the convolution that takes an input of `shape`."""

    def compute(x: Value, w: Value, _: int, dtype: DType | None) -> Value:
        require_rank(x, len(shape))
        fronts = pads(tensor.full(shape, 0, x.dtype), padding, w.shape[:-2], strides, dilations)
        along = zip(x.shape[1:], shape[1:], w.shape, strides, dilations, fronts, strict=False)
        crops = [
            (front, (n - 1) * s + (k - 1) * d + 1 - front - m)
            for n, m, k, s, d, (front, _) in along
        ]
        return windows.conv_transpose(x, w, strides, dilations, crops, dtype=dtype)

    return Product(compute, None, range(1, len(strides) + 2))
