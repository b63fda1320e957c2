"""Estimates the cycles and the code of a tiled loop nest, from the strides of its accesses.

One step of a tile's reduction takes as long as the slowest of its arithmetic, its loads and the
latency of its accumulators. To that come the epilogue and the overhead of loops and tiles. The
time to bring data into the cache depends on the kernels around, and is added by `estimate.py`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from nnkiln.backend.plan.lanes import LANE_TYPES, TABLE_SIZE, has_vector_form, is_small_table
from nnkiln.backend.plan.loop_nest import Access, Buffer, Space, Store, loads_in
from nnkiln.backend.plan.tiling import (
    MAX_ROWS,
    MAX_SPACING,
    MAX_UNROLLED_TAPS,
    QUAD,
    Tiling,
    Unrolling,
    cases,
    filtered,
    multiplies_halves,
    products,
    remainder_rows,
    summands,
)
from nnkiln.backend.plan.weights import can_pack
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, Element, Load, Reduction, extent, walk
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.sizes import Minimum, Size, Symbol, upper
from nnkiln.ir.types import F32
from nnkiln.targets import Machine

_WAYS, _WAY_BYTES = 8, 4096
"""The shape of a first-level cache."""
_PREFETCHED_STRIDE = 1024
"""The bytes between a loop's loads from which the processor no longer fetches them ahead."""
_NEW_PAGE = 4
"""What such a step costs beside its lines, in lines: it also misses in the TLB."""
_MAX_WAYS = 4
_MIN_SPLIT_TAPS = 16
"""The shortest reduction that is worth several accumulators for each cell."""
_MAX_CACHED_TAPS = 31
"""A window of up to so many taps reads mostly lines that the tile before has read."""
_BROADCAST_SHARE = 0.35
"""The time of issuing a broadcast, relative to a multiply-add."""
_LIBM_COST = 100
"""A function that costs this much is a call of the C library, one lane at a time."""


class Shape(NamedTuple):
    """The fields of a `Tiling` that the search varies for one vectorised axis."""

    vectors: int = 1
    across: Symbol | None = None
    rows: int = 1
    ways: int = 1
    slides: int = 0

    @staticmethod
    def of(tiling: Tiling) -> Shape:
        return Shape(tiling.vectors, tiling.across, tiling.rows, tiling.ways, tiling.slides)


class Cost(NamedTuple):
    cycles: float
    instructions: float
    looped_epilogues: frozenset[tuple[int, int]]
    unrollings: Mapping[tuple[int, int], Unrolling] = {}


class _TileCost(NamedTuple):
    """Of one tile. `summing` is the part of the cycles that skipping steps would shorten."""

    summing: float
    finishing: float
    instructions: float
    looping: float
    """The cycles that a loop over the rows would add to the epilogue."""
    copies: float
    """The instructions that such a loop would save."""


@dataclass(frozen=True)
class Read:
    """A load in the reduction's term."""

    load: Load[Buffer]
    cycles: float
    in_lanes: bool
    """Whether it differs from lane to lane. Otherwise it is broadcast."""
    is_far: bool
    """Whether each step is so far from the last that the processor does not fetch it ahead."""
    is_shared: bool
    """Whether all rows read it, as they do a product's second operand."""
    row_bytes: int
    """How far it moves in a step, if it is not packed."""


