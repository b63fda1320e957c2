"""Lowers the reduction of one tile: its inner loops, with an accumulator for each cell."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeAlias

import numpy as np

from nnkiln.backend.kernel import dots, nodes
from nnkiln.backend.kernel.contest import Contender, Holder
from nnkiln.backend.kernel.context import INNER, Context, Run, Tile
from nnkiln.backend.kernel.nodes import Assign, Const, Expr, Intrinsic, Op, Var, arithmetic, cast
from nnkiln.backend.kernel.types import ArrayType, Builtin, VectorType
from nnkiln.backend.kernel.vectorize import Cell
from nnkiln.backend.plan.loop_order import TileLoop
from nnkiln.backend.plan.tiling import (
    MAX_UNROLLED_TAPS,
    WORD_BYTES,
    cases,
    filtered,
    multiplies_halves,
    products,
    summands,
    word_dots,
)
from nnkiln.ir import sizes
from nnkiln.ir.elements import Element, Number, Reduction, extent, lookups
from nnkiln.ir.scalars import identity
from nnkiln.ir.sizes import Size, Symbol
from nnkiln.ir.types import BOOL, I32, U8

Position: TypeAlias = tuple[int, int]
"""The row and the vector of a cell within its tile."""

AHEAD = Var(Builtin.ADDRESS, "ahead")
"""How many bytes into the weights the prefetching has got."""
PACE = Var(Builtin.ADDRESS, "pace")
"""How many it moves in a step, where that depends on a dynamic size."""
_TESTED_AT_ONCE = 256
"""In a sum that skips terms: how many are tested before those that pass are added."""


class ReductionLowering:
    def __init__(self, context: Context, reduction: Reduction, start: Element | None) -> None:
        """With `start`, the accumulators of a sum begin at that, and not at 0."""
        self.context, self.code, self.reduction = context, context.code, reduction
        self.tiling, self.last = context.tiling, reduction.axes[-1]
        self.start, self.sums_across = start, bool(self.tiling.dot and self.tiling.dot.scalar_sums)
        self.overlays = bool(self.tiling.dot and self.tiling.dot.needs_headroom)
        self.payloads: dict[Var, Var] = {}
        """The second accumulator that goes with each, if the reduction has a payload."""

    def lower(self, tile: Tile, cells: Sequence[Position]) -> dict[Position, Expr]:
        """Gives the value of the reduction in each cell."""
        if self.tiling.bytewise:
            return self._by_words(tile, cells)
        if (outer := self.context.nest.outer_reduction) is None:
            return self._innermost(tile, cells)
        totals = self._declared("sum", self._splat(Number(outer.dtype, 0), tile), cells, 1)
        self._name_pointers(tile, cells)
        for block in self.context.tiles(INNER, list(map(TileLoop, outer.axes)), tile):
            for at, partial in self._innermost(block, cells).items():
                (total,), cell = totals[at], Cell.of(self.context, block, *at, total=partial)
                self.code.add(Assign(total, self._accumulated(outer, cell, total)))
        return {at: total for at, (total,) in totals.items()}

    def _by_words(self, tile: Tile, cells: Sequence[Position]) -> dict[Position, Expr]:
        """The first of every four columns has an accumulator, with a byte for each of them."""
        dtype, firsts = self.reduction.dtype, [at for at in cells if at[1] % WORD_BYTES == 0]
        lowest = np.full(WORD_BYTES, identity("max", dtype), dtype).view(I32).item()
        words = self._declared("acc", Const(I32, lowest), firsts, 1)
        self._name_pointers(tile, firsts)
        self._add_terms(self.reduction, tile, words)
        return {
            (row, first + at): cast(Op(I32, "shr", (word, Const(I32, 8 * at))), dtype)
            for (row, first), (word,) in words.items()
            for at in range(WORD_BYTES)
        }

    def _splat(self, number: Number, tile: Tile) -> Expr:
        value = Cell.of(self.context, tile, 0, 0, step=0).value(number)
        return value if isinstance(value, Const) else self.code.let("start", value)

    def _started(self, start: Element, tile: Tile, at: Position) -> list[Var]:
        """A cell's accumulator, which starts at its bias."""
        row, vector = at
        value = Cell.of(self.context, tile, row, vector - self.overlays * vector % 2).value(start)
        accumulator = Var(value.type, "acc{}_{}".format(*at))
        self.code.add(nodes.Declare((accumulator,), value))
        return [accumulator]

    def _declared(
        self, stem: str, start: Expr, cells: Sequence[Position], ways: int
    ) -> dict[Position, list[Var]]:
        new = {
            (row, at): [Var(start.type, f"{stem}{row}_{at * ways + n}") for n in range(ways)]
            for row, at in cells
        }
        for _, in_row in itertools.groupby(cells, key=lambda cell: cell[0]):
            self.code.add(nodes.Declare(tuple(var for cell in in_row for var in new[cell]), start))
        return new

    def _name_pointers(self, tile: Tile, cells: Sequence[Position]) -> None:
        """Naming the operands' pointers keeps their arithmetic out of the inner loops."""
        for (row, vector), load in itertools.product(cells, self.context.nest.reduction_loads):
            if not lookups(load.address):
                Cell.of(self.context, tile, row, vector, step=0).address(load)

    def _innermost(self, tile: Tile, cells: Sequence[Position]) -> dict[Position, Expr]:
        context, code, reduction = self.context, self.code, self.reduction
        ways = self.tiling.vectors if self.tiling.is_horizontal else self.tiling.ways
        if self.tiling.rows > 1 and not any(row for row, _ in cells):
            ways = max(ways, self.tiling.leftover_ways)
        start = Number(reduction.term.dtype, identity(reduction.function, reduction.term.dtype))
        if self.sums_across:
            sums = self._declared("acc", Const(start.dtype, 0), cells, self.tiling.vector.lanes)
        elif self.start:
            sums = {at: self._started(self.start, tile, at) for at in cells}
        else:
            sums = self._declared("acc", self._splat(start, tile), cells, ways)
        if reduction.payload:
            payloads = self._declared(
                "arg", self._splat(Number(reduction.dtype, 0), tile), cells, ways
            )
            for cell, own in payloads.items():
                self.payloads.update(zip(sums[cell], own, strict=True))
        self._name_pointers(tile, cells)

        tile, (test, (first, *others)) = self._without_padding(tile), cases(reduction)
        if test is None:
            self._add_terms(first, tile, sums)
        else:
            with code.inside(nodes.If(Cell(context, {}).value(test))):
                self._add_terms(first, tile, sums)
            with code.otherwise():
                self._add_terms(others[0], tile, sums)
        totals = {cell: self._total(accumulators) for cell, accumulators in sums.items()}
        return self._separated(totals, tile) if self.overlays else totals

    def _separated(self, totals: dict[Position, Expr], tile: Tile) -> dict[Position, Expr]:
        """Every second column has summed its neighbour's terms too, from its neighbour's bias."""
        for row, vector in (cell for cell in totals if cell[1] % 2):
            total = dots.second_column(totals[row, vector], totals[row, vector - 1])
            if self.start:
                bias = Cell.of(self.context, tile, row, vector).value(self.start)
                total = Op(total.type, "add", (bias, total))
            totals[row, vector] = self.code.let("t", total)
        return totals

    def _without_padding(self, tile: Tile) -> Tile:
        """The tile without the steps at which every one of its cells would add 0."""
        tile = dict(tile)
        for tap, axis, slope, formula in self.tiling.limits:
            ((start, length),), first, last = tile[tap], tile[axis][0], tile[axis][-1]
            extreme = last.start + last.length - 1 if slope > 0 else first.start
            room, end = sizes.substitute(formula, {axis: extreme, tap: 0}), start + length
            if (step := sizes.fixed(sizes.stride(formula, tap) or 0)) > 0:
                start = sizes.maximum(start, -(room // step))
            else:
                end = sizes.minimum(end, room // -step + 1)
            tile[tap] = [Run(start, end - start)]
        for tap in dict.fromkeys(limit.tap for limit in self.tiling.limits):
            ((start, length),), most = tile[tap], sizes.upper(extent(tap))
            tile[tap] = [Run(self._named("first", start, most), self._named("taps", length, most))]
        return tile

    def _named(self, name: str, size: Size, most: int) -> Size:
        """A variable for a formula, which is taken to be 0 where it is negative."""
        if isinstance(size := sizes.maximum(size, 0), int):
            return size
        symbol = Symbol(name, 0, most)
        self.context.values[symbol] = self.code.let(name, self.context.index(size))
        self.context.inner.add(symbol)
        return symbol.size

    def _add_terms(self, case: Reduction, tile: Tile, sums: dict[Position, list[Var]]) -> None:
        """The loops of the reduction. Its steps go to a cell's accumulators in turn."""
        context, tiling, last = self.context, self.tiling, self.last
        ways = 1 if self.sums_across else len(sums[0, 0])
        unrolling = context.unrolling
        outer = [
            TileLoop(axis, 1, tiling.terms_along(axis), is_unrolled=unrolling.is_whole)
            for axis in case.axes[:-1]
        ]
        test, unfiltered = filtered(case)
        steps: Iterator[Tile]
        if test and not (tiling.is_horizontal or tiling.slides):
            blocks = context.tiles(INNER, [*outer, TileLoop(last, 1, _TESTED_AT_ONCE)], tile)
            case, steps = unfiltered, (x for block in blocks for x in self._passing(test, block))
        else:
            depth, runs = tiling.terms_along(last), ways * unrolling.steps
            if tiling.slides:
                runs = min(-(-sizes.fixed(extent(last)) // depth), MAX_UNROLLED_TAPS)
            steps = context.tiles(INNER, [*outer, TileLoop(last, runs, depth)], tile)
        # Decoded weights come product by product, so that few are in registers at a time.
        decodes = context.nest.outer_reduction or tiling.word_dot
        terms = [replace(case, term=x) for x in summands(case)] if decodes else [case]
        for inner in steps:
            self._prefetch(len(inner[last]))
            updates = self._updates(inner, list(sums))
            if self.sums_across:
                self._add_across(case, inner, sums)
                continue
            cells = [(Cell.of(context, inner, *at), sums[at[:2]][at[2] % ways]) for at in updates]
            for term, (cell, total) in itertools.product(terms, cells):
                if unrolling.reloads_data and (cell.rows[0], cell.vector) == (0, 0):
                    self.code.add(nodes.Call("nk_reload", ()))
                    self.code.forget(keeps_pointers=True)
                if case.payload:
                    new = Contender(cell.value(case.term), cell.value(case.payload))
                    self._holder(total).challenge(new, self._mask(cell))
                else:
                    self.code.add(Assign(total, self._accumulated(term, cell, total)))

    def _add_across(self, case: Reduction, tile: Tile, sums: dict[Position, list[Var]]) -> None:
        """Each lane of a cell is a scalar. Its weights are loaded once for all the rows."""
        assert self.tiling.dot is not None and self.tiling.along is not None
        steps, lanes = range(len(tile[self.last])), range(self.tiling.vector.lanes)
        for step, lane, at in itertools.product(steps, lanes, sums):
            cell, total = Cell.of(self.context, tile, *at, step), sums[at][lane]
            if lane < sizes.upper(tile[self.tiling.along][at[1]].length):
                self.code.add(Assign(total, dots.added(self.tiling.dot, case, cell, total, lane)))

    def _holder(self, total: Var) -> Holder:
        return Holder(self.code, self.reduction.function, total, self.payloads[total])

    def _mask(self, cell: Cell) -> Expr | None:
        """The lanes that have a term, if some are past the end of the reduction's axis."""
        if not (self.tiling.is_horizontal and cell.lanes and cell.lanes.active != cell.lanes.width):
            return None
        return Intrinsic(cell.type_of(BOOL), "first", (cell.active_lanes(),))

    def _passing(self, test: Element, block: Tile) -> Iterator[Tile]:
        """Opens a loop over the steps of a block that pass the test, and yields one.

        They are listed first, without branches, since a branch would be mispredicted half the time.
        """
        context, code, last = self.context, self.code, self.last
        ((start, length),) = block[last]
        steps = code.fresh(ArrayType(U8, _TESTED_AT_ONCE), "steps")
        count = code.fresh(Builtin.INDEX, "count")
        code.add(nodes.Declare((steps,)))
        code.add(nodes.Declare((count,), context.index(0)))
        with context.loop(INNER, length) as at:
            bindings = {axis: runs[0].start for axis, runs in block.items()} | {last: start + at}
            passes = Cell(context, bindings).value(test)
            code.add(nodes.Store(nodes.address(steps, count), cast(context.index(at), U8)))
            # A bool from the caller may be any byte.
            is_true = Op(BOOL, "ne", (cast(passes, Builtin.INT), Const(Builtin.INT, 0)))
            code.add(Assign(count, cast(is_true, count.type), is_increment=True))
        listed, step = Symbol(count.name, 0, _TESTED_AT_ONCE), Symbol("at", 0, length - 1)
        context.values[listed] = count
        with context.loop(INNER, listed.size) as at:
            found = cast(nodes.subscript(steps, context.index(at)), Builtin.INDEX)
            context.values[step] = code.let("at", found)
            context.inner.add(step)
            yield block | {last: [Run(start + step.size, 1)]}

    def _prefetch(self, steps: int) -> None:
        context, prefetch = self.context, self.context.plan.order.prefetch
        if prefetch is None:
            return
        line, advance = context.plan.order.line_bytes, prefetch.step * steps
        offsets = range(0, max(sizes.lower(advance), 1), line)
        for load, offset in itertools.product(prefetch.loads, offsets):
            weights = context.parameters[context.plan.pointers[load].parameter]
            place = arithmetic("add", cast(weights, Builtin.ADDRESS), AHEAD)
            self.code.add(nodes.Prefetch(arithmetic("add", place, offset) if offset else place))
        paced = arithmetic("mul", PACE, steps) if steps > 1 else PACE
        moved = Const(AHEAD.type, advance) if isinstance(advance, int) else paced
        self.code.add(Assign(AHEAD, moved, is_increment=True))

    def _updates(self, tile: Tile, cells: Sequence[Position]) -> list[tuple[int, int, int]]:
        """Row, vector and step of each term, in an order that keeps few loads in registers."""
        updates = [(*cell, step) for step in range(len(tile[self.last])) for cell in cells]
        if self.tiling.slides:
            depth = self.tiling.terms_along(self.last)
            updates.sort(key=lambda at: (at[1], at[0] * self.tiling.slides + at[2] * depth))
        return updates

    def _accumulated(self, case: Reduction, cell: Cell, total: Expr) -> Expr:
        """`total` with the cell's term combined into it."""
        tiling, pairs = self.tiling, products(case)
        if tiling.dot:
            return dots.added(tiling.dot, case, cell, total)
        if tiling.bytewise:
            (load,) = self.context.nest.reduction_loads
            word = Intrinsic(I32, "splat_word", (cell.address(load),))
            return Intrinsic(I32, tiling.bytewise, (word, total))
        if tiling.gathered:
            return dots.added_pair(tiling.gathered, case, cell, total)
        if tiling.word_dot and word_dots(case):
            operands = map(cell.value, case.term.parts)
            return Intrinsic(total.type, tiling.word_dot.helper, (*operands, total))
        mask = self._mask(cell)
        if (factor := tiling.scalar_factor) and not mask:
            scalar = replace(cell, lanes=None).value(factor)
            return Intrinsic(total.type, "fma_n", (cell.value(pairs[0][1]), scalar, total))
        if pairs and cell.lanes and not mask:
            function = "fma16" if multiplies_halves(case, tiling.vector) else "fma"
            for pair in pairs:
                total = Op(total.type, function, (*map(cell.value, pair), total))
            return total
        combined = Op(total.type, case.function, (cell.value(case.term), total))
        return Op(total.type, "select", (mask, combined, total)) if mask else combined

    def _total(self, accumulators: list[Var]) -> Expr:
        """Combines the accumulators of one cell, and their lanes if the tile is horizontal."""
        if self.sums_across:
            vector = VectorType(self.reduction.dtype, len(accumulators))
            return self.code.let("v", Intrinsic(vector, "from_lanes", tuple(accumulators)))
        (total, *others), payloads = accumulators, self.payloads
        width = self.tiling.vector.lanes if self.tiling.is_horizontal else 1

        def combine(a: Expr, b: Expr) -> Expr:
            return Op(total.type, self.reduction.function, (a, b))

        if payloads:
            for other in others:
                self._holder(total).merge(Contender(other, payloads[other]))
        elif others:
            self.code.add(Assign(total, reduce(combine, list[Expr](accumulators))))
        for distance in (width >> halving for halving in range(1, width.bit_length())):
            if payloads:
                swapped = Contender(*(_swapped(x, distance) for x in (total, payloads[total])))
                self._holder(total).merge(swapped)
            else:
                self.code.add(Assign(total, combine(total, _swapped(total, distance))))
        result = payloads.get(total, total)
        return Intrinsic(self.reduction.dtype, "head", (result,)) if width > 1 else result


def _swapped(vector: Expr, distance: int) -> Expr:
    return Intrinsic(vector.type, "swap", (vector, Const(Builtin.INT, distance)))
