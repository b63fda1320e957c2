"""Block-quantised weights, and data that is rounded by blocks to be multiplied with them."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.composites import Composite
from nnkiln.ir.sizes import fixed
from nnkiln.ir.types import F32, Array, TensorType
from nnkiln.ir.values import Value, apply, constant, elementwise
from nnkiln.support.errors import require

MAX_STEPS = 127
"""The largest magnitude in a block of data is this many steps."""


def decoded(
    encoding: ops.Blocks, codes: Array, zero_point: Value, scale: Value, *levels: Value
) -> Value:
    """The float32 matrix for `codes[rows, blocks * block]`, which are unsigned bytes.

    It stays packed in the parameter file. A zero point that all blocks share should be a literal.
    """
    return apply(ops.Decode(encoding), constant(encoding.packed(codes)), zero_point, scale, *levels)


def linear(x: Value, weights: Value, rounds_data: bool = False) -> Value:
    """`x @ weights.T` in float32, for weights from `decoded`. Zeros fill the last block of `x`."""
    assert isinstance(weights.op, ops.Decode) and isinstance(weights.op.encoding, ops.Blocks)
    x = tensor.pad_to(x.astype(F32), -1, weights.shape[1])
    return (apply(RoundByBlocks(weights.op.encoding.block), x) if rounds_data else x) @ weights.mT


@ops.op
class RoundByBlocks(Composite):
    """Rounds each run of `block` elements on the last axis to whole steps, as int8 holds them.

    A block with a NaN or an infinity becomes NaN.
    """

    block: int

    def infer(self, x: TensorType) -> TensorType:
        fits = x.dtype == F32 and x.rank and isinstance(x.shape[-1], int)
        require(fits and x.shape[-1] % self.block == 0, f"{x} has no blocks of {self.block}")
        return x

    def evaluate(self, x: Array) -> Any:
        blocks = x.reshape(*x.shape[:-1], x.shape[-1] // self.block, self.block)
        peak = np.abs(blocks).max(-1, keepdims=True)
        steps = np.rint(blocks * (MAX_STEPS / np.maximum(peak, _TINY)))
        return (steps * (peak / MAX_STEPS + (peak - peak))).reshape(x.shape)

    def decompose(self, x: Value) -> Value:
        blocks, gain, step = self.measured(x)
        return (elementwise("rint", blocks * gain) * step).reshape(x.shape)

    def measured(self, x: Value) -> tuple[Value, Value, Value]:
        """`x` with an axis for the blocks; and for each block, steps per unit and its inverse.

        The inverse is NaN for a block that is not finite.
        """
        blocks = x.reshape((*x.shape[:-1], fixed(x.shape[-1]) // self.block, self.block))
        peak = tensor.reduce("max", elementwise("abs", blocks), [-1], keep=True)
        return blocks, MAX_STEPS / tensor.maximum(peak, _TINY), peak / MAX_STEPS + (peak - peak)

    def reaches(self, axis: int, x: TensorType) -> list[ops.Reach | None] | None:
        return [ops.Reach(axis)] if axis < x.rank - 1 else None


_TINY = 2.0**-120
"""A block that is smaller than this would overflow its gain."""
