"""Orders the loops around a tile: cache blocking, prefetching, and the loop that threads split."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnkiln.backend.plan.loop_nest import Access, Buffer, Space
from nnkiln.backend.plan.threads import FAIR_UTILIZATION, utilization
from nnkiln.backend.plan.tiling import Tiling
from nnkiln.backend.plan.weights import can_pack
from nnkiln.ir import ops, sizes
from nnkiln.ir.elements import Load, extent
from nnkiln.ir.sizes import Minimum, Size, Symbol, upper
from nnkiln.targets import Machine

_MAX_PREFETCHED_PASSES = 64
"""If weights are reused more often than this, the cache misses of the first use hardly matter."""
_STRIP = 64
"""The rows of a transpose that are done before the next ones are begun."""
_BOUND_TO_USUAL = 8
"""How many times smaller than at its bound dynamic data is taken to be."""
_MAX_SHARED_CACHES = 8
"""The cache that the cores have in common, in sizes of a core's own."""
_GOOD_UTILIZATION = 0.9
"""A loop that keeps the threads this busy is split, even if one further in would do better."""


@dataclass(frozen=True)
class TileLoop:
    """A loop along an axis, by `runs` unrolled runs of `width` points, and then its remainder."""

    axis: Symbol
    runs: int = 1
    width: int = 1
    shares: int = 1
    """Into how many the loop is split for threads. Share 0 also does the remainder."""
    is_unrolled: bool = False
    """Whether all its iterations are written out."""


class Prefetch(NamedTuple):
    """A cursor that starts `distance` bytes into each of `loads`, and moves `step` bytes a step."""

    loads: list[Load[Buffer]]
    distance: int
    step: Size
    """With fewer rows at run time there are fewer passes, and it is larger."""
    trip_bytes: int = 0
    """If threads split the weights, how many bytes of them one trip of the split loop reads."""


@dataclass(frozen=True)
class LoopOrder:
    loops: list[TileLoop]
    """Outermost first."""
    prefetch: Prefetch | None = None
    warmed: Sequence[Access] = ()
    """Accesses of the epilogue whose cache lines are prefetched before each tile's reduction."""
    line_bytes: int = 0


def order_loops(
    tilings: Sequence[Tiling], machine: Machine, threads: int, max_shares: int
) -> tuple[list[LoopOrder], int]:
    """The order for each nest of a kernel, and the number of shares into which all are split."""
    orders = [
        LoopOrder(*_blocked(tiling, machine), _cold(tiling, machine), machine.line_bytes)
        for tiling in tilings
    ]
    pairs = enumerate(zip(orders, tilings, strict=True)) if threads > 1 else ()
    splits = {at: split for at, pair in pairs if (split := _choose_split(*pair, machine, threads))}
    if not splits:
        return orders, 1
    shares = max(threads, min(max_shares, *(split.max_shares for split in splits.values())))
    for at, split in splits.items():
        orders[at] = _with_split(orders[at], split.loop, shares)
    return orders, shares


