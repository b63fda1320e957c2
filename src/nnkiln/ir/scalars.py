"""The scalar functions that `Map` applies, and what each means in NumPy.

Every function is total, so both engines agree on all inputs: integers wrap, an integer divided by
zero is 0, a shift by the width or more shifts everything out, and a float that does not fit an
integer type saturates, NaN becoming 0.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.ir import sizes
from nnkiln.ir.ratios import Ratio
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import BOOL, DTYPES, F32, F64, I32, I64, U16, U32, Array, DType, limits

FLOAT, INTEGER, NUMBER, BITS, ANY = (
    frozenset(dtype for dtype in DTYPES if dtype.kind in kinds)
    for kinds in ("f", "iu", "fiu", "biu", "bfiu")
)
WORD = frozenset((I32,))


class UndecidedError(Exception):
    """The result depends on a size that is known only at run time."""


def _undecided(*_: Size) -> Size:
    raise UndecidedError


@dataclass(frozen=True)
class Function:
    arity: int
    dtypes: frozenset[DType]
    """The element types that it accepts. All operands have the same one."""
    evaluate: Callable[..., Any]
    on_sizes: Callable[..., Size] = _undecided
    """The same function on symbolic sizes, for constant folding of shape arithmetic."""
    result: DType | None = None
    """The type of the result, where it is not that of the operands."""
    cost: int = 1
    """About how many vector instructions it takes."""


def convert(x: Array, dtype: DType) -> Array:
    """Cast `x` to `dtype`. From float to integer it truncates and saturates, and NaN gives 0."""
    if x.dtype.kind != "f" or dtype not in INTEGER:
        return x.astype(dtype)
    low, high = limits(dtype)
    wide = np.nan_to_num(x.astype(F64), nan=0.0)
    too_high = wide >= float(high)
    inside = np.where(too_high, 0, np.maximum(wide, low)).astype(dtype)
    return np.where(too_high, dtype.type(high), inside)


def identity(function: str, dtype: DType) -> float:
    """The value that a reduction starts from."""
    low, high = limits(dtype)
    return {"add": 0, "mul": 1, "max": low, "greatest": low, "min": high}[function]


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.power(a, b)
    reciprocal = np.where(np.abs(a) == 1, np.power(a, b & 1), 0)
    return np.where(b < 0, reciprocal, np.power(a, np.maximum(b, 0)))


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _erf(x: Array) -> Any:
    return np.fromiter(map(math.erf, x.ravel().tolist()), F64, x.size).reshape(x.shape)


def _mul_shr(x: Array, multiplier: Array, shift: Array | int) -> Any:
    places = np.clip(shift, 1, 62).astype(I64)
    return (x.astype(I64) * multiplier + (1 << (places - 1))) >> places


def _mul_add_high(x: Array, multiplier: Array, low: Array, high: Array) -> Any:
    return ((x.astype(I64) * multiplier + (low.astype(I64) & 0xFFFFFFFF)) >> 32) + high


def _shr_round(x: Array, shift: Array) -> Any:
    places = np.clip(shift, 0, 31).astype(I64)
    return np.sign(x) * ((np.abs(x.astype(I64)) + ((1 << places) >> 1)) >> places)


def _threefry(*words: Array) -> Any:
    k0, k1, a, b = (np.asarray(word).astype(U32) for word in words)
    keys = (k0, k1, k0 ^ k1 ^ U32.type(0x1BD11BDA))
    for group in range(5):
        a, b = np.add(a, keys[group % 3]), np.add(np.add(b, keys[(group + 1) % 3]), group)
        for turn in (17, 29, 16, 24) if group % 2 else (13, 15, 26, 6):
            a = np.add(a, b)
            b = (b << turn | b >> 32 - turn) ^ a
    return np.add(a, keys[2]).astype(I32)


def _round_bf16(x: Array) -> Any:
    bits = x.view(U32)
    return np.where(np.isnan(x), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(U16)


def _widen_bf16(bits: Array) -> Any:
    return (bits.astype(U32) << 16).view(F32)


def _sizes_differ(a: Size, b: Size) -> Size:
    return sizes.is_below(a, b) + sizes.is_below(b, a)


def _sizes_divide(a: Size, b: Size) -> Size:
    try:
        return (Ratio(a) / Ratio(b)).trunc()
    except ZeroDivisionError:
        raise UndecidedError from None


def _sizes_power(a: Size, b: Size) -> Size:
    return sizes.product([a] * b) if isinstance(b, int) and 0 <= b <= 4 else _undecided()


FUNCTIONS: dict[str, Function] = {
    "add": Function(2, NUMBER, np.add, operator.add),
    "sub": Function(2, NUMBER, np.subtract, operator.sub),
    "mul": Function(2, NUMBER, np.multiply, operator.mul),
    "fma": Function(3, FLOAT, lambda a, b, c: a * b + c),  # with one rounding or two
    # Integer `div` rounds toward zero, and `rem` has the sign of the dividend, as in C.
    "div": Function(2, NUMBER, _divide, _sizes_divide, cost=6),
    "rem": Function(2, NUMBER, np.fmod, lambda a, b: a - _sizes_divide(a, b) * b, cost=100),
    "pow": Function(2, NUMBER, _power, _sizes_power, cost=50),
    "neg": Function(1, NUMBER, np.negative, operator.neg),
    "abs": Function(1, NUMBER, np.abs, lambda a: sizes.maximum(a, -a)),
    # `min` and `max` give NaN if either operand is NaN. `greatest` is a `max` that may then give
    # either operand, which takes one instruction. Use it where a NaN reaches the result anyway.
    "min": Function(2, ANY, np.minimum, sizes.minimum),
    "max": Function(2, ANY, np.maximum, sizes.maximum),
    "greatest": Function(2, FLOAT, np.maximum),
    "eq": Function(2, ANY, np.equal, lambda a, b: 1 - _sizes_differ(a, b), result=BOOL),
    "ne": Function(2, ANY, np.not_equal, _sizes_differ, result=BOOL),
    "lt": Function(2, ANY, np.less, sizes.is_below, result=BOOL),
    "le": Function(2, ANY, np.less_equal, lambda a, b: 1 - sizes.is_below(b, a), result=BOOL),
    "and": Function(2, BITS, np.bitwise_and),
    "or": Function(2, BITS, np.bitwise_or),
    "xor": Function(2, BITS, np.bitwise_xor),
    "not": Function(1, BITS, np.invert),
    "shl": Function(2, INTEGER, np.left_shift),
    "shr": Function(2, INTEGER, np.right_shift),
    # Fixed point. `mul_shr(x, m, n)` is x * m / 2**n with ties upward, n in 1..62; `mul_high` is
    # the same for n = 31, saturated; `shr_round` is x / 2**n with ties away from zero, n in 0..31.
    "mul_shr": Function(3, WORD, _mul_shr, cost=10),
    "mul_high": Function(2, WORD, lambda a, b: np.minimum(_mul_shr(a, b, 31), 2**31 - 1), cost=8),
    # The high word of x * m + c, for an int64 c that is given as its low and its high word.
    "mul_add_high": Function(4, WORD, _mul_add_high, cost=6),
    # The shortest forms for a microcontroller, for passes that have proved the operands' ranges.
    # `mul_mantissa` is `mul_high` for m >= 2**30. `scale_down(x, e, c)` is x * 2**e + c with ties
    # upward, for e in -31..-1 and a result within +-2**30.
    "mul_mantissa": Function(2, WORD, lambda x, m: _mul_shr(x, m, 31)),
    "mul_high_word": Function(2, WORD, lambda x, m: x.astype(I64) * m >> 32),
    "scale_down": Function(3, WORD, lambda x, e, c: _mul_shr(x, I32.type(1), -e) + c, cost=2),
    "shr_round": Function(2, WORD, _shr_round, cost=5),
    "clz": Function(1, WORD, lambda x: 32 - np.frexp(x.astype(np.uint32).astype(F64))[1], cost=20),
    # The first word of Threefry-2x32-20, of two words of a key and two of a counter (Salmon et al.,
    # "Parallel random numbers: as easy as 1, 2, 3").
    "threefry": Function(4, WORD, _threefry, cost=130),
    # `select(condition, a, b)`: the condition is bool, whatever the type of `a` and `b`.
    "select": Function(3, ANY, np.where),
    "floor": Function(1, FLOAT, np.floor, lambda a: a),
    "ceil": Function(1, FLOAT, np.ceil, lambda a: a),
    "trunc": Function(1, FLOAT, np.trunc, lambda a: a),
    "rint": Function(1, FLOAT, np.rint, lambda a: a),  # ties go to even
    # `rint` and a cast in one, for passes that have proved the operand to be within 2**22.
    "nearest": Function(1, frozenset((F32,)), np.rint, result=I32),
    # The same of a product, which is not rounded first. float64 holds it exactly.
    "mul_nearest": Function(
        2, frozenset((F32,)), lambda a, b: np.rint(a.astype(F64) * b), result=I32, cost=2
    ),
    # A bfloat16 is the upper half of a float32, and is kept as its bits. Ties go to even.
    "round_bf16": Function(1, frozenset((F32,)), _round_bf16, result=U16, cost=7),
    "widen_bf16": Function(1, frozenset((U16,)), _widen_bf16, result=F32),
    # Sets all the bits that are a float32's exponent.
    "fill_exponent": Function(1, WORD, lambda bits: bits | 0x7F800000),
    "sqrt": Function(1, FLOAT, np.sqrt, cost=8),
    "exp": Function(1, FLOAT, np.exp, cost=18),
    # `exp`, for passes that have proved the operand to be at most 0, as a softmax's is.
    "exp_nonpositive": Function(1, FLOAT, np.exp, cost=14),
    "log": Function(1, FLOAT, np.log, cost=24),
    "tanh": Function(1, FLOAT, np.tanh, cost=20),
    "sigmoid": Function(1, FLOAT, _sigmoid, cost=20),
    "erf": Function(1, FLOAT, _erf, cost=20),
    "atan2": Function(2, FLOAT, np.arctan2, cost=30),
    **{
        name: Function(1, FLOAT, getattr(np, name), cost=24)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "log1p", "expm1")
    },
    **{
        f"a{name}": Function(1, FLOAT, getattr(np, f"arc{name}"), cost=36)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
}

REDUCTIONS = ("add", "mul", "min", "max", "greatest")
"""The functions that reduce, pool and cumulate. Over bool, `min` is "all" and `max` is "any"."""
