"""Sizes as C expressions, for the code that calls a model. They need `templates/size_macros.h`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from nnkiln.ir.size_solver import Solution
from nnkiln.ir.sizes import Atom, Minimum, Quotient, Size, Symbol, text


def in_c(size: Size, names: Mapping[Symbol, str]) -> str:
    """`names` has a variable for each symbol."""
    return text(size, partial(_atom_in_c, names))


def solved_in_c(solution: Solution, length: str, names: Mapping[Symbol, str]) -> str:
    """The value of the solution's symbol, where `length` is the C for the length of its axis."""
    if solution.offset != 0:
        length = f"({length} - ({in_c(solution.offset, names)}))"
    return length if solution.factor == 1 else f"{length} / {solution.factor}"


def _atom_in_c(names: Mapping[Symbol, str], atom: Atom) -> str:
    if isinstance(atom, Quotient):
        return f"NK_SIZE_DIV({in_c(atom.numerator, names)}, {in_c(atom.denominator, names)})"
    if isinstance(atom, Minimum):
        return f"NK_SIZE_MIN({in_c(atom.a, names)}, {in_c(atom.b, names)})"
    assert isinstance(atom, Symbol)
    return f"(int64_t){names[atom]}"
