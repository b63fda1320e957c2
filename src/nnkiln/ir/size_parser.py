"""Reads the formulas with which exporters name an axis: `past + seq`, `2*n`, `floor(n/2)`, `64`.

They are Python expressions, as SymPy prints them. `/` is exact, so each part is computed as a
fraction. A result that is not whole is rounded down.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from functools import lru_cache, reduce

from nnkiln.ir import sizes
from nnkiln.ir.ratios import Ratio
from nnkiln.ir.sizes import Size

_PLAUSIBLE = re.compile(r"[\w +\-*/%(),]{1,256}")
_MAX_EXPONENT = 4


class _UnreadableError(Exception):
    """The text is not a formula of the given sizes."""


def names_in(text: str) -> list[str]:
    """The names of sizes that a formula reads; none if `text` is not an expression."""
    nodes = list(ast.walk(tree)) if (tree := _parsed(text)) else []
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = (node.id for node in nodes if isinstance(node, ast.Name) and node not in functions)
    return list(dict.fromkeys(names))


def evaluate(text: str, known: Mapping[str, Size]) -> Size | None:
    """The size that `text` stands for, or None if it is not a formula of the `known` sizes."""
    try:
        return _value(_parsed(text), known).floor()
    except (_UnreadableError, ZeroDivisionError):
        return None


@lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr | None:
    try:
        return ast.parse(text.strip(), mode="eval").body if _PLAUSIBLE.fullmatch(text) else None
    except SyntaxError:
        return None


def _value(node: ast.expr | None, known: Mapping[str, Size]) -> Ratio:
    match node:
        case ast.Constant(int(number)) if not isinstance(number, bool):
            return Ratio(number)
        case ast.Name(name) if name in known:
            return Ratio(known[name])
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, known)
        case ast.BinOp(ast.Name() as base, ast.Pow(), ast.Constant(int(n))) if n <= _MAX_EXPONENT:
            return Ratio(sizes.product([_value(base, known).floor()] * n))
        case ast.BinOp(left, operator, right):
            return _call(type(operator).__name__, [_value(left, known), _value(right, known)])
        case ast.Call(ast.Name(function), arguments, []):
            return _call(function, [_value(argument, known) for argument in arguments])
    raise _UnreadableError


def _call(function: str, arguments: list[Ratio]) -> Ratio:
    """Operators by the names of their `ast` classes, and the functions of SymPy and PyTorch."""
    match function, arguments:
        case "Add", [a, b]:
            return a + b
        case "Sub", [a, b]:
            return a - b
        case "Mult", [a, b]:
            return a * b
        case "Div" | "IntTrueDiv", [a, b]:
            return a / b
        case "FloorDiv" | "CleanDiv", [a, b]:
            return Ratio((a / b).floor())
        case "Mod" | "PythonMod", [a, b]:
            return a - Ratio((a / b).floor()) * b
        case "floor" | "FloorToInt" | "TruncToInt", [x]:
            return Ratio(x.floor())
        case "ceiling" | "ceil" | "CeilToInt", [x]:
            return Ratio(x.ceil())
        case "Min" | "min" | "Max" | "max", [_, *_]:
            return reduce(Ratio.minimum if function.lower() == "min" else Ratio.maximum, arguments)
    raise _UnreadableError