class CostModel:
    """Prices the tilings that differ from `plain`, a tile of one cell, only in their shape."""

    def __init__(self, plain: Tiling, machine: Machine, instruction_price: float = 0) -> None:
        """`instruction_price` is how many cycles an instruction less is worth."""
        self.plain, self.machine, self.instruction_price = plain, machine, instruction_price
        self.nest, self.along, self.lanes = plain.nest, plain.along, plain.vector.lanes
        self.scalar_cycles, self.vector_cycles = machine.cycles[1], machine.cycles[self.lanes]
        self.lengths: dict[Symbol | None, int] = {
            axis: plain.length(axis) for axis in self.nest.all_axes
        }
        self._savings, self._tile = cache(self._savings_across), cache(self._tile_cost)
        self._sizes = cache(self._tile_sizes)

    @property
    def lower_bound(self) -> float:
        """No shape takes fewer cycles. It prunes the search."""
        if self.nest.reduction is None:
            varying = [x for x in self.nest.elements if self.lanes == 1 or self.along in x.symbols]
            work = sum(isinstance(x, Apply | Load) for x in varying) + len(self.nest.stores)
            return math.prod(self.lengths.values()) / self.busy_lanes * work * self.vector_cycles
        steps = math.prod(self.lengths.values()) / self.busy_lanes / self.plain.depth
        loading = sum(read.cycles for read in self.reads if read.in_lanes) / MAX_ROWS
        return steps * max(self.term_cycles, loading) * self._live_share(Shape())

    def price(self, shape: Shape) -> float:
        cost = self.cost(shape)
        return cost.cycles + self.instruction_price * cost.instructions

    def cost(self, shape: Shape) -> Cost:
        _, across, _, _, slides = shape
        outer = math.prod(self.lengths[x] for x in self.nest.axes if x not in (across, self.along))
        share, cycles, instructions, looped = self._live_share(shape), 0.0, 0.0, set()
        for rows, down in self._sizes(across, shape.rows, 1):
            ways = self.leftover_ways(shape) if rows == 1 else shape.ways
            for vectors, over in self._sizes(self.plain.columns, shape.vectors, self.lanes):
                tile = self._tile(Shape(vectors or shape.vectors, across, rows, ways, slides))
                count = outer * down * over
                cycles += count * (share * tile.summing + tile.finishing)
                instructions += tile.instructions
                if count * tile.looping < self.instruction_price * tile.copies:
                    cycles, instructions = cycles + count * tile.looping, instructions - tile.copies
                    looped.add((rows, vectors or 1))
        return Cost(cycles, instructions, frozenset(looped))

    def _tile_sizes(self, axis: Symbol | None, count: int, width: int) -> list[tuple[int, int]]:
        """The sizes of tile that cover an axis, in units of `width`, and how many of each there
        are. Without an axis, that is one row, or the size 0 for no columns."""
        if axis is None:
            return [(int(width == 1), 1)]
        full, rest = divmod(self.lengths[axis], count * width)
        if isinstance(extent(axis), int):
            return [(count, full)] * bool(full) + [(-(-rest // width), 1)] * bool(rest)
        found = [(count, full)]
        while count := remainder_rows(count, width):
            full, rest = divmod(rest, count)
            found.append((count, full))
        return [*found, (1, -(-rest // width))]

    def fits_registers(self, shape: Shape) -> bool:
        """Beside the accumulators, registers hold the operands that all rows share."""
        vectors, across, rows, _, slides = shape
        shared = sum(read.in_lanes and across not in read.load.symbols for read in self.reads)
        held = min(self.taps, MAX_UNROLLED_TAPS) if slides else vectors * shared * (rows > 1)
        needed = rows * vectors * len(self.reduction.parts) + held + self.temporaries
        own = self.plain.vector.float_registers if self.reduction.dtype == F32 else 0
        return needed <= (own or self.plain.vector.registers)

    def ways_for(self, cells: int, slides: int) -> int:
        """How many accumulators each of so many cells needs to hide the latency of an addition."""
        is_split = not (slides or self.plain.is_horizontal or self.nest.outer_reduction)
        if not (is_split and self.nest.reduction and self.taps >= _MIN_SPLIT_TAPS):
            return 1
        return min(_MAX_WAYS, max(1, 2 * self.machine.latency // cells))

    def leftover_ways(self, shape: Shape) -> int:
        """`ways_for` a single row that the tiles leave of a dynamic axis."""
        if shape.rows == 1 or shape.across is None or isinstance(extent(shape.across), int):
            return shape.ways
        return self.ways_for(shape.vectors, shape.slides)

    def _tile_cost(self, shape: Shape) -> _TileCost:
        machine, (vectors, across, rows, ways, slides) = self.machine, shape
        is_horizontal, savings = self.plain.is_horizontal, self._savings(across)
        columns = 1 if is_horizontal else vectors
        # Rows that make an access together save some of its time.
        epilogue = rows * self.epilogue_cycles - sum(rows // n * n * each for n, each in savings)
        code = columns * epilogue / self.vector_cycles
        if self.nest.reduction is None:
            return _TileCost(0, epilogue + machine.loop_cycles, code, 0, 0)
        *outer, last = self.nest.reduction_axes
        finishing = columns * epilogue + machine.tile_cycles
        finishing += 3 * rows * (across in self.irregular_axes)
        if is_horizontal:
            runs = self._sizes(last, vectors, self.lanes)
            inner = sum(n * self._step_cycles(shape._replace(vectors=used)) for used, n in runs)
            finishing += rows * (vectors + self.lanes.bit_length() * 1.5)
            unrolled = sum(used for used, _ in runs) / vectors
            code += rows * (vectors + 2 * self.lanes.bit_length())
        else:
            inner = self.taps / self.plain.depth * self._step_cycles(shape)
            runs_of = min(self.taps, MAX_UNROLLED_TAPS) if slides else ways
            unrolled = runs_of + self.taps % runs_of
        each = rows * self.term_cycles + self.decoding_cycles
        step = vectors * each / self.vector_cycles + rows + vectors
        if self.nest.outer_reduction:
            # Its accumulators are touched once a block, so they may live on the stack.
            is_spilled = (2 * rows + 1) * vectors + self.temporaries > self.plain.vector.registers
            inner += rows * vectors * (self.block_cycles + is_spilled * self.vector_cycles)
        can_loop = rows > 2 and not is_horizontal and all(n > rows for n, _ in savings)
        return _TileCost(
            math.prod(self.lengths[axis] for axis in outer) * (inner + 1),
            finishing,
            unrolled * step + rows * vectors + code + machine.tile_cycles,
            rows * (3 * vectors * self.vector_cycles + 1),
            (code * (rows - 1) / rows - 2 * rows * vectors) * can_loop,
        )

    def _live_share(self, shape: Shape) -> float:
        """The share of its steps that a tile makes on average, if it skips those on padding."""
        if not (self.nest.reduction and self.reduction.support):
            return 1
        live: dict[tuple[Symbol, Symbol], np.ndarray] = {}
        for tap, axis, slope, formula in replace(self.plain, slides=shape.slides).limits:
            span = {shape.across: shape.rows, self.along: shape.vectors * self.lanes}.get(axis, 1)
            at = np.arange(0, self.lengths[axis], span)[:, None] + (span - 1) * (slope > 0)
            steps = np.arange(self.lengths[tap]) * upper(sizes.stride(formula, tap) or 0)
            start = self.plain.assumed(sizes.substitute(formula, {tap: 0, axis: 0}))
            live[tap, axis] = live.get((tap, axis), True) & (start + slope * at + steps >= 0)
        return math.prod(float(table.mean()) for table in live.values() if table.size)

    def _savings_across(self, across: Symbol | None) -> list[tuple[int, float]]:
        """For each access that rows make together, their number and the cycles that each saves."""
        tiling, savings = replace(self.plain, across=across, rows=QUAD), []
        for access in self.nest.accesses if across else ():
            if (count := tiling.together(access)) > 1:
                shuffle = self.machine.shuffle_cycles
                cycles = count * shuffle if count < QUAD else 2 * shuffle + self.busy_lanes / QUAD
                savings.append(
                    (count, self._access_cycles(access) - cycles * self._conflicts(access))
                )
        return savings

    def _conflicts(self, access: Access) -> int:
        """A factor for lanes whose lines fall into one set of the cache, and overflow it."""
        assert self.along is not None
        step = lane_stride(access.address, self.along, self.lanes)
        is_aliased = isinstance(step, int) and step * access.buffer.dtype.itemsize % _WAY_BYTES == 0
        return 4 if is_aliased and self.busy_lanes > _WAYS else 1

    def _step_cycles(self, shape: Shape) -> float:
        machine, (vectors, across, rows, ways, slides) = self.machine, shape
        loading = stalling = 0.0
        for read in self.reads:
            count: float = rows if across in read.load.symbols else 1
            if slides and read is self.window:
                count = (rows - 1) * slides * -(-self.taps // MAX_UNROLLED_TAPS) / self.taps + 1
            loading += count * (vectors if read.in_lanes else 1) * read.cycles
            if read.is_far or read.is_shared:
                stalling += self._stall_cycles(read, shape)
        computing = vectors * (rows * self.term_cycles + self.decoding_cycles)
        if self.nest.outer_reduction and not self.plain.word_dot:
            # Decoding fills the slots in which a plain product issues its broadcasts.
            is_embedded = vectors == 1 and self.plain.vector.embeds_broadcasts
            computing += rows * self.term_cycles * _BROADCAST_SHARE * (not is_embedded)
        chained = len(summands(self.reduction)) if self.nest.outer_reduction else 1
        waiting = (
            machine.latency * (chained + bool(self.is_paired or self.reduction.payload)) / ways
        )
        overlapped = max(computing, loading, waiting) + machine.overlap * min(computing, loading)
        return overlapped + stalling + machine.loop_cycles / ways

    def _stall_cycles(self, read: Read, shape: Shape) -> float:
        """For lines that come late: they are far apart, or their panel overflows the cache."""
        machine, load = self.machine, read.load
        size = (shape.vectors * self.lanes if read.in_lanes else 1) * load.dtype.itemsize
        cycles = read.is_far * machine.far_line_cycles * (size / machine.line_bytes + _NEW_PAGE)
        if read.is_shared and shape.across and self.lengths[shape.across] > shape.rows:
            excess = max(size, read.row_bytes) * self.steps / machine.cache_bytes - 0.5
            cycles += min(max(excess, 0), 1) * size * self.plain.depth / machine.memory_bandwidth
        return cycles

    # Facts about the nest that hold for every shape of tile

    @cached_property
    def reduction(self) -> Reduction:
        assert self.nest.reduction is not None
        return self.nest.reduction

    @cached_property
    def taps(self) -> int:
        """The length of the reduction's last axis."""
        return self.lengths[self.reduction.axes[-1]]

    @cached_property
    def steps(self) -> int:
        return math.prod(self.lengths[axis] for axis in self.nest.reduction_axes)

    @cached_property
    def busy_lanes(self) -> int:
        return min(self.lanes, max(self.lengths[self.along], 1)) if self.along else 1

    @cached_property
    def irregular_axes(self) -> set[Symbol]:
        """The axes along which some address has no constant stride."""
        addresses = [access.address for access in self.nest.accesses]
        return {a for a in self.nest.axes if any(sizes.stride(at, a) is None for at in addresses)}

    @cached_property
    def reads(self) -> list[Read]:
        reads = []
        for load in self.nest.inner_loads:
            in_lanes = self.along in load.symbols
            is_packed = in_lanes and (bool(self.plain.dot) or can_pack(load, self.nest))
            cycles = self.vector_cycles if is_packed else self._access_cycles(load)
            is_shared = in_lanes and any(
                self.lengths[x] > 1 for x in set(self.nest.axes) - load.symbols
            )
            step = upper(sizes.stride(load.address, self.reduction.axes[-1]) or 0)
            row = 0 if can_pack(load, self.nest) else step * load.dtype.itemsize
            # Rows that are a power of two apart can use only some sets of the cache.
            used = self.lengths.get(self.along, 1) * load.dtype.itemsize
            size = self.steps * max(used, math.gcd(row, _WAY_BYTES) if row else 0)
            is_uncached = min(size, load.buffer.bytes) > self.machine.first_level_bytes
            cycles *= self.machine.second_level_load if is_shared and is_uncached else 1
            cycles /= 2 if self.is_paired and not in_lanes else 1
            is_far = is_uncached and row >= _PREFETCHED_STRIDE and self.taps > _MAX_CACHED_TAPS
            reads.append(Read(load, cycles, in_lanes, is_far, is_shared and is_uncached, row))
        return reads

    @cached_property
    def window(self) -> Read | None:
        """The vector load that depends on the most axes. In a filter, that is the image."""
        in_lanes = [read for read in self.reads if read.in_lanes]
        return max(in_lanes, key=lambda read: len(read.load.symbols), default=None)

    @cached_property
    def decoding_cycles(self) -> float:
        """What a step of a nested sum computes from one vector of weights, for all rows at once.

        It is integer arithmetic and additions, for which a core has more units than it has
        multipliers.
        """
        terms = summands(self.reduction) if self.nest.outer_reduction else []
        return self._cycles(tuple(x for term in terms for x in term.parts), with_loads=False) / 2

    @cached_property
    def block_cycles(self) -> float:
        """What a cell of a nested sum does each time that the inner one ends."""
        outer = self.nest.outer_reduction
        return self._cycles((outer.term,), with_loads=False) if outer else 0

    @cached_property
    def temporaries(self) -> int:
        """Registers that one term needs while it is computed."""
        if self.nest.outer_reduction:
            return 4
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
        if self.plain.word_dot:
            return len(summands(usual)) * self.plain.word_dot.cost * self.vector_cycles
        if self.is_paired:
            return 2 * self.vector_cycles
        if usual.payload:
            return 6 * self.vector_cycles + self._cycles((usual.term,), with_loads=False)
        factors = sum(products(usual), ()) if usual.dtype == F32 else ()
        are_loaded = factors and all(map(_is_loaded, factors))
        if are_loaded or multiplies_halves(usual, self.plain.vector):
            return self.vector_cycles * len(products(usual))
        # A float minimum or maximum also has to test for NaN.
        combining = 1 + (usual.function in ("min", "max") and usual.dtype.kind == "f")
        return combining * self.vector_cycles + self._cycles(
            factors or (usual.term,), with_loads=False
        )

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
                elif element.function == "look_up":
                    cycles += self.lanes * self.scalar_cycles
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
        step, dtype = lane_stride(access.address, self.along, self.lanes), access.buffer.dtype
        if is_small_table(access) and self.plain.vector.permutes:
            return TABLE_SIZE / self.lanes * (self.machine.shuffle_cycles + self.vector_cycles)
        if step == 0:
            return self.scalar_cycles if isinstance(access, Store) else self.vector_cycles
        if step == 1 and dtype in LANE_TYPES:
            return self.vector_cycles
        if step is None or dtype != F32:
            return self.busy_lanes * (1.2 if dtype == F32 else 2.0) + 1
        if isinstance(access, Store):
            return self.busy_lanes * 1.6 * self._conflicts(access) + 1
        if isinstance(step, int) and 0 < step <= MAX_SPACING and self.plain.vector.permutes:
            return step * (self.machine.shuffle_cycles + self.vector_cycles / 2)
        return self.busy_lanes * 0.8 * self._conflicts(access) + 1


def lane_stride(address: Size, along: Symbol, lanes: int) -> Size | None:
    """How far apart the lanes of an aligned vector are; None if not evenly."""
    step = sizes.stride(address, along)
    if step is not None:
        return step
    if any(isinstance(atom, Minimum) and along in atom.symbols for atom in sizes.atoms_in(address)):
        return None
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
