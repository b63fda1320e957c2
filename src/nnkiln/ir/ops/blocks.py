"""Block quantisation: matrices of 2, 4 or 8 bits a weight, with a scale for each run of a row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.ir.elements import Apply, Count, Element, Index, Lookup, Number, Operand, cast
from nnkiln.ir.ops.encodings import Encoding
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F32, I32, U8, Array, TensorType
from nnkiln.support.errors import require

WORD_BYTES = 4
_HALF_BITS, _MANTISSA_BITS, _EXPONENT_BIAS = 16, 23, 127


@dataclass(frozen=True)
class Blocks(Encoding):
    """The matrix `[rows, blocks * block]` of `(level - zero_point) * scale`.

    The operands are the unsigned codes, packed into int32 `words[rows, blocks, words]`; a zero
    point and a scale, each `[rows, blocks]` or a scalar; and optionally the float32 `levels` that
    the codes stand for. Without those, a code stands for itself.

    Byte `i` of each word has codes from quarter `i` of its block. A byte holds several neighbours,
    the first in its low bits; the same place in all four bytes is a plane. One mask thus turns a
    plane into the operand of a dot-product instruction, and the data to go with it is four
    contiguous runs.
    """

    bits: int
    block: int

    @property
    def planes(self) -> int:
        return 8 // self.bits

    @property
    def quarter(self) -> int:
        return self.block // WORD_BYTES

    @property
    def words(self) -> int:
        """How many a block takes."""
        return self.quarter // self.planes

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    def infer(
        self, words: TensorType, zero_point: TensorType, scale: TensorType, *levels: TensorType
    ) -> TensorType:
        is_whole = self.bits in (2, 4, 8) and self.block == self.words * self.planes * WORD_BYTES
        require(is_whole, f"blocks of {self.block} codes of {self.bits} bits do not fill words")
        fits = words.dtype == I32 and words.shape[2:] == (self.words,) and scale.is_float
        fits = fits and {zero_point.shape, scale.shape} <= {(), words.shape[:2]}
        fits = fits and levels in ((), (TensorType(F32, (self.mask + 1,)),))
        require(fits, f"{zero_point} and {scale} are not the zero points and scales of {words}")
        return TensorType(F32, (words.shape[0], words.shape[1] * self.block))

    def packed(self, codes: Array) -> Array:
        """The words for `codes[rows, blocks * block]`, which are unsigned bytes."""
        parts = codes.reshape(len(codes), -1, WORD_BYTES, self.words, self.planes).swapaxes(2, 3)
        packed = np.zeros(parts.shape[:-1], U8)
        for plane in range(self.planes):
            packed |= parts[..., plane] << plane * self.bits
        return packed.view(I32)[..., 0]

    def unpacked(self, words: Array) -> Array:
        """The inverse of `packed`."""
        quarters = np.ascontiguousarray(words)[..., None].view(U8).swapaxes(2, 3)
        planes = [quarters >> plane * self.bits & self.mask for plane in range(self.planes)]
        return np.stack(planes, -1).reshape(len(words), -1)

    def evaluate(self, words: Array, zero_point: Array, scale: Array, *levels: Array) -> Any:
        codes = self.unpacked(words).reshape(*words.shape[:2], self.block)
        result = levels[0][codes] if levels else codes.astype(F32)
        result -= zero_point.astype(F32)[..., None]
        result *= scale.astype(F32)[..., None]
        return result.reshape(len(words), -1)

    def element(
        self, index: Index, words: Operand, zero_point: Operand, scale: Operand, *levels: Operand
    ) -> Element:
        row, column = index
        block, byte, at = (
            column // self.block,
            column % self.block // self.quarter,
            column % self.quarter,
        )
        word = words[row, block, at // self.planes]
        shift = byte * 8 + at % self.planes * self.bits
        code = masked(shifted(word, shift), self.mask)
        level = levels[0][Lookup(code, self.mask).size,] if levels else cast(code, F32)
        level = _less(level, zero_point.stretched((row, block)))
        return Apply(F32, "mul", (level, cast(scale.stretched((row, block)), F32)))

    def levels_in(
        self, word: Element, zero_point: Element, *levels: Operand
    ) -> Iterator[tuple[int, Element]]:
        """`level - zero_point` for each code in a word, with how far it is from the word's first.

        A code is not shifted and converted, but read where it lies, as part of a float's mantissa.
        The mask that picks it also picks, from bits that were all set, the exponent at which its
        lowest bit counts 1. That float is a power of two plus the code.
        """
        shared = zero_point.value if isinstance(zero_point, Number) else 0
        shared = shared if shared in range(self.mask + 1) else 0
        for half in range(2):
            low = shifted(word, half * _HALF_BITS)
            with_ones = Apply(I32, "fill_exponent", (low,))
            for shift in range(0, _HALF_BITS, self.bits):
                distance = (half * 2 + shift // 8) * self.quarter + shift % 8 // self.bits
                if levels:
                    code = masked(shifted(low, shift), self.mask)
                    yield distance, _less(levels[0][Lookup(code, self.mask).size,], zero_point)
                    continue
                power = _MANTISSA_BITS - shift
                exponent = (_EXPONENT_BIAS + power) << _MANTISSA_BITS
                raised = Apply(F32, "bitcast", (masked(with_ones, exponent | self.mask << shift),))
                level = _less(raised, Number(F32, 2.0**power + shared))
                yield distance, level if shared else _less(level, zero_point)


def shifted(word: Element, places: Size) -> Element:
    operand = Number(I32, places) if isinstance(places, int) else Count(I32, places)
    return word if places == 0 else Apply(I32, "shr", (word, operand))


def masked(word: Element, mask: int) -> Element:
    return Apply(I32, "and", (word, Number(I32, mask)))


def _less(level: Element, zero_point: Element) -> Element:
    is_absent = isinstance(zero_point, Number) and zero_point.value == 0
    return level if is_absent else Apply(F32, "sub", (level, cast(zero_point, F32)))
