"""What every op provides: a type rule, a NumPy meaning and, for most, a lowering."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

from nnkiln.ir.elements import Element, Index, IterationSpace, Operand, new_axes
from nnkiln.ir.sizes import Bindings, Formula, Size, Symbol, substitute, symbols_in, upper
from nnkiln.ir.types import Array, Shape, TensorType
from nnkiln.support.errors import require

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def op(cls: type[T]) -> type[T]:
    """Make a class an immutable op whose fields are its attributes."""
    return dataclasses.dataclass(frozen=True)(cls)


@op
class Op:
    """An operation and its attributes. Each method takes one argument per operand."""

    is_pure: ClassVar[bool] = True
    """Whether operands and attributes decide the result, so that it can be folded."""

    def infer(self, *types: Any, **_: Any) -> TensorType | tuple[TensorType, ...]:
        """The type of the result, or a tuple of them; raises `NnkilnError` for wrong operands."""
        raise NotImplementedError

    def evaluate(self, *arrays: Any, **_: Any) -> Any:
        """The result in NumPy, or a tuple of them. Every attribute is a number by now."""
        raise NotImplementedError

    def execute(self, sizes: dict[Symbol, int], *arrays: Array) -> Any:
        """`evaluate`, given the values of the dynamic sizes."""
        return self.bound(sizes).evaluate(*arrays)

    def reaches(self, axis: int, *types: Any, **_: Any) -> list[Reach | None] | None:
        """For each operand, what a tile of the result's `axis` reads of it; None if it reads all.

        Returns None instead of a list if the op cannot be tiled along this axis.
        """
        return None

    def for_tile(self, axis: int, length: Size) -> Self:
        """The op that computes a tile of this length, from the parts that it `reaches`."""
        return self

    @property
    def name(self) -> str:
        return "".join(f"_{c.lower()}" if c.isupper() else c for c in type(self).__name__)[1:]

    @property
    def attributes(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def formulas(self) -> tuple[Size, ...]:
        """The sizes among the attributes that are not plain numbers."""
        return tuple(_formulas(tuple(self.attributes.values())))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The dynamic sizes that the attributes depend on."""
        return symbols_in(*self.formulas)

    def bound(self, sizes: Bindings) -> Self:
        """The op with these values substituted for the symbols in its attributes."""
        if not self.symbols:
            return self
        changes = {name: _bound(value, sizes) for name, value in self.attributes.items()}
        return dataclasses.replace(self, **changes)


class Reach(NamedTuple):
    """How an axis of a result depends on an operand, which tiling needs to know.

    Position `i` of the result reads `span` positions of the operand's `axis`, from `i * stride` on.
    """

    axis: int
    stride: int = 1
    span: int = 1


@op
class Formulaic(Op):
    """An op that can be fused: each element of its result is an expression of its operands'."""

    def element(self, index: Index, *operands: Any, **_: Any) -> Element:
        raise NotImplementedError


@op
class Anchor(Formulaic):
    """A product or a reduction, around which other ops are fused.

    A kernel has one anchor at most, and loops over the anchor's axes.
    """

    multiplies: ClassVar[bool] = False
    """Whether each of its terms is a multiply-accumulate."""

    def terms(self, *types: Any, **_: Any) -> Size:
        """How many elements of each operand go into one element of the result."""
        raise NotImplementedError

    def needs_channels_together(self, x: TensorType) -> bool:
        """Whether the channels of a pixel should be adjacent in memory.

        Up to four float channels are read as fast from separate planes. Integer dot-product
        instructions always take adjacent channels.
        """
        return upper(x.shape[-1]) > 4 or not x.is_float

    def iteration_space(self, result: TensorType, *operands: Any, **_: Any) -> IterationSpace:
        axes, index = new_axes("i", result.shape)
        return IterationSpace(axes, ((index, self.element(index, *operands)),))


@op
class Update(Op):
    """An op whose result is its first operand with some elements overwritten.

    Bufferization copies the operand only if its old value is still needed. `iteration_space` gives
    the writes, which may read the `result` so far.
    """

    def iteration_space(self, result: Operand, *others: Any, **_: Any) -> IterationSpace:
        raise NotImplementedError


@op
class Routine(Op):
    """An op that is a hand-written C helper, such as a sort, and takes whole tensors in memory."""

    def arguments(self, *types: Any, **_: Any) -> tuple[Size, ...]:
        """What the function takes after pointers to the operands and to the result."""
        raise NotImplementedError


def check_axis(axis: int, x: TensorType) -> None:
    require(0 <= axis < x.rank, f"axis {axis} does not fit {x}")


def broadcast_shape(shapes: Sequence[Shape], describe: Callable[[], str]) -> Shape:
    """The common shape of operands that have one rank, or rank 0."""
    ranked = [shape for shape in shapes if shape]
    if ranked and ranked.count(ranked[0]) == len(ranked):
        return ranked[0]
    columns = [set(column) - {1} for column in zip(*ranked, strict=False)]
    if len(set(map(len, ranked))) > 1 or any(len(column) > 1 for column in columns):
        require(False, f"the shapes of {describe()} do not broadcast")
    return tuple(column.pop() if column else 1 for column in columns)


def _formulas(value: object) -> Iterator[Size]:
    if isinstance(value, Formula):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _formulas(item)


def _bound(value: object, sizes: Bindings) -> object:
    if isinstance(value, tuple):
        return tuple(_bound(item, sizes) for item in value)
    return substitute(value, sizes) if isinstance(value, Formula) else value
