"""The smallest pieces of C: types, numbers, comments, operators and line breaks."""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnkiln.ir.types import BOOL, DTYPES, F16, F32, F64, DType

MAX_LINE_LENGTH = 120

C_TYPES: dict[DType, str] = {dtype: f"{dtype.name}_t" for dtype in DTYPES} | {
    BOOL: "uint8_t",
    F16: "uint16_t",
    F32: "float",
    F64: "double",
}

_LAYOUT_TOKEN = re.compile(
    r'"(?:\\.|[^"\\])*"|[(){}\[\]]|(?<=[,;]) |(?<= =) | (?=(?:[-+*/?:]|&&|\|\|) )'
)
"""A string literal, a bracket, or a space at which a line may break."""


def comment(text: str) -> str:
    """A one-line comment that stays a comment, whatever the text."""
    plain = text.encode("unicode_escape").decode("ascii")
    # Break up what would end the comment, seem to start another, or form a trigraph.
    return "/* " + re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", r" \g<0>", plain) + " */"


def declaration(c_type: str, name: str) -> str:
    return c_type + name if c_type.endswith("*") else f"{c_type} {name}"


def number(value: float, dtype: DType) -> str:
    if dtype == F16:
        return f"0x{int(np.float16(value).view(np.uint16)):04X}"
    if dtype.kind == "f":
        if not math.isfinite(value):
            spelled = "NK_NAN" if math.isnan(value) else f"{'-' * (value < 0)}NK_INFINITY"
            return spelled if dtype == F32 else f"(double){spelled}"
        return f"{np.float32(value)!s}f" if dtype == F32 else repr(float(value))
    bits = dtype.itemsize * 8
    if bits >= 32 and value == -(2 ** (bits - 1)):
        return f"INT{bits}_MIN"
    return f"{int(value)}{'u' if dtype.kind == 'u' and bits >= 32 else ''}"


class Precedence(enum.IntEnum):
    """Coarser than C's own, which gives parentheses wherever `-Wall` or a reader wants them."""

    LOOSE = enum.auto()
    COMPARISON = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    UNARY = enum.auto()
    PRIMARY = enum.auto()


class Text(NamedTuple):
    """A printed expression, and the precedence of its outermost operator."""

    text: str
    precedence: Precedence = Precedence.PRIMARY

    def at(self, precedence: Precedence) -> str:
        """As an operand that has to bind at least so tightly."""
        return self.text if self.precedence >= precedence else f"({self.text})"


_BINARY = {
    **dict.fromkeys("*/", (Precedence.PRODUCT, Precedence.PRODUCT, Precedence.UNARY)),
    **dict.fromkeys("+-", (Precedence.SUM, Precedence.SUM, Precedence.PRODUCT)),
    **dict.fromkeys(("==", "!=", "<", "<="), (Precedence.COMPARISON, *[Precedence.SUM] * 2)),
    **dict.fromkeys("&|^", (Precedence.LOOSE, *[Precedence.UNARY] * 2)),
    **dict.fromkeys(("&&", "||"), (Precedence.LOOSE, *[Precedence.COMPARISON] * 2)),
}
"""The precedence of each operator, and the least that its left and right operands need."""


def binary(operator: str, a: Text, b: Text) -> Text:
    own, left, right = _BINARY[operator]
    return Text(f"{a.at(left)} {operator} {b.at(right)}", own)


def unary(operator: str, operand: Text) -> Text:
    """The operator may be a cast, such as `(float)`. Two minus signs must not meet."""
    needed = Precedence.PRIMARY if operator == "-" else Precedence.UNARY
    return Text(operator + operand.at(needed), Precedence.UNARY)


def call(function: str, *args: Text) -> Text:
    return Text(f"{function}({', '.join(arg.text for arg in args)})")


def wrapped(line: str) -> list[str]:
    """Breaks a long line of code, where it can within the fewest brackets, and aligns the rest."""
    if len(line) <= MAX_LINE_LENGTH or line.startswith(("#", "/*")):
        return [line]
    aligned, hanging = (list(_broken(line, limit)) for limit in (MAX_LINE_LENGTH // 2, 0))
    is_as_short = len(aligned) <= len(hanging) and max(map(len, aligned)) <= MAX_LINE_LENGTH
    return aligned if is_as_short else hanging


def _broken(line: str, max_alignment: int) -> Iterator[str]:
    """Each continuation starts under its open bracket, or one level in if that is too far."""
    hanging = len(line) - len(line.lstrip()) + 4
    start, indent, columns = 0, 0, list[int]()
    while indent + len(line) - start > MAX_LINE_LENGTH:
        # Each break is ranked by filling half the line, then by its depth, then by its position.
        breaks: list[tuple[int, int, int, list[int]]] = []
        for token in _LAYOUT_TOKEN.finditer(line, start):
            column = indent + token.start() - start
            if column >= MAX_LINE_LENGTH and breaks:
                break
            if token[0] == " ":
                breaks.append((column > MAX_LINE_LENGTH // 2, -len(columns), token.end(), columns))
            elif token[0] in "({[":
                columns = [*columns, column + 1]
                breaks.append((-1, 0, token.end(), columns))  # the last resort
            elif token[0] in ")}]":
                columns = columns[:-1]
        if not breaks:
            break
        *_, end, columns = max(breaks)
        yield " " * indent + line[start:end].rstrip()
        is_aligned = columns and columns[-1] <= max_alignment
        start, indent = end, columns[-1] if is_aligned else hanging
    yield " " * indent + line[start:]
