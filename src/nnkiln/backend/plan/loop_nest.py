"""Loop nests: the form in which the scheduler hands work to the emitters."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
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
from nnkiln.ir.types import DType

Source = ops.Constant | ops.Derived
"""What weights come from."""


class Space(enum.Enum):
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
    name: str = ""
    source: Source | None = None
    merged_into: Buffer | None = None
    length: Size | None = None
    """How many of its `size` elements are in use at run time."""

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def memory(self) -> Buffer:
        """The buffer that this one is, now that some share their memory."""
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
    """The stores, at every point of `axes`. They hold one `Reduction` at most."""

    axes: tuple[Symbol, ...]
    stores: tuple[Store, ...]
    ordered: tuple[Symbol, ...] = ()
    """The axes that have to run one point at a time, in order."""

    @cached_property
    def elements(self) -> list[Element]:
        found = (lookup.element for store in self.stores for lookup in lookups(store.address))
        return walk(*found, *(store.value for store in self.stores))

    @cached_property
    def reduction(self) -> Reduction | None:
        return next((element for element in self.elements if isinstance(element, Reduction)), None)

    @cached_property
    def loads(self) -> list[Load[Buffer]]:
        return loads_in(self.elements)

    @cached_property
    def reduction_loads(self) -> list[Load[Buffer]]:
        return loads_in(walk(self.reduction.term)) if self.reduction else []

    @property
    def accesses(self) -> list[Access]:
        return [*self.loads, *self.stores]

    @property
    def all_axes(self) -> tuple[Symbol, ...]:
        return self.axes + (self.reduction.axes if self.reduction else ())

    @cached_property
    def formulas(self) -> list[Size]:
        inside = (size for element in self.elements for size in element.formulas)
        return [*inside, *(store.address for store in self.stores)]

    def reindexed(self, old: tuple[Symbol, ...], new: tuple[Symbol, ...], by: Bindings) -> LoopNest:
        """The same work, with the adjacent axes `old` given `by` formulas of the axes `new`."""

        def swapped(axes: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
            if old[0] not in axes:
                return axes
            at = axes.index(old[0])
            return axes[:at] + new + axes[at + len(old) :]

        substitute = substitution(by)
        reaxe = rewriting(
            lambda e: (
                Reduction(e.dtype, e.function, swapped(e.axes), e.term)
                if isinstance(e, Reduction)
                else e
            )
        )
        stores = (
            Store(store.buffer, sizes.substitute(store.address, by), reaxe(substitute(store.value)))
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
    """The nest with axes split where that removes a division, and merged where that adds none."""
    while found := next(_splits(nest), None):
        nest = nest.split(*found)
    while pair := next(_merges(nest), None):
        nest = nest.merged(*pair)
    return nest


def _splits(nest: LoopNest) -> Iterator[tuple[Symbol, int]]:
    # Around a fold only its own addresses count: whole axes tile better than tidy ones.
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
    for axes in (nest.axes, nest.reduction.axes if nest.reduction else ()):
        for outer, inner in pairwise(axes):
            if outer in nest.ordered or inner in nest.ordered:
                continue
            # Two axes are one if everything depends on `outer * extent(inner) + inner` alone.
            if all(_runs_on(size, outer, inner) for size in nest.formulas):
                yield outer, inner


def _runs_on(size: Size, outer: Symbol, inner: Symbol) -> bool:
    if not isinstance(size, sizes.Formula):
        return True
    nested = (atom for atom in size.atoms if not isinstance(atom, Symbol))
    if any(atom.symbols & {outer, inner} for atom in nested):
        return False
    # A lookup has addresses of its own, which the caller tests as well.
    direct = sizes.separate(size, lookups(size))[1]
    far, near = sizes.stride(direct, outer), sizes.stride(direct, inner)
    return near is not None and far == near * extent(inner)
