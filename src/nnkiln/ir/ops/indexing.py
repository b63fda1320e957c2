"""Ops whose data decides which elements they touch."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.ir.elements import (
    Apply,
    Count,
    Element,
    Index,
    IterationSpace,
    Load,
    Lookup,
    Number,
    Operand,
    new_axes,
)
from nnkiln.ir.ops.base import Formulaic, Op, Reach, Routine, Update, check_axis, op
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.sizes import Size, at_most, fixed, product, symbols_in, upper
from nnkiln.ir.types import BOOL, I8, I32, I64, U8, Array, TensorType, replaced
from nnkiln.support.errors import require


def _check_indices(indices: Array, size: int) -> None:
    outside = indices[(indices < 0) | (indices >= size)]
    if outside.size:
        require(False, f"index {outside[0]} is out of range for an axis of size {size}")


BYTE_TABLE_SIZE = 256


@op
class Gather(Formulaic):
    """`numpy.take`. The indices must be in `0..size - 1`; see `tensor.checked_indices`."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        check_axis(self.axis, x)
        require(indices.dtype.kind in "iu", f"{indices} cannot be indices")
        return x.with_shape(x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :])

    @staticmethod
    def is_table(x: TensorType) -> bool:
        """Whether `x` has an integer for each byte. The op is then an elementwise function of its
        indices, as cheap as any other."""
        return x.shape == (BYTE_TABLE_SIZE,) and x.dtype in (I8, U8, I32)

    def evaluate(self, x: Array, indices: Array) -> Array:
        _check_indices(indices, x.shape[self.axis])
        return np.asarray(np.take(x, indices.astype(np.intp), self.axis), x.dtype)

    def element(self, index: Index, x: Operand, indices: Operand) -> Element:
        if self.is_table(x.type) and indices.type.dtype == I32:
            # The position is an operand and not a part of an address, so that vectors can compute
            # it and a sum can go into it. The load stands for the table, at any of its entries.
            anywhere = Lookup(Number(I32, 0), BYTE_TABLE_SIZE - 1).size
            if isinstance(table := x[anywhere,], Load) and table.address == anywhere:
                return Apply(table.dtype, "look_up", (table, indices[index]))
        end = self.axis + indices.type.rank
        found = Lookup(indices[index[self.axis : end]], upper(x.type.shape[self.axis]) - 1)
        return x[(*index[: self.axis], found.size, *index[end:])]

    def reaches(self, axis: int, x: TensorType, indices: TensorType) -> list[Reach | None]:
        if self.axis <= axis < self.axis + indices.rank:
            return [None, Reach(axis - self.axis)]
        return [Reach(axis if axis < self.axis else axis - indices.rank + 1), None]


@op
class Scatter(Update):
    """`x` after `x[indices[i]] = combine(x[indices[i]], updates[i])` for each `i` in turn.

    Without `combine` the update replaces the row. Indices are in range, as for `Gather`.
    """

    combine: str | None = None

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        fits = x.rank and indices.rank == 1 and indices.dtype.kind in "iu"
        fits = fits and updates == x.with_shape(indices.shape + x.shape[1:])
        require(fits, f"{updates} cannot be scattered into {x} at {indices}")
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        _check_indices(indices, len(x))
        result = x.copy()
        if self.combine:
            FUNCTIONS[self.combine].evaluate.at(result, indices, updates)  # type: ignore[attr-defined]
        else:
            rows, from_end = np.unique(indices[::-1], return_index=True)
            result[rows] = updates[::-1][from_end]
        return result

    def iteration_space(
        self, result: Operand, indices: Operand, updates: Operand
    ) -> IterationSpace:
        axes, index = new_axes("i", updates.type.shape)
        row = Lookup(indices[index[:1]], upper(result.type.shape[0]) - 1)
        target, new = (row.size, *index[1:]), updates[index]
        if self.combine:
            new = Apply(new.dtype, self.combine, (result[target], new))
        return IterationSpace(axes, ((target, new),), axes[:1] if index[0] != 0 else ())


@op
class UpdateSlice(Update):
    """`x` with a box replaced by `update`, as in XLA's DynamicUpdateSlice.

    The further operands are int64 scalars: where the box starts on each axis. It must fit there.
    """

    def infer(self, x: TensorType, update: TensorType, *starts: TensorType) -> TensorType:
        fits = x.dtype == update.dtype and x.rank == update.rank == len(starts)
        fits = fits and not any(map(at_most, (size + 1 for size in x.shape), update.shape))
        require(fits and set(starts) <= {TensorType(I64, ())}, f"{update} does not fit into {x}")
        return x

    def evaluate(self, x: Array, update: Array, *starts: Array) -> Array:
        result = x.copy()
        box = (slice(start, start + n) for start, n in zip(starts, update.shape, strict=True))
        result[tuple(box)] = update
        return result

    def iteration_space(self, result: Operand, update: Operand, *starts: Operand) -> IterationSpace:
        axes, index = new_axes("i", update.type.shape)
        along = zip(index, starts, result.type.shape, strict=True)
        target = tuple(_position(start[()], upper(size)) + at for at, start, size in along)
        return IterationSpace(axes, ((target, update[index]),))


