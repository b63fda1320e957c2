"""Ops that combine the elements along axes with one of `scalars.REDUCTIONS`."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.ir.elements import (
    Apply,
    Count,
    Element,
    Index,
    IterationSpace,
    Number,
    Operand,
    Reduction,
    new_axes,
    reduction,
)
from nnkiln.ir.ops.base import Anchor, Reach, Update, check_axis, op
from nnkiln.ir.scalars import FUNCTIONS, REDUCTIONS, identity
from nnkiln.ir.sizes import Size, maximum, product, symbols_in
from nnkiln.ir.types import BOOL, F32, F64, I32, Array, TensorType, replaced
from nnkiln.support.errors import require


def check_reduction(function: str, x: TensorType) -> None:
    fits = function in REDUCTIONS and x.dtype in FUNCTIONS[function].dtypes
    require(fits, f"{x} cannot be reduced with '{function}'")


def ufunc(function: str) -> np.ufunc:
    found = FUNCTIONS[function].evaluate
    assert isinstance(found, np.ufunc)
    return found


@op
class Reduce(Anchor):
    """The reduced axes stay, with size 1."""

    function: str
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        check_reduction(self.function, x)
        require(list(self.axes) == sorted(set(self.axes)), f"axes {self.axes} repeat")
        for axis in self.axes:
            check_axis(axis, x)
        return x.with_shape(1 if axis in self.axes else n for axis, n in enumerate(x.shape))

    def evaluate(self, x: Array) -> Any:
        wide = F64 if x.dtype.kind == "f" else x.dtype
        start = identity(self.function, x.dtype)
        return ufunc(self.function).reduce(x, self.axes, wide, keepdims=True, initial=start)

    def element(self, index: Index, x: Operand) -> Element:
        def term(position: Index) -> Element:
            along = dict(zip(self.axes, position, strict=True))
            return x[(along.get(axis, at) for axis, at in enumerate(index))]

        return reduction(self.function, (x.type.shape[axis] for axis in self.axes), term)

    def terms(self, x: TensorType) -> Size:
        return product(x.shape[axis] for axis in self.axes)

    def reaches(self, axis: int, x: TensorType) -> list[Reach | None] | None:
        return None if axis in self.axes else [Reach(axis)]


@op
class ArgReduce(Anchor):
    """The first position of the `min` or the `max` on an axis, which stays with size 1."""

    function: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        check_axis(self.axis, x)
        require(self.function in ("min", "max") and x.dtype != BOOL, f"{x} has no {self.function}")
        return TensorType(I32, replaced(x.shape, self.axis, 1))

    def evaluate(self, x: Array) -> Any:
        return (np.argmax if self.function == "max" else np.argmin)(x, self.axis, keepdims=True)

    def element(self, index: Index, x: Operand) -> Element:
        axes, (at,) = new_axes("k", [x.type.shape[self.axis]])
        term = x[replaced(index, self.axis, at)]
        return (
            Reduction(I32, self.function, axes, term, (), Count(I32, at))
            if axes
            else Number(I32, 0)
        )

    def terms(self, x: TensorType) -> Size:
        return x.shape[self.axis]

    def reaches(self, axis: int, x: TensorType) -> list[Reach | None] | None:
        return None if axis == self.axis else [Reach(axis)]


@op
class Cumulate(Update):
    """Each element combined with all those before it on `axis`, in order."""

    function: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        check_reduction(self.function, x)
        check_axis(self.axis, x)
        return x

    def evaluate(self, x: Array) -> Array:
        working = np.promote_types(x.dtype, F32) if x.dtype.kind == "f" else x.dtype
        return ufunc(self.function).accumulate(x, self.axis, working)

    def iteration_space(self, result: Operand) -> IterationSpace:
        shape = result.type.shape
        axes, before = new_axes("i", replaced(shape, self.axis, maximum(shape[self.axis] - 1, 0)))
        index = replaced(before, self.axis, before[self.axis] + 1)
        combined = Apply(result.type.dtype, self.function, (result[before], result[index]))
        return IterationSpace(axes, ((index, combined),), tuple(symbols_in(before[self.axis])))

    def reaches(self, axis: int, x: TensorType) -> list[Reach | None] | None:
        return None if axis == self.axis else [Reach(axis)]
