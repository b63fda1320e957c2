"""Reads the `.h` files beside it, and instantiates their helpers for an instruction set.

This is the only C that nnkiln reads. It is written by hand, in a fixed layout.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources

from nnkiln.backend.c.syntax import C_TYPES
from nnkiln.ir.types import DTYPES, I8, I16, U8, U16, DType, short_name
from nnkiln.targets import InstructionSet, Vector

IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")
_OPERATION = re.compile(r"\w+(?=\()|(?<= )[-+*/%&|^<>?=!]*[-+*/%&|^<>?]=?(?= )|==|!=|\\n")
_FAMILIES = {
    "FLOAT": [dtype for dtype in DTYPES if dtype.kind == "f" and dtype.itemsize > 2],
    "SIGNED": [dtype for dtype in DTYPES if dtype.kind == "i"],
    "UNSIGNED": [dtype for dtype in DTYPES if dtype.kind == "u"],
    "INTEGER": [dtype for dtype in DTYPES if dtype.kind in "iu"],
    "NARROW": [I8, U8, I16, U16],
    "ANY": list(DTYPES),
}
_SHARED = "moves.h"
"""Its helpers are never inlined."""
_FUNCTION = re.compile(
    r"^(?P<comment>/\* [^-\n][^\n]*\*/\n)?(?P<signature>\w+ (?P<name>\w+)\([^\n]*\))"
    r"(?:;|\n\{\n(?P<body>.*?)\n\})$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Definition:
    name: str
    text: str | None
    """None for a primitive that the instruction set does not have."""
    is_type: bool = False

    @cached_property
    def words(self) -> tuple[str, ...]:
        """The identifiers that it refers to, which are its dependencies if they name helpers."""
        found = IDENTIFIER.findall(re.sub(r"/\*.*?\*/", "", self.text or ""))
        return tuple(word for word in dict.fromkeys(found) if word != self.name)

    @cached_property
    def operations(self) -> Counter[str]:
        """The operators, calls and lines of assembly in its body, without any `#else` branch."""
        body = (self.text or "").partition("\n{\n")[2]
        return Counter(_OPERATION.findall(re.sub(r"(?s)#if.*?\n|#else.*?#endif", "", body)))


@dataclass(frozen=True)
class _Helper:
    comment: str
    signature: str
    body: str | None
    linkage: str

    def text(self, intrinsic: str | None) -> str | None:
        """With the instruction set's own body, if it has one: statements or one expression."""
        body = self.body
        if intrinsic is not None:
            if ";" not in intrinsic:
                intrinsic = f"{'' if self.signature.startswith('void') else 'return '}{intrinsic};"
            lines = (line.strip() for line in intrinsic.splitlines())
            body = "\n".join(line if line.startswith("#") else f"    {line}" for line in lines)
        return body and f"{self.comment}{self.linkage} {self.signature}\n{{\n{body}\n}}"


@cache
def library(isa: InstructionSet) -> dict[str, Definition]:
    return {found.name: found for vector in isa.vectors[::-1] for found in _definitions(vector)}


def _definitions(vector: Vector) -> Iterator[Definition]:
    lanes = vector.lanes
    for name, c_type in vector.types.items():
        yield Definition(
            _for_lanes(name, lanes), _for_lanes(f"typedef {c_type} {name};", lanes), True
        )
    files = ("vector.h", "vector_math.h") if lanes > 1 else ("scalar.h", "routines.h", _SHARED)
    for name, helper in itertools.chain(*map(_helpers, files)):
        text = helper.text(vector.intrinsics.get(name))
        yield Definition(_for_lanes(name, lanes), text and _for_lanes(text, lanes))


def _for_lanes(text: str, lanes: int) -> str:
    """Fills in `xN` and `LANES`, and repeats `EACH(a[LANE])` as `a[0], a[1]` and so on."""

    def each(match: re.Match[str]) -> str:
        return ", ".join(match[1].replace("LANE", str(lane)) for lane in range(lanes))

    text = re.sub(r"(?<=[2l])xN", f"x{lanes}", text).replace("LANES", str(lanes))
    return re.sub(r"EACH\((.*?)\)(?=})", each, text)


@cache
def _helpers(file: str) -> list[tuple[str, _Helper]]:
    """A helper whose name has a family, such as `FLOAT_min`, is repeated for each of its types."""
    source = resources.files(__package__).joinpath(file).read_text("utf-8")
    helpers, linkage = [], "NK_SHARED" if file == _SHARED else "NK_INLINE"
    for match in _FUNCTION.finditer(source):
        family = next((word for word in match["name"].split("_") if word in _FAMILIES), None)
        texts = (
            [_for_type(match[0], family, t) for t in _FAMILIES[family]] if family else [match[0]]
        )
        for found in filter(None, map(_FUNCTION.match, texts)):
            helper = _Helper(found["comment"] or "", found["signature"], found["body"], linkage)
            helpers.append((found["name"], helper))
    return helpers


def _for_type(text: str, family: str, dtype: DType) -> str:
    bits = dtype.itemsize * 8
    limit = f"{'U' if dtype.kind == 'u' else ''}INT{bits}"
    for suffix, spelled in {
        "_t": C_TYPES[dtype],
        "_wrap": f"uint{max(bits, 32)}_t",
        "_BITS": str(bits),
        "_MIN": "0" if dtype.kind == "u" else f"{limit}_MIN",
        "_MAX": f"{limit}_MAX",
    }.items():
        text = re.sub(rf"\b{family}{suffix}\b", spelled, text)
    return text.replace(family, short_name(dtype))
