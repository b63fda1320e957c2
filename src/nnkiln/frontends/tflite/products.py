"""Sums of products of activations and weights: in floats, in integers, or hybrid.

A hybrid layer has float activations and quantised weights. It quantises its input anew on each run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.frontends.tflite import fused
from nnkiln.frontends.tflite.arithmetic import centred, encode, output_range, scaled, symmetric
from nnkiln.frontends.tflite.rules import Operand, require_rank, require_type
from nnkiln.frontends.tflite.schema import Encoding
from nnkiln.ir import tensor
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, F64, I8, I16, I32, I64, U8, Array, DType
from nnkiln.ir.values import Value, constant, matmul
from nnkiln.nn import fixed_point
from nnkiln.nn.fixed_point import round_away
from nnkiln.nn.indexing import fixed_size
from nnkiln.support.errors import require


@dataclass(frozen=True)
class Weights:
    """Weights with the filters on the last axis and a zero point of 0. Floats have no `scales`."""

    value: Value
    scales: Array | None
    """A scalar, or one for each filter."""
    is_hybrid: bool = False
    """Whether the activations are quantised although the weights are given as floats."""

    def dequantized(self) -> Weights:
        """For a hybrid product that sums in float32, in which 2 or 4 bits can stay packed."""
        if self.scales is None:
            return self
        return Weights(self.value.astype(F32) * constant(self.scales), None, is_hybrid=True)

    @classmethod
    def of(
        cls,
        w: Operand,
        x: Encoding,
        axis: int,
        arrange: Callable[[Value], Value],
        signed_zero_point: bool = False,
    ) -> Weights:
        """The file has the filters on `axis`; `arrange` gives the layout that the product needs.

        All uint8 kernels subtract the weights' zero point. `signed_zero_point` says that this
        operator's int8 and int16 kernels do too. No hybrid or per-channel kernel does.
        """
        if not w.is_quantized:
            return cls(arrange(w.value), None)
        scales, zero_points = w.per_element(w.value.shape if w.scales.size > 1 else ())
        require(scales.size == 1 or scales.shape[axis] > 1, "the weights' scales are not by filter")
        subtracts = x.dtype == U8 or (signed_zero_point and x.is_quantized)
        if subtracts and scales.size == 1 and zero_points.any():
            require_type(w, I8, U8)
            value = w.value.astype(I16) - constant(zero_points, I16)
            data = known(value)
            if data is not None and (data.astype(I8) == data).all():
                value = value.astype(I8)
        else:
            value = symmetric(w, x).value
        return cls(arrange(value), scales.reshape(() if scales.size == 1 else -1))

    @classmethod
    def side_by_side(cls, matrices: Sequence[Operand], x: Encoding) -> Weights:
        """Join matrices `[filters, depth]` that multiply the same input, along the filters."""
        for matrix in matrices:
            require_rank(matrix.value, 2)
        parts = [cls.of(matrix, x, 0, lambda w: w.mT) for matrix in matrices]
        value = tensor.concat([part.value for part in parts], 1)
        scales = [
            np.broadcast_to(p.scales, fixed_size(p.value, 1)) for p in parts if p.scales is not None
        ]
        require(len(scales) in (0, len(parts)), "only some of its weights are quantised")
        return cls(value, np.concatenate(scales) if scales else None)


@dataclass(frozen=True)
class Product:
    """A kind of linear layer: a matrix product, a convolution or a transposed convolution."""

    compute: Callable[[Value, Value, int, DType | None], Value]
    """Takes the activations, the weights, the padding value, and the integer accumulator type."""
    summed: Sequence[int] | None
    """The weight axes that every output sums in full. None if outputs use different weights."""
    sample: Sequence[int]
    """The axes of the activations that share a scale in the hybrid form."""


MATRIX = Product(lambda x, w, _, dtype: matmul(x, w, dtype), [-2], [-1])


def real_sums(x: Value, w: Weights, product: Product, asymmetric: bool) -> Value:
    """The float or hybrid product. `asymmetric` quantises hybrid activations with a zero point."""
    if w.scales is None and not w.is_hybrid:
        return product.compute(x, w.value, 0, None)
    require_type(x, F32)
    elements, scale = (_quantize_asymmetric if asymmetric else _quantize_symmetric)(
        x, product.sample
    )
    if w.scales is None:
        return product.compute(elements.astype(F32), w.value, 0, None) * scale
    return product.compute(elements, w.value, 0, I32).astype(F32) * (scale * constant(w.scales))


def integer_sums(x: Operand, w: Weights, bias: Value | None, product: Product) -> Value:
    """The integer accumulators with their bias: int32, or int64 if int16 inputs could overflow."""
    require_type(x, I8, U8, I16)
    dtype = I32 if x.dtype != I16 or _fits_int32(w, bias) else I64
    if bias is not None:
        require_type(bias, I32, I64)
        bias = bias.astype(dtype)
    if product.summed is None and x.zero_point:
        require_type(x, I8, U8)
        sums = product.compute(centred(x).astype(I16), w.value, 0, dtype)
    else:
        sums = product.compute(x.value, w.value, x.zero_point, dtype)
        if x.zero_point:
            excess = tensor.reduce("add", w.value.astype(dtype), product.summed, keep=True)
            bias = excess * -x.zero_point if bias is None else bias - excess * x.zero_point
    return sums if bias is None else sums + bias


def gains(x: Encoding, w: Weights, out_scale: Any) -> Array:
    """The requantisation factors from the accumulators to `out_scale`."""
    require(w.scales is not None, "its input is quantised, but its weights are not")
    return np.asarray(np.asarray(w.scales, F64) * float(x.scale) / np.asarray(out_scale, F64))


def layer(
    x: Operand,
    w: Weights,
    bias: Value | None,
    product: Product,
    out: Encoding,
    activation: int = fused.NONE,
    *,
    asymmetric: bool = False,
    round_once: bool = False,
) -> Value:
    """The sums with their bias and activation, in whichever form the types call for.

    With `round_once`, integer sums are scaled as if in float64, and not in fixed point.
    """
    if bias is not None:
        filters = w.value.shape[-1]
        require(bias.type.size == filters, f"the bias {bias.type} does not fit {filters} filters")
        bias = bias.reshape((filters,))
    if not x.is_quantized:
        require(x.dtype.kind == "f", f"tensor '{x.name}' is {x.dtype}, but has no scale")
        y = real_sums(x.value, w, product, asymmetric)
        return fused.activate(y if bias is None else y + bias, activation)
    sums, real = integer_sums(x, w, bias, product), gains(x, w, out.scale)
    if round_once:
        low, high = (end - out.zero_point for end in output_range(out, activation))
        return encode(fixed_point.rescale_real(sums, real, low, high), out, activation)
    wide = x.dtype == I16 and (bias is None or bias.dtype == I64)
    return encode(scaled(sums, real, wide), out, activation)


def _fits_int32(w: Weights, bias: Value | None) -> bool:
    """Whether no int16 activations can make a sum leave int32."""
    weights, offsets = known(w.value), np.zeros(()) if bias is None else known(bias)
    if weights is None or offsets is None:
        return False
    reach = abs(weights.astype(F64)).sum(tuple(range(weights.ndim - 1))) * 2**15
    return bool((reach + abs(offsets.astype(F64)) < 2**31).all())


def _quantize_symmetric(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    reach = tensor.reduce("max", tensor.maximum(x, -x), axes, keep=True)
    inverse = tensor.where(reach > 0, 127 / reach, 0)
    return tensor.clip(round_away(x * inverse), -127, 127).astype(I8), reach / 127


def _quantize_asymmetric(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """Quantise dynamically, then subtract the zero point again, which needs int16 elements."""
    low = tensor.minimum(tensor.reduce("min", x, axes, keep=True), 0).astype(F64)
    high = tensor.maximum(tensor.reduce("max", x, axes, keep=True), 0).astype(F64)
    scale = tensor.where(high > low, (high - low) / 255, 1)
    offset = tensor.where(high > -low, -128 - low / scale, 127 - high / scale)
    offset, scale = round_away(offset).astype(F32), scale.astype(F32)
    elements = tensor.clip(round_away(offset + x * (1 / scale)), -128, 127)
    return (elements - offset).astype(I16), scale
