"""Quantisation, dequantisation and requantisation."""

from __future__ import annotations

from nnkiln.frontends.tflite.arithmetic import centred, encode, ratio, real_values, scaled
from nnkiln.frontends.tflite.rules import Operand, Site, either, quantized
from nnkiln.frontends.tflite.schema import Encoding
from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I32
from nnkiln.ir.values import Value, constant
from nnkiln.nn.fixed_point import round_away


@either("DEQUANTIZE")
def dequantize(x: Operand) -> Value:
    """Also widens float16 weights to float32."""
    return real_values(x)


@quantized("QUANTIZE")
def quantize(x: Operand, *, site: Site) -> Value:
    out = site.output
    if x.dtype.kind != "f":
        steps = centred(x) if x.scale == out.scale else scaled(centred(x), ratio(x, out))
        return encode(steps, out)
    if out.scales.size == 1:
        scales, zero_points = constant(out.scale), constant(out.zero_point, I32)
    else:
        scales, zero_points = map(constant, out.per_element(x.value.shape))
    steps = round_away(x.value.astype(F32) / scales) + zero_points.astype(F32)
    return steps.astype(out.dtype)


@quantized("CONCATENATION")
def concatenation(*parts: Operand, site: Site, axis: int = 0) -> Value:
    return tensor.concat([_encoded_as(part, site.output) for part in parts], axis)


def _encoded_as(x: Operand, out: Encoding) -> Value:
    both = x.is_quantized and out.is_quantized
    if not both or (x.scale, x.zero_point) == (out.scale, out.zero_point):
        return x.value
    gain = x.scale * (1 / out.scale)
    steps = round_away(x.value.astype(F32) * float(gain) + float(-x.zero_point * gain))
    return encode(steps, out)
