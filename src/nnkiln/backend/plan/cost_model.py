"""Estimates the cycles of a tiled loop nest, from the strides of its loads and stores.

One step of a tile's reduction takes as long as the slowest of its arithmetic, its loads and the
latency of its accumulators. To that come the epilogue and the overhead of loops and tiles.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

from nnkiln.backend.plan.lanes import LANE_TYPES, has_vector_form
from nnkiln.backend.plan.loop_nest import Access, Buffer, Space, Store, loads_in
from nnkiln.backend.plan.tiling import (
    MAX_SPACING,
    QUAD,
    Tiling,
    cases,
    filtered,
    multiplies_halves,
    products,
    remainder_rows,
)
from nnkiln.backend.plan.weights import can_pack
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, Element, Load, Reduction, extent, walk
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.sizes import Size, Symbol, upper
from nnkiln.ir.types import F32
from nnkiln.targets import Machine

_LOOP_OVERHEAD, _TILE_OVERHEAD = 0.3, 12
"""Cycles that one iteration of a loop, and one tile, cost beyond their work."""
_SHAPE_PENALTY, _SHAPE_PENALTY_IN_SMALL_CODE = 0.007, 0.2
"""Each further shape of tile is more code, and counts as this share of the kernel's time."""
_FROM_SECOND_LEVEL = 2.5
"""What a load costs beyond the first-level cache, relative to one within it."""
_SHUFFLE = 1
"""The cycles of a shuffle, of which a core does one at a time."""
_WAYS, _WAY_BYTES = 8, 4096
"""The shape of a first-level cache."""
_LIBM_COST = 100
"""A function that costs this much is a call of the C library, one lane at a time."""


@dataclass(frozen=True)
class Read:
    """A load in the reduction's term."""

    load: Load[Buffer]
    cycles: float
    in_lanes: bool
    """Whether it differs from lane to lane. Otherwise it is broadcast."""


