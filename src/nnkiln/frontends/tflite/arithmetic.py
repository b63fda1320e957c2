"""The steps that quantised operators share. Between them, integers are int32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnkiln.frontends.tflite import fused
from nnkiln.frontends.tflite.rules import Operand, numbers, require_type
from nnkiln.frontends.tflite.schema import Blockwise, Encoding
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F16, F32, I8, I16, I32, U8, U16, DType, limits
from nnkiln.ir.values import Value, apply, constant
from nnkiln.nn.fixed_point import Multiplier, rescale, rescale_wide, round_array
from nnkiln.support.errors import require


def plus(x: Value, offset: int) -> Value:
    return x + offset if offset else x


def centred(x: Operand) -> Value:
    """The quantised elements minus their zero point, as int32."""
    require(x.dtype.kind in "iu", f"tensor '{x.name}' is {x.dtype}, and not quantised")
    return plus(x.value.astype(I32), -x.zero_point)


def clamp(x: Value, dtype: DType) -> Value:
    """Clamp `x` to the range of `dtype`, without casting it."""
    return tensor.clip(x, *limits(dtype))


def output_range(out: Encoding, activation: int = fused.NONE) -> tuple[int, int]:
    """The lowest and the highest quantised output that a fused activation lets through."""
    return elements_between(out, fused.bounds(activation))


def elements_between(out: Encoding, reals: tuple[float, float]) -> tuple[int, int]:
    """Quantise two real bounds to `out`, saturating to its type."""
    require_type(out, I8, U8, I16, U16, I32)
    ends = round_array(np.array(reals, F32) / out.scale) + out.zero_point
    low, high = np.clip(ends.astype(float), *limits(out.dtype))
    return int(low), int(high)


def saturate(y: Value, out: Encoding, activation: int = fused.NONE) -> Value:
    return tensor.clip(y, *output_range(out, activation)).astype(out.dtype)


def encode(y: Value, out: Encoding, activation: int = fused.NONE) -> Value:
    """Finish a result that is in the output's scale: add the zero point, activate and saturate."""
    return saturate(plus(y, out.zero_point), out, activation)


def ratio(x: Encoding, out: Encoding) -> float:
    """The requantisation factor from the scale of `x` to that of `out`."""
    return float(x.scale) / float(out.scale)


def gain(a: Encoding, b: Encoding, out: Encoding) -> float:
    """The requantisation factor for a product of `a` and `b`: `a.scale * b.scale / out.scale`."""
    return float(a.scale) * float(b.scale) / float(out.scale)


def scaled(x: Value, real: Any, wide: bool = False) -> Value:
    """Multiply `x` by the factor `real` in fixed point, with gemmlowp's double rounding.

    `wide` says that the runtime holds `x` in int64, and so rounds once.
    """
    multiplier = Multiplier.of(real)
    return rescale_wide(x, multiplier) if wide else rescale(x.astype(I32), multiplier)


def divide_rounding(sums: Value, counts: Value, most: int) -> Value:
    """Divide with ties away from zero. Sums of at most `most` < 2**24 divide exactly in float32."""
    sums = tensor.where(sums > 0, sums + (counts >> 1), sums - (counts >> 1))
    return (sums.astype(F32) / counts.astype(F32)).astype(I32) if most < 2**24 else sums / counts


def check_divisor(divisor: Value) -> Value:
    """Return `divisor`. As in the runtimes, a run fails if an integer divisor is 0."""
    if not divisor.type.is_float:
        tensor.check(~tensor.equal(divisor, 0), ops.Fault.BAD_VALUE)
    return divisor


def check_radicand(x: Operand) -> None:
    """A run stops at the root of a negative number, as in the runtimes."""
    if x.zero_point > limits(x.dtype)[0]:
        tensor.check(x.value >= x.zero_point, ops.Fault.BAD_VALUE)


def real_values(x: Operand) -> Value:
    """Dequantise `x` to float32."""
    if x.tensor.blockwise:
        return _real_blocks(x.value, x.tensor.blockwise)
    if x.scales.size == 0 or x.dtype.kind == "f":
        return x.value.astype(F32)
    if x.scales.size == 1:
        return centred(x).astype(F32) * constant(x.scale)
    scales, zero_points = x.per_element(x.value.shape)
    return (x.value.astype(I32) - constant(zero_points, I32)).astype(F32) * constant(scales)


def _real_blocks(codes: Value, blockwise: Blockwise) -> Value:
    """Each axis is split in two, so that a block's parameters broadcast over it."""
    require(
        not blockwise.is_legacy
        or (blockwise.scales.dtype == F16 and blockwise.zero_points is None),
        "without a block_shape, LiteRT takes block-wise scales as float16, and no zero points",
        "quantise the weights symmetrically, with float16 scales",
    )
    pairs = list(zip(blockwise.scales.shape, blockwise.shape, strict=True))
    per_block = [size for count, _ in pairs for size in (count, 1)]
    steps = codes.reshape(size for pair in pairs for size in pair).astype(F32)
    if blockwise.zero_points is not None:
        steps = steps - constant(blockwise.zero_points.reshape(per_block), F32)
    return (steps * constant(blockwise.scales.reshape(per_block), F32)).reshape(codes.shape)


def symmetric(w: Operand, x: Encoding) -> Operand:
    """Check and type the weights of a kernel that assumes a zero point of 0. `x` is its input."""
    if not w.is_quantized:
        return w
    require(
        not w.zero_points.any(),
        f"the weights '{w.name}' have a zero point, which the runtimes ignore in this operator",
        "quantise the weights symmetrically",
    )
    # early converters labelled int8 hybrid weights as uint8
    if w.dtype == U8 and x.dtype.kind == "f":
        require(not w.tensor.packed_bits, f"the hybrid weights '{w.name}' cannot be uint4")
        return Operand.of(w.tensor, apply(ops.Bitcast(I8), w.value))
    return w


def tabulated(x: Operand, function: Callable[[Operand], Value]) -> Value:
    """Apply an elementwise `function`. For 8 bits, it becomes a lookup table of 256 entries."""
    if x.dtype.itemsize > 1:
        return function(x)
    low, high = map(int, limits(x.dtype))
    table = numbers(function(Operand.of(x.tensor, constant(np.arange(low, high + 1), x.dtype))))
    return tensor.take(constant(table), plus(x.value.astype(I32), -low), 0)
