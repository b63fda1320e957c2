"""Products with block-quantised weights, which are decoded in registers.

Each is a nested sum. The inner one runs over the words of a block, and the outer one adds up the
blocks, each times its scale. Data that is rounded by blocks is multiplied in integers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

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
_SIGN = 128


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
    steps, both `[..., blocks]`; and then the weights' words, zero points and scales.
    """

    multiplies = True

    encoding: ops.Blocks
    dot: Dot

    def infer(self, data: TensorType, steps: TensorType, *others: TensorType) -> TensorType:
        return steps.with_shape((*steps.shape[:-1], others[1].shape[0]))

    def evaluate(self, data: Array, steps: Array, sums: Array, *weights: Array) -> Any:
        as_bytes = ops.Blocks(8, self.encoding.block)
        whole = as_bytes.unpacked(data.reshape(-1, *data.shape[-2:])).view(I8)
        x = whole.reshape(*steps.shape, -1) * steps[..., None]
        return x.reshape(*steps.shape[:-1], -1) @ self.encoding.evaluate(*weights).T

    def element(self, index: Index, data: Operand, *others: Operand) -> Element:
        (steps, sums, words, zero, scale), (*row, column) = others, index
        encoding, planes = self.encoding, range(self.encoding.planes)
        # An instruction for signed bytes gets codes of 8 bits less 128.
        bias = _SIGN * (encoding.bits == 8 and self.dot.data == I8)

        def codes(word: Element, plane: int) -> Element:
            if encoding.bits < 8:
                return masked(shifted(word, plane * encoding.bits), encoding.mask * _EACH_BYTE)
            return Apply(I32, "xor", (word, Number(I32, ~(127 * _EACH_BYTE)))) if bias else word

        def of_block(block: Size) -> Element:
            def of_word(at: Size) -> Element:
                word, first = words[column, block, at], at * encoding.planes
                pairs = ((codes(word, n), data[*row, block, first + n]) for n in planes)
                return _sum(Apply(I32, self.dot.helper, pair) for pair in pairs)

            total, own = _sum_over(encoding.words, of_word), sums[*row, block]
            if bias:
                total = Apply(I32, "add", (total, Apply(I32, "mul", (own, Number(I32, bias)))))
            if not isinstance(zero_point := zero.stretched((column, block)), Number):
                own = Apply(I32, "mul", (own, cast(zero_point, I32)))
            elif zero_point.value != 1:
                own = Apply(I32, "mul", (own, Number(I32, int(zero_point.value))))
            gains = (steps[*row, block], cast(scale.stretched((column, block)), F32))
            centred = cast(Apply(I32, "sub", (total, own)), F32)
            return Apply(F32, "mul", (centred, Apply(F32, "mul", gains)))

        return _sum_over(words.type.shape[1], of_block)

    def terms(self, data: TensorType, *others: TensorType) -> Size:
        return data.shape[-2] * self.encoding.block


def _sum(terms: Iterable[Element]) -> Element:
    return reduce(lambda a, b: Apply(a.dtype, "add", (a, b)), terms)


def _sum_over(count: Size, term: Callable[[Size], Element]) -> Element:
    return reduction("add", (count,), lambda at: term(at[0]))


def multiply_blocks(target: Target) -> Rule:
    def multiply_blocks(value: Value, uses: Uses) -> Value | None:
        """x @ decode(blocks).T -> a product that reads the blocks themselves."""
        if value.op != ops.MatMul() or (w := _transposed_blocks(value.args[1])) is None:
            return None
        x, encoding = value.args[0], w.op.attributes["encoding"]
        if x.op == RoundByBlocks(encoding.block) and (dot := _dot_for(w, target)):
            return _in_integers(x, w, dot)
        return apply(BlockProduct(encoding), x, *w.args)

    return multiply_blocks


def _transposed_blocks(b: Value) -> Value | None:
    """The `Blocks` matrix that `b` is the transpose of, but for axes of size 1."""
    w, (_, index) = b, new_axes("i", b.shape)
    wanted = index[:-3:-1]
    while isinstance(w.op, ops.Reshape | ops.Transpose):
        w, index = w.args[0], w.op.source_index(index, w.args[0].type)
    is_blocks = isinstance(w.op, ops.Decode) and isinstance(w.op.encoding, ops.Blocks)
    return w if is_blocks and index == wanted and w.shape == b.shape[:-3:-1] else None


def _dot_for(w: Value, target: Target) -> Dot | None:
    """An instruction that multiplies four codes by four signed bytes, exactly."""
    assert isinstance(w.op, ops.Decode) and isinstance(encoding := w.op.encoding, ops.Blocks)
    words, zero_point, _, *table = w.args
    is_whole = zero_point.dtype.kind in "iu" or number_in(zero_point) in range(encoding.mask + 1)
    # The instruction has its lanes along the columns, and accumulates over the words of a block.
    if table or not is_whole or encoding.words == 1 or words.shape[0] == 1 or target.lanes == 1:
        return None
    dots = (x for x in target.isa.vectors[0].integer_dots if x.depth == WORD_BYTES)
    return next((x for x in dots if encoding.bits < 8 or not x.needs_small_weights), None)


def _in_integers(rounded: Value, w: Value, dot: Dot) -> Value:
    assert isinstance(rounded.op, RoundByBlocks)
    blocks, gain, step = rounded.op.measured(*rounded.args)
    whole = elementwise("nearest", blocks * gain)
    quarters = tensor.split(whole, -1, WORD_BYTES)
    data = reduce(Value.__or__, ((x & 0xFF) << 8 * at for at, x in enumerate(quarters)))
    sums, (words, zero_point, scale) = tensor.reduce("add", whole, [-1]), w.args
    if (shared := number_in(zero_point)) is not None:  # so that no column has to multiply by it
        sums, zero_point = sums * int(shared), tensor.full((), 1, I32)
    operands = (data, tensor.squeeze(step, -1), sums, words, zero_point, scale)
    return apply(BlockDot(w.op.attributes["encoding"], dot), *operands)
