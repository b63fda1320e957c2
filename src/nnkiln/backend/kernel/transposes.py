"""Transposes in registers, between the rows of a tile and memory in which they are neighbours.

A block of four rows by four lanes takes four loads or stores and two rounds of zips, in place of
sixteen accesses of one element. A wider vector does several such blocks at once.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.backend.kernel.builder import Builder
from nnkiln.backend.kernel.nodes import Const, Expr, Intrinsic
from nnkiln.backend.kernel.types import Builtin


def transposed(code: Builder, vectors: Sequence[Expr]) -> list[Expr]:
    """Lane `j` of each quad of result `i` is lane `i` of that quad of `vectors[j]`."""
    for _ in range(2):
        vectors = [
            code.let("v", Intrinsic(a.type, name, (a, b)))
            for a, b in zip(vectors[:2], vectors[2:], strict=True)
            for name in ("zip_low", "zip_high")
        ]
    return list(vectors)


def interleaved(vectors: Sequence[Expr]) -> list[Expr]:
    """The lanes of two or three vectors in turn, cut into as many vectors again."""
    name, parts = f"interleave{len(vectors)}", range(len(vectors))
    return [Intrinsic(vectors[0].type, name, (*vectors, Const(Builtin.INT, at))) for at in parts]
