"""One element of a tensor, as an expression of its index.

This is the form that ops lower to. A tensor is a function from index to `Element`: movement
rewrites the index, `Map` composes, and contractions and reductions are a `Reduction`. Fusion is
then just calling one op's function from another's. Elements form a DAG and compare by identity.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeAlias, TypeVar

from nnkiln.ir import sizes
from nnkiln.ir.scalars import identity
from nnkiln.ir.sizes import Bindings, Size, Symbol
from nnkiln.ir.types import DType, TensorType

Index: TypeAlias = tuple[Size, ...]
Memory = TypeVar("Memory")


@dataclass(frozen=True, eq=False)
class Element:
    dtype: DType

    @property
    def parts(self) -> tuple[Element, ...]:
        return ()

    @property
    def formulas(self) -> tuple[Size, ...]:
        return ()

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The axes and sizes that the element depends on."""
        return sizes.symbols_in(*self.formulas).union(*(part.symbols for part in self.parts))

    @cached_property
    def reduction(self) -> Reduction | None:
        """The `Reduction` that this element is, or is computed from, if there is one."""
        if isinstance(self, Reduction):
            return self
        return next((part.reduction for part in self.parts if part.reduction), None)


@dataclass(frozen=True, eq=False)
class Number(Element):
    value: float


@dataclass(frozen=True, eq=False)
class Count(Element):
    """The value of a size or of an index expression, used as an element."""

    size: Size

    @property
    def formulas(self) -> tuple[Size, ...]:
        return (self.size,)


@dataclass(frozen=True, eq=False)
class Load(Element, Generic[Memory]):
    """A load from `buffer` at `address`, which is in elements, not bytes."""

    buffer: Memory
    address: Size

    @property
    def formulas(self) -> tuple[Size, ...]:
        return (self.address,)


@dataclass(frozen=True, eq=False)
class Apply(Element):
    """A function from the table of scalars, or a conversion to `dtype`: `cast` or `bitcast`."""

    function: str
    args: tuple[Element, ...]

    @property
    def parts(self) -> tuple[Element, ...]:
        return self.args


@dataclass(frozen=True, eq=False)
class Reduction(Element):
    """`term` at every point of `axes`, combined by `function` in any order.

    Sums may nest two deep, as those of a product with a scale for each block of its terms do.
    """

    function: str
    axes: tuple[Symbol, ...]
    term: Element
    support: tuple[Size, ...] = ()
    """The term is 0 wherever one of these is negative, so a sum may skip it there."""
    payload: Element | None = None
    """A second accumulator, for `min` or `max`: an int32 that rises from 0 along the axes. The
    reduction's value is then the payload of the first term that wins, and a NaN always does."""
    has_headroom: bool = False
    """As that of `ops.MatMul`."""

    @property
    def parts(self) -> tuple[Element, ...]:
        return (self.term, self.payload) if self.payload else (self.term,)

    @property
    def formulas(self) -> tuple[Size, ...]:
        return (*map(extent, self.axes), *self.support)


class Lookup(Symbol):
    """An indirect index: a symbol whose value is `element`, already checked to be in `0..high`."""

    def __init__(self, element: Element, high: Size) -> None:
        super().__init__("lookup", 0, high)
        self.element = element
        self.symbols |= element.symbols

    def substitute(self, bindings: Bindings) -> Size:
        if self in bindings:
            return bindings[self]
        return Lookup(substitution(bindings)(self.element), self.high).size


@dataclass(frozen=True)
class Operand:
    """An operand during lowering: its type, and a function from an index to the element there."""

    type: TensorType
    at: Callable[[Index], Element]

    def __getitem__(self, index: Iterable[Size]) -> Element:
        return self.at(tuple(index))

    def stretched(self, index: Sequence[Size]) -> Element:
        """The element at `index` after NumPy broadcasting to the rank of `index`."""
        own = index[len(index) - self.type.rank :]
        return self[(0 if size == 1 else at for at, size in zip(own, self.type.shape, strict=True))]


@dataclass(frozen=True)
class IterationSpace:
    """A loop nest over `axes`. Each iteration stores every `(index, element)` pair in `points`."""

    axes: tuple[Symbol, ...]
    points: tuple[tuple[Index, Element], ...]
    ordered: tuple[Symbol, ...] = ()
    """The axes with a loop-carried dependence: an iteration may read what earlier ones wrote."""


def extent(axis: Symbol) -> Size:
    """The trip count of a loop variable."""
    return axis.high + 1


def new_axes(name: str, shape: Iterable[Size]) -> tuple[tuple[Symbol, ...], Index]:
    """New loop variables over `shape`, and the index that they form. A size of 1 gets none."""
    axes = [None if size == 1 else Symbol(name, 0, size - 1) for size in shape]
    return tuple(axis for axis in axes if axis), tuple(axis.size if axis else 0 for axis in axes)


def reduction(
    function: str,
    shape: Iterable[Size],
    term_at: Callable[[Index], Element],
    has_headroom: bool = False,
) -> Element:
    axes, index = new_axes("k", shape)
    term = term_at(index)
    if any(extent(axis) == 0 for axis in axes):
        return Number(term.dtype, identity(function, term.dtype))
    return Reduction(term.dtype, function, axes, term, has_headroom=has_headroom) if axes else term


def cast(element: Element, dtype: DType) -> Element:
    return element if element.dtype == dtype else Apply(dtype, "cast", (element,))


def lookups(size: Size) -> list[Lookup]:
    return [atom for atom in sizes.atoms_in(size) if isinstance(atom, Lookup)]


def walk(*roots: Element, into_reductions: bool = True) -> list[Element]:
    """The elements reachable from `roots` in post-order, including those in indirect addresses."""
    seen: dict[Element, None] = {}

    def visit(element: Element) -> None:
        if element in seen:
            return
        if into_reductions or not isinstance(element, Reduction):
            inside = (found.element for size in element.formulas for found in lookups(size))
            for part in (*inside, *element.parts):
                visit(part)
        seen[element] = None

    for root in roots:
        visit(root)
    return list(seen)


def rewriting(rule: Callable[[Element], Element]) -> Callable[[Element], Element]:
    """A function that rebuilds elements from the leaves up, passing each through `rule` once."""
    done: dict[Element, Element] = {}

    def rewrite(element: Element) -> Element:
        if element not in done:
            match element:
                case Apply(dtype, function, args):
                    done[element] = rule(Apply(dtype, function, tuple(map(rewrite, args))))
                case Reduction(term=term, payload=payload):
                    term, payload = rewrite(term), payload and rewrite(payload)
                    done[element] = rule(replace(element, term=term, payload=payload))
                case _:
                    done[element] = rule(element)
        return done[element]

    return rewrite


def substitution(bindings: Bindings) -> Callable[[Element], Element]:
    """A function that substitutes `bindings` for the symbols in an element."""

    def rule(element: Element) -> Element:
        match element:
            case Load(dtype, buffer, address):
                return Load(dtype, buffer, sizes.substitute(address, bindings))
            case Count(dtype, size):
                return Count(dtype, sizes.substitute(size, bindings))
            case Reduction(support=support):
                return replace(
                    element, support=tuple(sizes.substitute(x, bindings) for x in support)
                )
        return element

    return rewriting(rule)
