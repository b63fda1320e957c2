"""How a nest runs: which axis fills the lanes, and what tile stays in registers."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nnkiln.backend.plan.loop_nest import Buffer, LoopNest
from nnkiln.ir.elements import Apply, Element, Load, Number, Reduction
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import I16
from nnkiln.targets import Dot, Vector


@dataclass(frozen=True, eq=False)
class Tiling:
    nest: LoopNest
    vector: Vector
    along: Symbol | None
    """The axis that fills the lanes. If the fold has it, the lanes are combined at the end."""
    vectors: int = 1
    across: Symbol | None = None
    rows: int = 1
    """A tile is `rows` points `across` one axis, by `vectors` vectors `along` another."""
    ways: int = 1
    """Separate sums along the fold's last axis, where a small tile would wait on its own."""
    slides: int = 0
    """If the rows read overlapping windows along the fold's last axis, how many taps apart they
    start. That axis is then unrolled, so that each vector is loaded once."""
    dot: Dot | None = None
    cycles: float = 0

    @property
    def columns(self) -> Symbol | None:
        """`along`, unless the fold has it."""
        return None if self.is_horizontal else self.along

    @property
    def is_horizontal(self) -> bool:
        return self.along is not None and self.along not in self.nest.axes


def remainder_rows(runs: int, width: int) -> int:
    """What tall tiles leave of a length that varies goes to tiles of this height; 0 for none."""
    return 4 if width == 1 and runs >= 8 else 0


def cases(reduction: Reduction) -> tuple[Element | None, list[Reduction]]:
    """A test that is the same for all terms, if there is one, and the fold for each outcome."""
    match reduction.term:
        case Apply(_, "select", (test, *terms)) if not test.symbols:
            return test, [replace(reduction, term=term) for term in terms]
    return None, [reduction]


def filtered(reduction: Reduction) -> tuple[Element | None, Reduction]:
    """A test by the fold's own axes that picks the terms of a sum, if any, and the sum of all."""
    match reduction:
        case Reduction(_, "add", axes, Apply(_, "select", (test, term, Number(value=0)))):
            if test.symbols and test.symbols <= set(axes):
                return test, replace(reduction, term=term)
    return None, reduction


def products(reduction: Reduction) -> list[tuple[Element, Element]]:
    """The factors of each product in a term, if the fold is a sum of products."""
    match reduction:
        case Reduction(_, "add", _, Apply(_, "mul", (a, b))):
            return [(a, b)]
        case Reduction(_, "add", _, Apply(_, "add", (rest, Apply(_, "mul", (a, b))))):
            if before := products(replace(reduction, term=rest)):
                return [*before, (a, b)]
    return []


def dot_operands(reduction: Reduction) -> tuple[Load[Buffer], Load[Buffer]] | None:
    """The data and the weights, if the fold sums products of integers that it widens."""
    match products(reduction):
        case [(Apply(_, "cast", (Load() as data,)), Apply(_, "cast", (Load() as weights,)))]:
            return data, weights
    return None


def multiplies_halves(reduction: Reduction, vector: Vector) -> bool:
    """Whether an int16 dot product, with one half of each lane zeroed, can make its terms."""
    operands = dot_operands(reduction)
    is_narrow = operands is not None and all(np.can_cast(x.dtype, I16) for x in operands)
    return is_narrow and any(dot.depth == 2 for dot in vector.dots)
