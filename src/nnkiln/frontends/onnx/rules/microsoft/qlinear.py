"""Operators on quantised tensors, each of which comes with its scale and its zero point."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from nnkiln.frontends.onnx.arguments import Scalar, Setting, Site, ranked, scalar
from nnkiln.frontends.onnx.registry import MICROSOFT, onnx_op
from nnkiln.frontends.onnx.rules import quantized, windows
from nnkiln.frontends.onnx.rules.quantized import centred, dequantize_linear, quantize_linear
from nnkiln.frontends.onnx.rules.shapes import flatten
from nnkiln.frontends.onnx.rules.windows import Sliding
from nnkiln.ir import sizes, tensor
from nnkiln.ir.types import F32, I32
from nnkiln.ir.values import Value, aligned, elementwise, lift, literal
from nnkiln.nn import activations
from nnkiln.nn import windows as layouts
from nnkiln.support.errors import require
from nnkiln.support.limits import MAX_RANK


def _zero_like(x: Value, zero_point: Value | None) -> Value:
    """A result's zero point. Where it is omitted, the result has the type of the operand `x`."""
    return literal(0, x.dtype) if zero_point is None else zero_point


def _in_layout(x: Value, is_channels_last: bool, layer: Callable[[Value], Value]) -> Value:
    """Apply a layer that takes and gives channels-first images."""
    ranked(x, "the input", 3, MAX_RANK)
    if is_channels_last:
        return layouts.channels_last(layer(layouts.channels_first(x)))
    return layer(x)


# Elementwise


def _register_binary(name: str, function: str) -> None:
    @onnx_op(name, domain=MICROSOFT)
    def rule(
        a: Value,
        a_scale: Scalar,
        a_zero_point: Scalar | None,
        b: Value,
        b_scale: Scalar,
        b_zero_point: Scalar | None,
        c_scale: Scalar,
        c_zero_point: Scalar | None,
    ) -> Value:
        left = dequantize_linear(a, a_scale, a_zero_point)
        c = elementwise(function, left, dequantize_linear(b, b_scale, b_zero_point))
        return quantize_linear(c, c_scale, _zero_like(a, c_zero_point))


_register_binary("QLinearAdd", "add")
_register_binary("QLinearMul", "mul")


@onnx_op("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(
    x: Value,
    x_scale: Scalar,
    x_zero_point: Scalar | None,
    y_scale: Scalar,
    y_zero_point: Scalar | None,
) -> Value:
    y = activations.sigmoid(dequantize_linear(x, x_scale, x_zero_point))
    return quantize_linear(y, y_scale, _zero_like(x, y_zero_point))


@onnx_op("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    x: Value,
    x_scale: Scalar,
    x_zero_point: Scalar | None,
    y_scale: Scalar,
    y_zero_point: Scalar | None,
    *,
    alpha: float = 0.01,
) -> Value:
    y = activations.leaky_relu(dequantize_linear(x, x_scale, x_zero_point), alpha)
    return quantize_linear(y, y_scale, _zero_like(x, y_zero_point))


@onnx_op("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    condition: Value,
    x: Value,
    x_scale: Scalar,
    x_zero_point: Scalar,
    y: Value,
    y_scale: Scalar,
    y_zero_point: Scalar,
    z_scale: Scalar,
    z_zero_point: Scalar,
) -> Value:
    choices = (x, x_scale, x_zero_point), (y, y_scale, y_zero_point)
    x, y = (quantize_linear(dequantize_linear(*each), z_scale, z_zero_point) for each in choices)
    return tensor.where(condition, x, y)


