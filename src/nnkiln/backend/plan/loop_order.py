"""The order of the loops around a tile: what stays in the cache, and what the threads share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnkiln.backend.plan.loop_nest import Access, Buffer, Space
from nnkiln.backend.plan.packing import can_pack
from nnkiln.backend.plan.tiling import Tiling
from nnkiln.ir import sizes
from nnkiln.ir.elements import Load, extent
from nnkiln.ir.sizes import Minimum, Symbol, upper
from nnkiln.targets import Target

_MAX_PASSES = 64
"""With more passes over a group of weights, waiting for it in the first costs next to nothing."""
_WELL_SHARED = 0.9
"""The share of the threads' time that has to be work for a loop to be split without looking on."""
FAIRLY_SHARED = 0.8
"""The same, for a loop that lets each thread keep to its own data."""


@dataclass(frozen=True)
class TileLoop:
    """A loop that covers an axis `runs` runs of `width` at a time, and then covers what is left."""

    axis: Symbol
    runs: int = 1
    width: int = 1
    shares: int = 1
    """Into how many the loop is split. Share 0 also takes what is left."""


class Prefetch(NamedTuple):
    """A place that starts `distance` bytes into each of `loads`, and moves `step` a term."""

    loads: list[Load[Buffer]]
    distance: int
    step: int
    trip_bytes: int = 0
    """If each thread has weights of its own, how much of them a trip of the split loop reads."""


@dataclass(frozen=True)
class LoopOrder:
    loops: list[TileLoop]
    prefetch: Prefetch | None = None


def order_loops(
    tilings: Sequence[Tiling], target: Target, threads: int, wanted: int
) -> tuple[list[LoopOrder], int]:
    """Those of one kernel, and its number of shares: from one for each thread up to `wanted`."""
    orders = [_in_cache(tiling, target) for tiling in tilings]
    pairs = enumerate(zip(orders, tilings, strict=True)) if threads > 1 else ()
    splits = {at: split for at, pair in pairs if (split := _split(*pair, threads))}
    if not splits:
        return orders, 1
    shares = max(threads, min(wanted, *(split.most for split in splits.values())))
    for at, split in splits.items():
        orders[at] = _shared(orders[at], tilings[at], split.loop, shares)
    return orders, shares


