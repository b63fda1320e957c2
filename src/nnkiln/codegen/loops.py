"""Emits the loops of a tiled nest, and the register tile inside them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from typing import NamedTuple

from nnkiln.codegen.c import Writer, bare
from nnkiln.codegen.expressions import INNER, OUTER, Cell, Context, Lanes, Pointer
from nnkiln.codegen.nests import Access
from nnkiln.codegen.packing import PANEL_START, PANEL_WIDTH
from nnkiln.codegen.spelling import call
from nnkiln.codegen.tiling import (
    Tiling,
    cases,
    dot_operands,
    filtered,
    multiplies_halves,
    products,
    runs_for_rest,
)
from nnkiln.codegen.traversal import Stage, Traversal, cold_accesses
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, Element, Fold, Number, extent, lookups, walk
from nnkiln.ir.scalars import FUNCTIONS, identity
from nnkiln.ir.sizes import Size, Symbol, upper
from nnkiln.targets import Target

_CACHE_LINE = 64
_LISTED = 256
"""How many steps of a fold are tested before those that pass are made."""
_IN_ONE_SHARE = "if (share == 0)"
_LONG_EPILOGUE, _LONG_FOLD, _LONG_FOLD_FOR_LESS_CODE = 8, 32, 4
"""Instructions for each vector, and steps of the fold."""


class Run(NamedTuple):
    """`length` points of an axis, from `start` on."""

    start: Size
    length: Size


Tile = dict[Symbol, list[Run]]
"""For each axis, the runs that are unrolled side by side; one, until its loop is open."""


def emit_nest(
    c: Writer,
    tiling: Tiling,
    traversal: Traversal,
    target: Target,
    pointers: Mapping[Access, Pointer],
    names: Mapping[Symbol, str],
    shares: int,
) -> None:
    """`names` has the C name of each size that is no axis of the nest.

    With several `shares`, it emits the one that the C variable `share` numbers.
    """
    context = Context(c, target, dict(names), pointers, _shared_elements(tiling))
    context.names_pointers = tiling.nest.fold is not None or len(tiling.nest.stores) > 2
    is_whole = shares > 1 and all(stage.shares == 1 for stage in traversal.stages)
    with c.block(_IN_ONE_SHARE) if is_whole else nullcontext():
        _Emitter(tiling, traversal, context).emit()


def _shared_elements(tiling: Tiling) -> set[Element]:
    nest = tiling.nest
    # What the cases of a fold have in common is not shared: only one of them runs.
    terms = [set(walk(case.term)) for case in cases(nest.fold)[1]] if nest.fold else [set()]
    unlikely = set[Element]().union(*terms) - terms[0]
    uses = Counter(part for e in nest.elements if e not in unlikely for part in e.parts)
    uses.update(store.value for store in nest.stores)
    shared = {element for element, count in uses.items() if count > 1}
    for axis, count in ((tiling.across, tiling.rows), (tiling.along, tiling.vectors)):
        if count > 1:
            shared.update(e for e in nest.elements if axis not in e.symbols and not e.fold)
    if tiling.slides:
        shared.update(nest.fold_loads)
    return {element for element in shared if not isinstance(element, Number)}


class _Emitter:
    def __init__(self, tiling: Tiling, traversal: Traversal, context: Context) -> None:
        self.tiling, self.nest, self.context, self.c = tiling, tiling.nest, context, context.c
        self.traversal, self.width, self.columns = traversal, tiling.vector.lanes, tiling.columns
        self.cold = cold_accesses(tiling, context.target)

    def emit(self) -> None:
        stages = self.traversal.stages
        if prefetch := self.traversal.prefetch:
            start = str(prefetch.distance)
            if prefetch.trip_bytes:
                trips = upper(extent(stages[0].axis)) // stages[0].width
                start += (
                    f" + (uintptr_t)(share * {trips} / {stages[0].shares}) * {prefetch.trip_bytes}"
                )
            self.c.line(f"uintptr_t ahead = {start};")
        whole = {axis: [Run(0, extent(axis))] for axis in self.nest.all_axes}
        for tile in self._descend(OUTER, stages, whole):
            self._emit_tile(tile)

    def _descend(self, stem: str, stages: Sequence[Stage], tile: Tile) -> Iterator[Tile]:
        """Open the C loops of the stages, and inside each innermost one yield its tile."""
        if not stages:
            yield tile
            return
        for runs in self._cover(stem, stages[0], *tile[stages[0].axis]):
            yield from self._descend(stem, stages[1:], tile | {stages[0].axis: runs})

    def _cover(self, stem: str, stage: Stage, whole: Run) -> Iterator[list[Run]]:
        (start, length), width, step = whole, stage.width, stage.runs * stage.width
        full = 0 if sizes.at_most(length + 1, step) else length // step
        if full != 0:
            with self.context.loop(stem, full, stage.shares) as at:
                yield [Run(start + at * step + n * width, width) for n in range(stage.runs)]
        start, rest = start + full * step, length - full * step
        if rest == 0:
            return
        is_guarded = stage.shares > 1
        if isinstance(rest, int):
            with self.c.block(_IN_ONE_SHARE if is_guarded else ""):
                yield [Run(start + at, min(width, rest - at)) for at in range(0, rest, width)]
            return
        with self.c.block(_IN_ONE_SHARE) if is_guarded else nullcontext():
            if runs := runs_for_rest(stage.runs, width):
                yield from self._cover(stem, Stage(stage.axis, runs), Run(start, rest))
                return
            with self.context.loop(stem, sizes.ceil_div(rest, width)) as at:
                length = sizes.minimum(rest - at * width, width) if width > 1 else 1
                yield [Run(start + at * width, length)]

    def _emit_tile(self, tile: Tile) -> None:
        rows = tile[self.tiling.across] if self.tiling.across else [None]
        vectors = tile[self.columns] if self.columns else [None]
        cells = list(itertools.product(range(len(rows)), range(len(vectors))))
        self._warm(tile)
        sums = self._emit_fold(self.nest.fold, tile, cells) if self.nest.fold else {}
        if self.nest.fold and len(rows) > 2 and self._has_long_epilogue(self.nest.fold, len(cells)):
            self._finish_by_rows(self.nest.fold, tile, sums)
        else:
            for row, vector in cells:
                self._finish(self._cell(tile, row, vector, folded=sums.get((row, vector), "")))
        self.c.forget()

    def _warm(self, tile: Tile) -> None:
        """Ask for the lines that the epilogue will touch, so that they come while the fold runs."""
        if not self.cold:
            return
        assert self.columns is not None
        for one, _ in self._each_row(tile):
            for access, vector in itertools.product(self.cold, range(len(tile[self.columns]))):
                if vector * self.width * access.buffer.dtype.itemsize % _CACHE_LINE == 0:
                    self.c.line(f"NK_PREFETCH({self._cell(one, 0, vector).pointer(access)});")

    def _each_row(self, tile: Tile) -> Iterator[tuple[Tile, str]]:
        """In a C loop over the rows: the tile of one of them, and its number."""
        assert self.tiling.across is not None
        rows = tile[self.tiling.across]
        with self.context.loop("row", len(rows)) as at:
            yield tile | {self.tiling.across: [Run(rows[0].start + at, 1)]}, self.context.text(at)

    def _finish(self, cell: Cell) -> None:
        # A store over an operand comes last, when nothing is left to read it.
        loaded = {load.buffer.memory for load in self.nest.loads}
        for store in sorted(self.nest.stores, key=lambda store: store.buffer.memory in loaded):
            cell.store(store)

    def _has_long_epilogue(self, fold: Fold, cells: int) -> bool:
        """Whether a copy of it for each row is much code, and a trip through memory little time."""
        after = [e for e in self.nest.elements if isinstance(e, Apply) and e.fold]
        cost = sum(FUNCTIONS[e.function].cost for e in after if e.function in FUNCTIONS)
        steps = upper(sizes.product(map(extent, fold.axes)))
        depth = self.tiling.dot.depth if self.tiling.dot else 1
        is_edge = cells < self.tiling.rows * self.tiling.vectors
        long = _LONG_FOLD_FOR_LESS_CODE if is_edge or self.context.target.small_code else _LONG_FOLD
        return cost >= _LONG_EPILOGUE and steps >= long * depth

    def _finish_by_rows(self, fold: Fold, tile: Tile, sums: dict[tuple[int, int], str]) -> None:
        assert self.tiling.across is not None
        rows, name = tile[self.tiling.across], self.c.fresh("sums")
        vectors = range(len(sums) // len(rows))
        kind = self._cell(tile, 0, 0).type_of(fold.dtype)
        self.c.line(f"const {kind} {name}[{len(rows)}][{len(vectors)}] = {{")
        for row in range(len(rows)):
            self.c.line(f"    {{{', '.join(sums[row, vector] for vector in vectors)}}},")
        self.c.line("};")
        for one, at in self._each_row(tile):
            for vector in vectors:
                self._finish(self._cell(one, 0, vector, folded=f"{name}[{at}][{vector}]"))

    def _cell(
        self, tile: Tile, row: int, vector: int, step: int | None = None, folded: str = ""
    ) -> Cell:
        """With `step`, a cell of the fold's term, at that run of the fold's last axis."""
        tiling = self.tiling
        last = self.nest.fold.axes[-1] if self.nest.fold else None
        chosen = {tiling.across: row, self.columns: vector, last: step or 0}
        runs = {axis: found[chosen.get(axis, 0)] for axis, found in tile.items()}
        bindings = {axis: run.start for axis, run in runs.items()}
        if self.columns:
            bindings[PANEL_START] = tile[self.columns][0].start
            bindings[PANEL_WIDTH] = len(tile[self.columns]) * self.width
        along = self.columns if step is None else tiling.along
        lanes = Lanes(along, self.width, runs[along].length) if along and self.width > 1 else None
        return Cell(self.context, bindings, lanes, folded)

    def _emit_fold(
        self, fold: Fold, tile: Tile, cells: Sequence[tuple[int, int]]
    ) -> dict[tuple[int, int], str]:
        """Returns the C value of the fold in each cell."""
        tiling, c = self.tiling, self.c
        ways = tiling.vectors if tiling.is_horizontal else tiling.ways
        sample = self._cell(tile, 0, 0, step=0)
        start = sample.value(Number(fold.dtype, identity(fold.function, fold.dtype)))
        sums = {
            (row, vector): [f"acc{row}_{vector * ways + way}" for way in range(ways)]
            for row, vector in cells
        }
        kind = sample.type_of(fold.dtype)
        start = c.let(kind, "start", start)
        for _, row_of_cells in itertools.groupby(cells, key=lambda cell: cell[0]):
            declared = (f"{name} = {start}" for cell in row_of_cells for name in sums[cell])
            c.line(f"{kind} {', '.join(declared)};")
        for row, vector in cells:
            for load in self.nest.fold_loads:
                if not lookups(load.address):
                    self._cell(tile, row, vector, step=0).located(load)

        test, folds = cases(fold)
        headers = [f"if ({bare(Cell(self.context, {}).value(test))})", "else"] if test else [""]
        for header, case in zip(headers, folds, strict=True):
            with c.block(header) if header else nullcontext():
                self._emit_terms(case, tile, sums)
        return {cell: self._total(fold, sample, names) for cell, names in sums.items()}

    def _emit_terms(self, fold: Fold, tile: Tile, sums: dict[tuple[int, int], list[str]]) -> None:
        """The loops of the fold, which add to each cell's separate sums in turn."""
        tiling, ways, (*outer, last) = self.tiling, len(sums[0, 0]), fold.axes
        if tiling.slides:
            innermost = Stage(last, sizes.fixed(extent(last)))
        else:
            depth = self.width if tiling.is_horizontal else tiling.dot.depth if tiling.dot else 1
            innermost = Stage(last, ways * self._unrolling(last), depth)
        test, unfiltered = filtered(fold)
        steps: Iterator[Tile]
        if test and not (tiling.is_horizontal or tiling.slides):
            blocks = self._descend(INNER, [*map(Stage, outer), Stage(last, 1, _LISTED)], tile)
            fold, steps = unfiltered, (x for block in blocks for x in self._passing(test, block))
        else:
            steps = self._descend(INNER, [*map(Stage, outer), innermost], tile)
        for inner in steps:
            self._prefetch(len(inner[last]))
            for row, vector, step in self._updates(inner, list(sums)):
                name = sums[row, vector][step % ways]
                added = self._accumulated(fold, self._cell(inner, row, vector, step), name)
                self.c.line(f"{name} = {bare(added)};")

    def _passing(self, test: Element, block: Tile) -> Iterator[Tile]:
        """In a C loop, each step of a block that passes the test.

        They are listed first, since a branch for each would be guessed wrong half the time.
        """
        assert self.nest.fold is not None
        c, context, last = self.c, self.context, self.nest.fold.axes[-1]
        ((start, length),), (steps, count) = block[last], map(c.fresh, ("steps", "count"))
        c.line(f"uint8_t {steps}[{_LISTED}];")
        c.line(f"ptrdiff_t {count} = 0;")
        with context.loop(INNER, length) as at:
            bindings = {axis: runs[0].start for axis, runs in block.items()} | {last: start + at}
            passes = bare(Cell(context, bindings).value(test))
            c.line(f"{steps}[{count}] = (uint8_t){context.text(at)};")
            c.line(f"{count} += {passes};")
        listed, step = Symbol(count, 0, _LISTED), Symbol("at", 0, length - 1)
        context.names[listed] = count
        with context.loop(INNER, listed.size) as at:
            context.names[step] = c.let("ptrdiff_t", "at", f"{steps}[{context.text(at)}]")
            context.inner.add(step)
            yield block | {last: [Run(start + step.size, 1)]}

    def _unrolling(self, last: Symbol) -> int:
        """Where instructions run one by one, a few steps of a dot product share the loop's."""
        dot, length = self.tiling.dot, extent(last)
        if not (dot and self.context.target.single_issue and isinstance(length, int)):
            return 1
        return max(steps for steps in (1, 2, 3, 4) if length % (steps * dot.depth) == 0)

    def _prefetch(self, steps: int) -> None:
        if prefetch := self.traversal.prefetch:
            offsets = range(0, prefetch.step * steps, _CACHE_LINE)
            for load, offset in itertools.product(prefetch.loads, offsets):
                place = f"(uintptr_t){self.context.pointers[load].name} + ahead"
                self.c.line(f"NK_PREFETCH({place}{f' + {offset}' if offset else ''});")
            self.c.line(f"ahead += {prefetch.step * steps};")

    def _updates(self, tile: Tile, cells: Sequence[tuple[int, int]]) -> list[tuple[int, int, int]]:
        """Row, vector and step of each term, in an order that keeps few loads waiting."""
        assert self.nest.fold is not None
        steps = range(len(tile[self.nest.fold.axes[-1]]))
        updates = [(row, vector, step) for step in steps for row, vector in cells]
        if self.tiling.slides:
            updates.sort(key=lambda at: (at[1], at[0] * self.tiling.slides + at[2]))
        return updates

    def _accumulated(self, fold: Fold, cell: Cell, total: str) -> str:
        kind, pairs = cell.type_of(fold.dtype), products(fold)
        if self.tiling.dot:
            operands = dot_operands(fold)
            assert operands is not None
            data, weights = map(cell.pointer, operands)
            family = kind.replace("int32_t", "i32")
            words = self.c.let(kind, "v", call(f"{family}_{self.tiling.dot.load}", weights))
            word = self.c.let(kind, "v", call(f"{family}_splat_word", data))
            return call(f"{family}_{self.tiling.dot.helper}", word, words, total)
        if self.tiling.is_horizontal and cell.lanes and cell.lanes.active != self.width:
            first = f"boolx{self.width}_first((int)({self.context.text(cell.lanes.active)}))"
            combined = cell.combine(fold.function, fold.dtype, cell.value(fold.term), total)
            return call(f"{kind}_select", first, combined, total)
        if pairs and cell.lanes:
            helper = "fma16" if multiplies_halves(fold, self.tiling.vector) else "fma"
            for pair in pairs:
                total = call(f"{kind}_{helper}", *map(cell.value, pair), total)
            return total
        return cell.combine(fold.function, fold.dtype, cell.value(fold.term), total)

    def _total(self, fold: Fold, sample: Cell, names: list[str]) -> str:
        """Combine the separate sums of one cell, and its lanes if they lie along the fold."""
        combine, name = partial(sample.combine, fold.function, fold.dtype), names[0]
        if len(names) > 1:
            self.c.line(f"{name} = {bare(reduce(combine, names))};")
        if not self.tiling.is_horizontal:
            return name
        kind = sample.type_of(fold.dtype)
        for halving in range(1, self.width.bit_length()):
            swapped = call(f"{kind}_swap", name, str(self.width >> halving))
            self.c.line(f"{name} = {combine(name, swapped)};")
        return call(f"{kind}_head", name)
