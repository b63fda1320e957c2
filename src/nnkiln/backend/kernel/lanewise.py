"""Scalar functions and conversions on vectors, whose lanes may be wider than their elements."""

from __future__ import annotations

import math

from nnkiln.backend.kernel.nodes import Const, Expr, Intrinsic, Op, cast
from nnkiln.backend.kernel.types import VectorType
from nnkiln.backend.plan.lanes import LANE_TYPES
from nnkiln.ir.elements import Apply, Element, Load, Number
from nnkiln.ir.types import BOOL, F16, F32, I8, I16, I32, U8, U16, limits, short_name

_CANNOT_OVERFLOW = ("min", "max", "and", "or", "xor", "select", "shr", "round_bf16")
_BY_LIMITS = {limits(dtype): dtype for dtype in (I8, U8, I16, U16)}


def simplified(element: Apply) -> tuple[str, tuple[Element, ...]]:
    """The function and operands to compute, where the operands allow a cheaper or safer helper."""
    function, args = element.function, element.args
    if function in ("min", "max") and element.dtype.kind == "f":
        for a, b in (args, args[::-1]):
            # These are one instruction each, and pass on a NaN only from their second operand.
            if isinstance(a, Number) and not math.isnan(a.value):
                return ("least" if function == "min" else "greatest"), (a, b)
    if function == "ne" and args[0].dtype.kind == "f" and _is_same(*args):
        return "is_nan", args[:1]
    if function == "mul_shr" and isinstance(args[2], Number) and args[2].value == 31:
        return "mul_shr31", args[:2]
    return function, args


def saturation(element: Apply) -> tuple[str, tuple[Element, ...]] | None:
    """A clamp of an int32 to the whole range of a narrow type, which may be one instruction."""
    match element:
        case Apply(dtype, "min", (Apply(_, "max", (x, Number(_, low))), Number(_, high))):
            if dtype == I32 and (narrow := _BY_LIMITS.get((low, high))):
                return f"saturate_{short_name(narrow)}", (x,)
    return None


def _is_same(a: Element, b: Element) -> bool:
    if isinstance(a, Load) and isinstance(b, Load):
        return (a.buffer, a.address) == (b.buffer, b.address)
    return a is b


def applied(function: str, element: Apply, args: tuple[Expr, ...], lanes: int) -> Expr:
    """`function` of the vectors `args`, for an element that has a vector form."""
    if function in ("cast", "bitcast"):
        return _converted(element, args[0], lanes)
    return _wrapped(Op(VectorType(LANE_TYPES[element.dtype], lanes), function, args), element)


def _converted(element: Apply, x: Expr, lanes: int) -> Expr:
    (operand,), result = element.args, element.dtype
    source, type = LANE_TYPES[operand.dtype], VectorType(LANE_TYPES[result], lanes)
    if element.function == "bitcast" and source != type.element:
        return Op(type, "bitcast", (x,))
    if source == BOOL:
        source, x = I32, cast(x, VectorType(I32, lanes))
    if (source, type.element) == (F32, BOOL):
        return Op(type, "ne", (x, Intrinsic(x.type, "splat", (Const(F32, 0.0),))))
    if (source, type.element) == (F32, I32) and result != I32:
        return Intrinsic(type, "saturate", (x, *(Const(F32, end) for end in limits(result))))
    if source != type.element:
        x = cast(x, type)
    return Intrinsic(type, "round_f16", (x,)) if result == F16 else _wrapped(x, element)


def _wrapped(x: Expr, element: Apply) -> Expr:
    """A narrow integer has to wrap around within its type, although its lane is wider."""
    dtype = element.dtype
    if dtype.kind not in "iu" or dtype == I32 or element.function in _CANNOT_OVERFLOW:
        return x
    if _range_without_wrapping(element):
        return x
    low, bits = Const(I32, int(limits(dtype)[0])), Const(I32, dtype.itemsize * 8)
    return Intrinsic(x.type, "wrap", (x, low, bits))


def _range_without_wrapping(element: Element, depth: int = 8) -> tuple[float, float] | None:
    """Bounds on a number, if its operands show that it is within its type."""
    if isinstance(element, Number):
        return element.value, element.value
    if not (depth and isinstance(element, Apply)):
        return None
    spans = [_range_without_wrapping(x, depth - 1) or limits(x.dtype) for x in element.args]
    match element.function, spans:
        case "cast", [(low, high)] if element.args[0].dtype.kind != "f":
            pass
        case "nearest", [(low, high)] if math.isfinite(low - high):
            low, high = round(low), round(high)
        case "add", [(a, b), (c, d)]:
            low, high = a + c, b + d
        case "sub", [(a, b), (c, d)]:
            low, high = a - d, b - c
        case "min", [(a, b), (c, d)]:
            low, high = min(a, c), min(b, d)
        case "max", [(a, b), (c, d)]:
            low, high = max(a, c), max(b, d)
        case _:
            return None
    least, most = limits(element.dtype)
    return (low, high) if least <= low and high <= most else None
