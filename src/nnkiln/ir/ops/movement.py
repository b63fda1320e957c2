"""Ops that move elements and compute nothing."""

from __future__ import annotations

from dataclasses import field, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from nnkiln.ir.elements import Element, Index, Operand
from nnkiln.ir.ops.base import Formulaic, Op, Reach, check_axis, op
from nnkiln.ir.sizes import (
    Size,
    at_most,
    fixed_all,
    flatten,
    lower,
    maximum,
    minimum,
    product,
    total,
    unflatten,
)
from nnkiln.ir.types import Array, Shape, TensorType, replaced
from nnkiln.support.errors import require


@op
class View(Formulaic):
    """An op that is only a map from the index of the result to an index of its operand."""

    def source_index(self, index: Index, x: TensorType) -> Index:
        raise NotImplementedError

    def element(self, index: Index, x: Operand) -> Element:
        return x[self.source_index(index, x.type)]


@op
class Rearrangement(View):
    """A view that has each element exactly once, so that its index map has an inverse."""

    def result_index(self, index: Index, x: TensorType) -> Index:
        raise NotImplementedError


@op
class Reshape(Rearrangement):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        result = x.with_shape(self.shape)
        gap = x.size - result.size  # if it is dynamic, `Value.reshape` adds a run-time check
        require(gap == 0 or not isinstance(gap, int), f"{x} cannot be reshaped to {result}")
        return result

    def evaluate(self, x: Array) -> Array:
        return x.reshape(fixed_all(self.shape))

    def source_index(self, index: Index, x: TensorType) -> Index:
        return _regrouped(index, self.shape, x.shape)

    def result_index(self, index: Index, x: TensorType) -> Index:
        return _regrouped(index, x.shape, self.shape)

    def reaches(self, axis: int, x: TensorType) -> list[Reach | None] | None:
        alike = (at for at, size in enumerate(x.shape) if size == self.shape[axis])
        kept = [at for at in alike if product(x.shape[:at]) == product(self.shape[:axis])]
        return [Reach(kept[0])] if kept else None

    def for_tile(self, axis: int, length: Size) -> Self:
        return replace(self, shape=replaced(self.shape, axis, length))


def axis_groups(old: Shape, new: Shape) -> list[tuple[slice, slice]]:
    """Pairs the axes of two shapes in the smallest groups that have equal numbers of elements.

    For [6, 4] and [2, 3, 4], the groups are ([6], [2, 3]) and ([4], [4]).
    """
    ends = {size: end for end, size in enumerate(accumulate(new, lambda a, b: a * b), 1)}
    cuts = [(0, 0)]
    for end in range(1, len(old)):
        match = ends.get(product(old[:end]), 0)
        if cuts[-1][1] < match < len(new) and product(old[end:]) == product(new[match:]):
            cuts.append((end, match))
    cuts.append((len(old), len(new)))
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in pairwise(cuts)]


def _regrouped(index: Index, old: Shape, new: Shape) -> Index:
    groups = axis_groups(old, new)
    return tuple(at for a, b in groups for at in unflatten(flatten(index[a], old[a]), new[b]))


@op
class Transpose(Rearrangement):
    perm: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        require(sorted(self.perm) == list(range(x.rank)), f"perm {self.perm} does not fit {x}")
        return x.with_shape(x.shape[axis] for axis in self.perm)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(self.perm.index(axis) for axis in range(len(self.perm)))

    def reaches(self, axis: int, x: TensorType) -> list[Reach | None]:
        return [Reach(self.perm[axis])]

    def source_index(self, index: Index, x: TensorType) -> Index:
        return tuple(index[axis] for axis in self.inverse)

    def result_index(self, index: Index, x: TensorType) -> Index:
        return tuple(index[axis] for axis in self.perm)


@op
class Strided(Transpose):
    """A transpose that is never stored: its reader is faster on the operand as it lies."""


@op
class Packed(Rearrangement):
    """The operand itself, stored in panels of columns for a product that reads down them."""

    depth: int = 1
    """How many rows share a lane, for a dot-product instruction."""

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank > 1, f"{x} is not a matrix")
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def source_index(self, index: Index, x: TensorType) -> Index:
        return index

    result_index = source_index


