"""Chooses the register tiling of a loop nest, by pricing every candidate with the cost model.

There are no kinds of kernel here. The same search gives a convolution its outer-product tile, a
matrix-vector product its long row of accumulators, and a depthwise filter its sliding window.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from nnkiln.backend.plan.cost_model import CostModel, Shape, lane_stride
from nnkiln.backend.plan.instruction_count import InstructionCount
from nnkiln.backend.plan.lanes import LANE_TYPES
from nnkiln.backend.plan.loop_nest import LoopNest, Space
from nnkiln.backend.plan.tiling import (
    MAX_ROWS,
    MAX_UNROLLED_TAPS,
    Tiling,
    dot_operands,
    multiplies_halves,
    offset_of_sum,
    rows_together,
    word_dots,
)
from nnkiln.backend.plan.weights import can_pack, shared_by_columns
from nnkiln.ir import ops, sizes
from nnkiln.ir.elements import extent, lookups
from nnkiln.ir.sizes import Size, Symbol, lower, upper
from nnkiln.ir.types import BOOL, F32, I32
from nnkiln.targets import Dot, Machine, Target, Vector

_MAX_VECTORS, _MAX_HORIZONTAL_VECTORS = 8, 4
_MAX_STREAMS = 4
"""How many runs of memory a processor fetches ahead at once."""
_MAX_COST_OF_SHARING = 1.05
_MAX_POINTERS = 7
"""The most rows of a tile in which each row needs a register for its address."""


Surcharge: TypeAlias = Callable[[Tiling], float]
"""Cycles that a tiling costs the rest of the program, once for all its repeats."""


def choose_tiling(
    nest: LoopNest, target: Target, repeats: int = 1, surcharge: Surcharge | None = None
) -> Tiling:
    """The nest runs `repeats` times. Dynamic axes are priced at their bound and well below it."""
    is_fixed = all(isinstance(extent(axis), int) for axis in nest.all_axes)
    samples = [upper] if is_fixed else [partial(_part_of_bound, divisor) for divisor in (1, 2, 5)]
    plains = list(plain_tilings(nest, target))
    widest = (plain for plain in plains if plain.vector.lanes == target.lanes)
    for plain, load in itertools.product(widest, nest.reduction_loads):
        if plain.nest is nest and (shared := shared_by_columns(load, plain)):
            return cheapest([plain], target, repeats, samples, shared.panel)
    best = cheapest(plains, target, repeats, samples, surcharge=surcharge)
    if columns := target.machine.common_panel:
        in_common = _in_common_panels(best, plains, target, repeats, samples, columns)
        if _time(in_common, target.machine) <= _MAX_COST_OF_SHARING * _time(best, target.machine):
            return in_common
    return best


def _time(tiling: Tiling, machine: Machine) -> float:
    """Its cycles, with the wait for its weights, which hides much of a worse tile's cost."""
    weights = (load for load in tiling.nest.reduction_loads if can_pack(load, tiling.nest))
    bandwidth = machine.memory_bandwidth if tiling.streamed else machine.cache_bandwidth
    return machine.side_by_side(tiling.cycles, sum(x.buffer.bytes for x in weights) / bandwidth)


