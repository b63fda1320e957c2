"""The static helpers that kernels call, instantiated from `scalar.h` and `vector.h` on demand."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import resources

from nnkiln.backend.c.syntax import C_TYPES, words_in
from nnkiln.ir.types import DTYPES, I8, I16, U8, U16, DType, short_name
from nnkiln.targets import Target, Vector

_FAMILIES = {
    "FLOAT": [dtype for dtype in DTYPES if dtype.kind == "f" and dtype.itemsize > 2],
    "SIGNED": [dtype for dtype in DTYPES if dtype.kind == "i"],
    "UNSIGNED": [dtype for dtype in DTYPES if dtype.kind == "u"],
    "INTEGER": [dtype for dtype in DTYPES if dtype.kind in "iu"],
    "NARROW": [I8, U8, I16, U16],
    "ANY": list(DTYPES),
}
_FUNCTION = re.compile(
    r"^(?P<comment>/\* [^-\n][^\n]*\*/\n)?(?P<signature>\w+ (?P<name>\w+)\([^\n]*\))"
    r"(?:;|\n\{\n(?P<body>.*?)\n\})$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class _Helper:
    comment: str
    signature: str
    body: str | None

    def __str__(self) -> str:
        assert self.body is not None
        if "\n" in self.body:
            return f"{self.comment}NK_INLINE {self.signature}\n{{\n{self.body}\n}}"
        return f"{self.comment}NK_INLINE {self.signature} {{ {self.body.strip()} }}"


def has(target: Target, name: str) -> bool:
    return name in _definitions(target)


def needed_by(code: str, target: Target) -> str:
    """The types and helpers that `code` mentions, and those that they do, in a valid order."""
    definitions = _definitions(target)
    used: dict[str, str] = {}
    seen = set()

    def visit(text: str) -> None:
        for word in words_in(text):
            if word in definitions and word not in seen:
                seen.add(word)
                visit(definitions[word])
                used[word] = definitions[word]

    visit(code)
    texts = sorted(used.values(), key=lambda text: not text.startswith("typedef"))
    spaced = "\n".join(f"\n{text}\n" if "\n" in text else text for text in texts)
    return re.sub(r"\n{3,}", "\n\n", spaced).strip()


@cache
def _definitions(target: Target) -> dict[str, str]:
    return {
        _for_lanes(name, vector.lanes): _for_lanes(text, vector.lanes)
        for vector in target.isa.vectors
        for name, text in _vector_definitions(vector)
    }


def _vector_definitions(vector: Vector) -> Iterator[tuple[str, str]]:
    for name, c_type in vector.types.items():
        yield name, f"typedef {c_type} {name};"
    for name, helper in _helpers("vector.h" if vector.lanes > 1 else "scalar.h"):
        body = vector.intrinsics.get(name)
        if body is not None:
            if ";" not in body:
                body = f"{body};" if helper.signature.startswith("void") else f"return {body};"
            lines = (line.strip() for line in body.splitlines())
            body = "\n".join(line if line.startswith("#") else f"    {line}" for line in lines)
            yield name, str(_Helper(helper.comment, helper.signature, body))
        elif helper.body is not None:
            yield name, str(helper)


def _for_lanes(text: str, lanes: int) -> str:
    def each(match: re.Match[str]) -> str:
        return (", " if len(match[1]) < 16 else ",\n        ").join(
            match[1].replace("LANE", str(lane)) for lane in range(lanes)
        )

    text = re.sub(r"(?<=[2l])xN", f"x{lanes}", text).replace("LANES", str(lanes))
    return re.sub(r"EACH\((.*)\)(?=})", each, text)


@cache
def _helpers(file: str) -> list[tuple[str, _Helper]]:
    source = resources.files(__name__).joinpath(file).read_text("utf-8")
    helpers = []
    for match in _FUNCTION.finditer(source):
        family = next((word for word in match["name"].split("_") if word in _FAMILIES), None)
        texts = (
            [_for_type(match[0], family, t) for t in _FAMILIES[family]] if family else [match[0]]
        )
        for found in filter(None, map(_FUNCTION.match, texts)):
            helper = _Helper(found["comment"] or "", found["signature"], found["body"])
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
