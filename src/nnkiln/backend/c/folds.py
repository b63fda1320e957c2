"""Emits the inner loops of a tile: those of its fold, with the sums in registers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial, reduce

from nnkiln.backend.c.expressions import INNER, Cell
from nnkiln.backend.c.intrinsics import call
from nnkiln.backend.c.syntax import bare
from nnkiln.backend.c.tiles import CACHE_LINE, Run, Tile, Tiles
from nnkiln.backend.plan.loop_order import Prefetch, TileLoop
from nnkiln.backend.plan.tiling import cases, dot_operands, filtered, multiplies_halves, products
from nnkiln.ir import sizes
from nnkiln.ir.elements import Element, Number, Reduction, extent, lookups
from nnkiln.ir.scalars import identity
from nnkiln.ir.sizes import Symbol

_LISTED = 256
"""How many steps of a fold are tested before those that pass are made."""


class FoldEmitter:
    def __init__(self, tiles: Tiles, prefetch: Prefetch | None) -> None:
        self.tiles, self.prefetch = tiles, prefetch
        self.tiling, self.nest, self.width = tiles.tiling, tiles.nest, tiles.width
        self.context, self.c = tiles.context, tiles.c

    def emit(
        self, reduction: Reduction, tile: Tile, cells: Sequence[tuple[int, int]]
    ) -> dict[tuple[int, int], str]:
        """Returns the C value of the fold in each cell."""
        tiling, c = self.tiling, self.c
        ways = tiling.vectors if tiling.is_horizontal else tiling.ways
        sample = self.tiles.cell(tile, 0, 0, step=0)
        start = sample.value(Number(reduction.dtype, identity(reduction.function, reduction.dtype)))
        sums = {
            (row, vector): [f"acc{row}_{vector * ways + way}" for way in range(ways)]
            for row, vector in cells
        }
        kind = sample.type_of(reduction.dtype)
        start = c.let(kind, "start", start)
        for _, row_of_cells in itertools.groupby(cells, key=lambda cell: cell[0]):
            declared = (f"{name} = {start}" for cell in row_of_cells for name in sums[cell])
            c.line(f"{kind} {', '.join(declared)};")
        for row, vector in cells:
            for load in self.nest.reduction_loads:
                if not lookups(load.address):
                    self.tiles.cell(tile, row, vector, step=0).located(load)

        test, folds = cases(reduction)
        headers = [f"if ({bare(Cell(self.context, {}).value(test))})", "else"] if test else [""]
        for header, case in zip(headers, folds, strict=True):
            with c.block(header) if header else nullcontext():
                self._emit_terms(case, tile, sums)
        return {cell: self._total(reduction, sample, names) for cell, names in sums.items()}

    def _emit_terms(
        self, reduction: Reduction, tile: Tile, sums: dict[tuple[int, int], list[str]]
    ) -> None:
        """The loops of the fold, which add to each cell's separate sums in turn."""
        tiling, ways, (*outer, last) = self.tiling, len(sums[0, 0]), reduction.axes
        if tiling.slides:
            innermost = TileLoop(last, sizes.fixed(extent(last)))
        else:
            depth = self.width if tiling.is_horizontal else tiling.dot.depth if tiling.dot else 1
            innermost = TileLoop(last, ways * self._unrolling(last), depth)
        test, unfiltered = filtered(reduction)
        steps: Iterator[Tile]
        if test and not (tiling.is_horizontal or tiling.slides):
            blocks = self.tiles.descend(
                INNER, [*map(TileLoop, outer), TileLoop(last, 1, _LISTED)], tile
            )
            reduction, steps = (
                unfiltered,
                (x for block in blocks for x in self._passing(test, block)),
            )
        else:
            steps = self.tiles.descend(INNER, [*map(TileLoop, outer), innermost], tile)
        for inner in steps:
            self._prefetch(len(inner[last]))
            for row, vector, step in self._updates(inner, list(sums)):
                name = sums[row, vector][step % ways]
                added = self._accumulated(
                    reduction, self.tiles.cell(inner, row, vector, step), name
                )
                self.c.line(f"{name} = {bare(added)};")

    def _passing(self, test: Element, block: Tile) -> Iterator[Tile]:
        """In a C loop, each step of a block that passes the test.

        They are listed first, since a branch for each would be guessed wrong half the time.
        """
        assert self.nest.reduction is not None
        c, context, last = self.c, self.context, self.nest.reduction.axes[-1]
        ((start, length),), (steps, count) = block[last], map(c.fresh, ("steps", "count"))
        c.line(f"uint8_t {steps}[{_LISTED}];")
        c.line(f"ptrdiff_t {count} = 0;")
        with context.loop(INNER, length) as at:
            bindings = {axis: runs[0].start for axis, runs in block.items()} | {last: start + at}
            passes = Cell(context, bindings).value(test)
            c.line(f"{steps}[{count}] = (uint8_t){context.text(at)};")
            c.line(f"{count} += {passes} != 0;")
        listed, step = Symbol(count, 0, _LISTED), Symbol("at", 0, length - 1)
        context.names[listed] = count
        with context.loop(INNER, listed.size) as at:
            context.names[step] = c.let("ptrdiff_t", "at", f"{steps}[{context.text(at)}]")
            context.inner.add(step)
            yield block | {last: [Run(start + step.size, 1)]}

    def _unrolling(self, last: Symbol) -> int:
        """Where instructions run one by one, a few steps of a dot product share the loop's."""
        dot, length = self.tiling.dot, extent(last)
        if not (dot and self.context.target.machine.single_issue and isinstance(length, int)):
            return 1
        return max(steps for steps in (1, 2, 3, 4) if length % (steps * dot.depth) == 0)

    def _prefetch(self, steps: int) -> None:
        if prefetch := self.prefetch:
            offsets = range(0, prefetch.step * steps, CACHE_LINE)
            for load, offset in itertools.product(prefetch.loads, offsets):
                place = f"(uintptr_t){self.context.pointers[load].name} + ahead"
                self.c.line(f"NK_PREFETCH({place}{f' + {offset}' if offset else ''});")
            self.c.line(f"ahead += {prefetch.step * steps};")

    def _updates(self, tile: Tile, cells: Sequence[tuple[int, int]]) -> list[tuple[int, int, int]]:
        """Row, vector and step of each term, in an order that keeps few loads waiting."""
        assert self.nest.reduction is not None
        steps = range(len(tile[self.nest.reduction.axes[-1]]))
        updates = [(row, vector, step) for step in steps for row, vector in cells]
        if self.tiling.slides:
            updates.sort(key=lambda at: (at[1], at[0] * self.tiling.slides + at[2]))
        return updates

    def _accumulated(self, reduction: Reduction, cell: Cell, total: str) -> str:
        kind, pairs = cell.type_of(reduction.dtype), products(reduction)
        if self.tiling.dot:
            operands = dot_operands(reduction)
            assert operands is not None
            data, weights = map(cell.pointer, operands)
            family = kind.replace("int32_t", "i32")
            words = self.c.let(kind, "v", call(f"{family}_{self.tiling.dot.load}", weights))
            word = self.c.let(kind, "v", call(f"{family}_splat_word", data))
            return call(f"{family}_{self.tiling.dot.helper}", word, words, total)
        if self.tiling.is_horizontal and cell.lanes and cell.lanes.active != self.width:
            first = f"boolx{self.width}_first((int)({self.context.text(cell.lanes.active)}))"
            combined = cell.combine(
                reduction.function, reduction.dtype, cell.value(reduction.term), total
            )
            return call(f"{kind}_select", first, combined, total)
        if pairs and cell.lanes:
            helper = "fma16" if multiplies_halves(reduction, self.tiling.vector) else "fma"
            for pair in pairs:
                total = call(f"{kind}_{helper}", *map(cell.value, pair), total)
            return total
        return cell.combine(reduction.function, reduction.dtype, cell.value(reduction.term), total)

    def _total(self, reduction: Reduction, sample: Cell, names: list[str]) -> str:
        """Combine the separate sums of one cell, and its lanes if they lie along the fold."""
        combine, name = partial(sample.combine, reduction.function, reduction.dtype), names[0]
        if len(names) > 1:
            self.c.line(f"{name} = {bare(reduce(combine, names))};")
        if not self.tiling.is_horizontal:
            return name
        kind = sample.type_of(reduction.dtype)
        for halving in range(1, self.width.bit_length()):
            swapped = call(f"{kind}_swap", name, str(self.width >> halving))
            self.c.line(f"{name} = {combine(name, swapped)};")
        return call(f"{kind}_head", name)
