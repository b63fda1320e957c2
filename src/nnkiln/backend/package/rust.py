"""The filters with which templates write Rust."""

from __future__ import annotations

import re
from collections.abc import Mapping

from nnkiln.ir.sizes import Atom, Minimum, Quotient, Size, Symbol, text
from nnkiln.ir.types import BOOL, F16, DType, short_name


def element_type(dtype: DType) -> str:
    """As in C, a boolean is a byte, and a float16 is its bits."""
    return {BOOL: "u8", F16: "u16"}.get(dtype, short_name(dtype))


def string(value: str) -> str:
    """A literal of any text. U+FFFD stands for bytes that are not UTF-8."""
    valid = re.sub("[\ud800-\udfff]", "\ufffd", value)
    escaped = re.sub(r'[^ -~]|["\\]', lambda found: f"\\u{{{ord(found[0]):x}}}", valid)
    return f'"{escaped}"'


def size(formula: Size, names: Mapping[Symbol, str]) -> str:
    """An expression of the type `i64`, as are the variables in `names`."""

    def spelled(atom: Atom) -> str:
        if isinstance(atom, Quotient):
            return f"size_div({size(atom.numerator, names)}, {size(atom.denominator, names)})"
        if isinstance(atom, Minimum):
            return f"i64::min({size(atom.a, names)}, {size(atom.b, names)})"
        assert isinstance(atom, Symbol)
        return names[atom]

    return text(formula, spelled)
