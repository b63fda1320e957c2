"""Ops without operands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from nnkiln.ir.elements import Count, Element, Index, Number
from nnkiln.ir.ops.base import Formulaic, Op, op
from nnkiln.ir.sizes import Size, fixed
from nnkiln.ir.types import I64, Array, DType, TensorType


@dataclass(frozen=True, eq=False)
class Unique(Op):
    """An op that compares by identity, so that common-subexpression elimination never merges it."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__


@dataclass(frozen=True, eq=False)
class Input(Unique):
    """An argument of a model or of a body."""

    is_pure = False

    label: str
    type: TensorType

    def infer(self) -> TensorType:
        return self.type


@dataclass(frozen=True, eq=False)
class Constant(Unique):
    """Data for the parameter file.

    No pass may decide anything by the values of a float constant: the same code has to serve
    when they are retrained.
    """

    data: Array

    def infer(self) -> TensorType:
        return TensorType(self.data.dtype, self.data.shape)

    def evaluate(self) -> Array:
        return self.data


@dataclass(frozen=True, eq=False)
class Derived(Unique):
    """Data for the parameter file that `make` computes on demand, to save compile-time memory."""

    type: TensorType
    make: Callable[[], Array] = field(repr=False)

    def infer(self) -> TensorType:
        return self.type

    def evaluate(self) -> Array:
        return self.make()


@dataclass(frozen=True, eq=False)
class Shared(Derived):
    """Weights that are stored in one layout for all their loads, as a tied embedding is.

    The first axis is the columns of the products that read them, and the rows of the gathers. It is
    no `Constant`, so passes make no copies in other forms.
    """

    panel: int = 2
    """The width in vectors of each panel of columns. A tile of any height can be two wide."""

    @staticmethod
    def of(data: Array, panel: int = 2) -> Shared:
        return Shared(TensorType(data.dtype, data.shape), lambda: data, panel)

    @property
    def columns(self) -> int:
        return fixed(self.type.shape[0])

    @property
    def depth(self) -> int:
        return self.type.max_size // self.columns


@dataclass(frozen=True, eq=False)
class Literal(Formulaic):
    """A number that is part of the code, such as the 0 of a ReLU."""

    value: float
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, ())

    def evaluate(self) -> Array:
        return np.array(self.value, self.dtype)

    def element(self, index: Index) -> Element:
        return Number(self.dtype, self.value)

    def __eq__(self, other: object) -> bool:
        """Compares `repr`s, which tells 0.0 from -0.0 and makes NaN equal to itself."""
        return isinstance(other, Literal) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@op
class SizeOf(Formulaic):
    """A size as a scalar."""

    size: Size

    def infer(self) -> TensorType:
        return TensorType(I64, ())

    def evaluate(self) -> Array:
        return np.array(self.size, I64 if isinstance(self.size, int) else object)

    def element(self, index: Index) -> Element:
        return Count(I64, self.size)


@op
class Iota(Formulaic):
    """The vector 0, 1, ..., `size` - 1. Int32 holds any position, and has vector instructions."""

    size: Size
    dtype: DType = I64

    def infer(self) -> TensorType:
        return TensorType(self.dtype, (self.size,))

    def evaluate(self) -> Array:
        return np.arange(fixed(self.size), dtype=self.dtype)

    def element(self, index: Index) -> Element:
        return Count(self.dtype, index[0])
