"""Tile and fuse: runs a chain of ops band by band, so that its intermediates stay in the cache.

A band is a slice of a few rows. The chain becomes the body of a `Loop` over the bands.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from nnkiln.analysis.axis_dependence import reaches_of, span_read
from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Part, loop
from nnkiln.ir.sizes import Size, ceil_div, maximum, minimum, upper
from nnkiln.ir.types import TensorType
from nnkiln.ir.values import Node, Value, in_order
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.targets import Target

Rewrite = Callable[[Value], Value]

_ROW_MULTIPLE = 12
"""Bands of a multiple of this many rows are covered by whole register tiles of most heights."""
_COLUMN_MULTIPLE = 64
"""The same for a cut of the last axis, along which the vectors lie."""
_MIN_RUN_BYTES = 2048
_MAX_CHAIN = 256
"""Growing a chain takes quadratic time, and cutting it into bands is recursive."""


class Run(NamedTuple):
    """Anchors, and the elementwise ops that combine their results, as in `relu(conv + conv)`."""

    anchors: list[Value]
    epilogue: list[Value]


def run_ending_at(value: Value, uses: Uses, is_anchor: Callable[[Value], bool]) -> Run:
    """The run whose last op is `value`. It is empty if the epilogue continues after `value`."""

    def is_epilogue(member: Value) -> bool:
        return isinstance(member.op, ops.Elementwise) and member.shape == value.shape

    if _goes_on(uses, is_epilogue):
        return Run([], [])
    if not isinstance(value.op, ops.Elementwise):
        return Run([value] if is_anchor(value) else [], [])
    epilogue = grown(value, uses, is_epilogue)
    inside = Counter(arg for x in epilogue for arg in x.args if arg.shape == value.shape)
    anchors = [arg for arg, count in inside.items() if count >= uses.counts[arg] and is_anchor(arg)]
    return Run(anchors, epilogue)


def _goes_on(uses: Uses, admits: Callable[[Value], bool]) -> bool:
    """Whether `admits` holds for all users, and they join in one value, as in `x * sigmoid(x)`."""

    def is_admitted(node: Node | None) -> bool:
        return node is not None and len(node.results) == 1 and admits(node.results[0])

    users = [user for user in uses.users if user and is_admitted(user)]
    if not users or len(users) < len(uses.users):
        return False
    first = min(user.serial for user in users)
    between = in_order(users[-1:], skip=lambda node: node.serial < first or not is_admitted(node))
    return set(users) <= set(between)


def grown(root: Value, uses: Uses, admits: Callable[[Value], bool]) -> list[Value]:
    """The chain of `root`: the values that `admits` and that only the chain uses, users first."""
    members, inside = [root], Counter[Value]()
    for member in members:
        inside.update(member.args)
        for arg in dict.fromkeys(member.args):
            if inside[arg] >= uses.counts[arg] and arg not in members and admits(arg):
                members.append(arg)
        if len(members) >= _MAX_CHAIN:
            break
    return members


class Band(NamedTuple):
    """A chain of ops, applied to slices of its operands."""

    root: Value
    originals: dict[Value, Value]
    """For each member of the chain, operands first, the whole value that it is a part of."""
    spans: tuple[tuple[int, Size, Size], ...] = ()
    """Where it is in the whole root: an axis, a start and a length for each cut."""

    def part_of(self, x: Value) -> Value:
        """The same slice of another value that broadcasts against the whole root."""
        for axis, start, count in self.spans:
            x = x if x.shape[axis] == 1 else tensor.narrow(x, axis, start, count)
        return x

    def rebuilt(self, rewrites: Mapping[Value, Rewrite]) -> Value:
        """A copy of the chain, with `rewrites` applied. Their keys are the whole values."""
        return self.copies(rewrites)[self.root]

    def copies(self, rewrites: Mapping[Value, Rewrite]) -> dict[Value, Value]:
        copies: dict[Value, Value] = {}
        for member, original in self.originals.items():
            args = (copies.get(arg, arg) for arg in member.args)
            (copy,) = Node(member.op, args, member.node.origin).results
            copies[member] = rewrites[original](copy) if original in rewrites else copy
        return copies


def in_bands(
    root: Value,
    members: Iterable[Value],
    cuts: Sequence[tuple[int, int]],
    finish: Callable[[Band], Value] = lambda band: band.root,
    tile: Sequence[int] | None = None,
) -> Value:
    """`root`, with `members` computed in nested loops. Each cut is a loop's axis and band size.

    `finish` gives the body of the innermost loop. Bands on a fixed axis have one size, and the last
    overlaps its neighbour. On a dynamic axis the last is shorter. If the body works in tiles, whose
    side on each axis `tile` gives, it is whole tiles long and overlaps by less than one.
    """
    return _in_loops(Band(root, {member: member for member in members}), cuts, finish, tile)


def _in_loops(
    whole: Band,
    cuts: Sequence[tuple[int, int]],
    finish: Callable[[Band], Value],
    tile: Sequence[int] | None,
) -> Value:
    root = whole.root
    cuts = [(axis, size) for axis, size in cuts if size < upper(root.shape[axis])] or [(0, 0)]
    (axis, size), length = cuts[0], root.shape[cuts[0][0]]

    def step(trip: Size, carried: list[Value]) -> tuple[list[Value], list[Part]]:
        start, count = (trip * size, size) if size else (0, length)
        if size and isinstance(length, int):
            start = minimum(start, length - size)
        elif size and tile:
            rest = ceil_div(length - start, tile[axis]) * tile[axis]
            count = maximum(minimum(size if size == tile[axis] else minimum(size, rest), length), 1)
            start = minimum(start, length - count)
        elif size:  # a dynamic size: no band is empty, but the bounds alone may not prove that
            count = maximum(minimum(size, length - start), 1)
        cutter = _Cutter(whole.originals)
        spans = (*whole.spans, (axis, start, count))
        band = Band(cutter.band(root, axis, start, count), cutter.inner, spans)
        part = _in_loops(band, cuts[1:], finish, tile) if cuts[1:] else finish(band)
        return [], [Part(part, axis, start, length)]

    return loop(ceil_div(length, size) if size else 1, [], step)[1][0]


def band_of(root: Value, members: Iterable[Value], axis: int, count: Size) -> Band:
    """The chain for the first `count` positions of an axis of `root`."""
    cutter = _Cutter({member: member for member in members})
    return Band(cutter.band(root, axis, 0, count), cutter.inner)


class _Cutter:
    def __init__(self, originals: Mapping[Value, Value]) -> None:
        self.originals = originals
        self.inner: dict[Value, Value] = {}
        """The same as `originals`, for the bands that have been cut."""
        self.band = cache(self._band)

    def _band(self, value: Value, axis: int, start: Size, count: Size) -> Value:
        reaches = reaches_of(value, axis) if value in self.originals else None
        if reaches is None:
            return tensor.narrow(value, axis, start, count)
        args = [
            self.band(arg, r.axis, *span_read(r, start, count)) if r else arg
            for arg, r in zip(value.args, reaches, strict=True)
        ]
        (band,) = Node(value.op.for_tile(axis, count), args, value.node.origin).results
        self.inner[band] = self.originals[value]
        return band


def even_band(length: int, most: int, multiple: int = 1) -> int:
    """The size, at most `most`, of the fewest bands that cover `length` with little overlap."""
    most = max(most // multiple * multiple, multiple)
    bands = -(-length // most)
    return min(length, -(-length // (bands * multiple)) * multiple)


def band_norms(target: Target) -> Rule:
    cache_bytes = target.machine.cache_bytes

    def band_norms(value: Value, uses: Uses) -> Value | None:
        """Tile a norm, a softmax or a sort, so that each pass finds its data in the cache."""

        def is_elementwise(member: Value) -> bool:
            return isinstance(member.op, ops.Elementwise) and member.rank == value.rank

        if not (is_elementwise(value) or _reduced_axes(value)) or _goes_on(uses, is_elementwise):
            return None
        tail = grown(value, uses, is_elementwise) if is_elementwise(value) else []
        last = next(filter(_reduced_axes, (value, *(x for y in tail for x in y.args))), None)
        if last is None or (whole := last.args[0].type).max_bytes <= cache_bytes // 2:
            return None
        axes = _reduced_axes(last)

        def is_pass(member: Value) -> bool:
            kept = (at for at in range(whole.rank) if at not in axes)
            fits = is_elementwise(member) or _reduced_axes(member) == axes
            is_alike = member.rank == whole.rank and fits
            return is_alike and all(member.shape[at] == whole.shape[at] for at in kept)

        if not is_pass(value) or _goes_on(uses, is_pass):
            return None
        near = grown(value, uses, is_pass)
        # Leave out the ops before the first reduction: they fuse into the producer's kernel.
        chain: list[Value] = []
        for member in reversed(near):
            if _reduced_axes(member):
                chain += (x for x in member.args if x in near and uses.once(x))
            if _reduced_axes(member) or any(arg in chain for arg in member.args):
                chain.append(member)
        reads = [x for member in chain for x in member.args if x.type.size == whole.size]
        is_read_again = len(set(reads)) < len(reads) or isinstance(last.op, ops.Routine)
        # Across channels, a band is a run of each plane, and short runs would not be prefetched.
        planes = math.prod(upper(whole.shape[at]) for at in axes) * (whole.rank - 1 not in axes)
        budget = min(max(cache_bytes // 32, planes * _MIN_RUN_BYTES), cache_bytes // 2)
        cuts = cuts_within(whole, budget, axes)
        band_bytes = whole.max_bytes * math.prod(n / upper(whole.shape[at]) for at, n in cuts)
        pays = value in chain and is_read_again and band_bytes <= cache_bytes // 2
        return in_bands(value, chain, cuts) if pays else None

    return band_norms


def _reduced_axes(value: Value) -> tuple[int, ...]:
    if isinstance(value.op, ops.Smallest):
        return (value.rank - 1,)
    return value.op.axes if isinstance(value.op, ops.Reduce) else ()


def cuts_within(
    rows: TensorType, budget: int, whole: Collection[int] = ()
) -> list[tuple[int, int]]:
    """The cuts for `in_bands`, outermost axis first, that fit a band into `budget` bytes.

    The axes in `whole` are not cut. By default that is the last one.
    """
    cuts, size = [], rows.max_bytes
    multiples = {rows.rank - 1: _COLUMN_MULTIPLE, rows.rank - 2: _ROW_MULTIPLE * (not whole)}
    for axis, length in enumerate(map(upper, rows.shape)):
        if axis in (whole or [rows.rank - 1]):
            continue
        size //= length
        cuts.append((axis, even_band(length, budget // size, multiples.get(axis) or 1)))
        if size <= budget:
            break
    return cuts
