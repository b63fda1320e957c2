"""A register tiling of a loop nest, and the patterns of reduction that tilings make use of."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnkiln.backend.plan.loop_nest import Access, Buffer, LoopNest, Store
from nnkiln.ir.elements import Apply, Element, Load, Number, Reduction, extent
from nnkiln.ir.sizes import Size, Symbol, at_most, fixed, round_up, stride, symbols_in, upper
from nnkiln.ir.types import F32, I16, I32, short_name
from nnkiln.targets import Dot, Vector


class Limit(NamedTuple):
    """A formula of a reduction's support. It is linear in one `tap`, and in one `axis` of the
    result, along which it has the `slope`."""

    tap: Symbol
    axis: Symbol
    slope: int
    formula: Size


class Unrolling(NamedTuple):
    """How much of a tile's reduction is written out."""

    steps: int = 1
    """How many steps one iteration of the innermost loop makes, for each accumulator of a cell."""
    is_whole: bool = False
    """Whether the loops around that one are unrolled too."""
    reloads_shared: bool = False
    """Whether the C compiler is kept from reusing the operand that the tile before has loaded."""
    reloads_data: bool = False
    """Whether it is kept from reusing the data that an earlier step has loaded."""


@dataclass(frozen=True, eq=False)
class Tiling:
    """A tile is `rows` points `across` one axis, by `vectors` vectors `along` another.

    Each of its cells has an accumulator in a register. For a matrix product, `across` is the rows
    of the result and `along` its columns.
    """

    nest: LoopNest
    vector: Vector
    along: Symbol | None
    """The vectorised axis. If it is the reduction's, the lanes are combined at the end."""
    vectors: int = 1
    across: Symbol | None = None
    rows: int = 1
    ways: int = 1
    """Accumulators for each cell. A small tile needs several to hide the latency of an addition."""
    leftover_ways: int = 1
    """The same for a single row that the tiles leave of a dynamic axis."""
    slides: int = 0
    """For a sliding window, how many taps apart neighbouring rows start; otherwise 0.

    The reduction's last axis is then unrolled, so that rows share the loads where they overlap.
    """
    dot: Dot | None = None
    """The dot-product instruction that makes the terms, if one does."""
    gathered: Symbol | None = None
    """An axis of the reduction along which a dot product takes several terms at once, although
    they are not neighbours in memory. They are put together as they are loaded: two taps of a
    depthwise filter in one register or, with `dot`, a window's short rows in one vector."""
    starts_at_bias: bool = False
    """Whether the accumulators start at what `offset_of_sum` adds, which saves that addition."""
    assumed: Callable[[Size], int] = upper
    """The length that a dynamic axis is planned for. The code is right for any."""
    panels: int = 1
    """How many panels of packed weights the tile is wide."""
    looped_epilogues: frozenset[tuple[int, int]] = frozenset()
    """The tiles, as (rows, vectors), in which one copy of the epilogue serves all rows."""
    unrollings: Mapping[tuple[int, int], Unrolling] = field(default_factory=dict)
    """For the tiles, named in the same way, that unroll their reduction."""
    cycles: float = 0
    """What the cost model expects the whole nest to take, with its data in the cache."""
    instructions: float = 0
    """And how long it expects the code to be."""

    def length(self, axis: Symbol) -> int:
        return self.assumed(extent(axis))

    @property
    def panel(self) -> int:
        """The width of a panel of packed weights, in vectors."""
        return self.vectors // self.panels

    @cached_property
    def limits(self) -> list[Limit]:
        """Those by which a tile can shorten its loops. An unrolled window keeps all its taps."""
        reduction, found = self.nest.reduction, []
        if reduction is None:
            return []
        if self.gathered:
            return []
        is_unrolled = self.dot or (
            self.slides and self.length(reduction.axes[-1]) <= MAX_UNROLLED_TAPS
        )
        for formula in reduction.support:
            taps = symbols_in(formula) & set(reduction.axes[: -1 if is_unrolled else None])
            match list(taps), list(symbols_in(formula) & set(self.nest.all_axes) - taps):
                case [tap], [axis] if isinstance(slope := stride(formula, axis), int):
                    if axis in self.nest.axes and isinstance(stride(formula, tap), int):
                        found.append(Limit(tap, axis, slope, formula))
        return found

    @property
    def is_horizontal(self) -> bool:
        """Whether the lanes lie along the reduction."""
        return self.along is not None and self.along not in self.nest.axes

    @property
    def columns(self) -> Symbol | None:
        """The vectorised axis, if it is one of the result's."""
        return None if self.is_horizontal else self.along

    def together(self, access: Access) -> int:
        """`rows_together`, for an access that is outside the reduction."""
        is_possible = self.vector.lanes > 1 and access not in self.nest.reduction_loads
        count = rows_together(access, self.across, self.columns) if is_possible else 1
        return count if count <= self.rows else 1

    @cached_property
    def streamed(self) -> list[Load[Buffer]]:
        """The cold vector loads that few rows use, as in a decoder's step.

        Memory then sets the pace. It is fastest for one run of addresses, prefetched ahead.
        """

        def uses(load: Load[Buffer]) -> int:
            return math.prod(self.length(x) for x in self.nest.axes if x not in load.symbols)

        loads = (x for x in self.nest.reduction_loads if self.along in x.symbols)
        cold = [x for x in loads if x.buffer.memory.is_cold and self.vector.lanes > 1]
        return [x for x in cold if uses(x) <= _MAX_STREAMED_USES]

    @cached_property
    def word_dot(self) -> Dot | None:
        """The instruction that the terms name themselves, if they do and the vector has it."""
        terms = word_dots(self.nest.reduction) if self.nest.reduction else []
        return next((x for x in self.vector.dots if terms and x.helper == terms[0].function), None)

    @property
    def depth(self) -> int:
        """How many terms one instruction adds to each lane."""
        return self.dot.depth if self.dot else 1

    def terms_along(self, axis: Symbol) -> int:
        """How many terms one step takes along an axis of the reduction."""
        last = self.nest.reduction_axes[-1]
        if self.gathered and self.dot:
            row = round_up(self.length(last), WORD_BYTES)
            return {last: row, self.gathered: self.depth // row}.get(axis, 1)
        if self.gathered:
            return 2 if axis is self.gathered else 1
        return 1 if axis is not last else self.vector.lanes if self.is_horizontal else self.depth

    @cached_property
    def scalar_factor(self) -> Element | None:
        """The factor that all lanes share, if the multiply-add takes it from a core register."""
        reduction = self.nest.reduction
        if not (reduction and reduction.dtype == F32 and "f32xN_fma_n" in self.vector.intrinsics):
            return None
        match products(reduction):
            case [(a, b)] if not self.nest.outer_reduction:
                return a if self.along in b.symbols - a.symbols else None
        return None

    @cached_property
    def bytewise(self) -> str | None:
        """The helper, if one accumulator holds the maxima of four columns of bytes."""
        match self.nest.reduction:
            case Reduction(dtype, "max", _, Load(address=address), payload=None) if self.columns:
                helper = f"max_of_{short_name(dtype)}"
                are_words = stride(address, self.columns) == 1
                are_words = are_words and extent(self.columns) % WORD_BYTES == 0
                return helper if are_words and f"i32_{helper}" in self.vector.intrinsics else None
        return None

    @property
    def interleaved(self) -> int:
        """How many columns share a load. A tile is a multiple of so many wide."""
        return self.dot.interleaved if self.dot else WORD_BYTES if self.bytewise else 1


MAX_ROWS = 16
WORD_BYTES = 4
_INT_SUM = ("add", I32)
_MAX_STREAMED_USES = 8
MAX_UNROLLED_TAPS = 7
"""A longer window slides in parts of so many taps."""
QUAD = 4
"""The side of a block that is transposed in registers."""
MAX_SPACING = 4
"""Up to this stride, a vector is picked out of whole vectors that are loaded or stored."""


def rows_together(access: Access, across: Symbol | None, along: Symbol | None) -> int:
    """How many rows of a tile make an access at once, since they are neighbours in memory.

    That is four if the lanes are far apart, as in a transpose. It is two or three for a store
    that interleaves just so many rows, and otherwise one.
    """
    if not (
        across and along and access.buffer.dtype == F32 and stride(access.address, across) == 1
    ):
        return 1
    step = stride(access.address, along)
    if step in (2, 3) and step == extent(across) and isinstance(access, Store):
        return fixed(step)
    return 1 if step is None or at_most(step, QUAD - 1) else QUAD


def remainder_rows(rows: int, width: int) -> int:
    """Rows in the next smaller tile for what is left of a dynamic axis: 4, and then 2.

    Otherwise 0, which means one at a time. So it is along the lanes, where `width` is above 1.
    """
    return 0 if width > 1 or rows < 4 else 2 if rows < 8 else 4


def cases(reduction: Reduction) -> tuple[Element | None, list[Reduction]]:
    """Loop unswitching: `sum(a if test else b)` becomes the test, and `[sum(a), sum(b)]`.

    The test has to be the same throughout the nest. Without one, the only case is the reduction.
    """
    match reduction.term:
        case Apply(_, "select", (test, *terms)) if not test.symbols:
            return test, [replace(reduction, term=term) for term in terms]
    return None, [reduction]


def filtered(reduction: Reduction) -> tuple[Element | None, Reduction]:
    """`sum(a if test else 0)` becomes the test and `sum(a)`, so that a tile can skip whole steps.

    The test has to depend on the reduction's axes alone. Otherwise there is none.
    """
    match reduction:
        case Reduction(_, "add", axes, Apply(_, "select", (test, term, Number(value=0)))):
            if test.symbols and test.symbols <= set(axes):
                return test, replace(reduction, term=term)
    return None, reduction


def products(reduction: Reduction) -> list[tuple[Element, Element]]:
    """The factors of a sum of products: `sum(a * b + c * d)` gives `[(a, b), (c, d)]`."""
    match reduction:
        case Reduction(_, "add", _, Apply(_, "mul", (a, b))):
            return [(a, b)]
        case Reduction(_, "add", _, Apply(_, "add", (rest, Apply(_, "mul", (a, b))))):
            if before := products(replace(reduction, term=rest)):
                return [*before, (a, b)]
    return []


def word_dots(reduction: Reduction) -> list[Apply]:
    """The terms of a sum of dot-product instructions on whole words, each named by its helper."""
    match reduction.term:
        case Apply(_, "dot4" | "dot4_small") as only:
            return [only]
        case Apply(_, "add", (rest, Apply(_, "dot4" | "dot4_small") as last)):
            return [*word_dots(replace(reduction, term=rest)), last]
    return []


def summands(reduction: Reduction) -> list[Element]:
    """What one step of a sum of products adds, product by product."""
    count, rest, found = len(products(reduction) or word_dots(reduction)), reduction.term, []
    for _ in range(count - 1):
        rest, last = rest.parts
        found.append(last)
    return [rest, *found[::-1]]


def dot_operands(reduction: Reduction) -> tuple[Load[Buffer], Load[Buffer]] | None:
    """The data and the weights, if the reduction sums products of two loads that it widens."""
    match products(reduction):
        case [(Apply(_, first, (Load() as data,)), Apply(_, second, (Load() as weights,)))]:
            if first == second == ("widen_bf16" if reduction.dtype == F32 else "cast"):
                return data, weights
    return None


def offset_of_sum(nest: LoopNest) -> Apply | None:
    """The addition of a bias to the nest's sum of integers, if nothing else reads that sum."""
    reduction = nest.reduction
    if not reduction or nest.outer_reduction or (reduction.function, reduction.dtype) != _INT_SUM:
        return None
    users = [x for x in nest.elements if reduction in x.parts]
    match users:
        case [Apply(_, "add", (first, bias)) as user] if first is reduction and not bias.reduction:
            return None if any(store.value is reduction for store in nest.stores) else user
    return None


def multiplies_halves(reduction: Reduction, vector: Vector) -> bool:
    """Whether the factors fit int16, so that a dot product of pairs can multiply them.

    With the other half of each lane zeroed, that is faster than a 32-bit multiplication.
    """
    operands = dot_operands(reduction)
    is_narrow = operands is not None and all(np.can_cast(x.dtype, I16) for x in operands)
    return is_narrow and any(dot.depth == 2 for dot in vector.dots)
