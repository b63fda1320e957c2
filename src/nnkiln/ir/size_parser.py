"""Reads the formulas with which exporters name an axis: `past + seq`, `2*n`, `floor(n/2)`, `64`.

They are Python expressions, as SymPy prints them. `/` is exact, so each part is computed as a
fraction. A result that is not whole is rounded down.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import NamedTuple

from nnkiln.ir import sizes
from nnkiln.ir.sizes import Size

_PLAUSIBLE = re.compile(r"[\w +\-*/%(),]{1,256}")
_MAX_EXPONENT = 4


class _UnreadableError(Exception):
    """The text is not a formula of the given sizes."""


class _Fraction(NamedTuple):
    numerator: Size
    denominator: Size = 1
    """Always positive."""

    @property
    def floor(self) -> Size:
        return self.numerator // self.denominator


def names_in(text: str) -> list[str]:
    """The names of sizes that a formula reads; none if `text` is not an expression."""
    nodes = list(ast.walk(tree)) if (tree := _parsed(text)) else []
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = (node.id for node in nodes if isinstance(node, ast.Name) and node not in functions)
    return list(dict.fromkeys(names))


def evaluate(text: str, known: Mapping[str, Size]) -> Size | None:
    """The size that `text` stands for, or None if it is not a formula of the `known` sizes."""
    try:
        return _value(_parsed(text), known).floor
    except _UnreadableError:
        return None


@lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr | None:
    try:
        return ast.parse(text.strip(), mode="eval").body if _PLAUSIBLE.fullmatch(text) else None
    except SyntaxError:
        return None


def _value(node: ast.expr | None, known: Mapping[str, Size]) -> _Fraction:
    match node:
        case ast.Constant(int(number)) if not isinstance(number, bool):
            return _Fraction(number)
        case ast.Name(name) if name in known:
            return _Fraction(known[name])
        case ast.UnaryOp(ast.USub(), operand):
            return _binary("Sub", _Fraction(0), _value(operand, known))
        case ast.BinOp(ast.Name() as base, ast.Pow(), ast.Constant(int(n))) if n <= _MAX_EXPONENT:
            return _Fraction(sizes.product([_value(base, known).floor] * n))
        case ast.BinOp(left, operator, right):
            return _binary(type(operator).__name__, _value(left, known), _value(right, known))
        case ast.Call(ast.Name(function), arguments, []):
            return _call(function, [_value(argument, known) for argument in arguments])
    raise _UnreadableError


def _binary(operator: str, left: _Fraction, right: _Fraction) -> _Fraction:
    """Fraction arithmetic. `operator` is the name of an `ast` class, such as "Add"."""
    (a, b), (c, d) = left, right
    match operator:
        case "Add":
            return _Fraction(a * d + c * b, b * d)
        case "Sub":
            return _Fraction(a * d - c * b, b * d)
        case "Mult":
            return _Fraction(a * c, b * d)
        case "Div" if sizes.at_most(1, c):
            return _Fraction(a * d, b * c)
        case "FloorDiv":
            return _Fraction(_binary("Div", left, right).floor)
        case "Mod":
            return _binary("Sub", left, _binary("Mult", _binary("FloorDiv", left, right), right))
    raise _UnreadableError


def _call(function: str, arguments: list[_Fraction]) -> _Fraction:
    """SymPy's functions, and those that PyTorch adds to them."""
    match function, arguments:
        case "floor" | "FloorToInt" | "TruncToInt", [x]:
            return _Fraction(x.floor)
        case "ceiling" | "ceil" | "CeilToInt", [x]:
            return _Fraction(sizes.ceil_div(*x))
        case "IntTrueDiv", [a, b]:
            return _binary("Div", a, b)
        case "FloorDiv" | "CleanDiv", [a, b]:
            return _binary("FloorDiv", a, b)
        case "Mod" | "PythonMod", [a, b]:
            return _binary("Mod", a, b)
        case "Min" | "min" | "Max" | "max", [_, *_] if all(x.denominator == 1 for x in arguments):
            extreme = sizes.minimum if function.lower() == "min" else sizes.maximum
            return _Fraction(reduce(extreme, (x.numerator for x in arguments)))
    raise _UnreadableError