def _position(element: Element, high: int) -> Size:
    """An integer in `0..high` as part of an address. It is loaded only if the data decides it."""
    match element:
        case Number(_, value):
            return int(value)
        case Count(_, size):
            return size
    return Lookup(element, high).size


@op
class Scroll(Update):
    """`x` moved `count` places towards the start of an axis. Its last places stay as they were."""

    axis: int
    count: int

    def infer(self, x: TensorType) -> TensorType:
        check_axis(self.axis, x)
        require(at_most(self.count, x.shape[self.axis]), f"{x} cannot move by {self.count}")
        return x

    def evaluate(self, x: Array) -> Array:
        result = x.copy()
        result.swapaxes(0, self.axis)[: -self.count] = x.swapaxes(0, self.axis)[self.count :]
        return result

    def iteration_space(self, result: Operand) -> IterationSpace:
        shape = result.type.shape
        axes, index = new_axes("i", replaced(shape, self.axis, shape[self.axis] - self.count))
        moved = result[replaced(index, self.axis, index[self.axis] + self.count)]
        overlaps = not at_most(shape[self.axis], 2 * self.count)
        ordered = tuple(symbols_in(index[self.axis])) if overlaps else ()
        return IterationSpace(axes, ((index, moved),), ordered)


@op
class ArgSort(Op):
    """The positions that sort the last axis. Equal elements keep their order; NaN is highest.

    `passes/simplify/sorting.py` replaces it by `Smallest`.
    """

    descending: bool = False

    def infer(self, x: TensorType) -> TensorType:
        check_axis(0, x)
        return x.with_dtype(I64)

    def evaluate(self, x: Array) -> Any:
        if not self.descending:
            return np.argsort(x, kind="stable")
        return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


@op
class Smallest(Routine):
    """The positions of the `count` smallest int32 keys on the last axis, in a stable order."""

    count: Size

    def infer(self, keys: TensorType) -> TensorType:
        require(keys.rank and keys.dtype == I32, f"{keys} are not keys")
        return TensorType(I64, (*keys.shape[:-1], self.count))

    def evaluate(self, keys: Array) -> Any:
        return np.argsort(keys, kind="stable")[..., : fixed(self.count)]

    def arguments(self, keys: TensorType) -> tuple[Size, ...]:
        return (product(keys.shape[:-1]), keys.shape[-1], self.count)

    def reaches(self, axis: int, keys: TensorType) -> list[Reach | None] | None:
        return [Reach(axis)] if axis < keys.rank - 1 else None


@op
class Suppress(Routine):
    """Greedy non-maximum suppression: which boxes are kept, at most `limit` of each list.

    The operands are `boxes[lists, n, 4]`, best first, as (low, low, high, high) corners; the bool
    `candidates[lists, n]`; and the scalar intersection over union above which a box is dropped.
    """

    limit: int

    def infer(self, boxes: TensorType, candidates: TensorType, overlap: TensorType) -> TensorType:
        fits = boxes.is_float and candidates.rank == 2 and candidates.dtype == BOOL
        fits = fits and boxes.shape == (*candidates.shape, 4) and overlap == boxes.with_shape(())
        require(fits, f"{boxes}, {candidates} and {overlap} are not boxes, flags and a threshold")
        return candidates

    def evaluate(self, boxes: Array, candidates: Array, overlap: Array) -> Array:
        kept = np.zeros_like(candidates)
        for corners, alive, chosen in zip(boxes, candidates.copy(), kept, strict=True):
            low, high = corners[:, :2], corners[:, 2:]
            areas = (high - low).prod(axis=1)
            for _ in range(self.limit):
                if not alive.any():
                    break
                best = alive.argmax()
                chosen[best], alive[best] = True, False
                sides = np.minimum(high, high[best]) - np.maximum(low, low[best])
                shared = np.maximum(sides, 0).prod(axis=1)
                alive &= ~((shared > 0) & (shared / (areas + areas[best] - shared) > overlap))
        return kept

    def arguments(self, boxes: TensorType, *_: TensorType) -> tuple[Size, ...]:
        return (*boxes.shape[:2], min(self.limit, upper(boxes.shape[1])))
