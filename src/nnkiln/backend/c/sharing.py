"""Merges kernels that differ only in their numbers, for targets where code has to be small.

The merged kernel reads those numbers from a table, and each original becomes a call of it. The
numbers of a fold's own loops stay literals: in registers they would push the tile out.
"""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from nnkiln.backend.c.expressions import INNER
from nnkiln.backend.plan.kernels import Kernel

_NUMBER = re.compile(r"(?<![\w.])(?<!\de[-+])(\d{1,9})(?![\w.])")
"""One that fits an int32, and is no part of a float or a name."""
_NEEDS_LITERALS = re.compile(rf"\b{INNER}\d+\b|\w \w+\[\d+\]")
"""A line that counts along a fold, or declares an array."""


def shared(kernels: Iterable[Kernel]) -> Iterator[str]:
    """C functions that define the names of all the kernels."""
    alike: defaultdict[object, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        alike[tuple(kernel.declarations), tuple(_pieces(kernel)[::2])].append(kernel)
    for group in alike.values():
        yield from _merged(group) if len(group) > 1 else map(str, group)


def _pieces(kernel: Kernel) -> list[str]:
    """The body as text and numbers in turn, with text at both ends."""
    pieces = [""]
    for line in kernel.body:
        first, *rest = [line] if _NEEDS_LITERALS.search(line) else _NUMBER.split(line)
        pieces[-1] += f"\n{first}"
        pieces += rest
    return pieces


def _merged(group: list[Kernel]) -> Iterator[str]:
    # The place in the table of each number that differs, by its values in the kernels.
    columns: dict[tuple[str, ...], int] = {}
    body = "".join(
        f"table[{columns.setdefault(values, len(columns))}]" if len(set(values)) > 1 else values[0]
        for values in zip(*map(_pieces, group), strict=True)
    )
    first = group[0]
    name, table = f"like_{first.name}", ["const int32_t *NK_RESTRICT table"] * bool(columns)
    declarations = first.declarations + table
    yield str(Kernel(name, first.parameters, declarations, body.split("\n")[1:], first.shares))

    arguments = ", ".join(declaration.split()[-1] for declaration in declarations)
    for number, kernel in enumerate(group):
        values = ", ".join(column[number] for column in columns)
        lines = [f"    static const int32_t table[] = {{{values}}};"] * bool(columns)
        call = dataclasses.replace(kernel, body=[*lines, f"    {name}({arguments});"])
        yield str(call).replace("NK_KERNEL void", "NK_INLINE void")
