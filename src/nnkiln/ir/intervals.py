"""Interval arithmetic: bounds on the result of a scalar function, from bounds on its operands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np

from nnkiln.ir.scalars import FUNCTIONS, convert, identity
from nnkiln.ir.types import BOOL, F64, DType, limits

Span: TypeAlias = tuple[float, float]
"""Both ends are included. They are Python ints for an integer type. A NaN is outside the count."""

_FIXED_SPANS: dict[str, Span] = {
    **dict.fromkeys(("eq", "ne", "lt", "le", "sigmoid"), (0, 1)),
    **dict.fromkeys(("sin", "cos", "tanh", "erf"), (-1, 1)),
}
_ROUNDED_ONCE = frozenset(("add", "sub", "mul", "div", "sqrt", "floor", "ceil", "trunc", "rint"))
_RISING = frozenset(("exp", "expm1", "log", "log1p"))


@cache
def of_type(dtype: DType) -> Span:
    low, high = limits(dtype)
    return (low, high) if dtype.kind == "f" else (int(low), int(high))


def fits(span: Span, dtype: DType) -> bool:
    low, high = of_type(dtype)
    return low <= span[0] and span[1] <= high


def within_type(span: Span | None, dtype: DType) -> Span:
    """`span`, or the whole type if it is unknown or the result may wrap."""
    return span if span and fits(span, dtype) else of_type(dtype)


def hull(*spans: Span) -> Span:
    return min(low for low, _ in spans), max(high for _, high in spans)


def of_product(a: Span, b: Span) -> Span:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def of_function(name: str, dtype: DType, *spans: Span) -> Span | None:
    """For operands of `dtype`, as if integers did not wrap. None if nothing is known."""
    match name, spans:
        case "min" | "max" | "greatest", [(a, b), (c, d)]:
            pick = min if name == "min" else max
            return pick(a, c), pick(b, d)
        case "select", [_, first, second]:
            return hull(first, second)
        case "neg", [(low, high)]:
            return -high, -low
        case "abs", [(low, high)]:
            return max(low, -high, 0), max(-low, high)
        case "rem", [(low, high), (c, d)]:
            most = max(-c, d, 1) - (dtype.kind != "f")
            return max(min(low, 0), -most), min(max(high, 0), most)
    if name in _FIXED_SPANS:
        return _FIXED_SPANS[name]
    return _of_floats(name, dtype, spans) if dtype.kind == "f" else _of_integers(name, spans)


def of_cast(span: Span, source: DType, target: DType, may_be_nan: bool) -> Span:
    if target == BOOL:
        return 0, 1
    if "f" not in (source.kind, target.kind):
        return span
    with np.errstate(over="ignore"):
        low, high = convert(np.array(span, source), target).tolist()
    becomes_zero = may_be_nan and source.kind == "f" and target.kind != "f"
    return hull((low, high), (0, 0)) if becomes_zero else (low, high)


def of_reduction(function: str, dtype: DType, span: Span, counts: Span) -> Span | None:
    """For `counts` elements that are each within `span`."""
    if function == "add":
        sums = of_product(span, counts)
        return _widened(sums, dtype, counts[1]) if dtype.kind == "f" else sums
    if function == "mul":
        return None
    start = identity(function, dtype) + 0
    return span if counts[0] else hull(span, (start, start))


def _of_integers(name: str, spans: tuple[Span, ...]) -> Span | None:
    match name, [(int(low), int(high)) for low, high in spans]:
        case "add", [(a, b), (c, d)]:
            return a + c, b + d
        case "sub", [(a, b), (c, d)]:
            return a - d, b - c
        case "mul", [x, y]:
            return of_product(x, y)
        case "div", [x, y] if y[0] > 0:
            corners = [a // b if a >= 0 else -(-a // b) for a in x for b in y]
            return min(corners), max(corners)
        case "div", [(low, high), (least, _)]:
            return (min(low, 0), max(high, 0)) if least == 0 else (min(low, -high), max(high, -low))
        case "shl", [x, (least, most)] if 0 <= least <= most < 64:
            return of_product(x, (1 << least, 1 << most))
        case "mul_shr", [x, y, (least, _)] if least > 0:
            low, high = map(int, of_product(x, y))
            return min(low, 0) >> least, (max(high, 0) >> least) + 1
        case "mul_add_high", [x, y, _, (least, most)]:
            low, high = map(int, of_product(x, y))
            return (low >> 32) + least, (high >> 32) + 1 + most
        case "mul_mantissa" | "mul_high_word", [x, y]:
            low, high = (int(end) >> 31 + (name == "mul_high_word") for end in of_product(x, y))
            return low, high + 1
        case "scale_down", [(low, high), (_, most), (a, b)] if most < 0:
            return (min(low, 0) >> -most) + a, (max(high, 0) >> -most) + 1 + b
        case "shr" | "shr_round", [(low, high), _]:
            return min(low, 0), max(high, 0)
    return None


def _of_floats(name: str, dtype: DType, spans: tuple[Span, ...]) -> Span | None:
    """Rounding is monotonic, so the extremes are at the corners, rounded as the model rounds."""
    if name in ("sqrt", "log"):
        spans = ((max(spans[0][0], 0), spans[0][1]),)
    if name == "div" and spans[1][0] <= 0 <= spans[1][1]:
        return None
    if name in _ROUNDED_ONCE:
        span = _at_corners(FUNCTIONS[name].evaluate, dtype, spans)
        # Compiled code computes float16 as float32, and rounds only at the end.
        return span and (_widened(span, dtype, 1) if dtype.itemsize == 2 else span)
    if name in _RISING or (name == "pow" and spans[0][0] >= 0):
        span = _at_corners(FUNCTIONS[name].evaluate, dtype, spans)
        return span and _widened(span, dtype, 8)
    return None


def _at_corners(
    function: Callable[..., object], dtype: DType, spans: tuple[Span, ...]
) -> Span | None:
    with np.errstate(all="ignore"):
        operands = np.array(list(itertools.product(*spans)), F64).T.astype(dtype)
        corners = np.asarray(function(*operands)).tolist()
    return None if any(map(math.isnan, corners)) else (min(corners), max(corners))


def _widened(span: Span, dtype: DType, roundings: float) -> Span:
    """Room for the error of this many roundings."""
    growth = math.exp(min(roundings * float(np.finfo(dtype).eps), 100))
    low, high = span
    return min(low * growth, low / growth), max(high * growth, high / growth)
