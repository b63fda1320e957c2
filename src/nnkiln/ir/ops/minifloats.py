"""Floats of 4 to 16 bits that no processor computes with. They are held as unsigned integers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nnkiln.ir.elements import Apply, Element, Index, Number, Operand, cast
from nnkiln.ir.ops.base import op
from nnkiln.ir.ops.elementwise import Elementwise
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.types import BOOL, F32, I32, U8, U16, Array, DType, TensorType
from nnkiln.support.errors import require

F32_MANTISSA, F32_BIAS = 23, 127


@dataclass(frozen=True)
class Minifloat:
    """A format with a sign bit, then `exponent` bits, then `mantissa` bits."""

    exponent: int
    mantissa: int
    bias: int
    specials: Literal["ieee", "fn", "fnuz"] | None
    """Which codes are not finite. `ieee`: those of the top exponent. `fn`: the top magnitude is
    NaN. `fnuz`: the code of -0 is NaN."""

    @property
    def sign(self) -> int:
        """The mask of the sign bit."""
        return 1 << (self.exponent + self.mantissa)

    @property
    def dtype(self) -> DType:
        return U16 if self == BFLOAT16 else U8

    @property
    def top(self) -> int:
        """The code of the largest finite number."""
        reserved = {"ieee": 1 << self.mantissa, "fn": 1}.get(self.specials or "", 0)
        return self.sign - 1 - reserved

    @property
    def levels(self) -> Array:
        """The float32 that each code stands for."""
        power, fraction = np.divmod(np.arange(self.sign), 1 << self.mantissa)
        significand = fraction / (1 << self.mantissa) + (power > 0)
        sizes = np.ldexp(significand, np.maximum(power, 1) - self.bias)
        sizes[self.top + 1 :] = np.nan
        if self.specials == "ieee":
            sizes[self.top + 1] = np.inf
        levels = np.concatenate([sizes, -sizes]).astype(F32)
        if self.specials == "fnuz":
            levels[self.sign] = np.nan
        return levels

    def evaluate(self, codes: Array) -> Any:
        return FUNCTIONS["widen_bf16"].evaluate(codes) if self == BFLOAT16 else self.levels[codes]

    def element(self, code: Element) -> Element:
        """The float32 for a code. No step has a denormal operand: those are slow, or read as 0."""
        if self == BFLOAT16:
            return Apply(F32, "widen_bf16", (code,))
        code = cast(code, I32)
        magnitude = _integer("and", code, self.sign - 1)
        # A normal number only needs its fields moved, and its exponent given float32's bias.
        moved = _integer("shl", magnitude, F32_MANTISSA - self.mantissa)
        normal = _integer("add", moved, (F32_BIAS - self.bias) << F32_MANTISSA)
        step = Number(F32, 2.0 ** (1 - self.bias - self.mantissa))
        subnormal = Apply(I32, "bitcast", (Apply(F32, "mul", (cast(magnitude, F32), step)),))
        bits = _select(_test("lt", magnitude, 1 << self.mantissa), subnormal, normal)
        if self.specials == "fnuz":
            bits = _select(_test("eq", code, self.sign), Number(I32, _NAN), bits)
        elif self.specials:
            bits = _select(_test("le", magnitude, self.top), bits, Number(I32, _NAN))
        if self.specials == "ieee":
            bits = _select(_test("eq", magnitude, self.top + 1), Number(I32, _INFINITY), bits)
        sign = _integer("shl", _integer("and", code, self.sign), 31 - self.exponent - self.mantissa)
        return Apply(F32, "bitcast", (Apply(I32, "or", (bits, sign)),))


BFLOAT16 = Minifloat(8, 7, F32_BIAS, "ieee")
_INFINITY, _NAN = 0x7F800000, 0x7FC00000


def _integer(function: str, x: Element, number: int) -> Element:
    return Apply(I32, function, (x, Number(I32, number)))


def _test(function: str, x: Element, number: int) -> Element:
    return Apply(BOOL, function, (x, Number(I32, number)))


def _select(condition: Element, a: Element, b: Element) -> Element:
    return Apply(I32, "select", (condition, a, b))


@op
class Widen(Elementwise):
    """The float32 numbers that codes stand for. It folds, unless a pass makes it a `Decode`."""

    format: Minifloat

    def infer(self, codes: TensorType) -> TensorType:
        require(codes.dtype == self.format.dtype, f"{codes} does not hold {self.format}")
        return codes.with_dtype(F32)

    def evaluate(self, codes: Array) -> Any:
        return self.format.evaluate(codes)

    def element(self, index: Index, codes: Operand) -> Element:
        return self.format.element(codes[index])
