"""Weights in the block formats of GGUF."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from nnkiln.frontends.onnx.arguments import Ints, choice
from nnkiln.frontends.onnx.element_types import element_type
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.types import F16, F32, I8, I64, U8, U16
from nnkiln.ir.values import Value, apply, constant
from nnkiln.support.errors import require

_BLOCK = 32
"""The elements that share a scale. Each decoder turns `[blocks, bytes]` into `[blocks, 32]`."""

_IQ4_NL = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _half(blocks: Value, offset: int) -> Value:
    low, high = (tensor.narrow(blocks, 1, at, 1).astype(U16) for at in (offset, offset + 1))
    return apply(ops.Bitcast(F16), low | (high << 8)).astype(F32)


def _nibbles(blocks: Value) -> Value:
    """The last 16 bytes hold the first half of a block in their low nibbles."""
    packed = tensor.slice_axis(blocks, 1, -16, None)
    return tensor.concat([packed & 15, packed >> 4], 1)


def _looked_up(table: Value, codes: Value) -> Value:
    return tensor.take(table, codes.astype(I64), 0)


def _linear(blocks: Value, bits: int, has_offset: bool) -> Value:
    codes = _nibbles(blocks)
    if bits == 5:
        fifth = tensor.unsqueeze(tensor.slice_axis(blocks, 1, -20, -16), 2)
        codes |= ((fifth >> tensor.iota(8).astype(U8)) & 1).reshape(codes.shape) << 4
    if has_offset:
        return _half(blocks, 0) * codes.astype(F32) + _half(blocks, 2)
    return _half(blocks, 0) * (codes.astype(F32) - (1 << (bits - 1)))


def _bytes(blocks: Value) -> Value:
    return _half(blocks, 0) * tensor.slice_axis(blocks, 1, -_BLOCK, None).astype(I8).astype(F32)


def _iq4_nl(blocks: Value) -> Value:
    return _half(blocks, 0) * _looked_up(constant(_IQ4_NL, F32), _nibbles(blocks))


def _mxfp4(blocks: Value) -> Value:
    scales = _looked_up(constant(2.0 ** np.arange(-128, 128), F32), tensor.narrow(blocks, 1, 0, 1))
    return scales * _looked_up(constant(_TWICE_FP4, F32), _nibbles(blocks))


_FORMATS: dict[str, tuple[int, Callable[[Value], Value]]] = {
    "gguf:q4_0": (18, partial(_linear, bits=4, has_offset=False)),
    "gguf:q4_1": (20, partial(_linear, bits=4, has_offset=True)),
    "gguf:q5_0": (22, partial(_linear, bits=5, has_offset=False)),
    "gguf:q5_1": (24, partial(_linear, bits=5, has_offset=True)),
    "gguf:q8_0": (34, _bytes),
    "gguf:q8_1": (36, _bytes),
    "gguf:iq4_nl": (18, _iq4_nl),
    "gguf:mxfp4": (17, _mxfp4),
}
"""For each format, the bytes in a block and its decoder."""


@onnx_op("DequantizePacked", limits=f"formats with blocks of {_BLOCK} elements")
def dequantize_packed(x: Value, *, format: str, shape: Ints, output_dtype: int = 1) -> Value:
    width, decode = choice("format", format, _FORMATS)
    require(x.dtype == U8, f"{x.type} is not bytes")
    blocks = x.reshape((sizes.product(shape) // _BLOCK, width))
    return decode(blocks).reshape(shape).astype(element_type(output_dtype))
