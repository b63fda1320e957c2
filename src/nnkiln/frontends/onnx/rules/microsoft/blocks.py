"""Products and gathers whose weights are quantised by blocks. The weights stay packed."""

from __future__ import annotations

import math

import numpy as np

from nnkiln.frontends.onnx.arguments import Site, choice, ranked
from nnkiln.frontends.onnx.element_types import SUB_BYTE_TYPES
from nnkiln.frontends.onnx.registry import MICROSOFT, onnx_op
from nnkiln.frontends.onnx.rules.quantized import dequantize_linear
from nnkiln.frontends.onnx.rules.windows import biased
from nnkiln.ir import ops, tensor
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, I64, U8, Array, replaced
from nnkiln.ir.values import Value, conformed, constant, literal
from nnkiln.nn import blocks
from nnkiln.nn.constants import NotConstantError
from nnkiln.nn.indexing import fixed_size
from nnkiln.support.errors import require

_LIMITS = "constant weights"
_MIN_BLOCK, _MAX_BLOCK = 16, 1 << 16
_INT8_LEVEL = 4
"""The `accuracy_level` that lets the data be rounded to int8."""

_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]
_BNB_LEVELS = {0: [*_FP4, *(-level for level in _FP4)], 1: _NF4}
"""What the 16 codes of bitsandbytes stand for, by `quant_type`."""


def _encoding(bits: int, block_size: int) -> ops.Blocks:
    choice("bits", bits, dict.fromkeys((2, 4, 8)))
    is_valid = _MIN_BLOCK <= block_size <= _MAX_BLOCK and block_size.bit_count() == 1
    require(is_valid, f"block_size {block_size} is not a power of 2 in {_MIN_BLOCK}..{_MAX_BLOCK}")
    return ops.Blocks(bits, block_size)


def _stored(value: Value, name: str, *shape: int) -> Array:
    """The contents of a constant. Files differ in how they split its elements into axes."""
    array = known(value)
    if array is None:
        raise NotConstantError(value, f"its input '{name}' is packed ahead of time")
    fits = not shape or array.size == math.prod(shape)
    require(fits, f"its input '{name}' is {value.type}, but needs the elements of {list(shape)}")
    return array.reshape(shape) if shape else array


