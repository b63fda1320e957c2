"""Chooses the tiling of a nest.

There are no kinds of kernel here. Every way to tile the nest is priced in cycles from the strides
of its loads and stores, and the cheapest wins; that gives a convolution its outer-product tile, a
matrix-vector product its long row of sums, and a depthwise filter its sliding window.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnkiln.backend.c import intrinsics
from nnkiln.backend.plan.loop_nest import Access, Buffer, LoopNest, Store
from nnkiln.backend.plan.packing import can_pack
from nnkiln.backend.plan.tiling import (
    Tiling,
    cases,
    dot_operands,
    filtered,
    multiplies_halves,
    products,
    remainder_rows,
)
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, Element, Load, Reduction, cast, extent, walk
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.sizes import Size, Symbol, upper
from nnkiln.ir.types import BOOL, F32
from nnkiln.targets import Dot, Target, Vector

_LOOP = 0.3
_TILE = 12
"""Cycles that one iteration of a loop, and one tile, cost beyond their work."""
_FURTHER_SHAPE, _FURTHER_SHAPE_IN_SMALL_CODE = 0.007, 0.2
"""The share of its time that a kernel may lose to do without one more shape of tile."""
_FROM_SECOND_LEVEL = 2.5
"""What a load costs beyond the first-level cache, relative to one within it."""
_MAX_ROWS, _MAX_POINTERS, _MAX_VECTORS, _MAX_TAPS = 16, 7, 8, 7


def choose_tiling(nest: LoopNest, target: Target) -> Tiling:
    least, best = math.inf, Tiling(nest, target.isa.vectors[-1], None)
    for variant, vector in itertools.product(list(_variants(nest)), target.isa.vectors):
        for along in _lane_axes(variant, vector):
            model = CostModel(variant, target, vector, along)
            for tiling in model.tilings() if model.at_least < least else ():
                if (cycles := model.cycles(tiling)) < least:
                    least, best = cycles, tiling
    is_plain = best.vector.lanes == 1 and not best.dot
    nest = best.nest.rewritten(_unsigned_sum) if is_plain else best.nest
    return replace(best, nest=nest, cycles=least)


def _unsigned_sum(element: Element) -> Element:
    """gcc 12 drops terms when it vectorises signed sums that wrap by way of unsigned ones."""
    match element:
        case Reduction(dtype, "add" | "mul" as function, axes, term) if dtype.kind == "i":
            unsigned = np.dtype(f"u{dtype.itemsize}")
            return cast(Reduction(unsigned, function, axes, cast(term, unsigned)), dtype)
    return element


def _variants(nest: LoopNest) -> Iterator[LoopNest]:
    """Short rows fill tiles better when a tile may run on from one to the next."""
    yield nest
    if nest.reduction and len(nest.axes) >= 3 and isinstance(extent(nest.axes[-2]), int):
        yield nest.merged(*nest.axes[-3:-1])


def _lane_axes(nest: LoopNest, vector: Vector) -> list[Symbol | None]:
    axes = [axis for axis in nest.axes[::-1] if axis not in nest.ordered]
    if vector.lanes == 1:
        return [axes[0] if axes and nest.reduction else None]
    if nest.reduction is None:
        return [*axes]
    if nest.reduction.dtype not in intrinsics.LANE_TYPES or nest.reduction.dtype == BOOL:
        return []
    is_narrow = nest.reduction.dtype.itemsize < 4
    if is_narrow and nest.reduction.function in ("add", "mul"):
        return []
    return [*axes[:3], nest.reduction.axes[-1]]


def _lane_stride(address: Size, along: Symbol, lanes: int) -> Size | None:
    """How far apart the lanes of an aligned vector are; None if not evenly."""
    step = sizes.stride(address, along)
    if step is not None:
        return step
    vector, lane = Symbol("vector", 0, upper(extent(along))), Symbol("lane", 0, lanes - 1)
    return sizes.stride(sizes.substitute(address, {along: vector.size * lanes + lane.size}), lane)


def _is_loaded(element: Element) -> bool:
    """A widening of what is loaded counts as part of the load."""
    is_cast = isinstance(element, Apply) and element.function == "cast"
    return isinstance(element.parts[0] if is_cast else element, Load)


@dataclass(frozen=True)
class _Read:
    """A load of the fold's term."""

    load: Load[Buffer]
    cycles: float
    in_lanes: bool


