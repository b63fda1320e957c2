"""What the lowering of one loop nest keeps track of: its loops, its tiles and its pointers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.builder import Builder
from nnkiln.backend.kernel.nodes import SHARE, Expr, Unroll, Var, arithmetic
from nnkiln.backend.kernel.types import Builtin
from nnkiln.backend.plan.kernels import NestPlan, Parameter
from nnkiln.backend.plan.loop_nest import Access
from nnkiln.backend.plan.loop_order import TileLoop
from nnkiln.backend.plan.tiling import Tiling, Unrolling, cases, offset_of_sum, remainder_rows
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, Element, Number, walk
from nnkiln.ir.sizes import Size, Symbol
from nnkiln.ir.types import BOOL

OUTER, INNER = "i", "k"
"""What the counters of the loops around a tile, and of those of its reduction, are called."""
_MAX_HELD_CONSTANTS = 3


class Run(NamedTuple):
    """`length` points of an axis, from `start` on."""

    start: Size
    length: Size


Tile = dict[Symbol, list[Run]]
"""For each axis, the runs that are unrolled side by side. Until its loop is open, that is one run
for the whole axis."""


def share_of(count: nodes.Index, shares: int) -> tuple[Expr, Expr]:
    """Where the share numbered `SHARE` of a loop starts and ends. The last is a largest one."""
    if shares == 1:
        return nodes.index(0, {}), count
    ends = (SHARE, arithmetic("add", SHARE, 1))
    start, end = (arithmetic("mul", at, count) for at in ends)
    return arithmetic("div", start, shares), arithmetic("div", end, shares)


def not_negative(guard: Size, values: Mapping[Symbol, Expr]) -> Expr | None:
    """The test for it, or None if it always holds."""
    number = sizes.constant_term(guard)
    match sizes.terms(guard - number):
        case [((sizes.Minimum(a=a, b=b),), 1 | -1 as sign)] if sizes.lower(guard) < 0:
            cases = (sign * either + number for either in (a, b))
            tests = [not_negative(x, values) for x in cases if sign > 0 or sizes.upper(x) >= 0]
            if both := [test for test in tests if test]:
                join = "and" if sign > 0 else "or"
                return both[0] if len(both) == 1 else nodes.Op(BOOL, join, tuple(both))
    sides = (-number, guard - number) if number < 0 else (number - guard, number)
    test = nodes.Op(BOOL, "le", tuple(nodes.index(side, values) for side in sides))
    return None if sizes.lower(guard) >= 0 else test


class Context:
    def __init__(
        self,
        code: Builder,
        plan: NestPlan,
        parameters: Mapping[Parameter, Var],
        values: Mapping[Symbol, Expr],
    ) -> None:
        """`values` has those of the sizes that are no axes of the nest."""
        self.code, self.plan, self.parameters, self.values = code, plan, parameters, dict(values)
        self.tiling, self.nest = plan.tiling, plan.tiling.nest
        self.shared = _shared_elements(plan.tiling)
        """The elements that get a name, since more than one expression or cell uses them."""
        self.biased = offset_of_sum(self.nest) if plan.tiling.starts_at_bias else None
        """The addition that the accumulators make by starting at its other operand."""
        numbers = {x.value for x in self.nest.elements if isinstance(x, Number)}
        self.holds_constants = bool(plan.tiling.dot) and len(numbers) <= _MAX_HELD_CONSTANTS
        """Whether the epilogue's numbers can stay in vector registers that the tile leaves free."""
        self.unrolling = Unrolling()
        """That of the tile which is being lowered."""
        self.inner: set[Symbol] = set()
        """The counters that move inside a tile."""

    def names_pointer(self, access: Access, corner: Size) -> bool:
        """Whether `corner`, the part of an address that a whole tile shares, is added only once.

        gcc allocates registers better so. A scalar such as `bias[i2 * 2 + 1]` gains nothing.
        """
        is_simple = self.tiling.vector.lanes == 1 and len(sizes.terms(corner)) == 1
        if is_simple and access not in self.nest.reduction_loads:
            return False
        return self.nest.reduction is not None or len(self.nest.stores) > 2

    def is_invariant(self, access: Access) -> bool:
        """Whether it is an operand of the reduction that one tile shares with the next."""
        loops = (
            x for x in self.plan.order.loops if self.tiling.length(x.axis) >= 2 * x.runs * x.width
        )
        innermost = [loop.axis for loop in loops][-1:]
        moves = all(axis in sizes.symbols_in(access.address) for axis in innermost)
        return access in self.nest.reduction_loads and not moves

    def index(self, size: Size) -> nodes.Index:
        return nodes.index(size, self.values)

    @contextmanager
    def loop(self, stem: str, count: Size, shares: int = 1, unroll: bool = False) -> Iterator[Size]:
        """Opens a loop over one of its `shares`, and gives its counter. One trip needs no loop."""
        if count == 1 == shares:
            yield 0
            return
        counter, var = Symbol(stem, 0, count - 1), self.code.fresh(Builtin.INDEX, stem)
        self.values[counter] = var
        if stem != OUTER:
            self.inner.add(counter)
        never = Unroll.NEVER if sizes.upper(count) > 2 else Unroll.NEVER_OF_TWO
        usual = never if self.plan.keeps_loops else Unroll.AS_USUAL
        start, end = share_of(self.index(count), shares)
        if self.plan.keeps_loops and (shares > 1 or not isinstance(count, int)):
            end = self.code.let("end", end)  # A sanitizer's checks in the test would void a pragma.
        how = Unroll.FULLY if unroll else usual
        with self.code.inside(nodes.For(var, start, end, None, how, is_innermost=stem == INNER)):
            yield counter.size

    def provided(self, guard: Size) -> AbstractContextManager[None]:
        """For work that is done only where `guard` is not negative."""
        test = not_negative(guard, self.values)
        return self.code.inside(nodes.If(test)) if test else nullcontext()

    def in_first_share(self, is_needed: bool = True) -> AbstractContextManager[None]:
        """For work that is not split among the shares."""
        is_first = nodes.Op(BOOL, "eq", (SHARE, nodes.Const(Builtin.INT, 0)))
        return self.code.inside(nodes.If(is_first)) if is_needed else nullcontext()

    def tiles(self, stem: str, loops: Sequence[TileLoop], tile: Tile) -> Iterator[Tile]:
        """Opens the loops, and yields each shape of tile from inside those that repeat it."""
        if not loops:
            yield tile
            return
        for runs in self._cover(stem, loops[0], *tile[loops[0].axis]):
            yield from self.tiles(stem, loops[1:], tile | {loops[0].axis: runs})

    def _cover(self, stem: str, loop: TileLoop, whole: Run) -> Iterator[list[Run]]:
        """Full tiles in a loop, and then the remainder."""
        (start, length), width, step = whole, loop.width, loop.runs * loop.width
        full = 0 if sizes.at_most(length + 1, step) else length // step
        rest = length - full * step
        if loop.is_unrolled:
            for trip in range(sizes.fixed(full)):
                yield [Run(start + trip * step + n * width, width) for n in range(loop.runs)]
        elif full != 0:
            # Without a loop, the tile needs a scope, or the remainder's variables would shadow it.
            needs_scope = stem == OUTER and full == 1 == loop.shares and rest != 0
            scope = self.code.inside(nodes.Block()) if needs_scope else nullcontext()
            with scope, self.loop(stem, full, loop.shares) as at:
                yield [Run(start + at * step + n * width, width) for n in range(loop.runs)]
        start += full * step
        if rest == 0:
            return
        if isinstance(rest, int):
            with self.in_first_share() if loop.shares > 1 else self.code.inside(nodes.Block()):
                yield [Run(start + at, min(width, rest - at)) for at in range(0, rest, width)]
            return
        with self.in_first_share(loop.shares > 1):
            if runs := remainder_rows(loop.runs, width):
                yield from self._cover(stem, TileLoop(loop.axis, runs), Run(start, rest))
                return
            with self.loop(stem, sizes.ceil_div(rest, width)) as at:
                length = sizes.minimum(rest - at * width, width) if width > 1 else 1
                yield [Run(start + at * width, length)]


def _shared_elements(tiling: Tiling) -> set[Element]:
    nest, reduction = tiling.nest, tiling.nest.reduction
    # What the two cases of a reduction have in common is not shared, since only one of them runs.
    terms = [set(walk(case.term)) for case in cases(reduction)[1]] if reduction else [set()]
    in_second_case = set[Element]().union(*terms) - terms[0]
    uses = Counter(part for e in nest.elements if e not in in_second_case for part in e.parts)
    uses.update(store.value for store in nest.stores)
    shared = {element for element, count in uses.items() if count > 1}
    for axis, count in ((tiling.across, tiling.rows), (tiling.along, tiling.vectors)):
        if count > 1:
            shared.update(e for e in nest.elements if axis not in e.symbols and not e.reduction)
    if tiling.slides:
        shared.update(nest.reduction_loads)
    if tiling.vector.lanes == 1:  # One name serves for a scalar and its conversion.
        casts = (e for e in shared if isinstance(e, Apply) and e.function == "cast")
        shared -= {e.args[0] for e in casts if uses[e.args[0]] == 1}
    return {element for element in shared if not isinstance(element, Number)}