def _in_cache(tiling: Tiling, target: Target) -> LoopOrder:
    nest, columns, across = tiling.nest, tiling.columns, tiling.across
    others = [TileLoop(axis) for axis in nest.axes if axis not in (columns, across)]
    rows = [TileLoop(across, tiling.rows)] if across else []
    if columns is None:
        return LoopOrder([*others, *rows])
    vectors = TileLoop(columns, tiling.vectors, tiling.vector.lanes)
    if nest.reduction is None:
        inside = [loop for loop in others if _uses_up_lines(tiling, loop.axis)][-1:]
        return LoopOrder([*(loop for loop in others if loop not in inside), vectors, *inside])

    # The operand that all rows share is read in groups of panels that stay in the cache.
    shared = [x for x in nest.reduction_loads if columns in x.symbols and across not in x.symbols]
    if not shared or across is None:
        return LoopOrder([*others, *rows, vectors])
    panels = shared[0]
    streams = [load for load in shared if load.buffer is panels.buffer]
    batch = [loop for loop in others if loop.axis in panels.symbols]
    repeats = [loop for loop in others if loop not in batch]
    passes = upper(sizes.product(extent(loop.axis) for loop in repeats))
    passes *= -(-upper(extent(across)) // tiling.rows)
    # Large weights come from memory: the next group is fetched while this one is being used. The
    # first has to be waited for, so groups are then small.
    fetches = (
        panels.buffer.bytes > target.machine.cache_bytes // 5
        and passes <= _MAX_PASSES
        and vectors.width > 1
        and all(can_pack(load, nest) for load in streams)
    )
    length, panel = extent(columns), vectors.runs * vectors.width
    column_bytes = upper(sizes.product(map(extent, nest.reduction.axes))) * panels.dtype.itemsize
    room = target.machine.cache_bytes // (16 if fetches else 4)
    fitting = max(room // (len(streams) * column_bytes * panel), 1)
    groups = []
    if upper(length) > fitting * panel:
        full = length // panel if isinstance(length, int) else 1
        groups = [
            TileLoop(columns, 1, panel * max(n for n in range(1, fitting + 1) if not full % n))
        ]
    loops = [*batch, *groups, *repeats, *rows, vectors]
    step = panel * panels.dtype.itemsize * (tiling.dot.depth if tiling.dot else 1)
    distance = (groups[0].width if groups else upper(length)) * column_bytes
    return LoopOrder(loops, Prefetch(streams, distance, -(-step // passes)) if fetches else None)


def cold_accesses(tiling: Tiling, target: Target) -> list[Access]:
    """What the epilogue of a product touches that is too large to be in the cache by itself."""
    nest, columns = tiling.nest, tiling.columns
    if not (columns and tiling.across and tiling.vector.lanes > 1) or tiling.slides:
        return []
    return [
        access
        for access in nest.accesses
        if access not in nest.reduction_loads
        and access.buffer.bytes > target.machine.cache_bytes // 2
        and sizes.stride(access.address, columns) == 1
    ]


def _uses_up_lines(tiling: Tiling, axis: Symbol) -> bool:
    """Whether lanes come from separate cache lines, the rest of which steps of `axis` use."""
    assert tiling.columns is not None
    return not tiling.nest.ordered and any(
        sizes.stride(access.address, axis) == 1 and sizes.stride(access.address, tiling.columns)
        for access in tiling.nest.accesses
    )


def busy_share(trips: int, threads: int, rest: float = 0) -> float:
    """How much of the threads' time is work, when the first also takes `rest` of a trip."""
    longest = max(-(-trips // threads), trips // threads + rest)
    return (trips + rest) / (longest * threads) if longest else 0


def _data_loops(loops: list[TileLoop], tiling: Tiling) -> list[int]:
    """The loops that split a product's data and not its weights, unless those are much more.

    If layer after layer is split so, each thread reads what it has written itself. Reading from
    another core's cache is slower than sharing weights, which no one writes.
    """
    accesses = tiling.nest.accesses
    weights = [load for load in tiling.nest.reduction_loads if load.buffer.space is Space.WEIGHTS]
    data = [access for access in accesses if access.buffer.space is not Space.WEIGHTS]
    if not weights or _bytes_under(weights) > 2 * _bytes_under(data):
        return []
    return [at for at, x in enumerate(loops) if all(x.axis not in w.symbols for w in weights)]


def _bytes_under(accesses: Iterable[Access]) -> int:
    return sum(buffer.bytes for buffer in {access.buffer for access in accesses})


class _Split(NamedTuple):
    loop: int
    most: int
    """Shares."""


def _split(order: LoopOrder, tiling: Tiling, threads: int) -> _Split | None:
    """A loop over the data, else the outermost that splits well, else the one that splits best."""
    loops, lengths, busy, most = order.loops, dict[Symbol, int](), [], []
    stored = (atom for store in tiling.nest.stores for atom in sizes.atoms_in(store.address))
    clamped = {symbol for atom in stored if isinstance(atom, Minimum) for symbol in atom.symbols}
    for loop in loops:
        step = loop.runs * loop.width
        trips, rest = divmod(lengths.get(loop.axis, upper(extent(loop.axis))), step)
        lengths[loop.axis] = step
        # Where the last trip overlaps the one before it, one share has to have both.
        most.append(trips - (loop.axis in clamped))
        can_split = loop.axis not in clamped or (trips > threads and step == 1)
        busy.append(min(busy_share(trips, threads, rest / step), _WELL_SHARED) if can_split else 0)
    if not any(busy):
        return None
    data_loops = _data_loops(loops, tiling)
    at = next((n for n in data_loops if busy[n] >= FAIRLY_SHARED), busy.index(max(busy)))
    return _Split(at, most[at])


def _shared(order: LoopOrder, tiling: Tiling, at: int, shares: int) -> LoopOrder:
    loops, prefetch = order.loops, order.prefetch
    loops = [*loops[:at], replace(loops[at], shares=shares), *loops[at + 1 :]]
    if prefetch and loops[at].axis in prefetch.loads[0].symbols:
        # A share's own weights are one stretch only if the outermost loop is the split one.
        if at:
            return LoopOrder(loops)
        total = prefetch.loads[0].buffer.bytes // len(prefetch.loads)
        trip_bytes = total * loops[0].width // upper(extent(loops[0].axis))
        return LoopOrder(loops, prefetch._replace(trip_bytes=trip_bytes))
    return LoopOrder(loops, prefetch and prefetch._replace(step=prefetch.step * shares))
