"""Buffers and loop nests: what bufferization makes of a kernel, and what the tile search takes."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from nnkiln.ir import ops, sizes
from nnkiln.ir.elements import (
    Element,
    Load,
    Reduction,
    extent,
    lookups,
    rewriting,
    substitution,
    walk,
)
from nnkiln.ir.sizes import Bindings, Quotient, Size, Symbol
from nnkiln.ir.types import I8, DType
from nnkiln.targets import SMALL_WEIGHT

Source = ops.Constant | ops.Derived
"""The ops whose results are weights."""


class Space(enum.Enum):
    """Where a buffer lives. Scratch and state are in the arena, and arguments are the caller's."""

    SCRATCH = enum.auto()
    STATE = enum.auto()
    WEIGHTS = enum.auto()
    ARGUMENT = enum.auto()


@dataclass(eq=False)
class Buffer:
    space: Space
    dtype: DType
    size: int
    """In elements, at the upper bound."""
    source: Source | None = None
    merged_into: Buffer | None = None
    length: Size | None = None
    """How many of its `size` elements are in use at run time."""
    is_in_panels: bool = False
    """Whether it holds `Packed` data, whose rows are padded to whole vectors."""
    is_ring: bool = False
    """Whether it holds a history, of which a run touches only a few blocks."""
    is_cold: bool = False
    """Whether it is weights or state that a run has to fetch from beyond the core's own cache."""

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @cached_property
    def has_small_weights(self) -> bool:
        if not (isinstance(self.source, ops.Constant | ops.Shared) and self.dtype == I8):
            return False
        data = self.source.evaluate()
        return bool(data.min(initial=0) >= -SMALL_WEIGHT and data.max(initial=0) <= SMALL_WEIGHT)

    @property
    def memory(self) -> Buffer:
        """The buffer whose memory this one uses: itself, unless it has been merged into another."""
        buffer = self
        while buffer.merged_into:
            buffer = buffer.merged_into
        return buffer


@dataclass(frozen=True, eq=False)
class Store:
    buffer: Buffer
    address: Size
    value: Element


Access = Load[Buffer] | Store


