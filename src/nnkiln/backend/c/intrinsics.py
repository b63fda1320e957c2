"""How each scalar function and conversion is written in C, for one element and for a vector."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnkiln.backend.c import helpers
from nnkiln.backend.c.syntax import C_TYPES, bare, number
from nnkiln.ir.elements import Apply, Element, Load, Number
from nnkiln.ir.types import BOOL, F16, F32, I8, I16, I32, U8, U16, DType, limits, short_name
from nnkiln.targets import Target

LANE_TYPES: dict[DType, str] = {F32: "f32", F16: "f32", BOOL: "bool"} | dict.fromkeys(
    (I32, I16, U16, I8, U8), "i32"
)
"""The types that vectors can hold, and the kind of lane that holds each."""

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_TESTS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_LOGICAL = {"and": "&&", "min": "&&", "or": "||", "max": "||"}
_FLOAT_HELPERS = ("min", "max", "least", "greatest", "sigmoid", "is_nan")
_LIBM_NAMES = {"abs": "fabs", "rem": "fmod", "exp_nonpositive": "exp"}
_CANNOT_OVERFLOW = ("min", "max", "and", "or", "xor", "select", "shr", *_TESTS)


def call(function: str, *args: str) -> str:
    return f"{function}({', '.join(map(bare, args))})"


def simplified(element: Apply) -> tuple[str, tuple[Element, ...]]:
    """The function and operands to emit, where a number among them allows a cheaper helper."""
    function, args = element.function, element.args
    if function in ("min", "max") and element.dtype.kind == "f":
        for a, b in (args, args[::-1]):
            if isinstance(a, Number) and a.value == a.value:
                return ("least" if function == "min" else "greatest"), (a, b)
    if function == "ne" and args[0].dtype.kind == "f" and _is_same(*args):
        return "is_nan", args[:1]
    if function == "mul_shr" and isinstance(args[2], Number) and args[2].value == 31:
        return "mul_shr31", args[:2]
    return function, args


def _is_same(a: Element, b: Element) -> bool:
    if isinstance(a, Load) and isinstance(b, Load):
        return (a.buffer, a.address) == (b.buffer, b.address)
    return a is b


def scalar(function: str, source: DType, result: DType, args: Sequence[str]) -> str:
    """`source` is the type of the last operand."""
    if function == "cast":
        return _scalar_cast(source, result, args[0])
    if function == "nearest":
        return f"((int32_t){call('lrintf', *args)})"
    if function == "fma":
        return "({} * {} + {})".format(*args)
    if function == "select":
        return "({} ? {} : {})".format(*args)
    if source == BOOL and function in _LOGICAL:
        return f"({args[0]} {_LOGICAL[function]} {args[1]})"
    if source == BOOL:
        return (
            f"(!{args[0]})"
            if function == "not"
            else call(f"u8_{function}".replace("xor", "ne"), *args)
        )
    if function in _BITWISE:
        return f"({args[0]} {_BITWISE[function]} {args[1]})"
    if source.kind != "f" or function in _FLOAT_HELPERS:
        return call(f"{short_name(source)}_{function}", *args)
    if operator := (_OPERATORS | _TESTS).get(function):
        return f"({args[0]} {operator} {args[1]})"
    return f"(-{args[0]})" if function == "neg" else call(libm_name(function, source), *args)


def libm_name(function: str, dtype: DType) -> str:
    return _LIBM_NAMES.get(function, function) + ("f" if dtype == F32 else "")


def _scalar_cast(source: DType, result: DType, x: str) -> str:
    if source == F16:
        source, x = F32, call("f32_from_f16", x)
    if source == result:
        return x
    if result == BOOL:
        return f"({x} != 0)"
    if result == F16 or (source.kind == "f" and result.kind != "f"):
        return call(f"{short_name(result)}_from_f64", f"(double){x}")
    return f"(({C_TYPES[result]}){x})"


def has_vector_form(element: Apply, target: Target) -> bool:
    if any(part.dtype not in LANE_TYPES for part in (element, *element.args)):
        return False
    source = element.args[-1].dtype
    if F16 in (source, element.dtype):
        return element.function == "cast"
    if element.function in ("cast", "bitcast") or source == F32:
        return True
    return helpers.has(target, _vector_name(element.function, source, target.lanes))


def _vector_name(function: str, source: DType, lanes: int) -> str:
    if source == BOOL:
        function = {"min": "and", "max": "or", "ne": "xor"}.get(function, function)
    return f"{LANE_TYPES[source]}x{lanes}_{function}"


def vector(function: str, element: Apply, args: Sequence[str], lanes: int, target: Target) -> str:
    """`function` of the vectors `args`, for an element that `has_vector_form`."""
    source = element.args[-1].dtype
    if function in ("cast", "bitcast"):
        return _vector_cast(element, args[0], lanes)
    name = _vector_name(function, I32 if function == "nearest" else source, lanes)
    if not helpers.has(target, name):
        each = "each" if len(args) == 1 else "each2"
        return call(f"f32x{lanes}_{each}", libm_name(function, source), *args)
    return _wrapped(call(name, *args), element, lanes)


def _vector_cast(element: Apply, x: str, lanes: int) -> str:
    (operand,), result = element.args, element.dtype
    source, target = LANE_TYPES[operand.dtype], LANE_TYPES[result]
    if element.function == "bitcast" and source != target:
        return call(f"{target}x{lanes}_from_bits", x)
    if source == "bool":
        source, x = "i32", call(f"i32x{lanes}_from_bool", x)
    if (source, target) == ("f32", "bool"):
        return call(f"f32x{lanes}_ne", x, f"f32x{lanes}_splat(0.0f)")
    if (source, target) == ("f32", "i32") and result != I32:
        return call(f"i32x{lanes}_saturate", x, *(number(end, F32) for end in limits(result)))
    if source != target:
        x = call(f"{target}x{lanes}_from_{source}", x)
    return call(f"f32x{lanes}_round_f16", x) if result == F16 else _wrapped(x, element, lanes)


def _wrapped(x: str, element: Apply, lanes: int) -> str:
    """A narrow integer has to stay within its type, although its lane is wider."""
    dtype = element.dtype
    if dtype.kind not in "iu" or dtype == I32 or element.function in _CANNOT_OVERFLOW:
        return x
    if _range_without_wrapping(element):
        return x
    return call(f"i32x{lanes}_wrap", x, str(limits(dtype)[0]), str(dtype.itemsize * 8))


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