def _blocked(tiling: Tiling, machine: Machine) -> tuple[list[TileLoop], Prefetch | None]:
    nest, columns, across = tiling.nest, tiling.columns, tiling.across
    others = [TileLoop(axis) for axis in nest.axes if axis not in (columns, across)]
    rows = [TileLoop(across, tiling.rows)] if across else []
    if columns is None:
        return [*others, *rows], None
    vectors = TileLoop(columns, tiling.vectors, tiling.vector.lanes)
    if nest.reduction is None and across:
        # A transpose goes strip by strip, so that it has few pages open on either side.
        strips = [TileLoop(across, 1, _STRIP)] * (tiling.length(across) > 2 * _STRIP)
        return [*others, *strips, vectors, *rows], None
    if nest.reduction is None:
        inside = [loop for loop in others if _continues_lines(tiling, loop.axis)][-1:]
        return [*(loop for loop in others if loop not in inside), vectors, *inside], None

    # With no cache to block for, the columns go outermost, so that their constants are loaded once.
    # Vectors have too few registers to keep them, and a spilled one costs more than its load.
    if machine.single_issue:
        is_scalar = vectors.width == 1
        return [vectors, *others, *rows] if is_scalar else [*others, *rows, vectors], None

    # The operand that all rows share, usually the weights, is cut into groups of panels. Each
    # group stays in the cache while all rows pass over it.
    shared = [x for x in nest.inner_loads if columns in x.symbols and across not in x.symbols]
    if not shared or across is None:
        return [*others, *rows, vectors], None
    panels = shared[0]
    streams = [load for load in shared if load.buffer is panels.buffer]
    batch = [loop for loop in others if loop.axis in panels.symbols]
    repeats = [loop for loop in others if loop not in batch]
    passes = sizes.product(extent(loop.axis) for loop in repeats)
    passes = sizes.maximum(passes * sizes.ceil_div(extent(across), tiling.rows), 1)
    # Large weights come from memory, so the next group is prefetched during the passes over this
    # one. Nothing hides the wait for the first group, so groups are then small.
    prefetches = (
        panels.buffer.bytes > machine.cache_bytes // 5
        and tiling.assumed(passes) <= _MAX_PREFETCHED_PASSES
        and vectors.width > 1
        and tiling.panels == 1
        and not tiling.streamed
        and all(can_pack(load, nest) for load in streams)
    )
    length, panel = extent(columns), vectors.runs * vectors.width
    column_bytes = upper(sizes.product(map(extent, nest.reduction_axes))) * panels.dtype.itemsize
    room = machine.cache_bytes // (16 if prefetches else 4)
    # If each column is written to a plane of its own, few planes are to be open at a time.
    if any(
        tiling.together(x) > 1 and x.buffer.bytes > machine.first_level_bytes for x in nest.stores
    ):
        room = 0
    fitting = max(room // (len(streams) * column_bytes * panel), 1)
    groups = []
    if upper(length) > fitting * panel:
        full = length // panel if isinstance(length, int) else 1
        in_group = max(count for count in range(1, fitting + 1) if full % count == 0)
        groups = [TileLoop(columns, 1, panel * in_group)]
    step = panel * panels.dtype.itemsize * tiling.depth
    distance = (groups[0].width if groups else upper(length)) * column_bytes
    if isinstance(panels.buffer.source, ops.Shared):  # The loads take turns in one stream.
        streams, step, distance = streams[:1], step * len(streams), distance * len(streams)
    prefetch = Prefetch(streams, distance, sizes.ceil_div(step, passes)) if prefetches else None
    return [*batch, *groups, *repeats, *rows, vectors], prefetch


def _continues_lines(tiling: Tiling, axis: Symbol) -> bool:
    """Whether each lane is in a cache line of its own, along which `axis` moves, as in a transpose.

    That loop then goes inside the vectorised one, so that each line is used up while it is cached.
    """
    assert tiling.columns is not None
    return not tiling.nest.ordered and any(
        sizes.stride(access.address, axis) == 1 and sizes.stride(access.address, tiling.columns)
        for access in tiling.nest.accesses
    )


def _cold(tiling: Tiling, machine: Machine) -> list[Access]:
    """The accesses of a product's epilogue whose tensors are too large to be in the cache."""
    nest, columns = tiling.nest, tiling.columns
    if (
        not (columns and tiling.across and tiling.vector.lanes > 1)
        or tiling.slides
        or tiling.streamed
        or machine.single_issue
    ):
        return []
    return [
        access
        for access in nest.accesses
        if access not in nest.reduction_loads
        and access.buffer.bytes > machine.cache_bytes // 2
        and sizes.stride(access.address, columns) == 1
    ]


class _Split(NamedTuple):
    loop: int
    max_shares: int


def _choose_split(
    order: LoopOrder, tiling: Tiling, machine: Machine, threads: int
) -> _Split | None:
    """A loop over the data, else the outermost that splits well, else the one that splits best."""
    lengths, busy, max_shares = dict[Symbol, int](), [], []
    stored = (atom for store in tiling.nest.stores for atom in sizes.atoms_in(store.address))
    clamped = {symbol for atom in stored if isinstance(atom, Minimum) for symbol in atom.symbols}
    for loop in order.loops:
        step = loop.runs * loop.width
        trips, rest = divmod(lengths.get(loop.axis, tiling.length(loop.axis)), step)
        lengths[loop.axis] = step
        # Along a clamped axis the last trip overlaps the one before, so one share has to do both.
        max_shares.append(trips - (loop.axis in clamped))
        can_split = loop.axis not in clamped or (trips > threads and step == 1)
        busy.append(min(utilization(trips, threads, rest / step), _GOOD_UTILIZATION) * can_split)
    if not any(busy):
        return None
    preferred = (
        at
        for at in _data_loops(order.loops, tiling, machine.cache_bytes)
        if busy[at] >= FAIR_UTILIZATION
    )
    at = next(preferred, busy.index(max(busy)))
    return _Split(at, max_shares[at])


def _data_loops(loops: list[TileLoop], tiling: Tiling, cache_bytes: int) -> list[int]:
    """The loops that split a product's data and not its weights; none if the weights dominate.

    If layer after layer is split so, each thread reads what it has written itself. Reading from
    another core's cache is slower than sharing weights, which no one writes. But each share reads
    all of them, so they have to stay in the cache that the cores have in common.
    """
    weights = [load for load in tiling.nest.reduction_loads if load.buffer.space is Space.WEIGHTS]
    data = [access for access in tiling.nest.accesses if access.buffer.space is not Space.WEIGHTS]
    is_fixed = all(isinstance(extent(axis), int) for axis in tiling.nest.axes)
    usual = _buffer_bytes(data) // (1 if is_fixed else _BOUND_TO_USUAL)
    if not weights or _buffer_bytes(weights) > min(2 * usual, _MAX_SHARED_CACHES * cache_bytes):
        return []
    return [at for at, x in enumerate(loops) if all(x.axis not in w.symbols for w in weights)]


def _buffer_bytes(accesses: Iterable[Access]) -> int:
    return sum(buffer.bytes for buffer in {access.buffer for access in accesses})


def _with_split(order: LoopOrder, at: int, shares: int) -> LoopOrder:
    loops, prefetch = list(order.loops), order.prefetch
    loops[at] = split = replace(loops[at], shares=shares)
    if prefetch and split.axis not in prefetch.loads[0].symbols:
        # Each share makes fewer passes over the weights, so its cursor has to move faster.
        prefetch = prefetch._replace(step=prefetch.step * shares)
    elif prefetch and at == 0:
        total = prefetch.loads[0].buffer.bytes // len(prefetch.loads)
        prefetch = prefetch._replace(trip_bytes=total * split.width // upper(extent(split.axis)))
    else:  # One cursor cannot follow a share whose weights are not contiguous.
        prefetch = None
    return replace(order, loops=loops, prefetch=prefetch)
