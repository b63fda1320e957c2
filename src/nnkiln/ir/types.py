"""Element types and tensor types."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from nnkiln.ir.sizes import Size, at_most, product, symbols_in, upper
from nnkiln.support.errors import require
from nnkiln.support.limits import MAX_ELEMENTS, MAX_RANK

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[Size, ...]

BOOL: DType = np.dtype(np.bool_)
I8, I16, I32, I64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
F16, F32, F64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
DTYPES = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64)
_SUPPORTED = frozenset(DTYPES)


@cache
def short_name(dtype: DType) -> str:
    """The name of a type in dumps and messages, such as `f32`, `u8` or `bool`."""
    return "bool" if dtype == BOOL else f"{dtype.kind}{dtype.itemsize * 8}"


def type_text(dtype: DType | str, shape: Iterable[Size | str | None]) -> str:
    """A type as a user writes it, such as `float32[1, seq, ?]`. None is an unknown size."""
    return f"{dtype}[{', '.join('?' if size is None else str(size) for size in shape)}]"


@cache
def limits(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value of a type; infinities for floats."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    return (False, True) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    def __post_init__(self) -> None:
        if self.dtype not in _SUPPORTED:  # The message is slow to make, and types are many.
            require(False, f"the element type {self.dtype} is not supported")
        for size in self.shape:
            if not at_most(0, size):
                hints = () if isinstance(size, int) else ("raise the lower bound given with --dim",)
                require(False, f"the shape of {self} would be negative", *hints)
        if self.rank > MAX_RANK or max((self.max_size, *map(upper, self.shape))) > MAX_ELEMENTS:
            limit = f"a tensor has at most {MAX_RANK} axes and {MAX_ELEMENTS} elements"
            hints = () if self.is_fixed else ("lower the bounds with --dim or --max-length",)
            require(False, f"{self} is too large", limit, *hints)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @cached_property
    def max_size(self) -> int:
        most = upper(product(map(upper, self.shape)))
        # Two axes that share a size may not reach their bounds at once, as in `[n, total // n]`.
        symbols = [symbol for size in self.shape for symbol in symbols_in(size)]
        return most if len(symbols) == len(set(symbols)) else min(most, max(upper(self.size), 0))

    @property
    def max_bytes(self) -> int:
        return self.max_size * self.dtype.itemsize

    def with_shape(self, shape: Iterable[Size]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    def __str__(self) -> str:
        return f"{short_name(self.dtype)}[{','.join(map(str, self.shape))}]"


def replaced(shape: Iterable[Size], axis: int, size: Size) -> Shape:
    """A copy of a shape or an index, with `size` as its entry at `axis`."""
    return tuple(size if at == axis else old for at, old in enumerate(shape))
