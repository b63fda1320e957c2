"""Block quantisation: matrices of 2, 4 or 8 bits a weight, with a scale for each run of a row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.ir.elements import Apply, Count, Element, Index, Lookup, Number, Operand, cast
from nnkiln.ir.ops.encodings import Encoding
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F32, I32, U8, Array, TensorType
from nnkiln.support.errors import require

WORD_BYTES = 4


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
        level = self.level(word, shift, zero_point.stretched((row, block)), *levels)
        return Apply(F32, "mul", (level, cast(scale.stretched((row, block)), F32)))

    def level(self, word: Element, shift: Size, zero_point: Element, *levels: Operand) -> Element:
        """`level - zero_point`, for the code that starts `shift` bits into a word."""
        code = _with("and", _with("shr", word, shift), self.mask)
        level = levels[0][Lookup(code, self.mask).size,] if levels else cast(code, F32)
        is_absent = isinstance(zero_point, Number) and zero_point.value == 0
        return level if is_absent else Apply(F32, "sub", (level, cast(zero_point, F32)))


def _with(function: str, word: Element, number: Size) -> Element:
    """A shift or a mask of a word."""
    if number == 0:
        return word
    operand = Number(I32, number) if isinstance(number, int) else Count(I32, number)
    return Apply(I32, function, (word, operand))