def _fields(data: Array, bits: int) -> Array:
    """Split each byte on the last axis into its codes, from the low bits up."""
    require(data.dtype == U8 and data.ndim, f"{data.dtype}{list(data.shape)} is not packed bytes")
    codes = np.empty((*data.shape[:-1], data.shape[-1] * 8 // bits), U8)
    for at in range(8 // bits):
        codes[..., at :: 8 // bits] = data >> at * bits & (1 << bits) - 1
    return codes


def _scales(value: Value, name: str, *shape: int) -> Array:
    require(value.type.is_float, f"its input '{name}' is {value.type}, but needs floats")
    return _stored(value, name, *shape)


@onnx_op("MatMulNBits", domain=MICROSOFT, limits=f"{_LIMITS} that are not prepacked")
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """With `g_idx`, this follows the description: the CPU kernel drops packed zero points there."""
    require(
        not weight_prepacked,
        "its weights are prepacked for a GPU",
        "quantise the model for the CPU",
    )
    encoding, a = _encoding(bits, block_size), _with_depth(a, k, n)
    if b.type.size == 0:  # stands for a projection that is left out
        return biased(tensor.full(replaced(a.shape, a.rank - 1, n), 0, a.dtype), bias)
    count = -(-k // block_size)
    codes = _fields(_stored(b, "B", n, count * block_size // encoding.planes), bits)
    scale = _scales(scales, "scales", n, count)
    if zero_points is None:
        zero_point = np.full((1, count), 1 << (bits - 1), U8)
    elif zero_points.type.is_float:
        zero_point = _stored(zero_points, "zero_points", n, count)
    else:
        packed = _stored(zero_points, "zero_points", n, -(-count // encoding.planes))
        zero_point = _fields(packed, bits)[:, :count]
    x = a
    if g_idx is not None:
        columns, groups = _sorted_by_group(_stored(g_idx, "g_idx").ravel(), k, count, block_size)
        x = tensor.take(tensor.pad_to(a, -1, k + 1), constant(columns), -1)
        codes = codes[:, np.minimum(columns, k - 1)]
        scale, zero_point = scale[:, groups], zero_point[:, groups]
    # These are the cases for which onnxruntime has an integer kernel.
    has_kernel = g_idx is None and zero_point.dtype == U8 and (bits > 2 or 32 <= block_size <= 128)
    weights = blocks.decoded(encoding, codes, _shared(zero_point), constant(scale))
    y = blocks.linear(x, weights, has_kernel and accuracy_level == _INT8_LEVEL)
    return biased(y.astype(a.dtype), bias)


def _with_depth(a: Value, depth: int, columns: int) -> Value:
    require(depth > 0 and columns > 0, f"a matrix of {depth} by {columns} has no weights")
    require(a.type.is_float and a.rank, f"{a.type} cannot be multiplied with quantised weights")
    return conformed(a, (*a.shape[:-1], depth))


def _shared(zero_point: Array) -> Value:
    """Zero points as one literal, if they are integers and all the same."""
    is_shared = zero_point.dtype == U8 and zero_point.min() == zero_point.max()
    return literal(zero_point.min(), U8) if is_shared else constant(zero_point)


def _sorted_by_group(group_of: Array, depth: int, count: int, block: int) -> tuple[Array, Array]:
    """Reorder the columns so that each block has those of one group, as GPTQ made them.

    Gives the old column for each new one, with `depth` where a group does not fill its last block;
    and the group of each block.
    """
    group_of = group_of[:depth]
    fits = group_of.dtype.kind == "i" and len(group_of) == depth
    fits = fits and group_of.min() >= 0 and group_of.max() < count
    require(fits, f"g_idx does not give one of {count} groups for each of {depth} columns")
    members = [np.flatnonzero(group_of == group) for group in range(count)]
    runs = [np.pad(own, (0, -len(own) % block), constant_values=depth) for own in members]
    return np.concatenate(runs), np.repeat(np.arange(count), [len(run) // block for run in runs])


@onnx_op("MatMulBnb4", domain=MICROSOFT, limits=_LIMITS)
def matmul_bnb4(
    a: Value,
    b: Value,
    absmax: Value,
    *,
    k: int,
    n: int,
    block_size: int,
    quant_type: int,
    transb: bool = True,
    training_mode: bool = False,
) -> Value:
    """Its blocks run through the flattened `[n, k]` matrix. `training_mode` changes no result."""
    encoding, a = _encoding(4, block_size), _with_depth(a, *((k, n) if transb else (n, k)))
    levels = constant(choice("quant_type", quant_type, _BNB_LEVELS), F32)
    packed = _stored(b, "B", -(-n * k // 2))
    codes = _fields(packed, 4).reshape(-1, 2)[:, ::-1].ravel()  # the high nibble comes first
    scale, none = _scales(absmax, "absmax", -(-n * k // block_size)), literal(0, U8)
    if (block := math.gcd(k, block_size)) >= _MIN_BLOCK:  # no block of this size spans two rows
        scale = scale.repeat(block_size // block)[: n * k // block].reshape(n, -1)
        rows = codes.reshape(n, k)
        weights = blocks.decoded(ops.Blocks(4, block), rows, none, constant(scale), levels)
    else:
        row = np.pad(codes, (0, -len(codes) % block_size))[None]
        flat = blocks.decoded(encoding, row, none, constant(scale[None]), levels)
        weights = tensor.narrow(flat, 1, 0, n * k).reshape((n, k))
    return (a.astype(F32) @ (weights.mT if transb else weights)).astype(a.dtype)


@onnx_op("GatherBlockQuantized", domain=MICROSOFT, limits=_LIMITS)
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    site: Site,
) -> Value:
    """An index that is out of range gives zeros."""
    require(indices.dtype.kind == "i", f"{indices.type} cannot be indices")
    require(data.type.size != 0, "its data is empty")
    gathered, blocked = data.axis(gather_axis), data.axis(quantize_axis)
    scale = _scales(ranked(scales, "scales", data.rank), "scales")
    if data.dtype == F32:  # it holds floats of 4 or 8 bits
        require(zero_points is None, "floats are quantised without a zero point, but it has one")
        table, length = _float_table(data, scale, blocked, block_size), data.shape[blocked]
    else:
        codes, zero_point, bits = _unsigned(data, zero_points, scale, site.input_types[0], bits)
        table = _table(_encoding(bits, block_size), codes, zero_point, scale, blocked)
        length = codes.shape[blocked]

    size, indices = length if blocked == gathered else table.shape[gathered], indices.astype(I64)
    at = tensor.where(indices < 0, indices + size, indices)
    y = tensor.take(table, tensor.clip(at, 0, size - 1), gathered)
    if blocked != gathered:
        y = tensor.narrow(y, blocked if blocked < gathered else blocked + at.rank - 1, 0, length)
    is_valid = ((at >= 0) & (at < size)).reshape(at.shape + (1,) * (data.rank - 1 - gathered))
    return tensor.where(is_valid, y, 0).astype(scales.dtype)


def _float_table(data: Value, scale: Array, axis: int, block_size: int) -> Value:
    """A `block_size` of 0 stands for the whole axis, and scales broadcast along the other axes."""
    length = fixed_size(data, axis)
    block = _encoding(8, block_size).block if block_size else length
    scales = tensor.broadcast_to(
        constant(scale, F32), replaced(data.shape, axis, -(-length // block))
    )
    return dequantize_linear(data, scales, axis=axis, block_size=block)


def _unsigned(
    data: Value, zero_points: Value | None, scale: Array, type: int, bits: int
) -> tuple[Array, Array, int]:
    """The codes and the zero points with a byte for each, and how many bits they have."""
    codes = _stored(data, "data")
    zero_point = None if zero_points is None else _stored(zero_points, "zero_points")
    if narrow := SUB_BYTE_TYPES.get(type):
        bits, middle = narrow.bits, -narrow.limits[0]  # signed codes move up to start at 0
        codes = (codes + middle).view(U8)
        zero_point = None if zero_point is None else (zero_point + middle).astype(U8)
    else:
        middle, codes = 1 << (_encoding(bits, _MIN_BLOCK).bits - 1), _fields(codes, bits)
        if zero_point is not None:
            zero_point = _fields(zero_point, bits)[..., : scale.shape[-1]]
    return codes, np.full(scale.shape, middle, U8) if zero_point is None else zero_point, bits


def _table(encoding: ops.Blocks, codes: Array, zero_point: Array, scale: Array, axis: int) -> Value:
    """The tensor that has its blocks along `axis`, which is padded to whole blocks."""
    count = -(-codes.shape[axis] // encoding.block)
    shape = (*codes.shape[:axis], count, *codes.shape[axis + 1 :])
    for name, parameter in ("scales", scale), ("zero points", zero_point):
        message = f"its {name} have the shape {list(parameter.shape)}, not {list(shape)}"
        require(parameter.shape == shape, message)
    codes, zero_point, scale = (
        np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]) for x in (codes, zero_point, scale)
    )
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % encoding.block)])
    matrix = blocks.decoded(encoding, codes, _shared(zero_point), constant(scale))
    table = matrix.reshape((*shape[:axis], *shape[axis + 1 :], codes.shape[1]))
    return tensor.move_axis(table, -1, axis)
