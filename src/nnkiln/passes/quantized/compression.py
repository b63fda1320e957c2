"""`--weights`: stores the weights of a float model in fewer bits. Arithmetic stays in float32."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.graph import run_node
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.types import F16, F32, I8, I32, U8, Array
from nnkiln.ir.values import Value, apply, constant, literal
from nnkiln.nn.blocks import linear
from nnkiln.passes.quantized.weight_only import decode, decode_bfloat16
from nnkiln.passes.rewriting import Rule, Uses

_BLOCK = 32
_MIN_WEIGHTS = 1024
_MIN_VOCABULARY = 8
"""A matrix with this many times more rows than depth is an embedding, or the product that gives
logits. Nothing after it averages its errors out, so it keeps 8 bits."""
_AT_ONCE = 1 << 16
"""How many weights are quantised at a time, so that the work stays in the cache."""
_DIVISORS = {8: (127.0,), 4: (7.2, 7.6, 8.0, 8.4, 8.8)}
"""How many steps a block's largest weight may be. The one with the least error wins."""
_SCALE_RANGE, _LEAST_TERM, _TINY = 2.0**10, 2.0**-8, 1e-30
"""With the largest weight at the first, and divided by the second, a scale still fits float16."""


class _Quantized(NamedTuple):
    """The matrix `blocks[:, :depth] * terms * gain`."""

    blocks: Value
    terms: Value
    """A factor for each position along the depth, or a literal 1."""
    gain: Value
    """A scalar, which keeps the blocks' scales within the range of float16."""


def quantize_matrices(bits: int) -> Rule:
    @cache
    def quantized(w: ops.Op, operands: tuple[Value, ...], is_transposed: bool) -> _Quantized | None:
        data = _numbers(apply(w, *operands))
        rows = data.reshape(data.shape[-2:]).T if is_transposed else data
        return _in_blocks(rows, 8 if len(rows) >= _MIN_VOCABULARY * rows.shape[1] else bits)

    def quantize_matrices(value: Value, uses: Uses) -> Value | None:
        """The weights of a product or a gather -> blocks, each with a float16 scale."""
        match value:
            case Value(ops.MatMul(), (x, w)) if _is_float_matrix(w):
                if found := quantized(w.op, w.args, True):
                    return linear(x * found.terms, found.blocks) * found.gain
            case Value(ops.Gather(0), (w, indices)) if _is_float_matrix(w) and w.rank == 2:
                if found := quantized(w.op, w.args, False):
                    rows = tensor.narrow(tensor.take(found.blocks, indices, 0), -1, 0, w.shape[1])
                    return rows * found.terms * found.gain
        return None

    return quantize_matrices


def _is_float_matrix(w: Value) -> bool:
    match w:
        case Value(ops.Decode(ops.Affine()), (Value(ops.Constant()) as codes, *_)):
            is_wide = codes.dtype.itemsize == 2
        case _:
            is_wide = isinstance(w.op, ops.Constant) and w.dtype == F32
    is_matrix = is_wide and w.rank > 1 and set(w.shape[:-2]) <= {1}
    return is_matrix and min(fixed_all(w.shape[-2:])) >= _BLOCK


def _numbers(w: Value) -> Array:
    """Unlike `known`, this keeps no copy."""
    return run_node(w.node, list(map(_numbers, w.args)), {})[0]


