"""Repacks a weight matrix from `Affine`, which takes a byte for each code, into `Blocks`.

Formats spell block quantisation in many ways, so this goes by the numbers: how many bits the codes
need, and how far along a row the scales and the zero points stay the same.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.static import known
from nnkiln.ir.types import F16, F32, U8, Array, DType
from nnkiln.ir.values import Value, constant, literal
from nnkiln.nn import blocks

_BLOCK_STEP = 16
"""Blocks are multiples of this, so that each fills whole words and whole vectors."""
_MIN_FREE_BLOCK, _MAX_FREE_BLOCK = 32, 128
"""The blocks of a row that has only one scale. Longer ones repeat its zero point less often."""


@dataclass(frozen=True)
class Repacked:
    """The matrix `weights[:, :depth] * row_scales[:, None]`."""

    weights: Value
    depth: int
    row_scales: Value | None
    """A scalar, or one for each row. They are applied last, so they are stored only once."""

    def linear(self, x: Value) -> Value:
        """`x @ matrix.T`."""
        y = blocks.linear(x, self.weights)
        return y if self.row_scales is None else y * self.row_scales

    def rows(self, indices: Value) -> Value:
        y = tensor.narrow(tensor.take(self.weights, indices, 0), -1, 0, self.depth)
        if (scales := self.row_scales) is None:
            return y
        return y * (tensor.take(scales.reshape((-1, 1)), indices, 0) if scales.rank else scales)


def repacked(matrix: Value) -> Repacked | None:
    """`matrix[rows, depth]`, which is views of an affine `Decode`, if blocks suit it better.

    They do for codes of 2 or 4 bits, and for bytes whose scales change along a row.
    """
    views, source = [], matrix
    while isinstance(source.op, ops.View):
        views.append(source)
        (source,) = source.args
    assert isinstance(source.op, ops.Decode) and isinstance(source.op.encoding, ops.Affine)
    codes, zero_point, scale = map(known, source.args)
    if codes is None or zero_point is None or scale is None or any(v.op.symbols for v in views):
        return None
    format = source.op.encoding.format
    if (width := _width(codes, format)) is None:
        return None
    bits, lowest = width
    if bits == 8 and np.count_nonzero(np.array(scale.shape) > 1) < 2:  # they are by channel at most
        return None

    def spread(array: Array) -> Array:
        """With an element for each of `matrix`."""
        if array.size == 1:
            return np.broadcast_to(array.reshape(()), fixed_all(matrix.shape))
        array = np.broadcast_to(array, codes.shape)
        for view in reversed(views):
            array = view.op.evaluate(array)
        return array

    zero_points = spread(_narrowed(zero_point.astype(F32) - lowest, U8))
    scales = spread(_narrowed(scale, F16))
    depth, scale_run = scales.shape[1], _run(scales)
    block = math.gcd(scale_run, _run(zero_points))
    block = block or math.gcd(depth + -depth % _MIN_FREE_BLOCK, _MAX_FREE_BLOCK)
    padded = depth + -depth % block
    is_worthwhile = padded * bits < depth * 8 if bits < 8 else scale_run and padded == depth
    if block % _BLOCK_STEP or not is_worthwhile:
        return None

    unsigned = codes.astype(U8) - np.array(lowest).astype(U8)  # right, though both may wrap
    zero_points = zero_points[:, ::block].copy()
    is_shared = (zero_points == zero_points[0, 0]).all()
    weights = blocks.decoded(
        ops.Blocks(bits, block),
        np.pad(spread(unsigned), [(0, 0), (0, padded - depth)]),
        literal(zero_points[0, 0], zero_points.dtype) if is_shared else constant(zero_points),
        constant(scales[:, ::block].copy()) if scale_run else literal(1, F32),
        *([constant(format.levels)] if format else []),
    )
    if scale_run or scale.size > 1:
        return Repacked(weights, depth, None if scale_run else constant(scales[:, 0].astype(F32)))
    return Repacked(weights, depth, source.args[2].reshape(()))


def _width(codes: Array, format: ops.Minifloat | None) -> tuple[int, int] | None:
    """The bits that the codes need, and the code to count from."""
    if format:
        return (4, 0) if len(format.levels) == 1 << 4 else None
    if codes.dtype.kind not in "iu":
        return None
    low, high = int(codes.min()), int(codes.max())
    starts = ((bits, lowest) for bits in (2, 4, 8) for lowest in (0, -(1 << bits - 1)))
    return next(((bits, at) for bits, at in starts if at <= low and high < at + (1 << bits)), None)


def _narrowed(array: Array, dtype: DType) -> Array:
    """In `dtype`, if that loses nothing."""
    with np.errstate(all="ignore"):
        narrow = array.astype(dtype)
    return narrow if (narrow == array).all() else array


def _run(parameters: Array) -> int:
    """The longest blocks within which no row changes, or 0 if none changes at all."""
    changes = (parameters[:, 1:] != parameters[:, :-1]).any(0)
    return math.gcd(*(np.flatnonzero(changes) + 1).tolist())