@dataclass(frozen=True, eq=False)
class LoopNest:
    """Loops that make the stores at every point of `axes`. They have one reduction at most, which
    may be nested in the term of another."""

    axes: tuple[Symbol, ...]
    stores: tuple[Store, ...]
    ordered: tuple[Symbol, ...] = ()
    """The axes with a loop-carried dependence, which run one point at a time and in order."""

    @cached_property
    def elements(self) -> list[Element]:
        found = (lookup.element for store in self.stores for lookup in lookups(store.address))
        return walk(*found, *(store.value for store in self.stores))

    @cached_property
    def reductions(self) -> list[Reduction]:
        """Outermost first."""
        return [element for element in self.elements[::-1] if isinstance(element, Reduction)]

    @cached_property
    def reduction(self) -> Reduction | None:
        """The innermost one, whose steps are a tile's inner loop."""
        return self.reductions[-1] if self.reductions else None

    @property
    def outer_reduction(self) -> Reduction | None:
        return self.reductions[0] if len(self.reductions) > 1 else None

    @cached_property
    def reduction_axes(self) -> tuple[Symbol, ...]:
        return tuple(axis for reduction in self.reductions for axis in reduction.axes)

    @cached_property
    def loads(self) -> list[Load[Buffer]]:
        return loads_in(self.elements)

    @cached_property
    def reduction_loads(self) -> list[Load[Buffer]]:
        return loads_in(walk(self.reductions[0].term)) if self.reductions else []

    @cached_property
    def inner_loads(self) -> list[Load[Buffer]]:
        """Those of the innermost reduction."""
        return loads_in(walk(self.reduction.term)) if self.reduction else []

    @property
    def accesses(self) -> list[Access]:
        return [*self.loads, *self.stores]

    @property
    def all_axes(self) -> tuple[Symbol, ...]:
        return self.axes + self.reduction_axes

    @cached_property
    def formulas(self) -> list[Size]:
        inside = (size for element in self.elements for size in element.formulas)
        return [*inside, *(store.address for store in self.stores)]

    def reindexed(self, old: tuple[Symbol, ...], new: tuple[Symbol, ...], by: Bindings) -> LoopNest:
        """The nest with `new` in place of the adjacent axes `old`, whose values are in `by`."""

        def swapped(axes: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
            if old[0] not in axes:
                return axes
            at = axes.index(old[0])
            return axes[:at] + new + axes[at + len(old) :]

        substitute = substitution(by)
        with_new_axes = rewriting(
            lambda e: replace(e, axes=swapped(e.axes)) if isinstance(e, Reduction) else e
        )
        stores = (
            Store(
                store.buffer,
                sizes.substitute(store.address, by),
                with_new_axes(substitute(store.value)),
            )
            for store in self.stores
        )
        return LoopNest(swapped(self.axes), tuple(stores), self.ordered)

    def rewritten(self, rule: Callable[[Element], Element]) -> LoopNest:
        rewrite = rewriting(rule)
        stores = tuple(Store(x.buffer, x.address, rewrite(x.value)) for x in self.stores)
        return LoopNest(self.axes, stores, self.ordered)

    def merged(self, outer: Symbol, inner: Symbol) -> LoopNest:
        both = Symbol(outer.name, 0, extent(outer) * extent(inner) - 1)
        by = {outer: both.size // extent(inner), inner: both.size % extent(inner)}
        return self.reindexed((outer, inner), (both,), by)

    def split(self, axis: Symbol, count: int) -> LoopNest:
        outer = Symbol(axis.name, 0, extent(axis) // count - 1)
        inner = Symbol(axis.name, 0, count - 1)
        return self.reindexed((axis,), (outer, inner), {axis: outer.size * count + inner.size})


def loads_in(elements: Iterable[Element]) -> list[Load[Buffer]]:
    return [element for element in elements if isinstance(element, Load)]


def normalized(nest: LoopNest) -> LoopNest:
    """Splits axes where that removes a division, and collapses those that are contiguous.

    For example `x[i / 4 + i % 4 * 9]` becomes `x[a + b * 9]`, and `x[a * 4 + b]` becomes `x[i]`.
    """
    while found := next(_splits(nest), None):
        nest = nest.split(*found)
    while pair := next(_merges(nest), None):
        nest = nest.merged(*pair)
    return nest


def _splits(nest: LoopNest) -> Iterator[tuple[Symbol, int]]:
    """Axes that are divided by a number, each with the length of its inner part."""
    # A division in an epilogue's address is cheap, and a split would leave shorter axes to tile.
    for access in nest.reduction_loads if nest.reduction else nest.accesses:
        for atom in sizes.atoms_in(access.address):
            if not (isinstance(atom, Quotient) and isinstance(atom.denominator, int)):
                continue
            for axis in nest.all_axes:
                step = sizes.stride(atom.numerator, axis)
                if not isinstance(step, int) or not step or axis in nest.ordered:
                    continue
                period = atom.denominator // math.gcd(atom.denominator, step)
                if period > 1 and period != extent(axis) and extent(axis) % period == 0:
                    yield axis, period


def _merges(nest: LoopNest) -> Iterator[tuple[Symbol, Symbol]]:
    for axes in (nest.axes, *(reduction.axes for reduction in nest.reductions)):
        for outer, inner in pairwise(axes):
            if outer in nest.ordered or inner in nest.ordered:
                continue
            # Two axes are one if everything depends on `outer * extent(inner) + inner` alone.
            if all(_is_contiguous(size, outer, inner) for size in nest.formulas):
                yield outer, inner


def _is_contiguous(size: Size, outer: Symbol, inner: Symbol) -> bool:
    if not isinstance(size, sizes.Formula):
        return True
    nested = (atom for atom in size.atoms if not isinstance(atom, Symbol))
    if any(atom.symbols & {outer, inner} for atom in nested):
        return False
    # The addresses inside a lookup are formulas of the nest too, so the caller tests them.
    direct = sizes.separate(size, lookups(size))[1]
    far, near = sizes.stride(direct, outer), sizes.stride(direct, inner)
    return near is not None and far == near * extent(inner)
