"""Products with block-quantised weights, which are decoded in registers.

Each is a nested sum. The inner one runs over the words of a block, and the outer one adds up the
blocks, each times its scale. Data that is rounded by blocks is multiplied in integers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.elements import Apply, Element, Index, Number, Operand, cast, new_axes, reduction
from nnkiln.ir.ops.blocks import WORD_BYTES, masked, shifted
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F32, I8, I32, Array, TensorType
from nnkiln.ir.values import Value, apply, elementwise
from nnkiln.nn.blocks import RoundByBlocks
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.simplify.folding import number_in
from nnkiln.targets import Dot, Target

_EACH_BYTE = 0x01010101
_SIGN_BITS = ~0x7F7F7F7F


@ops.op
class BlockProduct(ops.Anchor):
    """`x[..., depth] @ w.T`, where the other operands are those that `encoding` decodes to `w`."""

    multiplies = True

    encoding: ops.Blocks

    def infer(self, x: TensorType, words: TensorType, *others: TensorType) -> TensorType:
        return x.with_shape((*x.shape[:-1], words.shape[0]))

    def evaluate(self, x: Array, *weights: Array) -> Any:
        return x @ self.encoding.evaluate(*weights).T

    def element(
        self,
        index: Index,
        x: Operand,
        words: Operand,
        zero: Operand,
        scale: Operand,
        *table: Operand,
    ) -> Element:
        encoding, (*row, column) = self.encoding, index

        def of_block(block: Size) -> Element:
            def of_word(at: Size) -> Element:
                first = block * encoding.block + at * encoding.planes
                word, zero_point = words[column, block, at], zero.stretched((column, block))
                levels = encoding.levels_in(word, zero_point, *table)
                return _sum(Apply(F32, "mul", (x[*row, first + k], w)) for k, w in levels)

            gain = cast(scale.stretched((column, block)), F32)
            return Apply(F32, "mul", (_sum_over(encoding.words, of_word), gain))

        return _sum_over(words.type.shape[1], of_block)

    def terms(self, x: TensorType, *weights: TensorType) -> Size:
        return x.shape[-1]

    def reaches(
        self, axis: int, x: TensorType, *weights: TensorType
    ) -> list[ops.Reach | None] | None:
        return [ops.Reach(axis), *(None for _ in weights)] if axis < x.rank - 1 else None


@ops.op
class BlockDot(ops.Anchor):
    """The same for data that is in int8 steps, and packed as `Blocks(8, block)` packs codes.

    The operands are `data[..., blocks, words]`; the size of each block's step, and the sum of its
    steps, both `[..., blocks]`; and the weights' words and scales. Last come their zero points,
    unless all blocks share one: the sums are then already multiplied by it.
    """

    multiplies = True

    encoding: ops.Blocks
    dot: Dot
    shared_zero_point: int | None

    @property
    def bias(self) -> int:
        """What is taken off codes and zero points, if the instruction needs signed bytes."""
        return 128 * (self.encoding.bits == 8 and self.dot.data == I8)

    def infer(self, data: TensorType, steps: TensorType, *others: TensorType) -> TensorType:
        return steps.with_shape((*steps.shape[:-1], others[1].shape[0]))

    def evaluate(self, data: Array, steps: Array, *others: Array) -> Any:
        _, words, scale, zero_point, *_ = (*others, np.array(self.shared_zero_point))
        whole = ops.Blocks(8, self.encoding.block).unpacked(data.reshape(-1, *data.shape[-2:]))
        x = whole.view(I8).reshape(*steps.shape, -1) * steps[..., None]
        return x.reshape(*steps.shape[:-1], -1) @ self.encoding.evaluate(words, zero_point, scale).T

    def element(self, index: Index, data: Operand, *others: Operand) -> Element:
        (steps, sums, words, scale, *zero_points), (*row, column) = others, index
        encoding, planes = self.encoding, range(self.encoding.planes)

        def codes(word: Element, plane: int) -> Element:
            if encoding.bits < 8:
                return masked(shifted(word, plane * encoding.bits), encoding.mask * _EACH_BYTE)
            return Apply(I32, "xor", (word, Number(I32, _SIGN_BITS))) if self.bias else word

        def of_block(block: Size) -> Element:
            def of_word(at: Size) -> Element:
                word, first = words[column, block, at], at * encoding.planes
                pairs = ((codes(word, n), data[*row, block, first + n]) for n in planes)
                return _sum(Apply(I32, self.dot.helper, pair) for pair in pairs)

            excess = sums[*row, block]
            for zero_point in (cast(x.stretched((column, block)), I32) for x in zero_points):
                biased = Apply(I32, "sub", (zero_point, Number(I32, self.bias)))
                excess = Apply(I32, "mul", (excess, biased if self.bias else zero_point))
            total = Apply(I32, "sub", (_sum_over(encoding.words, of_word), excess))
            gains = (steps[*row, block], cast(scale.stretched((column, block)), F32))
            return Apply(F32, "mul", (cast(total, F32), Apply(F32, "mul", gains)))

        return _sum_over(words.type.shape[1], of_block)

    def terms(self, data: TensorType, *others: TensorType) -> Size:
        return data.shape[-2] * self.encoding.block


def _sum(terms: Iterable[Element]) -> Element:
    return reduce(lambda a, b: Apply(a.dtype, "add", (a, b)), terms)


def _sum_over(count: Size, term: Callable[[Size], Element]) -> Element:
    return reduction("add", (count,), lambda at: term(at[0]))


def multiply_blocks(target: Target, rounds_data: bool) -> Rule:
    """With `rounds_data`, all data is rounded by blocks where an instruction gains from that."""

    def multiply_blocks(value: Value, uses: Uses) -> Value | None:
        """x @ decode(blocks).T -> a product that reads the blocks themselves."""
        if value.op != ops.MatMul() or (w := _transposed_blocks(value.args[1])) is None:
            return None
        x, encoding = value.args[0], w.op.attributes["encoding"]
        rounding, dot = RoundByBlocks(encoding.block), _dot_for(w, target)
        if dot and (rounds_data or x.op == rounding):
            return _in_integers(rounding, x.args[0] if x.op == rounding else x, w, dot)
        return apply(BlockProduct(encoding), x, *w.args)

    return multiply_blocks


def _transposed_blocks(b: Value) -> Value | None:
    """The `Blocks` matrix that `b` is the transpose of, but for axes of size 1."""
    w, (_, index) = b, new_axes("i", b.shape)
    wanted = index[:-3:-1]
    while isinstance(w.op, ops.Reshape | ops.Transpose):
        index = w.op.source_index(index, w.args[0].type)
        (w,) = w.args
    is_blocks = isinstance(w.op, ops.Decode) and isinstance(w.op.encoding, ops.Blocks)
    return w if is_blocks and index == wanted and w.shape == b.shape[:-3:-1] else None


def _dot_for(w: Value, target: Target) -> Dot | None:
    """An instruction that multiplies four codes by four signed bytes, exactly."""
    encoding, (words, zero_point, _, *table) = w.op.attributes["encoding"], w.args
    is_whole = zero_point.dtype.kind in "iu" or number_in(zero_point) in range(encoding.mask + 1)
    # The instruction has its lanes along the columns, and accumulates over the words of a block.
    if table or not is_whole or encoding.words == 1 or words.shape[0] == 1 or target.lanes == 1:
        return None
    dots = (x for x in target.isa.vectors[0].integer_dots if x.depth == WORD_BYTES)
    return next((x for x in dots if encoding.bits < 8 or not x.needs_small_weights), None)


def _in_integers(rounding: RoundByBlocks, x: Value, w: Value, dot: Dot) -> Value:
    blocks, gain, step = rounding.measured(x)
    whole = elementwise("nearest", blocks * gain)
    quarters = tensor.split(whole, -1, WORD_BYTES)
    data = reduce(operator.or_, ((q & 0xFF) << 8 * at for at, q in enumerate(quarters)))
    sums, (words, zero_point, scale) = tensor.reduce("add", whole, [-1]), w.args
    shared = number_in(zero_point)
    op = BlockDot(w.op.attributes["encoding"], dot, None if shared is None else int(shared))
    if op.shared_zero_point is None:
        return apply(op, data, tensor.squeeze(step, -1), sums, words, scale, zero_point)
    sums *= op.shared_zero_point - op.bias
    return apply(op, data, tensor.squeeze(step, -1), sums, words, scale)