@onnx_op("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(y_scale: Scalar, y_zero_point: Scalar, *parts: Value, axis: int) -> Value:
    require(len(parts) % 3 == 0, "each of its parts needs a scale and a zero point")
    triples = zip(parts[::3], map(scalar, parts[1::3]), map(scalar, parts[2::3]), strict=True)
    reals = (dequantize_linear(*triple) for triple in triples)
    return tensor.concat([quantize_linear(x, y_scale, y_zero_point) for x in reals], axis)


# Reductions and pools


@onnx_op("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Value,
    x_scale: Scalar,
    x_zero_point: Scalar | None,
    y_scale: Scalar,
    y_zero_point: Scalar,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """`opset` is that of the Softmax it replaces. The kernel rounds `1 / y_scale` down."""
    real = dequantize_linear(x, x_scale, x_zero_point)
    if opset >= 13 or x.axis(axis) == x.rank - 1:
        y = activations.softmax(real, axis)
    else:
        y = activations.softmax(flatten(real, axis=axis), 1).reshape(x.shape)
    steps = elementwise("floor", 1 / y_scale)
    return quantized.rounded(y * steps, y_zero_point, y_zero_point.dtype)


@onnx_op("QLinearReduceMean", domain=MICROSOFT)
def qlinear_reduce_mean(
    x: Value,
    x_scale: Scalar,
    x_zero_point: Scalar | None,
    y_scale: Scalar,
    y_zero_point: Scalar | None,
    *,
    axes: Sequence[int],
    keepdims: bool,
) -> Value:
    chosen = set(map(x.axis, axes or range(x.rank)))
    count = sizes.product(x.shape[axis] for axis in chosen)
    tensor.require_at_most(1, count, f"{x.type} has nothing to average")
    sums = tensor.reduce("add", centred(x, x_zero_point).astype(I32), chosen, keepdims)
    factor = x_scale / (y_scale * lift(count, F32))
    return quantized.rounded(sums.astype(F32) * factor, y_zero_point, x.dtype)


@onnx_op("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    x: Value,
    x_scale: Scalar,
    x_zero_point: Scalar | None,
    y_scale: Scalar,
    y_zero_point: Scalar | None,
    *,
    channels_last: bool = False,
) -> Value:
    def pool(image: Value) -> Value:
        operands = layouts.channels_last(image), x_scale, x_zero_point, y_scale, y_zero_point
        y = qlinear_reduce_mean(*operands, axes=range(1, x.rank - 1), keepdims=True)
        return layouts.channels_first(y)

    return _in_layout(x, channels_last, pool)


@onnx_op("QLinearAveragePool", domain=MICROSOFT, without=("dilations", "group"))
def qlinear_average_pool(
    x: Value,
    x_scale: Scalar,
    x_zero_point: Scalar | None,
    y_scale: Scalar,
    y_zero_point: Scalar | None,
    *,
    sliding: Sliding,
    channels_last: bool = False,
    count_include_pad: bool = False,
) -> Value:
    """It differs from AveragePool and QuantizeLinear in two ways, as the kernel does.

    `count_include_pad` also counts where `ceil_mode` lets a window overhang. And it rounds after it
    has added the zero point, so that an odd one sends the many ties the other way.
    """
    parameters = x_scale, x_zero_point, y_scale, y_zero_point

    def pool(image: Value) -> Value:
        real = layouts.channels_last(dequantize_linear(image, x_scale, x_zero_point))
        window, strides, dilations, pads = sliding.resolved(x.rank).pooling(real)
        if tuple(window) == image.shape[2:] and all(pair == (0, 0) for pair in pads):
            return qlinear_global_average_pool(image, *parameters)
        counted = pads if count_include_pad else None
        y = layouts.average_pool(real, window, strides, dilations, pads, counted)
        y = y / y_scale + _zero_like(x, y_zero_point).astype(F32)
        return layouts.channels_first(quantized.rounded(y, None, x.dtype))

    return _in_layout(x, channels_last, pool)


@onnx_op("NhwcMaxPool", domain=MICROSOFT, without=("group",))
def nhwc_max_pool(x: Value, *, sliding: Sliding, site: Site) -> Value:
    site = replace(site, outputs=1)
    return _in_layout(x, True, lambda image: windows.max_pool(image, sliding=sliding, site=site)[0])


# Products


@onnx_op("QLinearConv", domain=MICROSOFT, without=("ceil_mode",))
def qlinear_conv(
    x: Value,
    x_scale: Scalar,
    x_zero_point: Scalar,
    w: Value,
    w_scale: Setting,
    w_zero_point: Setting,
    y_scale: Scalar,
    y_zero_point: Scalar,
    b: Value | None = None,
    *,
    sliding: Sliding,
    channels_last: bool = False,
) -> Value:
    rest = x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, b
    return _in_layout(
        x, channels_last, lambda image: quantized.qlinear_conv(image, *rest, sliding=sliding)
    )


@onnx_op("QGemm", domain=MICROSOFT)
def qgemm(
    a: Value,
    a_scale: Scalar,
    a_zero_point: Scalar,
    b: Value,
    b_scale: Setting,
    b_zero_point: Setting,
    c: Value | None = None,
    y_scale: Scalar | None = None,
    y_zero_point: Scalar | None = None,
    *,
    alpha: float = 1.0,
    transa: bool = False,
    transb: bool = False,
) -> Value:
    """`c` is added to the integer sums, so `alpha` scales it too. With no `y_scale`, y is float."""
    a, b = ranked(a, "A", 2), ranked(b, "B", 2)
    a, b = a.mT if transa else a, b.mT if transb else b
    sums = quantized.matmul_integer(a, b, a_zero_point, b_zero_point)
    sums = sums if c is None else sums + aligned(c, sums.shape)
    if y_scale is not None and y_zero_point is not None:
        return quantized.requantized(sums, alpha * a_scale, b_scale, y_scale, y_zero_point)
    require(y_scale is y_zero_point, "it has only one of y_scale and y_zero_point")
    return sums.astype(F32) * (alpha * a_scale * b_scale)
