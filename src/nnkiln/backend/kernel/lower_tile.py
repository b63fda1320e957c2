"""Lowers a planned kernel to a function: the loops around each tile, and the tile's epilogue."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.builder import Builder
from nnkiln.backend.kernel.context import OUTER, Context, Run, Tile
from nnkiln.backend.kernel.lower_move import lower_move
from nnkiln.backend.kernel.lower_reduction import AHEAD, PACE, Position, ReductionLowering
from nnkiln.backend.kernel.nodes import SHARE, Aggregate, Const, Expr, Function, Var, arithmetic
from nnkiln.backend.kernel.types import ArrayType, Builtin, PointerType
from nnkiln.backend.kernel.vectorize import Cell
from nnkiln.backend.plan.kernels import Kernel, NestPlan
from nnkiln.backend.plan.tiling import Unrolling
from nnkiln.ir.elements import Element, Reduction, cast, extent
from nnkiln.ir.sizes import upper


def lower_kernel(kernel: Kernel, comment: str = "") -> Function:
    code = Builder()
    pointers = {
        x: Var(PointerType(x.dtype, not x.is_written, is_restrict=True), x.name)
        for x in kernel.parameters
    }
    sizes = {symbol: Var(Builtin.INDEX, f"n{at}") for at, symbol in enumerate(kernel.sizes)}
    for plan in kernel.nests:
        context = Context(code, plan if plan.move else _with_unsigned_sum(plan), pointers, sizes)
        is_whole = all(loop.shares == 1 for loop in plan.order.loops)
        with context.provided(plan.guard), context.in_first_share(kernel.shares > 1 and is_whole):
            if plan.move:
                lower_move(context, plan.move)
            else:
                _NestLowering(context).lower()
    parameters = (*pointers.values(), *sizes.values(), *[SHARE] * (kernel.shares > 1))
    return Function(kernel.name, parameters, code.body, comment=comment)


def _with_unsigned_sum(plan: NestPlan) -> NestPlan:
    """Scalar integers are summed in unsigned accumulators, the only ones that C lets wrap.

    Converting each partial sum back instead would mean the same, but gcc 12 then drops terms when
    it vectorises the loop.
    """

    def unsigned(element: Element) -> Element:
        match element:
            case Reduction(dtype, "add" | "mul", _, term) if dtype.kind == "i":
                wide = np.dtype(f"u{dtype.itemsize}")
                return cast(replace(element, dtype=wide, term=cast(term, wide)), dtype)
        return element

    tiling = plan.tiling
    if tiling.vector.lanes > 1 or tiling.dot or tiling.gathered or tiling.starts_at_bias:
        return plan
    nest = tiling.nest.rewritten(unsigned)
    pointers = dict(plan.pointers)
    pointers.update(zip(nest.stores, map(pointers.__getitem__, tiling.nest.stores), strict=True))
    return replace(plan, tiling=replace(tiling, nest=nest), pointers=pointers)


class _NestLowering:
    def __init__(self, context: Context) -> None:
        self.context, self.code, self.order = context, context.code, context.plan.order
        self.tiling, self.nest = context.tiling, context.nest

    def lower(self) -> None:
        if prefetch := self.order.prefetch:
            self.code.add(nodes.Declare((AHEAD,), self._first_prefetch()))
            if not isinstance(prefetch.step, int):
                self.code.add(
                    nodes.Let(PACE, nodes.cast(self.context.index(prefetch.step), PACE.type))
                )
        whole = {axis: [Run(0, extent(axis))] for axis in self.nest.all_axes}
        for tile in self.context.tiles(OUTER, self.order.loops, whole):
            self._lower_tile(tile)

    def _first_prefetch(self) -> Expr:
        """Where threads split the weights, each share starts at its own."""
        prefetch, outermost = self.order.prefetch, self.order.loops[0]
        assert prefetch is not None
        distance = Const(AHEAD.type, prefetch.distance)
        if not prefetch.trip_bytes:
            return distance
        trips = upper(extent(outermost.axis)) // outermost.width
        first = arithmetic("div", arithmetic("mul", SHARE, trips), outermost.shares)
        skipped = arithmetic("mul", nodes.cast(first, AHEAD.type), prefetch.trip_bytes)
        return arithmetic("add", distance, skipped)

    def _lower_tile(self, tile: Tile) -> None:
        context, tiling, reduction = self.context, self.tiling, self.nest.reduction
        rows, vectors = (len(tile[axis]) if axis else 1 for axis in (tiling.across, tiling.columns))
        cells = list(itertools.product(range(rows), range(vectors)))
        self._warm(tile, vectors)
        context.unrolling = tiling.unrollings.get((rows, vectors), Unrolling())
        start = context.biased.args[1] if context.biased else None
        totals = (
            ReductionLowering(context, reduction, start).lower(tile, cells) if reduction else {}
        )
        if (rows, vectors) in tiling.looped_epilogues:
            self._finish_by_rows(tile, totals, rows, vectors)
        else:
            group = max(map(tiling.together, self.nest.stores))
            for first, vector in itertools.product(range(0, rows, group), range(vectors)):
                places = ((row, vector) for row in range(first, min(first + group, rows)))
                self._finish([Cell.of(context, tile, *at, total=totals.get(at)) for at in places])
        self.code.forget()

    def _warm(self, tile: Tile, vectors: int) -> None:
        """Prefetches the lines that the epilogue will touch, so that they come during the sums."""
        for row, _ in self._each_row(tile) if self.order.warmed else ():
            for access, vector in itertools.product(self.order.warmed, range(vectors)):
                offset = vector * self.tiling.vector.lanes * access.buffer.dtype.itemsize
                if offset % self.order.line_bytes == 0:
                    cell = Cell.of(self.context, row, 0, vector)
                    self.code.add(nodes.Prefetch(cell.address(access)))

    def _each_row(self, tile: Tile) -> Iterator[tuple[Tile, Expr]]:
        """Opens a loop over the rows, and yields the tile of one of them, and its number."""
        across = self.tiling.across
        assert across is not None
        with self.context.loop("row", len(tile[across])) as at:
            yield tile | {across: [Run(tile[across][0].start + at, 1)]}, self.context.index(at)

    def _finish(self, cells: Sequence[Cell]) -> None:
        """The epilogue for one vector of neighbouring rows."""
        # A store over an operand comes last, when nothing is left that has to read the operand.
        loaded = {load.buffer.memory for load in self.nest.loads}
        for store in sorted(self.nest.stores, key=lambda store: store.buffer.memory in loaded):
            if cells[0].together(store) == len(cells) > 1:
                cells[0].store_rows(store, cells)
            else:
                for cell in cells:
                    cell.store(store)

    def _finish_by_rows(
        self, tile: Tile, totals: dict[Position, Expr], rows: int, vectors: int
    ) -> None:
        """Puts the totals in an array, so that one copy of the epilogue serves all rows."""
        row_type = ArrayType(totals[0, 0].type, vectors)
        table = tuple(
            Aggregate(row_type, tuple(totals[row, vector] for vector in range(vectors)))
            for row in range(rows)
        )
        sums = self.code.fresh(ArrayType(row_type, rows), "sums")
        self.code.add(nodes.Let(sums, Aggregate(sums.type, table)))
        for row, at in self._each_row(tile):
            for vector in range(vectors):
                total = nodes.subscript(nodes.subscript(sums, at), vector)
                self._finish([Cell.of(self.context, row, 0, vector, total=total)])