def _in_common_panels(
    best: Tiling,
    plains: Sequence[Tiling],
    target: Target,
    repeats: int,
    samples: Sequence[Callable[[Size], int]],
    columns: int,
) -> Tiling:
    """The best tiling whose weights are in panels of so many columns, if it has any to pack."""

    def packs_columns(plain: Tiling) -> bool:
        loads = (x for x in plain.nest.reduction_loads if plain.columns in x.symbols)
        return any(can_pack(load, plain.nest) for load in loads)

    able = [x for x in plains if x.vector.lanes == target.lanes and packs_columns(x)]
    able = [x for x in able if x.columns and x.length(x.columns) > columns]
    if not able or (packs_columns(best) and best.panel * best.vector.lanes == columns):
        return best
    return cheapest(able, target, repeats, samples, columns // target.lanes)


def _part_of_bound(divisor: int, size: Size) -> int:
    return max(lower(size), min(upper(size) // divisor + divisor - 1, upper(size)))


def plain_tilings(nest: LoopNest, target: Target) -> Iterator[Tiling]:
    """A tile of one cell for each way to vectorise the nest, likeliest first."""
    for vector, variant in itertools.product(target.isa.vectors, list(_variants(nest))):
        for along in _lane_axes(variant, vector):
            plain, dot = Tiling(variant, vector, along), _dot(variant, vector, along)
            if target.machine.single_issue and not plain.is_horizontal:
                plain = replace(plain, starts_at_bias=offset_of_sum(variant) is not None)
            best = replace(plain, dot=dot)
            if dot and dot.scalar_sums:
                best = replace(best, starts_at_bias=False)
                yield plain  # A short run of terms would leave most of the instruction idle.
            yield best
            if dot and dot.needs_headroom:  # A short sum does not pay for separating the columns.
                yield replace(best, dot=replace(dot, needs_headroom=False))
            yield from (replace(best, gathered=axis) for axis in _gathering_axes(best))


def _gathering_axes(plain: Tiling) -> Sequence[Symbol]:
    """Those along which a dot product could take terms that are not neighbours in memory."""
    reduction, dot = plain.nest.reduction, plain.dot
    if reduction is None or plain.nest.outer_reduction or reduction.dtype != I32:
        return ()
    if not all(isinstance(extent(axis), int) for axis in reduction.axes):
        return ()
    if dot is None:
        has_pairs = plain.vector.lanes == 1 and multiplies_halves(reduction, plain.vector)
        return reduction.axes[-2:] if has_pairs else ()
    is_short = dot.data.itemsize == 1 and 2 * plain.length(reduction.axes[-1]) <= dot.depth
    loads, rows = plain.nest.reduction_loads, reduction.axes[-2:-1]
    is_regular = all(sizes.stride(load.address, axis) for load in loads for axis in rows)
    is_regular = is_regular and any(can_pack(load, plain.nest) for load in loads)
    return rows if dot.scalar_sums and is_short and is_regular else ()


def cheapest(
    plains: Iterable[Tiling],
    target: Target,
    repeats: int,
    samples: Sequence[Callable[[Size], int]],
    panel: int | None = None,
    surcharge: Surcharge | None = None,
) -> Tiling:
    """The best tiling for the first of `samples`, with the others weighing as much.

    Each sample gives a length to the dynamic axes. With `panel`, the weights are packed already.
    """
    machine, best, least = target.machine, None, math.inf
    model_of = InstructionCount if machine.single_issue else CostModel
    plains = [replace(plain, assumed=samples[0]) for plain in plains]
    for plain in [x for x in plains if _streams_whole_vectors(x, target)] or plains:
        sampled = [replace(plain, assumed=sample) for sample in samples]
        works = [max(math.prod(map(x.length, x.nest.all_axes)), 1) for x in sampled]
        at_peak = works[0] / target.lanes * machine.cycles[target.lanes]
        price = machine.fetch_cycles / max(repeats, 1)
        price += at_peak / 100 / machine.instructions_a_percent
        models = [model_of(tiling, machine, price) for tiling in sampled]
        weighted = list(zip(models, works, strict=True))
        if sum(model.lower_bound / work for model, work in weighted) >= least:
            continue
        for shape in _shapes(models[0], panel):
            total = sum(model.price(shape) / work for model, work in weighted)
            if surcharge and total < least:
                total += surcharge(replace(plain, **shape._asdict())) / max(repeats, 1) / works[0]
            if total < least:
                best, least = (models[0], shape), total
    assert best is not None
    (model, shape), panels = best, best[1].vectors // (panel or best[1].vectors)
    found = replace(model.plain, **shape._asdict(), **model.cost(shape)._asdict())
    return replace(found, panels=panels, leftover_ways=model.leftover_ways(shape))


def _streams_whole_vectors(plain: Tiling, target: Target) -> bool:
    """The cost model takes data to be in the cache. Where it is not, no other tiling is as fast."""
    if not (plain.streamed and plain.along):
        return False
    is_packed = any(can_pack(load, plain.nest) for load in plain.streamed)
    is_wide = plain.vector.lanes == target.lanes <= plain.length(plain.along)
    in_order = all(sizes.stride(load.address, plain.along) == 1 for load in plain.streamed)
    return is_wide and (plain.columns is not None if is_packed else in_order)


def _variants(nest: LoopNest) -> Iterator[LoopNest]:
    """The nest, and other forms of it that allow other tiles."""
    yield nest
    if nest.reduction is None:
        return
    # An image's rows end to end, so that short rows fill tiles. The weights are the same for all.
    weights = [load.symbols for load in nest.reduction_loads if can_pack(load, nest)]
    pixels = [axis for axis in nest.axes[:-1] if not any(axis in used for used in weights)][-2:]
    if pixels in map(list, itertools.pairwise(nest.axes)) and isinstance(extent(pixels[1]), int):
        yield nest.merged(*pixels)
    # A window on a plane has its lanes along the image's rows, so it can slide only downwards.
    taps = nest.reduction.axes[-2:]
    for address in (load.address for load in nest.reduction_loads if len(taps) == 2):
        is_planar = all(sizes.stride(address, axis) == 1 for axis in (taps[1], *nest.axes[-1:]))
        if is_planar and not nest.reduction.payload:
            yield nest.reindexed(taps, taps[::-1], {})


def _lane_axes(nest: LoopNest, vector: Vector) -> list[Symbol | None]:
    """The axes that may be vectorised, innermost first."""
    axes, reduction = [axis for axis in nest.axes[::-1] if axis not in nest.ordered], nest.reduction
    if reduction and word_dots(reduction):  # the instruction's lanes are columns of the weights
        weights = [x.symbols for x in nest.inner_loads if x.buffer.space is Space.WEIGHTS]
        return [axis for axis in axes if vector.dots and any(axis in x for x in weights)]
    if vector.lanes == 1:
        return [axes[0] if axes and reduction else None]
    if reduction is None:
        steps = {x: [lane_stride(y.address, x, vector.lanes) for y in nest.accesses] for x in axes}
        is_long = any(set(steps[x]) <= {0, 1} and lower(extent(x)) >= vector.lanes for x in axes)
        # Beside an axis that is contiguous throughout, one that is nowhere so cannot win.
        return [axis for axis in axes if 1 in steps[axis] or not is_long]
    would_not_wrap = reduction.dtype.itemsize < 4 and reduction.function in ("add", "mul")
    if reduction.term.dtype not in LANE_TYPES or reduction.dtype == BOOL or would_not_wrap:
        return []
    return [*axes[:3], *reduction.axes[-1:] * (not nest.outer_reduction)]


def _dot(nest: LoopNest, vector: Vector, along: Symbol | None) -> Dot | None:
    """The instruction for a sum of integer products, if the operands are laid out for one."""
    operands = dot_operands(nest.reduction) if nest.reduction else None
    if nest.reduction is None or operands is None or along not in nest.axes:
        return None
    (data, weights), last = operands, nest.reduction.axes[-1]
    if along in data.symbols or sizes.stride(data.address, last) != 1:
        return None
    is_packable = can_pack(weights, nest) and {along, last} <= weights.symbols
    has_own_layout = is_packable and not isinstance(weights.buffer.source, ops.Shared)
    # Data that is `Packed` for the instruction has the terms of each lane side by side.
    depth = lane_stride(weights.address, along, vector.lanes) if along else None
    is_packed = sizes.stride(weights.address, last) == 1 and depth == extent(last)
    fitting = (
        dot
        for dot in vector.dots
        if (dot.data, dot.weights) == (data.dtype, weights.dtype)
        if extent(last) % dot.depth == 0 or (dot.takes_remainder and has_own_layout)
        if has_own_layout or dot.interleaved == 1
        if nest.reduction.has_headroom or not dot.needs_headroom
        if dot.is_bfloat16 == (nest.reduction.dtype == F32)
        if is_packable or (is_packed and weights.buffer.is_in_panels and depth == dot.depth)
        if weights.buffer.has_small_weights or not dot.needs_small_weights
    )
    return next(fitting, None)


def _shapes(model: CostModel, panel: int | None) -> Iterator[Shape]:
    """Every shape of tile that fits in the registers, for the model's vector and axis."""
    plain = model.plain
    if plain.nest.reduction is None:
        yield Shape()
        # Without a reduction, a tile has several rows only to transpose them.
        for axis in (x for x in plain.nest.axes if x not in plain.nest.ordered):
            rows = max(rows_together(x, axis, plain.along) for x in plain.nest.accesses)
            if 1 < rows <= plain.length(axis):
                yield Shape(across=axis, rows=rows)
        return
    others: list[Symbol | None] = [axis for axis in plain.nest.axes if axis is not plain.along]
    counts = _panel_counts(model, panel) if panel else _vector_counts(model)
    for across in others[:-3:-1] or [None]:
        slides = 0 if model.reduction.payload else _slides(model, across)
        for rows, vectors in itertools.product(_row_counts(plain, across), counts):
            shape, cells = Shape(vectors, across, rows, 1, slides), rows * vectors
            if cells == counts[0] or model.fits_registers(shape):
                yield from (shape._replace(ways=n) for n in {1, model.ways_for(cells, slides)})


def _row_counts(plain: Tiling, across: Symbol | None) -> range:
    if across is None:
        return range(1, 2)
    if plain.is_horizontal and any(across in load.symbols for load in plain.streamed):
        return range(1, 2)  # Several rows of it at once would be as many streams.
    steps = [sizes.stride(load.address, across) for load in plain.nest.reduction_loads]
    # Rows need a register each unless they are a fixed distance apart, and rows that are a
    # multiple of 2 KiB apart compete for the same few cache sets.
    is_regular = all(isinstance(step, int) and (step % 512 or not step) for step in steps)
    return range(
        1, min(max(plain.length(across), 1), MAX_ROWS if is_regular else _MAX_POINTERS) + 1
    )


def _panel_counts(model: CostModel, panel: int) -> range:
    """Each panel of each load is a stream of its own, and a processor follows only a few."""
    if model.plain.streamed or model.is_paired:
        return range(panel, panel + 1)
    loads = [read.load for read in model.reads if read.in_lanes and not lookups(read.load.address)]
    is_large = any(load.buffer.bytes > model.machine.cache_bytes for load in loads)
    most = max(_MAX_STREAMS // len(loads), 1) * panel if is_large else _MAX_VECTORS
    return range(panel, min(most, _MAX_VECTORS) + 1, panel)


def _vector_counts(model: CostModel) -> range:
    plain = model.plain
    needed = max(-(-plain.length(plain.along) // plain.vector.lanes), 1) if plain.along else 1
    if model.is_paired:  # Each operand has to go from memory straight to its one use.
        return range(1, 2)
    most = _MAX_HORIZONTAL_VECTORS if plain.is_horizontal else _MAX_VECTORS
    step = plain.interleaved
    return range(step, min(needed, most) + step, step)


def _slides(model: CostModel, across: Symbol | None) -> int:
    """The stride of a window whose positions along `across` overlap; otherwise 0."""
    plain, window, last = model.plain, model.window, model.reduction.axes[-1]
    if across is None or window is None or plain.is_horizontal or plain.dot:
        return 0
    if plain.nest.outer_reduction or plain.bytewise:
        return 0
    row, tap = (sizes.stride(window.load.address, axis) for axis in (across, last))
    if not (isinstance(row, int) and isinstance(tap, int) and tap and row % tap == 0):
        return 0
    overlaps = 0 < row // tap <= min(model.taps, MAX_UNROLLED_TAPS) and extent(last) == model.taps
    return row // tap if overlaps else 0