@op
class Broadcast(View):
    """Repeat the axes of size 1 of an operand that has the rank of the result, or rank 0."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        fits = all(old in (1, new) for old, new in zip(x.shape, self.shape, strict=False))
        result = x.with_shape(self.shape)
        require(fits and x.rank in (0, result.rank), f"{x} cannot be broadcast to {result}")
        return result

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, fixed_all(self.shape))

    def source_index(self, index: Index, x: TensorType) -> Index:
        return tuple(0 if size == 1 else at for at, size in zip(index, x.shape, strict=False))


@op
class Stretch(View):
    """Broadcast a dynamic axis that is either 1 or `length` on each run. A check goes before it."""

    axis: int
    length: Size

    def infer(self, x: TensorType) -> TensorType:
        check_axis(self.axis, x)
        return x.with_shape(replaced(x.shape, self.axis, self.length))

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, fixed_all(replaced(x.shape, self.axis, self.length)))

    def source_index(self, index: Index, x: TensorType) -> Index:
        step = minimum(maximum(x.shape[self.axis] - 1, 0), 1)
        return replaced(index, self.axis, index[self.axis] * step)

    def reaches(self, axis: int, x: TensorType) -> list[Reach | None] | None:
        return None if axis == self.axis else [Reach(axis)]


@op
class Slice(View):
    """On each axis, `shape` elements from `starts` on, `steps` apart. A step may be negative."""

    starts: Index
    shape: Shape
    steps: tuple[int, ...]
    is_whole: bool = field(default=False, kw_only=True)
    """Whether it is known to take all of its operand, and so only restates the sizes."""

    def infer(self, x: TensorType) -> TensorType:
        result = x.with_shape(self.shape)
        require(len(self.starts) == len(self.steps) == result.rank == x.rank, f"{self} for {x}")
        last = self.source_index(tuple(size - 1 for size in self.shape), x)
        never_runs = any(at_most(symbol.high, symbol.low - 1) for symbol in self.symbols)
        for ends in (self.starts, last) if lower(result.size) and not never_runs else ():
            if any(at_most(n, at) or at_most(at, -1) for at, n in zip(ends, x.shape, strict=True)):
                require(False, f"a slice of {result} from {list(self.starts)} is outside {x}")
        return result

    def evaluate(self, x: Array) -> Array:
        from_start = zip(fixed_all(self.starts), self.steps, strict=True)
        x = np.asarray(x[tuple(slice(start, None, step) for start, step in from_start)])
        return np.asarray(x[tuple(map(slice, fixed_all(self.shape)))])

    def source_index(self, index: Index, x: TensorType) -> Index:
        return tuple(a + i * s for a, i, s in zip(self.starts, index, self.steps, strict=True))

    def reaches(self, axis: int, x: TensorType) -> list[Reach | None] | None:
        return [Reach(axis)] if (self.starts[axis], self.steps[axis]) == (0, 1) else None

    def for_tile(self, axis: int, length: Size) -> Self:
        return replace(self, shape=replaced(self.shape, axis, length))


class Piece(NamedTuple):
    """A box of a result that one operand fills, by broadcasting if it is a scalar."""

    operand: int
    start: Index
    shape: Shape


@op
class Assembly(Op):
    """An op that only places its operands in its result, so their producers can write there."""

    def pieces(self, *types: Any, **_: Any) -> list[Piece]:
        raise NotImplementedError


@op
class Concat(Assembly):
    axis: int

    def infer(self, *types: TensorType) -> TensorType:
        require(types, "there is nothing to concatenate")
        check_axis(self.axis, types[0])
        if len({(x.dtype, x.rank, replaced(x.shape, self.axis, 0)) for x in types}) > 1:
            require(False, f"{' and '.join(map(str, types))} do not join on axis {self.axis}")
        length = total(x.shape[self.axis] for x in types)
        return types[0].with_shape(replaced(types[0].shape, self.axis, length))

    def evaluate(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)

    def pieces(self, *types: TensorType) -> list[Piece]:
        origin = (0,) * types[0].rank
        lengths: list[Size] = [0, *(x.shape[self.axis] for x in types)]
        starts = accumulate(lengths)
        return [
            Piece(number, replaced(origin, self.axis, start), x.shape)
            for number, (x, start) in enumerate(zip(types, starts, strict=False))
        ]


@op
class Pad(Assembly):
    """Surround the first operand with the second, a scalar."""

    before: tuple[Size, ...]
    after: tuple[Size, ...]

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        fits = len(self.before) == len(self.after) == x.rank
        fits = fits and all(at_most(0, amount) for amount in self.before + self.after)
        require(fits, f"pads {list(self.before)} and {list(self.after)} do not fit {x}")
        require(fill == x.with_shape(()), f"{x} cannot be padded with {fill}")
        return x.with_shape(map(total, zip(self.before, x.shape, self.after, strict=True)))

    def evaluate(self, x: Array, fill: Array) -> Array:
        before, after = fixed_all(self.before), fixed_all(self.after)
        result = np.full(tuple(map(sum, zip(before, x.shape, after, strict=True))), fill)
        result[tuple(slice(a, a + n) for a, n in zip(before, x.shape, strict=True))] = x
        return result

    def reaches(self, axis: int, x: TensorType, fill: TensorType) -> list[Reach | None] | None:
        return [Reach(axis), None] if self.before[axis] == 0 == self.after[axis] else None

    def pieces(self, x: TensorType, fill: TensorType) -> list[Piece]:
        padded = self.infer(x, fill).shape
        pieces = [Piece(0, self.before, x.shape)]
        for axis, (before, after) in enumerate(zip(self.before, self.after, strict=True)):
            rest = padded[axis + 1 :]
            for at, size in ((0, before), (before + x.shape[axis], after)):
                start = (*self.before[:axis], at, *(0 for _ in rest))
                pieces.append(Piece(1, start, (*x.shape[:axis], size, *rest)))
        return pieces
