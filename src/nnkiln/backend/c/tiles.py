"""Opens the C loops that cut axes into tiles, and finds the cells of a tile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from nnkiln.backend.c.expressions import Cell, Context, Lanes
from nnkiln.backend.plan.loop_order import TileLoop
from nnkiln.backend.plan.packing import PANEL_START, PANEL_WIDTH
from nnkiln.backend.plan.tiling import Tiling, remainder_rows
from nnkiln.ir import sizes
from nnkiln.ir.sizes import Size, Symbol

CACHE_LINE = 64
IN_ONE_SHARE = "if (share == 0)"


class Run(NamedTuple):
    """`length` points of an axis, from `start` on."""

    start: Size
    length: Size


Tile = dict[Symbol, list[Run]]
"""For each axis, the runs that are unrolled side by side; one, until its loop is open."""


class Tiles:
    def __init__(self, tiling: Tiling, context: Context) -> None:
        self.tiling, self.nest, self.context, self.c = tiling, tiling.nest, context, context.c
        self.width, self.columns = tiling.vector.lanes, tiling.columns

    def descend(self, stem: str, stages: Sequence[TileLoop], tile: Tile) -> Iterator[Tile]:
        """Open the C loops of the stages, and inside each innermost one yield its tile."""
        if not stages:
            yield tile
            return
        for runs in self._cover(stem, stages[0], *tile[stages[0].axis]):
            yield from self.descend(stem, stages[1:], tile | {stages[0].axis: runs})

    def _cover(self, stem: str, stage: TileLoop, whole: Run) -> Iterator[list[Run]]:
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
            with self.c.block(IN_ONE_SHARE if is_guarded else ""):
                yield [Run(start + at, min(width, rest - at)) for at in range(0, rest, width)]
            return
        with self.c.block(IN_ONE_SHARE) if is_guarded else nullcontext():
            if runs := remainder_rows(stage.runs, width):
                yield from self._cover(stem, TileLoop(stage.axis, runs), Run(start, rest))
                return
            with self.context.loop(stem, sizes.ceil_div(rest, width)) as at:
                length = sizes.minimum(rest - at * width, width) if width > 1 else 1
                yield [Run(start + at * width, length)]

    def cell(
        self, tile: Tile, row: int, vector: int, step: int | None = None, folded: str = ""
    ) -> Cell:
        """With `step`, a cell of the fold's term, at that run of the fold's last axis."""
        tiling = self.tiling
        last = self.nest.reduction.axes[-1] if self.nest.reduction else None
        chosen = {tiling.across: row, self.columns: vector, last: step or 0}
        runs = {axis: found[chosen.get(axis, 0)] for axis, found in tile.items()}
        bindings = {axis: run.start for axis, run in runs.items()}
        if self.columns:
            bindings[PANEL_START] = tile[self.columns][0].start
            bindings[PANEL_WIDTH] = len(tile[self.columns]) * self.width
        along = self.columns if step is None else tiling.along
        lanes = Lanes(along, self.width, runs[along].length) if along and self.width > 1 else None
        return Cell(self.context, bindings, lanes, folded)
