"""Gathers and scatters along time: framing, overlap-add, and resizing by a fixed factor.

Exporters compute their indices in many ways. So those are not followed op by op, but evaluated for
two lengths of signal, and streamed as a table if they repeat from hop to hop.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from nnkiln.ir import tensor
from nnkiln.ir.scalars import identity
from nnkiln.ir.sizes import Size, fixed, substitute
from nnkiln.ir.types import F64, I32, Array
from nnkiln.ir.values import Value, constant, elementwise
from nnkiln.passes.streaming.blocks import Blocks, least_delay
from nnkiln.passes.streaming.movement import prepended, trimmed
from nnkiln.passes.streaming.refusals import Reason, expect
from nnkiln.passes.streaming.streams import Dependence, Early, Pattern, Stream, as_stream
from nnkiln.passes.streaming.timeline import Timeline

_EDGE_HOPS = 8
"""How far from an end of the signal, beyond its pads and trims, the indices may be irregular."""


@dataclass(frozen=True, eq=False)
class Table:
    """A sequence along its first axis that repeats `period`, higher by `drift` each time."""

    period: Array
    drift: int
    head: Array
    """The first entries, as far as they break that rule. Indices are clamped there, say."""

    def entries(self, start: int, count: int) -> Array:
        """As the rule gives them."""
        laps, places = np.divmod(np.arange(start, start + count), len(self.period))
        laps = laps.reshape(-1, *(1,) * (self.period.ndim - 1))
        return self.period[places] + laps * self.drift if self.drift else self.period[places]

    def block(self, hops: Size, start: int, origin: int = 0) -> Value:
        """The entries of so many hops from `start` on, less `origin`."""
        first = self.entries(start, len(self.period))
        shape = (hops * len(first), *first.shape[1:])
        if not self.drift:
            return tensor.broadcast_to(constant(first), (hops, *first.shape)).reshape(shape)
        laps = tensor.iota(hops, I32).reshape((hops, *(1,) * first.ndim))
        return (laps * self.drift + constant(first - origin, I32)).reshape(shape)


def _tabulated(
    timeline: Timeline, value: Value, entries: Callable[[Array, int], Array], rate: int, drift: int
) -> Table:
    """`entries` gets the value and the signal's hops, and puts the frames on the first axis."""
    expect(value.node.is_static, Reason.INDEXING)
    edge = timeline.margin(value) + _EDGE_HOPS
    short, long = (entries(timeline.evaluate(value, n), n) for n in (4 * edge, 7 * edge + 1))
    # Interpolation weights are computed from positions, and have their rounding errors.
    error = 4 * len(long) * np.finfo(long.dtype).eps if long.dtype.kind == "f" else 0

    def repeating(lap: int) -> Table:
        period = long[lap * rate :][:rate]
        return Table(period - lap * drift if drift else period, drift, long[:0])

    def differing(a: Array, b: Array) -> Array:
        is_near = np.abs(a.astype(F64) - b) <= error
        return np.flatnonzero(~is_near.all(tuple(range(1, a.ndim))))

    inner = len(long) - edge * rate
    irregular = int(differing(long[:inner], repeating(edge).entries(0, inner)).max(initial=-1)) + 1
    shared = len(short) - edge * rate
    is_periodic = irregular <= edge * rate and not differing(short[:shared], long[:shared]).size
    expect(is_periodic, Reason.INDEXING)
    return replace(repeating(-(-irregular // rate)), head=long[:irregular])


def pattern(blocks: Blocks, timeline: Timeline, value: Value, axis: int) -> Pattern:
    """A value that is the same in each hop, such as the weights of an interpolation."""
    rate = timeline.rate(value.shape[axis])
    table = _tabulated(timeline, value, lambda array, _: np.moveaxis(array, axis, 0), rate, 0)

    def at(delay: int) -> Stream:
        block = tensor.move_axis(table.block(blocks.hops, -delay), 0, axis)
        head = constant(np.moveaxis(table.entries(0, -delay), 0, axis)) if delay < 0 else None
        stream = Stream(block, axis, rate, delay, Dependence.none(rate, timeline.hop), head)
        if not len(table.head):
            return stream
        rest = as_stream(trimmed(stream, len(table.head)))
        return prepended(blocks, [constant(np.moveaxis(table.head, 0, axis))], rest)

    return Pattern(axis, cache(at))


def gathered(blocks: Blocks, timeline: Timeline, x: Stream, length: Size, indices: Value) -> Stream:
    """`take(x, indices, x.axis)`, where that axis has this `length` offline."""
    axis = timeline.time_axis(indices.shape)
    assert axis is not None
    rate = timeline.rate(indices.shape[axis])
    frames, folds = _decoded(timeline, indices, x, length, lambda a: np.moveaxis(a, axis, 0), rate)
    delay = _least_delay(frames, x)
    if x.ready is not None or len(frames.head):
        delay = max(delay, (x.ready or 0) * rate)

    def of_first(first: Value, count: int, fold: Array, frame: Array) -> Value:
        places = np.moveaxis(fold * count + frame, 0, axis)
        return tensor.take(first, constant(places, I32), x.axis)

    window, places, _ = _located(blocks, x, frames, folds, delay)
    block = tensor.take(window, tensor.move_axis(places, 0, axis), x.axis)
    result = Stream(block, x.axis + axis, rate, delay, _dependence(frames, x))
    if not (irregular := max(len(frames.head), -delay)):
        return result
    early = frames.head if len(frames.head) else frames.entries(0, irregular)
    count = int(early.max()) + 1
    first = blocks.first_frames(x, count)
    value = first.value if isinstance(first, Early) else first
    head = of_first(value, count, folds.entries(0, irregular), early)
    if delay < 0:
        return replace(result, head=head)
    return replace(result, head=head, ready=first.ready if isinstance(first, Early) else 0)


def scattered(
    blocks: Blocks,
    timeline: Timeline,
    x: Stream | Pattern,
    length: Size,
    indices: Value,
    updates: Stream,
    combine: str | None,
) -> Stream:
    """A scatter into rows of `length` offline. Each row gathers the updates that land on it."""

    def by_frame(array: Array) -> Array:
        return array.reshape(updates.folds, -1).T

    rows = as_stream(x)
    targets = _decoded(timeline, indices, rows, length, by_frame, updates.rate)
    expect(not len(targets[0].head), Reason.INDEXING)
    frames, folds, is_used = _inverted(*targets, rows, updates)
    expect(combine or is_used.period.shape[-1] == 1, Reason.INDEXING)
    delay = max(_least_delay(frames, updates), (updates.ready or 0) * rows.rate)
    delay = max(delay, least_delay(x)) if isinstance(x, Stream) else delay
    rows = blocks.delayed(as_stream(x, delay), delay)

    window, places, start = _located(blocks, updates, frames, folds, delay)
    sources = frames.block(blocks.hops, -delay) + blocks.position(updates.rate, 0)
    is_term = is_used.block(blocks.hops, -delay)
    is_term = is_term & (sources >= 0) if start < 0 else is_term
    places, is_term = (
        tensor.move_axis(a, 1, 0).reshape((rows.block.shape[0], -1)) for a in (places, is_term)
    )
    is_term = is_term.reshape(is_term.shape + (1,) * (window.rank - 1))
    terms = tensor.take(window, places, 0)
    if combine:
        terms = tensor.where(is_term, terms, identity(combine, terms.dtype))
        block = elementwise(combine, rows.block, tensor.reduce(combine, terms, [1]))
    else:
        block = tensor.where(tensor.squeeze(is_term, 1), tensor.squeeze(terms, 1), rows.block)
    dependence = Dependence.union((rows.dependence, _dependence(frames, updates)))
    return replace(rows, block=block, dependence=dependence)


def _decoded(
    timeline: Timeline,
    indices: Value,
    x: Stream,
    length: Size,
    by_frame: Callable[[Array], Array],
    rate: int,
) -> tuple[Table, Table]:
    """Indices into the time axis of `x`, as the frame and the fold that each one names."""

    def part(which: int) -> Callable[[Array, int], Array]:
        def entries(array: Array, hops: int) -> Array:
            size = fixed(substitute(length, timeline.at(hops)))
            expect(array.min(initial=0) >= 0 and array.max(initial=0) < size, Reason.INDEXING)
            return np.asarray(np.divmod(by_frame(array).astype(int), size // x.folds)[which])

        return entries

    frames = _tabulated(timeline, indices, part(1), rate, x.rate)
    if x.folds == 1:
        return frames, Table(np.zeros_like(frames.period), 0, frames.head[:0])
    folds = _tabulated(timeline, indices, part(0), rate, 0)
    expect(not len(folds.head), Reason.INDEXING)
    return frames, folds


def _inverted(
    frames: Table, folds: Table, rows: Stream, updates: Stream
) -> tuple[Table, Table, Table]:
    """From the row that each update lands on to the updates of each row: `[frame, fold, term]`.

    Gives the updates' frames and folds, and which terms are there at all.
    """
    laps, phases = np.divmod(frames.period, rows.rate)
    own_frames, own_folds = np.meshgrid(*map(np.arange, frames.period.shape), indexing="ij")
    targets = (phases * rows.folds + folds.period).ravel()
    order, counts = np.argsort(targets, kind="stable"), np.bincount(targets)
    terms = np.arange(len(order)) - (np.cumsum(counts) - counts)[targets[order]]

    def table(values: Array, unused: Array | int, drift: int = 0) -> Table:
        period = np.zeros((rows.rate, rows.folds, counts.max()), values.dtype)
        period[...] = unused
        period.reshape(-1, counts.max())[targets[order], terms] = values.ravel()[order]
        return Table(period, drift, period[:0])

    sources = own_frames - laps * updates.rate
    return (
        table(sources, sources.min(), updates.rate),
        table(own_folds, 0),
        table(np.ones(sources.shape, bool), False),
    )


def _ends(frames: Table) -> tuple[Array, Array]:
    """The first and the last frame that each entry of a period reads."""
    read = frames.period.reshape(len(frames.period), -1)
    return read.min(axis=1), read.max(axis=1)


def _dependence(frames: Table, x: Stream) -> Dependence:
    return x.dependence.through(*_ends(frames))


def _least_delay(frames: Table, x: Stream) -> int:
    """The one at which no entry comes in an earlier hop than the frames that it reads."""
    rate, arrivals = len(frames.period), (_ends(frames)[1] + x.delay) // x.rate
    return int(np.max(arrivals * rate - np.arange(rate)))


def _located(
    blocks: Blocks, x: Stream, frames: Table, folds: Table, delay: int
) -> tuple[Value, Value, int]:
    """The window that a block of the table's entries reads, their places in it, and its start."""
    read = frames.entries(-delay, len(frames.period))
    start, end = int(read.min()), int(read.max()) + 1
    window = blocks.window(x, start, end - start - x.rate)
    places = frames.block(blocks.hops, -delay, start)
    if x.folds > 1:
        places += folds.block(blocks.hops, -delay).astype(I32) * (window.shape[x.axis] // x.folds)
    return window, places, start
