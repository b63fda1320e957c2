"""Emits the loops of a tiled nest, and the register tile inside them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

from nnkiln.codegen.c import Writer, bare
from nnkiln.codegen.expressions import INNER, OUTER, Cell, Context, Lanes, Pointer
from nnkiln.codegen.nests import Access, Buffer
from nnkiln.codegen.packing import PANEL_START, PANEL_WIDTH
from nnkiln.codegen.spelling import call
from nnkiln.codegen.tiling import Tiling, dot_operands, factors, multiplies_halves
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, Element, Fold, Load, Number, extent, lookups
from nnkiln.ir.scalars import FUNCTIONS, identity
from nnkiln.ir.sizes import Size, Symbol, upper
from nnkiln.targets import Target

_CACHE_LINE = 64
_LONG_EPILOGUE, _LONG_FOLD = 8, 4
"""Instructions for each vector, and steps of the fold."""


class Run(NamedTuple):
    """`length` points of an axis, from `start` on."""

    start: Size
    length: Size


Tile = dict[Symbol, list[Run]]
"""For each axis, the runs that are unrolled side by side; one, until its loop is open."""
Level = Callable[[Tile], Iterator[Tile]]
"""Opens C loops, and inside each yields the tile, narrowed."""


def emit_nest(
    c: Writer,
    tiling: Tiling,
    target: Target,
    pointers: Mapping[Access, Pointer],
    names: Mapping[Symbol, str],
) -> None:
    """`names` has the C name of each size that is no axis of the nest."""
    context = Context(c, target, dict(names), pointers, _shared_elements(tiling))
    context.names_pointers = tiling.nest.fold is not None or len(tiling.nest.stores) > 2
    _Emitter(tiling, context).emit()


def _shared_elements(tiling: Tiling) -> set[Element]:
    nest = tiling.nest
    uses = Counter(part for element in nest.elements for part in element.parts)
    uses.update(store.value for store in nest.stores)
    shared = {element for element, count in uses.items() if count > 1}
    for axis, count in ((tiling.across, tiling.rows), (tiling.along, tiling.vectors)):
        if count > 1:
            shared.update(e for e in nest.elements if axis not in e.symbols and not e.fold)
    if tiling.slides:
        shared.update(nest.fold_loads)
    return {element for element in shared if not isinstance(element, Number)}


class _Emitter:
    def __init__(self, tiling: Tiling, context: Context) -> None:
        self.tiling, self.nest, self.context, self.c = tiling, tiling.nest, context, context.c
        self.width = tiling.vector.lanes
        self.columns = None if tiling.is_horizontal else tiling.along
        self.prefetch_step = 0

    def emit(self) -> None:
        whole = {axis: [Run(0, extent(axis))] for axis in self.nest.all_axes}
        for tile in _descend(self._outer_levels(), whole):
            self._emit_tile(tile)

    # The loops around the tiles

    def _outer_levels(self) -> list[Level]:
        tiling, columns = self.tiling, self.columns
        level = partial(self._level, OUTER)
        others = [axis for axis in self.nest.axes if axis not in (columns, tiling.across)]
        rows = [level(tiling.across, tiling.rows)] if tiling.across else []
        if columns is None:
            return [*map(level, others), *rows]
        vectors = level(columns, tiling.vectors, self.width)
        if self.nest.fold is None:
            inside = [axis for axis in others if self._is_gathered_from(axis)][-1:]
            return [*(level(a) for a in others if a not in inside), vectors, *map(level, inside)]

        # The operand that every row shares is read in groups of panels that stay in the cache.
        panels = next((load for load in self.nest.fold_loads if self._is_panel(load)), None)
        if panels is None:
            return [*map(level, others), *rows, vectors]
        batch = [axis for axis in others if axis in panels.symbols]
        repeats = [axis for axis in others if axis not in batch]
        group = self._panels_per_group(panels)
        self._start_prefetch(panels, group, repeats)
        grouping = [partial(self._groups, columns, group)] if group else []
        return [*map(level, batch), *grouping, *map(level, repeats), *rows, vectors]

    def _is_gathered_from(self, axis: Symbol) -> bool:
        """Whether lanes come from separate cache lines that steps of `axis` go on to use up."""
        assert self.columns is not None
        return not self.nest.ordered and any(
            sizes.stride(access.address, axis) == 1 and sizes.stride(access.address, self.columns)
            for access in self.nest.accesses
        )

    def _is_panel(self, load: Load[Buffer]) -> bool:
        across = self.tiling.across
        return self.columns in load.symbols and across is not None and across not in load.symbols

    def _column_bytes(self, panels: Load[Buffer]) -> int:
        assert self.nest.fold is not None
        return upper(sizes.product(map(extent, self.nest.fold.axes))) * panels.dtype.itemsize

    def _panels_per_group(self, panels: Load[Buffer]) -> int | None:
        """None if all of them fit."""
        assert self.columns is not None
        length, panel = extent(self.columns), self.tiling.vectors * self.width
        fitting = self.context.target.cache_bytes // 4 // (self._column_bytes(panels) * panel)
        if upper(length) <= max(fitting, 1) * panel:
            return None
        full = length // panel if isinstance(length, int) else 1
        return max(count for count in range(1, max(fitting, 1) + 1) if full % count == 0)

    def _start_prefetch(
        self, panels: Load[Buffer], group: int | None, repeats: list[Symbol]
    ) -> None:
        """Large weights come from memory: fetch the next group while this one is being used."""
        assert self.columns is not None and self.tiling.across is not None
        pointer, target = self.context.pointers[panels], self.context.target
        is_large = panels.buffer.size * panels.dtype.itemsize > target.cache_bytes * 3 // 4
        if not (pointer.is_padded and is_large and self.width > 1):
            return
        panel = self.tiling.vectors * self.width
        passes = upper(sizes.product(map(extent, repeats)))
        passes *= -(-upper(extent(self.tiling.across)) // self.tiling.rows)
        self.prefetch_step = -(-panel * 4 // passes)
        columns = group * panel if group else upper(extent(self.columns))
        distance = columns * self._column_bytes(panels)
        self.c.line(f"uintptr_t ahead = (uintptr_t){pointer.name} + {distance};")

    def _groups(self, axis: Symbol, group: int, tile: Tile) -> Iterator[Tile]:
        length, step = extent(axis), group * self.tiling.vectors * self.width
        with self.context.loop(OUTER, length // step) as at:
            yield tile | {axis: [Run(at * step, step)]}
        if length % step != 0:
            yield tile | {axis: [Run(length // step * step, length % step)]}

    def _level(self, stem: str, axis: Symbol, count: int = 1, width: int = 1) -> Level:
        """Cover an axis with `count` runs of `width` at a time, and then cover what is left."""

        def level(tile: Tile) -> Iterator[Tile]:
            ((start, length),), step = tile[axis], count * width
            full = length // step
            if full != 0 and not (step > 1 and sizes.at_most(length + 1, step)):
                with self.context.loop(stem, full) as at:
                    yield tile | {
                        axis: [Run(start + at * step + n * width, width) for n in range(count)]
                    }
            start, rest = start + full * step, length - full * step
            if isinstance(rest, int) and rest:
                with self.c.block():
                    runs = [Run(start + at, min(width, rest - at)) for at in range(0, rest, width)]
                    yield tile | {axis: runs}
            elif rest != 0:
                with self.context.loop(stem, sizes.ceil_div(rest, width)) as at:
                    active = sizes.minimum(rest - at * width, width) if width > 1 else 1
                    yield tile | {axis: [Run(start + at * width, active)]}

        return level

    # One tile

    def _emit_tile(self, tile: Tile) -> None:
        rows = tile[self.tiling.across] if self.tiling.across else [None]
        vectors = tile[self.columns] if self.columns else [None]
        cells = list(itertools.product(range(len(rows)), range(len(vectors))))
        sums = self._emit_fold(self.nest.fold, tile, cells) if self.nest.fold else {}
        if self.nest.fold and len(rows) > 2 and self._has_long_epilogue(self.nest.fold):
            self._finish_by_rows(self.nest.fold, tile, sums)
        else:
            for row, vector in cells:
                self._finish(self._cell(tile, row, vector, folded=sums.get((row, vector), "")))
        self.c.forget()

    def _finish(self, cell: Cell) -> None:
        # A store over an operand comes last, when nothing is left to read it.
        loaded = {load.buffer.memory for load in self.nest.loads}
        for store in sorted(self.nest.stores, key=lambda store: store.buffer.memory in loaded):
            cell.store(store)

    def _has_long_epilogue(self, fold: Fold) -> bool:
        """Whether a copy of it for each row is much code, and a trip through memory little time."""
        after = [e for e in self.nest.elements if isinstance(e, Apply) and e.fold]
        cost = sum(FUNCTIONS[e.function].cost for e in after if e.function in FUNCTIONS)
        steps = upper(sizes.product(map(extent, fold.axes)))
        depth = self.tiling.dot.depth if self.tiling.dot else 1
        return cost >= _LONG_EPILOGUE and steps >= _LONG_FOLD * depth

    def _finish_by_rows(self, fold: Fold, tile: Tile, sums: dict[tuple[int, int], str]) -> None:
        assert self.tiling.across is not None
        rows, name = tile[self.tiling.across], self.c.fresh("sums")
        vectors = range(len(sums) // len(rows))
        kind = self._cell(tile, 0, 0).type_of(fold.dtype)
        self.c.line(f"const {kind} {name}[{len(rows)}][{len(vectors)}] = {{")
        for row in range(len(rows)):
            self.c.line(f"    {{{', '.join(sums[row, vector] for vector in vectors)}}},")
        self.c.line("};")
        with self.context.loop("row", len(rows)) as at:
            one = tile | {self.tiling.across: [Run(rows[0].start + at, 1)]}
            for vector in vectors:
                folded = f"{name}[{self.context.text(at)}][{vector}]"
                self._finish(self._cell(one, 0, vector, folded=folded))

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

        last, level = fold.axes[-1], partial(self._level, INNER)
        if tiling.slides:
            innermost = level(last, sizes.fixed(extent(last)))
        else:
            depth = self.width if tiling.is_horizontal else tiling.dot.depth if tiling.dot else 1
            innermost = level(last, ways, depth)
        for inner in _descend([*map(level, fold.axes[:-1]), innermost], tile):
            self._prefetch(len(inner[last]))
            for row, vector, step in self._updates(inner, cells):
                name = sums[row, vector][step % ways]
                added = self._accumulated(fold, self._cell(inner, row, vector, step), name)
                c.line(f"{name} = {bare(added)};")
        return {cell: self._total(fold, sample, names) for cell, names in sums.items()}

    def _prefetch(self, steps: int) -> None:
        if self.prefetch_step:
            for offset in range(0, self.prefetch_step * steps, _CACHE_LINE):
                self.c.line(f"NK_PREFETCH(ahead{f' + {offset}' if offset else ''});")
            self.c.line(f"ahead += {self.prefetch_step * steps};")

    def _updates(self, tile: Tile, cells: Sequence[tuple[int, int]]) -> list[tuple[int, int, int]]:
        """Row, vector and step of each term, in an order that keeps few loads waiting."""
        assert self.nest.fold is not None
        steps = range(len(tile[self.nest.fold.axes[-1]]))
        updates = [(row, vector, step) for step in steps for row, vector in cells]
        if self.tiling.slides:
            updates.sort(key=lambda at: (at[1], at[0] * self.tiling.slides + at[2]))
        return updates

    def _accumulated(self, fold: Fold, cell: Cell, total: str) -> str:
        kind, pair = cell.type_of(fold.dtype), factors(fold)
        if self.tiling.dot:
            operands = dot_operands(fold)
            assert operands is not None
            data, weights = map(cell.pointer, operands)
            words = self.c.let(kind, "v", call(f"{kind}_{self.tiling.dot.load}", weights))
            word = self.c.let(kind, "v", call(f"{kind}_splat_word", data))
            return call(f"{kind}_{self.tiling.dot.helper}", word, words, total)
        if self.tiling.is_horizontal and cell.lanes and cell.lanes.active != self.width:
            first = f"boolx{self.width}_first((int)({self.context.text(cell.lanes.active)}))"
            combined = cell.combine(fold.function, fold.dtype, cell.value(fold.term), total)
            return call(f"{kind}_select", first, combined, total)
        if pair and cell.lanes:
            helper = "fma16" if multiplies_halves(fold, self.tiling.vector) else "fma"
            return call(f"{kind}_{helper}", *map(cell.value, pair), total)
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


def _descend(levels: Sequence[Level], tile: Tile) -> Iterator[Tile]:
    if not levels:
        yield tile
        return
    for inner in levels[0](tile):
        yield from _descend(levels[1:], inner)