class CostModel:
    """The cost model, for one vector width along one axis."""

    def __init__(
        self, nest: LoopNest, target: Target, vector: Vector, along: Symbol | None
    ) -> None:
        self.nest, self.target, self.vector, self.along = nest, target, vector, along
        self.scalar_cycles = target.machine.cycles[1]
        self.vector_cycles = target.machine.cycles[vector.lanes]
        self.plain = Tiling(nest, vector, along, dot=self._dot())

    def tilings(self) -> Iterator[Tiling]:
        if self.nest.reduction is None:
            yield self.plain
            return
        others: list[Symbol | None] = [a for a in self.nest.axes if a is not self.along]
        for across in others[:-3:-1] or [None]:
            slides = self._slides(across)
            for rows, vectors in itertools.product(self._row_counts(across), self._vector_counts()):
                cells = rows * vectors
                shared = sum(
                    read.in_lanes and across not in read.load.symbols for read in self.reads
                )
                held = self.taps if slides else vectors * shared * (rows > 1)
                if cells + held + self.temporaries > self.vector.registers and cells > 1:
                    continue
                can_split = not (slides or self.plain.is_horizontal) and self.taps >= 16
                can_split = can_split and not self.target.machine.single_issue
                ways = min(4, max(1, 2 * self.target.machine.latency // cells)) if can_split else 1
                yield replace(
                    self.plain, vectors=vectors, across=across, rows=rows, ways=ways, slides=slides
                )

    @property
    def at_least(self) -> float:
        """No tiling takes fewer cycles than its arithmetic does."""
        if self.nest.reduction is None or not all(
            isinstance(extent(a), int) for a in self.nest.all_axes
        ):
            return 0
        terms = math.prod(upper(extent(axis)) for axis in self.nest.all_axes) / self.busy_lanes
        return terms * self.term_cycles / (self.plain.dot.depth if self.plain.dot else 1)

    def cycles(self, tiling: Tiling) -> float:
        outer = 1.0
        for axis in self.nest.axes:
            outer *= 1 if axis in (tiling.across, self.along) else upper(extent(axis))
        shapes = [
            down * over * self._tile_cycles(tiling, rows, vectors)
            for rows, down in _tiles(tiling.across, tiling.rows, 1)
            for vectors, over in _tiles(tiling.columns, tiling.vectors, self.vector.lanes)
        ]
        further = _FURTHER_SHAPE_IN_SMALL_CODE if self.target.machine.small_code else _FURTHER_SHAPE
        return outer * sum(shapes) * (1 + further * (len(shapes) - 1))

    def _tile_cycles(self, tiling: Tiling, rows: int, vectors: int) -> float:
        reduction = self.nest.reduction
        if reduction is None:
            return self.finishing + _LOOP
        steps = 1.0
        for axis in reduction.axes[:-1]:
            steps *= upper(extent(axis))
        last, finishing = reduction.axes[-1], rows * vectors * self.finishing
        if tiling.is_horizontal:
            runs = _tiles(last, tiling.vectors, self.vector.lanes)
            inner = sum(count * self._step_cycles(tiling, rows, ways) for ways, count in runs)
            finishing += rows * (tiling.vectors + self.vector.lanes.bit_length() * 1.5)
        else:
            count = self.taps / (tiling.dot.depth if tiling.dot else 1)
            inner = count * self._step_cycles(tiling, rows, vectors)
        pointers = 0 if self._has_even_rows(tiling.across) else 3 * rows
        return steps * (inner + 1) + finishing + pointers + _TILE

    def _step_cycles(self, tiling: Tiling, rows: int, vectors: int) -> float:
        loading = 0.0
        for read in self.reads:
            count: float = rows if tiling.across in read.load.symbols else 1
            if tiling.slides and read is self.window:
                count = (rows - 1) * tiling.slides / self.taps + 1
            loading += count * (vectors if self.along in read.load.symbols else 1) * read.cycles
        computing = rows * vectors * self.term_cycles
        if self.target.machine.single_issue:
            return computing + loading + self.vector_cycles
        waiting = self.target.machine.latency * (1 + self.is_paired) / tiling.ways
        return (
            max(computing, loading, waiting) + 0.1 * min(computing, loading) + _LOOP / tiling.ways
        )

    # What the nest is like

    @cached_property
    def reads(self) -> list[_Read]:
        reads = []
        for load in self.nest.reduction_loads:
            in_lanes = self.along in load.symbols
            is_packed = in_lanes and can_pack(load, self.nest)
            cycles = self.vector_cycles if is_packed else self._access_cycles(load)
            if is_packed and load.buffer.bytes > self.target.machine.first_level_bytes:
                cycles *= _FROM_SECOND_LEVEL
            if self.is_paired and not in_lanes:
                cycles /= 2
            reads.append(_Read(load, cycles, in_lanes))
        return reads

    @cached_property
    def window(self) -> _Read | None:
        """The vector load that moves with the most axes: the data under a window."""
        in_lanes = [read for read in self.reads if read.in_lanes]
        return max(in_lanes, key=lambda read: len(read.load.symbols), default=None)

    @cached_property
    def temporaries(self) -> int:
        """Registers that one term needs while it is computed."""
        assert self.nest.reduction is not None
        if self.plain.dot:
            return 1 + (self.plain.dot.cost > 1)
        return 1 if self.term_cycles <= self.vector_cycles else 4

    @cached_property
    def term_cycles(self) -> float:
        assert self.nest.reduction is not None
        _, (reduction, *_) = cases(self.nest.reduction)
        reduction = reduction if self.plain.is_horizontal else filtered(reduction)[1]
        if self.plain.dot:
            return self.plain.dot.cost * self.vector_cycles
        if self.is_paired:
            return 2 * self.vector_cycles
        factors = sum(products(reduction), ()) if reduction.dtype == F32 else ()
        if multiplies_halves(reduction, self.vector) or (factors and all(map(_is_loaded, factors))):
            return self.vector_cycles * len(products(reduction))
        return self.vector_cycles + self._cycles(factors or (reduction.term,), with_loads=False)

    @cached_property
    def is_paired(self) -> bool:
        """Whether spare adders do the rest of a term's work, in the time of its two products.

        Each number has to go from memory straight to its one use, so tiles are one vector wide.
        """
        reduction = self.nest.reduction
        if not (reduction and self.target.machine.spare_adders) or self.along in reduction.axes:
            return False
        _, (first, *_) = cases(reduction)
        return len(products(first)) == 2

    @cached_property
    def finishing(self) -> float:
        """The cycles from a vector of sums, or from nothing, to its stores."""
        stores = self.nest.stores
        cycles = self._cycles(tuple(store.value for store in stores), with_loads=True)
        return cycles + sum(1.5 * self._access_cycles(store) for store in stores)

    def _cycles(self, roots: tuple[Element, ...], with_loads: bool) -> float:
        cycles = 0.0
        for element in walk(*roots, into_reductions=False):
            if isinstance(element, Load):
                cycles += with_loads * self._access_cycles(element)
            elif isinstance(element, Apply):
                function = FUNCTIONS.get(element.function)
                cost = function.cost if function else 1
                if self.vector.lanes == 1 or not self._varies(element):
                    cycles += cost * self.scalar_cycles
                elif intrinsics.has_vector_form(element, self.target) and cost < 100:
                    cycles += cost * self.vector_cycles
                else:
                    cycles += (cost + 1) * self.scalar_cycles * self.busy_lanes + 4
        return cycles

    def _varies(self, element: Element) -> bool:
        return self.along in element.symbols and not (
            self.plain.is_horizontal and element.reduction
        )

    @cached_property
    def busy_lanes(self) -> int:
        return min(self.vector.lanes, upper(extent(self.along))) if self.along else 1

    def _access_cycles(self, access: Access) -> float:
        if self.along is None or self.vector.lanes == 1:
            return self.scalar_cycles
        step, dtype = (
            _lane_stride(access.address, self.along, self.vector.lanes),
            access.buffer.dtype,
        )
        if step == 0:
            return self.scalar_cycles if isinstance(access, Store) else self.vector_cycles
        if step == 1 and dtype in intrinsics.LANE_TYPES:
            return self.vector_cycles
        return self.busy_lanes * (0.7 if step is not None and dtype == F32 else 2.0) + 1

    def _row_counts(self, across: Symbol | None) -> range:
        if across is None:
            return range(1, 2)
        steps = [sizes.stride(load.address, across) for load in self.nest.reduction_loads]
        # Rows need a register each unless they are a fixed distance apart, and rows that are a
        # multiple of 2 KiB apart compete for the same few cache sets.
        roomy = all(isinstance(step, int) and (step % 512 or not step) for step in steps)
        return range(1, min(upper(extent(across)), _MAX_ROWS if roomy else _MAX_POINTERS) + 1)

    def _vector_counts(self) -> range:
        needed = -(-upper(extent(self.along)) // self.vector.lanes) if self.along else 1
        if self.is_paired:
            return range(1, 2)
        if (
            self.target.machine.small_code
        ):  # one width, so that a layer's bands share its packed weights
            return range(min(needed, 2), min(needed, 2) + 1)
        return range(1, min(needed, 4 if self.plain.is_horizontal else _MAX_VECTORS) + 1)

    def _has_even_rows(self, across: Symbol | None) -> bool:
        return across is None or across not in self.uneven_axes

    @cached_property
    def uneven_axes(self) -> set[Symbol]:
        addresses = [access.address for access in self.nest.accesses]
        return {a for a in self.nest.axes if any(sizes.stride(at, a) is None for at in addresses)}

    @cached_property
    def taps(self) -> int:
        """The length of the fold's last axis."""
        assert self.nest.reduction is not None
        return upper(extent(self.nest.reduction.axes[-1]))

    def _slides(self, across: Symbol | None) -> int:
        assert self.nest.reduction is not None
        last = self.nest.reduction.axes[-1]
        if across is None or self.window is None or self.plain.is_horizontal or self.plain.dot:
            return 0
        row, tap = (sizes.stride(self.window.load.address, axis) for axis in (across, last))
        if not (isinstance(row, int) and isinstance(tap, int) and tap and row % tap == 0):
            return 0
        return (
            row // tap
            if 0 < row // tap <= self.taps <= _MAX_TAPS and extent(last) == self.taps
            else 0
        )

    def _dot(self) -> Dot | None:
        """The instruction for a sum of integer products, if its operands are laid out for one."""
        reduction, along = self.nest.reduction, self.along
        operands = dot_operands(reduction) if reduction else None
        if reduction is None or operands is None or along not in self.nest.axes:
            return None
        (data, weights), last = operands, reduction.axes[-1]
        if along in data.symbols or sizes.stride(data.address, last) != 1:
            return None
        if not (can_pack(weights, self.nest) and {along, last} <= weights.symbols):
            return None
        fitting = (
            dot
            for dot in self.vector.dots
            if (dot.data, dot.weights) == (data.dtype, weights.dtype)
            and extent(last) % dot.depth == 0
        )
        return next(fitting, None)


def _tiles(axis: Symbol | None, count: int, width: int) -> list[tuple[int, float]]:
    """The sizes of tile that cover an axis, in units of `width`, and how many there are of each."""
    if axis is None:
        return [(1, 1)]
    length = extent(axis)
    if not isinstance(length, int):  # the last few go one unit at a time; take a middling length
        units, middle = upper(length) / width / 2, remainder_rows(count, width)
        rest = min(units, (count - 1) / 2) + (width > 1) / 2
        ones = min(rest, (middle - 1) / 2) if middle else rest
        between = [(middle, (rest - ones) / middle)] if middle else []
        return [(count, max(units - rest, 0) / count), *between, (1, ones)]
    full, rest = divmod(length, count * width)
    return [(count, full), (-(-rest // width), 1)] if rest else [(count, full)]
