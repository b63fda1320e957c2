"""Matrix products, and the ops that slide a window over channels-last data.

These ops have no padding of their own. A `Pad` comes before them, and costs no copy, since its
operand's producer writes straight into the padded buffer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Self

import numpy as np

from nnkiln.ir.elements import Apply, Element, Index, Operand, cast, reduction
from nnkiln.ir.ops.base import Anchor, Reach, broadcast_shape, op
from nnkiln.ir.ops.reductions import check_reduction, ufunc
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.sizes import Size, at_most, fixed, fixed_all, maximum, product
from nnkiln.ir.types import F16, F32, F64, I64, U16, Array, DType, Shape, TensorType
from nnkiln.support.errors import require


def product_type(a: TensorType, b: TensorType, dtype: DType | None) -> DType:
    if dtype is None:
        require(a.dtype == b.dtype and a.dtype.kind != "b", f"{a} and {b} cannot be multiplied")
        return a.dtype
    kinds = {a.dtype.kind, b.dtype.kind, dtype.kind}
    is_bfloat16 = (a.dtype, b.dtype, dtype) == (U16, U16, F32)
    require(
        kinds <= set("iu") or is_bfloat16, f"products of {a} and {b} cannot be summed as {dtype}"
    )
    return dtype


def _matmul(a: Array, b: Array, dtype: DType | None) -> Any:
    """Float16 is summed in float32. Narrow integers go through float64, which is exact and fast."""
    if (a.dtype, dtype) == (U16, F32):
        a, b = map(FUNCTIONS["widen_bf16"].evaluate, (a, b))
    if a.dtype.kind == "f":
        return a.astype(F32) @ b.astype(F32) if a.dtype == F16 else a @ b
    if a.dtype.itemsize + b.dtype.itemsize <= 4 and a.shape[-1] < 2**20:
        return (a.astype(F64) @ b.astype(F64)).astype(I64)
    return a.astype(I64) @ b.astype(I64)


def _product(a: Element, b: Element, dtype: DType | None) -> Element:
    dtype = a.dtype if dtype is None else dtype
    if (a.dtype, dtype) == (U16, F32):
        a, b = (Apply(F32, "widen_bf16", (x,)) for x in (a, b))
    return Apply(dtype, "mul", (cast(a, dtype), cast(b, dtype)))


@op
class MatMul(Anchor):
    """`[..., m, k] @ [..., k, n]`, of one rank; leading axes of size 1 are broadcast.

    With `dtype`, the operands are integers of any types, and are multiplied and summed in it.
    If that is float32, they are uint16 and hold the bits of bfloat16 numbers.

    With `has_headroom`, a pass has proved that each sum fits 24 bits, and that no weight is -128.
    """

    multiplies = True

    dtype: DType | None = None
    has_headroom: bool = False

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        fits = a.rank == b.rank >= 2 and a.shape[-1] == b.shape[-2]
        require(fits, f"{a} and {b} cannot be multiplied as matrices")
        batch = broadcast_shape([a.shape[:-2], b.shape[:-2]], lambda: f"{a} and {b}")
        return TensorType(product_type(a, b, self.dtype), (*batch, a.shape[-2], b.shape[-1]))

    def evaluate(self, a: Array, b: Array) -> Any:
        return _matmul(a, b, self.dtype)

    def element(self, index: Index, a: Operand, b: Operand) -> Element:
        *batch, row, column = index

        def term(k: Index) -> Element:
            left, right = a.stretched((*batch, row, *k)), b.stretched((*batch, *k, column))
            return _product(left, right, self.dtype)

        return reduction("add", a.type.shape[-1:], term, self.has_headroom)

    def terms(self, a: TensorType, b: TensorType) -> Size:
        return a.shape[-1]

    def reaches(self, axis: int, a: TensorType, b: TensorType) -> list[Reach | None]:
        if axis >= a.rank - 2:
            return [Reach(axis), None] if axis == a.rank - 2 else [None, Reach(axis)]
        return [None if x.shape[axis] == 1 else Reach(axis) for x in (a, b)]


@op
class Windowed(Anchor):
    """An op over `x[batch, *space, channels]`, with a stride and a dilation per spatial axis."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def check_window(self, rank: int, window: Shape) -> None:
        fits = rank - 2 == len(window) == len(self.strides) == len(self.dilations)
        fits = fits and all(at_most(1, n) for n in (*window, *self.strides, *self.dilations))
        about = f"strides {list(self.strides)} and dilations {list(self.dilations)}"
        require(fits, f"a window of {list(window)} with {about} does not fit rank {rank}")

    def positions(self, shape: Shape, window: Shape) -> Shape:
        """The spatial shape of the result, for an operand of this `shape`."""
        self.check_window(len(shape), window)
        counts = []
        for n, k, s, d in zip(shape[1:-1], window, self.strides, self.dilations, strict=True):
            count = (n - (k - 1) * d - 1) // s + 1
            require(not at_most(count, -1), f"a window of {k} with dilation {d} exceeds size {n}")
            counts.append(maximum(count, 0))
        return tuple(counts)

    def taps(self, x: Array, window: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each tap (position in the window), with the elements of `x` that it slides over."""
        counts = fixed_all(self.positions(x.shape, tuple(window)))
        for tap in np.ndindex(*window):
            along = zip(tap, self.dilations, self.strides, counts, strict=True)
            yield tap, x[:, *(slice(k * d, k * d + n * s, s) for k, d, s, n in along)]

    def reach(self, axis: int, window: Shape) -> Reach:
        if not 0 < axis <= len(window):
            return Reach(axis)
        span = (fixed(window[axis - 1]) - 1) * self.dilations[axis - 1] + 1
        return Reach(axis, self.strides[axis - 1], span)

    def input_index(self, index: Index, tap: Index, channel: Size) -> Index:
        """The index of the element of `x` that one tap reads for `index` of the result."""
        along = zip(index[1:-1], self.strides, tap, self.dilations, strict=True)
        return (index[0], *(at * s + k * d for at, s, k, d in along), channel)


@op
class Conv(Windowed):
    """Cross-correlation with `w[*window, channels / groups, filters]`.

    `dtype` and `has_headroom` are `MatMul`'s.
    """

    multiplies = True

    groups: int = 1
    dtype: DType | None = None
    has_headroom: bool = False

    def check_weights(self, x: TensorType, w: TensorType) -> None:
        self.check_window(x.rank, w.shape[:-2])
        fits = x.rank == w.rank and w.is_fixed and self.groups > 0
        fits = fits and x.shape[-1] == w.shape[-2] * self.groups and w.shape[-1] % self.groups == 0
        about = f"{x} (channels last) in {self.groups} group(s)"
        require(fits, f"weights {w} (window, channels, filters) do not fit {about}")

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        self.check_weights(x, w)
        shape = (x.shape[0], *self.positions(x.shape, w.shape[:-2]), w.shape[-1])
        return TensorType(product_type(x, w, self.dtype), shape)

    def evaluate(self, x: Array, w: Array) -> Any:
        depth, filters = w.shape[-2], w.shape[-1] // self.groups
        sums: Any = 0
        for tap, seen in self.taps(x, w.shape[:-2]):
            pixels = int(np.prod(seen.shape[:-1]))
            rows = seen.reshape(pixels, self.groups, depth).swapaxes(0, 1)
            columns = w[tap].reshape(depth, self.groups, filters).swapaxes(0, 1)
            sums = sums + _matmul(rows, columns, self.dtype)
        return sums.swapaxes(0, 1).reshape(*seen.shape[:-1], w.shape[-1])

    def element(self, index: Index, x: Operand, w: Operand) -> Element:
        depth, filters = w.type.shape[-2:]
        first_channel = index[-1] // (fixed(filters) // self.groups) * depth

        def term(k: Index) -> Element:
            seen = x[self.input_index(index, k[:-1], first_channel + k[-1])]
            return _product(seen, w[(*k, index[-1])], self.dtype)

        return reduction("add", w.type.shape[:-1], term, self.has_headroom)

    def terms(self, x: TensorType, w: TensorType) -> Size:
        return product(w.shape[:-1])

    def reaches(self, axis: int, x: TensorType, w: TensorType) -> list[Reach | None] | None:
        if axis == x.rank - 1:
            is_depthwise = w.shape[-2:] == (1, self.groups)
            return [Reach(axis), Reach(axis)] if is_depthwise else None
        return [self.reach(axis, w.shape[:-2]), None]

    def for_tile(self, axis: int, length: Size) -> Self:
        return replace(self, groups=fixed(length)) if axis > len(self.strides) else self


@op
class Pool(Windowed):
    """A reduction over each window of each channel."""

    function: str
    window: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        check_reduction(self.function, x)
        positions = self.positions(x.shape, self.window)
        return x.with_shape((x.shape[0], *positions, x.shape[-1]))

    def evaluate(self, x: Array) -> Any:
        taps = self.taps(x.astype(F32) if x.dtype == F16 else x, self.window)
        return reduce(ufunc(self.function), (seen for _, seen in taps))

    def element(self, index: Index, x: Operand) -> Element:
        return reduction(
            self.function, self.window, lambda tap: x[self.input_index(index, tap, index[-1])]
        )

    def terms(self, x: TensorType) -> Size:
        return product(self.window)

    def reaches(self, axis: int, x: TensorType) -> list[Reach | None] | None:
        return [self.reach(axis, self.window)]
