"""Ops that apply one scalar function at every index."""

from __future__ import annotations

from typing import Any

from nnkiln.ir.elements import Apply, Element, Index, Number, Operand, cast
from nnkiln.ir.ops.base import Formulaic, Reach, broadcast_shape, op
from nnkiln.ir.scalars import FUNCTIONS, convert
from nnkiln.ir.types import BOOL, I32, Array, DType, TensorType
from nnkiln.support.errors import require


@op
class Elementwise(Formulaic):
    """Operands have the rank of the result, or rank 0; an axis of size 1 is broadcast."""

    def infer(self, *types: Any, **_: Any) -> TensorType:
        raise NotImplementedError

    def is_free(self, *types: Any, **_: Any) -> bool:
        """Whether it is so cheap that each reader should recompute it, and none load it."""
        return False

    def reaches(self, axis: int, *types: TensorType) -> list[Reach | None]:
        size = self.infer(*types).shape[axis]
        return [Reach(axis) if x.rank and x.shape[axis] == size else None for x in types]


@op
class Map(Elementwise):
    """A function from the table in `scalars`."""

    function: str

    def infer(self, *types: TensorType) -> TensorType:
        function, dtype = FUNCTIONS[self.function], types[-1].dtype
        expected = [dtype] * function.arity
        if self.function == "select":
            expected[0] = BOOL

        def operands() -> str:
            return " and ".join(map(str, types))

        if [x.dtype for x in types] != expected or dtype not in function.dtypes:
            require(False, f"'{self.function}' does not apply to {operands()}")
        shape = broadcast_shape([x.shape for x in types], operands)
        return TensorType(dtype if function.result is None else function.result, shape)

    def evaluate(self, *arrays: Array) -> Any:
        return FUNCTIONS[self.function].evaluate(*arrays)

    def element(self, index: Index, *operands: Operand) -> Element:
        result = FUNCTIONS[self.function].result
        dtype = operands[-1].type.dtype if result is None else result
        return Apply(dtype, self.function, tuple(x.stretched(index) for x in operands))


@op
class Cast(Elementwise):
    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.dtype)

    def evaluate(self, x: Array) -> Array:
        return convert(x, self.dtype)

    def element(self, index: Index, x: Operand) -> Element:
        return cast(x[index], self.dtype)

    def is_free(self, x: TensorType) -> bool:
        return x.dtype.itemsize < self.dtype.itemsize


@op
class Saturate(Cast):
    """The cast that ends a quantisation. It tells passes that a near tie may round either way."""


@op
class Bitcast(Elementwise):
    """The same bits, read as another type of the same width."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        fits = x.dtype.itemsize == self.dtype.itemsize and BOOL not in (x.dtype, self.dtype)
        require(fits, f"the bits of {x} cannot be read as {self.dtype}")
        return x.with_dtype(self.dtype)

    def evaluate(self, x: Array) -> Array:
        return x.view(self.dtype)

    def element(self, index: Index, x: Operand) -> Element:
        return Apply(self.dtype, "bitcast", (x[index],))


@op
class Recode(Elementwise):
    """Small integers with `offset` added, as `dtype`: int8 as uint8 for a dot product, say."""

    dtype: DType
    offset: int
    is_inverse: bool = False
    """Whether it undoes another `Recode`. Only the recoded value is then stored, and the readers of
    the original convert it back."""

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.dtype)

    def evaluate(self, x: Array) -> Any:
        return x.astype(I32) + self.offset

    def element(self, index: Index, x: Operand) -> Element:
        wide = cast(x[index], I32)
        return cast(
            Apply(I32, "add", (wide, Number(I32, self.offset))) if self.offset else wide, self.dtype
        )

    def is_free(self, x: TensorType) -> bool:
        return self.is_inverse
