"""Emits the loops of a tiled nest, and the epilogue of each tile inside them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import nullcontext

from nnkiln.backend.c.expressions import OUTER, Cell, Context, Pointer
from nnkiln.backend.c.folds import FoldEmitter
from nnkiln.backend.c.syntax import Writer
from nnkiln.backend.c.tiles import CACHE_LINE, IN_ONE_SHARE, Run, Tile, Tiles
from nnkiln.backend.plan.loop_nest import Access
from nnkiln.backend.plan.loop_order import LoopOrder, cold_accesses
from nnkiln.backend.plan.tiling import Tiling, cases
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, Element, Number, Reduction, extent, walk
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.sizes import Symbol, upper
from nnkiln.targets import Target

_LONG_EPILOGUE, _LONG_FOLD, _LONG_FOLD_FOR_LESS_CODE = 8, 32, 4
"""Instructions for each vector, and steps of the fold."""


def emit_nest(
    c: Writer,
    tiling: Tiling,
    order: LoopOrder,
    target: Target,
    pointers: Mapping[Access, Pointer],
    names: Mapping[Symbol, str],
    shares: int,
) -> None:
    """`names` has the C name of each size that is no axis of the nest.

    With several `shares`, it emits the one that the C variable `share` numbers.
    """
    context = Context(c, target, dict(names), pointers, _shared_elements(tiling))
    context.names_pointers = tiling.nest.reduction is not None or len(tiling.nest.stores) > 2
    is_whole = shares > 1 and all(loop.shares == 1 for loop in order.loops)
    with c.block(IN_ONE_SHARE) if is_whole else nullcontext():
        _Emitter(tiling, order, context).emit()


def _shared_elements(tiling: Tiling) -> set[Element]:
    nest = tiling.nest
    # What the cases of a fold have in common is not shared: only one of them runs.
    terms = (
        [set(walk(case.term)) for case in cases(nest.reduction)[1]] if nest.reduction else [set()]
    )
    unlikely = set[Element]().union(*terms) - terms[0]
    uses = Counter(part for e in nest.elements if e not in unlikely for part in e.parts)
    uses.update(store.value for store in nest.stores)
    shared = {element for element, count in uses.items() if count > 1}
    for axis, count in ((tiling.across, tiling.rows), (tiling.along, tiling.vectors)):
        if count > 1:
            shared.update(e for e in nest.elements if axis not in e.symbols and not e.reduction)
    if tiling.slides:
        shared.update(nest.reduction_loads)
    return {element for element in shared if not isinstance(element, Number)}


class _Emitter:
    def __init__(self, tiling: Tiling, order: LoopOrder, context: Context) -> None:
        self.tiling, self.nest, self.context, self.c = tiling, tiling.nest, context, context.c
        self.order, self.width, self.columns = order, tiling.vector.lanes, tiling.columns
        self.tiles = Tiles(tiling, context)
        self.folds = FoldEmitter(self.tiles, order.prefetch)
        self.cold = cold_accesses(tiling, context.target)

    def emit(self) -> None:
        loops = self.order.loops
        if prefetch := self.order.prefetch:
            start = str(prefetch.distance)
            if prefetch.trip_bytes:
                trips = upper(extent(loops[0].axis)) // loops[0].width
                start += (
                    f" + (uintptr_t)(share * {trips} / {loops[0].shares}) * {prefetch.trip_bytes}"
                )
            self.c.line(f"uintptr_t ahead = {start};")
        whole = {axis: [Run(0, extent(axis))] for axis in self.nest.all_axes}
        for tile in self.tiles.descend(OUTER, loops, whole):
            self._emit_tile(tile)

    def _emit_tile(self, tile: Tile) -> None:
        rows = tile[self.tiling.across] if self.tiling.across else [None]
        vectors = tile[self.columns] if self.columns else [None]
        cells = list(itertools.product(range(len(rows)), range(len(vectors))))
        self._warm(tile)
        sums = self.folds.emit(self.nest.reduction, tile, cells) if self.nest.reduction else {}
        if (
            self.nest.reduction
            and len(rows) > 2
            and self._has_long_epilogue(self.nest.reduction, len(cells))
        ):
            self._finish_by_rows(self.nest.reduction, tile, sums)
        else:
            for row, vector in cells:
                self._finish(self.tiles.cell(tile, row, vector, folded=sums.get((row, vector), "")))
        self.c.forget()

    def _warm(self, tile: Tile) -> None:
        """Ask for the lines that the epilogue will touch, so that they come while the fold runs."""
        if not self.cold:
            return
        assert self.columns is not None
        for one, _ in self._each_row(tile):
            for access, vector in itertools.product(self.cold, range(len(tile[self.columns]))):
                if vector * self.width * access.buffer.dtype.itemsize % CACHE_LINE == 0:
                    self.c.line(f"NK_PREFETCH({self.tiles.cell(one, 0, vector).pointer(access)});")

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

    def _has_long_epilogue(self, reduction: Reduction, cells: int) -> bool:
        """Whether a copy of it for each row is much code, and a trip through memory little time."""
        after = [e for e in self.nest.elements if isinstance(e, Apply) and e.reduction]
        cost = sum(FUNCTIONS[e.function].cost for e in after if e.function in FUNCTIONS)
        steps = upper(sizes.product(map(extent, reduction.axes)))
        depth = self.tiling.dot.depth if self.tiling.dot else 1
        is_edge = cells < self.tiling.rows * self.tiling.vectors
        long = (
            _LONG_FOLD_FOR_LESS_CODE
            if is_edge or self.context.target.machine.small_code
            else _LONG_FOLD
        )
        return cost >= _LONG_EPILOGUE and steps >= long * depth

    def _finish_by_rows(
        self, reduction: Reduction, tile: Tile, sums: dict[tuple[int, int], str]
    ) -> None:
        assert self.tiling.across is not None
        rows, name = tile[self.tiling.across], self.c.fresh("sums")
        vectors = range(len(sums) // len(rows))
        kind = self.tiles.cell(tile, 0, 0).type_of(reduction.dtype)
        self.c.line(f"const {kind} {name}[{len(rows)}][{len(vectors)}] = {{")
        for row in range(len(rows)):
            self.c.line(f"    {{{', '.join(sums[row, vector] for vector in vectors)}}},")
        self.c.line("};")
        for one, at in self._each_row(tile):
            for vector in vectors:
                self._finish(self.tiles.cell(one, 0, vector, folded=f"{name}[{at}][{vector}]"))
