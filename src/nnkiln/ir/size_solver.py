"""Solves for a model's dynamic sizes, given the shapes of its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnkiln.ir.sizes import Formula, Size, Symbol, fixed, stride, substitute


@dataclass(frozen=True)
class Solution:
    """Axis `axis` of input number `input` has the length `factor * symbol + offset`."""

    symbol: Symbol
    input: int
    axis: int
    factor: int
    offset: Size
    """A formula of the symbols that earlier solutions define."""

    def value(self, shapes: Sequence[Sequence[int]], earlier: Mapping[Symbol, int]) -> int:
        """The symbol's value for inputs of these shapes, rounded down if none fits exactly."""
        offset = fixed(substitute(self.offset, earlier))
        return (shapes[self.input][self.axis] - offset) // self.factor


def solve(shapes: Sequence[Sequence[Size]]) -> list[Solution]:
    """Solve for each symbol that is a whole axis, or the only unknown of an axis linear in it."""
    axes = [
        (number, axis, size)
        for number, shape in enumerate(shapes)
        for axis, size in enumerate(shape)
        if isinstance(size, Formula)
    ]
    axes.sort(key=lambda entry: entry[2] != entry[2].atoms[0].size)  # whole axes first
    solved: dict[Symbol, Solution] = {}
    count = -1
    while count < len(solved):
        count = len(solved)
        for number, axis, size in axes:
            match list(size.symbols - solved.keys()):
                case [symbol] if isinstance(factor := stride(size, symbol), int):
                    offset = size - factor * symbol.size
                    solved[symbol] = Solution(symbol, number, axis, factor, offset)
    return list(solved.values())
