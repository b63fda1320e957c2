"""C as text: types, numbers, names, comments, and a writer for function bodies."""

from __future__ import annotations

import math
import re
from collections import ChainMap, Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from nnkiln.ir.types import BOOL, DTYPES, F16, F32, F64, DType

C_TYPES: dict[DType, str] = {dtype: f"{dtype.name}_t" for dtype in DTYPES} | {
    BOOL: "uint8_t",
    F16: "uint16_t",
    F32: "float",
    F64: "double",
}


def comment(text: str) -> str:
    """A one-line comment that stays a comment, whatever the text."""
    plain = text.encode("unicode_escape").decode("ascii")
    # Break up what would end the comment, seem to start another, or form a trigraph.
    return "/* " + re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", r" \g<0>", plain) + " */"


def identifier(text: str) -> str:
    """Letters, digits and single underscores. It needs a prefix to be safe, and is not unique."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:48].rstrip("_")


def declaration(c_type: str, name: str) -> str:
    return c_type + name if c_type.endswith("*") else f"{c_type} {name}"


def words_in(code: str) -> dict[str, None]:
    """The identifiers outside comments, in order."""
    return dict.fromkeys(re.findall(r"\b[A-Za-z_]\w*", re.sub(r"/\*.*?\*/", "", code)))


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


def bare(expression: str) -> str:
    """The expression without parentheses around the whole of it."""
    depth = 0
    for at, character in enumerate(expression):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return expression[1:-1] if 0 < at == len(expression) - 1 else expression
    return expression


class Writer:
    """The statements of one function. It names values, and knows them while in scope."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._named: ChainMap[str, str] = ChainMap()
        self._counts: Counter[str] = Counter()
        self._constants: dict[int, str] = {}
        """The lines that name a constant."""

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self._named.maps) + text)

    def fresh(self, stem: str) -> str:
        """A name that nothing in scope has."""
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem] - 1}"

    def let(self, c_type: str, stem: str, expression: str) -> str:
        """The name of a constant with this value; one that is in scope already, if there is one."""
        key = f"{c_type} {expression}"
        if key not in self._named:
            name = self._named[key] = self._constants[len(self.lines)] = self.fresh(stem)
            declared = f"{c_type}{name}" if c_type.endswith("*") else f"const {c_type} {name}"
            self.line(f"{declared} = {bare(expression)};")
        return self._named[key]

    def drop_unused(self) -> None:
        """Remove the constants that were named ahead of a use which never came."""
        read: set[str] = set()
        for at in reversed(range(len(self.lines))):
            name = self._constants.pop(at, "")
            if name and name not in read:
                del self.lines[at]
            else:
                read.update(re.findall(r"\w+", self.lines[at]))
                read.discard(name)

    def forget(self) -> None:
        """Drop what this block has named, since what it was computed from is about to change."""
        self._named.maps[0].clear()

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        counts, self._named = self._counts.copy(), self._named.new_child()
        yield
        self._counts, self._named = counts, self._named.parents
        self.line("}")
