"""Run-time checks. They have no results; a graph runs them first, in order, and each may fail."""

from __future__ import annotations

import enum

from nnkiln.ir.ops.base import Op, op
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import BOOL, I64, Array, TensorType
from nnkiln.support.errors import require


class Fault(enum.Enum):
    """Why a run stops."""

    BAD_INDEX = "an index is out of range"
    BAD_SIZE = "a size is outside its bounds or does not fit the model"
    TOO_LONG = "a length that the data decides is above max_length"
    BAD_VALUE = "an integer is divided by zero, or a quantised root is of a negative number"
    CACHE_FULL = "a cache has no room for this run; reset or rewind it, or raise its bound"
    CACHE_MISMATCH = "the sizes of the inputs do not fit the length that a cache has reached"


@op
class Effect(Op):
    is_pure = False


@op
class Check(Effect):
    """Stop with `fault` unless the scalar operand is true."""

    fault: Fault

    def infer(self, holds: TensorType) -> tuple[()]:
        require(holds == TensorType(BOOL, ()), f"{holds} is not a condition")
        return ()

    def evaluate(self, holds: Array) -> tuple[()]:
        require(holds, self.fault.value)
        return ()


@op
class Measure(Effect):
    """Give `symbol` the value of the scalar operand, which has to be within its bounds."""

    symbol: Symbol
    can_fail: bool = True
    """False if the pass that made it knows the operand to be within them."""

    def infer(self, size: TensorType) -> tuple[()]:
        require(size == TensorType(I64, ()), f"{size} is not a size")
        return ()

    def execute(self, sizes: dict[Symbol, int], *arrays: Array) -> tuple[()]:
        (low, high), size = self.symbol.bounds, int(arrays[0])
        require(low <= size <= high, f"{Fault.BAD_SIZE.value}: {size} is not in {low}..{high}")
        sizes[self.symbol] = size
        return ()