def _in_blocks(rows: Array, bits: int) -> _Quantized | None:
    """None if a weight is not finite."""
    if not np.isfinite(largest := max(rows.max(), -rows.min())):
        return None
    (count, depth), encoding = rows.shape, ops.Blocks(bits, _BLOCK)
    gain = np.float32(2.0 ** max(np.frexp(largest)[1], -100) / _SCALE_RANGE)
    step, zero_point = max(_AT_ONCE // depth, 1), 1 << bits - 1
    parts = [slice(at, at + step) for at in range(0, count, step)]

    def scaled(at: slice) -> Any:
        """In one order whatever the source's, so that the sums of tied weights round alike."""
        return np.ascontiguousarray(rows[at]) / gain

    terms = _balance(map(scaled, parts)) if bits < 8 else np.float32(1)

    words = np.empty((count, -(-depth // _BLOCK), encoding.words), I32)
    scales = np.empty(words.shape[:2], F16)
    for at in parts:
        part = np.pad(scaled(at) / terms, [(0, 0), (0, -depth % _BLOCK)])
        levels, own = _rounded(part, bits)
        words[at] = encoding.packed((levels + zero_point).astype(U8).reshape(part.shape))
        scales[at] = own.reshape(len(part), -1)
    blocks = apply(ops.Decode(encoding), constant(words), literal(zero_point, U8), constant(scales))
    return _Quantized(blocks, constant(terms) if terms.ndim else literal(1, F32), constant(gain))


def _balance(parts: Iterable[Array]) -> Any:
    """The size of each column, relative to the rows, with the largest at 1.

    A trained layer has small weights for the terms whose data is large. Rounded beside larger
    weights, they would have the errors that count most. So all columns are first brought to one
    size, and the data takes the factor.
    """
    energy: Any = 0
    for part in parts:
        squares = np.square(part)
        energy += (squares / np.maximum(squares.mean(1, keepdims=True), _TINY)).sum(0)
    return np.maximum(np.sqrt(energy / max(energy.max(), _TINY)), _LEAST_TERM).astype(F32)


def _rounded(rows: Array, bits: int) -> tuple[Array, Array]:
    """Signed levels, and the float16 scale of each block.

    The largest weight goes to the negative side, which has one more level. Each way to round gets
    the scale that fits it best, by least squares in which large weights count more.
    """
    x, half = np.ascontiguousarray(rows.reshape(-1, _BLOCK).T), 1 << bits - 1
    high, low = x.max(0), x.min(0)
    peak = np.where(high > -low, high, low)
    importance = abs(x) + np.sqrt(np.square(rows).mean(1)).repeat(rows.shape[1] // _BLOCK)

    def levels_at(scale: Array) -> Any:
        inverse = np.divide(1, scale, out=np.zeros_like(scale), where=abs(scale) > _TINY)
        return np.rint(x * inverse).clip(-half, half - 1)

    best, most = np.zeros_like(peak), np.zeros_like(peak)
    for divisor in _DIVISORS[bits]:
        weighted = (levels := levels_at(peak / -divisor)) * importance
        overlap, norm = (np.einsum("kn,kn->n", weighted, other) for other in (x, levels))
        scale = overlap / np.maximum(norm, _TINY)
        fit = scale * overlap
        best, most = np.where(fit > most, scale, best), np.maximum(fit, most)
    return levels_at(best.astype(F16).astype(F32)).T, best.astype(F16)


def narrow_weights(format: str) -> Rule:
    def narrow_weights(value: Value, uses: Uses) -> Value | None:
        """Store the weights of products and gathers as 16-bit floats, or with a scale for each
        column as int8. Weights that would not fit stay as they are."""
        readers = ops.Conv | ops.MatMul | ops.Gather
        if not (isinstance(value.op, ops.Constant) and value.dtype == F32):
            return None
        if not all(user and isinstance(user.op, readers) for user in uses.users):
            return None
        data, largest = value.op.data, np.abs(value.op.data).max(initial=0)
        if format == "float16":
            return decode(constant(data, F16)) if largest <= np.finfo(F16).max else None
        if format == "bfloat16":
            bits = FUNCTIONS["round_bf16"].evaluate(data)
            return decode_bfloat16(constant(bits)) if largest < 2.0**127 else None
        is_second = all(user and user.args[0] is not uses.original for user in uses.users)
        if not (is_second and data.size >= _MIN_WEIGHTS and np.isfinite(largest)):
            return None
        scale = np.abs(data).max(tuple(range(data.ndim - 1)), keepdims=True) / 127
        codes = np.rint(data / np.maximum(scale, np.finfo(F32).tiny)).astype(I8)
        return decode(constant(codes), scale=constant(scale))

    return narrow_weights