class CostModel:
    """Prices the tilings that differ from `plain`, a tile of one cell, only in their shape."""

    def __init__(self, plain: Tiling, machine: Machine) -> None:
        self.plain, self.machine = plain, machine
        self.nest, self.along, self.lanes = plain.nest, plain.along, plain.vector.lanes
        self.scalar_cycles, self.vector_cycles = machine.cycles[1], machine.cycles[self.lanes]
        self._savings = cache(self._savings_across)

    @property
    def lower_bound(self) -> float:
        """The cycles of the arithmetic alone, or 0 if a size is dynamic. It prunes the search."""
        lengths = [extent(axis) for axis in self.nest.all_axes]
        if self.nest.reduction is None or not all(isinstance(length, int) for length in lengths):
            return 0
        terms = math.prod(map(upper, lengths)) / self.busy_lanes
        return terms * self.term_cycles / self.plain.depth

    def cycles(self, tiling: Tiling) -> float:
        outer = 1.0
        for axis in self.nest.axes:
            outer *= 1 if axis in (tiling.across, self.along) else upper(extent(axis))
        shapes = [
            down * over * self._tile_cycles(tiling, rows, vectors)
            for rows, down in _tile_sizes(tiling.across, tiling.rows, 1)
            for vectors, over in _tile_sizes(tiling.columns, tiling.vectors, self.lanes)
        ]
        penalty = _SHAPE_PENALTY_IN_SMALL_CODE if self.machine.small_code else _SHAPE_PENALTY
        return outer * sum(shapes) * (1 + penalty * (len(shapes) - 1))

    def _tile_cycles(self, tiling: Tiling, rows: int, vectors: int) -> float:
        if self.nest.reduction is None:
            return self._epilogue_cycles(tiling, rows) + _LOOP_OVERHEAD
        *outer, last = self.reduction.axes
        steps = math.prod((upper(extent(axis)) for axis in outer), start=1.0)
        epilogue = vectors * self._epilogue_cycles(tiling, rows)
        if tiling.is_horizontal:
            runs = _tile_sizes(last, tiling.vectors, self.lanes)
            inner = sum(count * self._step_cycles(tiling, rows, ways) for ways, count in runs)
            epilogue += rows * (tiling.vectors + self.lanes.bit_length() * 1.5)
        else:
            inner = self.taps / tiling.depth * self._step_cycles(tiling, rows, vectors)
        addressing = 3 * rows if tiling.across in self.irregular_axes else 0
        return steps * (inner + 1) + epilogue + addressing + _TILE_OVERHEAD

    def _epilogue_cycles(self, tiling: Tiling, rows: int) -> float:
        """For one vector in each row, less what the rows save by making an access together."""
        savings = self._savings(tiling.across)
        return rows * self.epilogue_cycles - sum(rows // n * n * each for n, each in savings)

    def _savings_across(self, across: Symbol | None) -> list[tuple[int, float]]:
        """For each access that rows make together, their number and the cycles that each saves."""
        tiling, savings = replace(self.plain, across=across, rows=QUAD), []
        for access in self.nest.accesses:
            if (count := tiling.together(access)) > 1:
                cycles = count * _SHUFFLE if count < QUAD else 2 * _SHUFFLE + self.busy_lanes / QUAD
                savings.append(
                    (count, self._access_cycles(access) - cycles * self._conflicts(access))
                )
        return savings

    def _conflicts(self, access: Access) -> int:
        """A factor for lanes whose lines fall into one set of the cache, and overflow it."""
        assert self.along is not None
        step = sizes.stride(access.address, self.along)
        is_aliased = isinstance(step, int) and step * access.buffer.dtype.itemsize % _WAY_BYTES == 0
        return 3 if is_aliased and self.busy_lanes > _WAYS else 1

    def _step_cycles(self, tiling: Tiling, rows: int, vectors: int) -> float:
        loading = 0.0
        for read in self.reads:
            count: float = rows if tiling.across in read.load.symbols else 1
            if tiling.slides and read is self.window:
                count = (rows - 1) * tiling.slides / self.taps + 1
            loading += count * (vectors if read.in_lanes else 1) * read.cycles
        computing = rows * vectors * self.term_cycles
        if self.machine.single_issue:
            return computing + loading + self.vector_cycles
        waiting = self.machine.latency * (1 + self.is_paired) / tiling.ways
        # Loads and arithmetic run side by side, but never perfectly.
        overlapped = max(computing, loading, waiting) + 0.1 * min(computing, loading)
        return overlapped + _LOOP_OVERHEAD / tiling.ways

    # Facts about the nest that hold for every shape of tile

    @cached_property
    def reduction(self) -> Reduction:
        assert self.nest.reduction is not None
        return self.nest.reduction

    @cached_property
    def taps(self) -> int:
        """The length of the reduction's last axis."""
        return upper(extent(self.reduction.axes[-1]))

    @cached_property
    def busy_lanes(self) -> int:
        return min(self.lanes, upper(extent(self.along))) if self.along else 1

    @cached_property
    def irregular_axes(self) -> set[Symbol]:
        """The axes along which some address has no constant stride."""
        addresses = [access.address for access in self.nest.accesses]
        return {a for a in self.nest.axes if any(sizes.stride(at, a) is None for at in addresses)}

    @cached_property
    def reads(self) -> list[Read]:
        reads = []
        for load in self.nest.reduction_loads:
            in_lanes = self.along in load.symbols
            is_packed = in_lanes and can_pack(load, self.nest)
            cycles = self.vector_cycles if is_packed else self._access_cycles(load)
            if is_packed and load.buffer.bytes > self.machine.first_level_bytes:
                cycles *= _FROM_SECOND_LEVEL
            if self.is_paired and not in_lanes:
                cycles /= 2
            reads.append(Read(load, cycles, in_lanes))
        return reads

    @cached_property
    def window(self) -> Read | None:
        """The vector load that depends on the most axes. In a filter, that is the image."""
        in_lanes = [read for read in self.reads if read.in_lanes]
        return max(in_lanes, key=lambda read: len(read.load.symbols), default=None)

    @cached_property
    def temporaries(self) -> int:
        """Registers that one term needs while it is computed."""
        if self.plain.dot:
            return 1 + (self.plain.dot.cost > 1)
        return 1 if self.term_cycles <= self.vector_cycles else 4

    @cached_property
    def term_cycles(self) -> float:
        """The arithmetic of one vector of terms, up to and including its accumulation."""
        _, (usual, *_) = cases(self.reduction)
        usual = usual if self.plain.is_horizontal else filtered(usual)[1]
        if self.plain.dot:
            return self.plain.dot.cost * self.vector_cycles
        if self.is_paired:
            return 2 * self.vector_cycles
        factors = sum(products(usual), ()) if usual.dtype == F32 else ()
        are_loaded = factors and all(map(_is_loaded, factors))
        if are_loaded or multiplies_halves(usual, self.plain.vector):
            return self.vector_cycles * len(products(usual))
        return self.vector_cycles + self._cycles(factors or (usual.term,), with_loads=False)

    @cached_property
    def is_paired(self) -> bool:
        """Whether the term is one of Winograd's inner product, and spare adders hide its sums."""
        if not self.machine.spare_adders or self.plain.is_horizontal:
            return False
        _, (usual, *_) = cases(self.reduction)
        return len(products(usual)) == 2

    @cached_property
    def epilogue_cycles(self) -> float:
        """All that one cell computes outside the reduction, with its loads and stores."""
        stores = self.nest.stores
        cycles = self._cycles(tuple(store.value for store in stores), with_loads=True)
        return cycles + sum(self.vector_cycles / 2 + self._access_cycles(store) for store in stores)

    def _cycles(self, roots: tuple[Element, ...], with_loads: bool) -> float:
        cycles = 0.0
        for element in walk(*roots, into_reductions=False):
            if isinstance(element, Load):
                cycles += with_loads * self._access_cycles(element)
            elif isinstance(element, Apply):
                function = FUNCTIONS.get(element.function)
                cost = function.cost if function else 1
                if self.lanes == 1 or not self._varies_by_lane(element):
                    cycles += cost * self.scalar_cycles
                elif has_vector_form(element) and cost < _LIBM_COST:
                    cycles += cost * self.vector_cycles
                else:
                    cycles += (cost + 1) * self.scalar_cycles * self.busy_lanes + 4
        return cycles

    def _varies_by_lane(self, element: Element) -> bool:
        is_combined = self.plain.is_horizontal and element.reduction
        return self.along in element.symbols and not is_combined

    def _access_cycles(self, access: Access) -> float:
        """A broadcast or a contiguous vector is one instruction. The rest goes lane by lane."""
        if self.along is None or self.lanes == 1:
            return self.scalar_cycles
        step, dtype = _lane_stride(access.address, self.along, self.lanes), access.buffer.dtype
        if step == 0:
            return self.scalar_cycles if isinstance(access, Store) else self.vector_cycles
        if step == 1 and dtype in LANE_TYPES:
            return self.vector_cycles
        if step is None or dtype != F32:
            return self.busy_lanes * (1.2 if dtype == F32 else 2.0) + 1
        if isinstance(access, Store):
            return self.busy_lanes * 1.1 * self._conflicts(access) + 1
        if isinstance(step, int) and 0 < step <= MAX_SPACING and self.plain.vector.permutes:
            return step * (_SHUFFLE + self.vector_cycles / 2)
        return self.busy_lanes * 0.8 * self._conflicts(access) + 1


def _lane_stride(address: Size, along: Symbol, lanes: int) -> Size | None:
    """How far apart the lanes of an aligned vector are; None if not evenly."""
    step = sizes.stride(address, along)
    if step is not None:
        return step
    vector, lane = Symbol("vector", 0, upper(extent(along))), Symbol("lane", 0, lanes - 1)
    return sizes.stride(sizes.substitute(address, {along: vector.size * lanes + lane.size}), lane)


def _is_loaded(element: Element) -> bool:
    """Whether it is a load. A conversion of one counts too, since one instruction does both.

    So does decoding weights, which all the rows of a tile share.
    """
    loads = loads_in(walk(element))
    if loads and all(load.buffer.space is Space.WEIGHTS for load in loads):
        return True
    is_cast = isinstance(element, Apply) and element.function == "cast"
    return isinstance(element.parts[0] if is_cast else element, Load)


def _tile_sizes(axis: Symbol | None, count: int, width: int) -> list[tuple[int, float]]:
    """The sizes of tile that cover an axis, in units of `width`, and how many there are of each."""
    if axis is None:
        return [(1, 1)]
    length = extent(axis)
    if not isinstance(length, int):
        # A dynamic axis is priced at half its bound, with an average remainder.
        units, middle = upper(length) / width / 2, remainder_rows(count, width)
        rest = min(units, (count - 1) / 2) + (width > 1) / 2
        ones = min(rest, (middle - 1) / 2) if middle else rest
        between = [(middle, (rest - ones) / middle)] if middle else []
        return [(count, max(units - rest, 0) / count), *between, (1, ones)]
    full, rest = divmod(length, count * width)
    return [(count, full), (-(-rest // width), 1)] if rest else [(count, full)]
