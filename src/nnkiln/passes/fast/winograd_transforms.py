"""Winograd's minimal filtering: the matrices for three taps, and the ops that apply them to tiles.

Where tiles do not divide an axis, the last one overlaps its neighbour, so no store needs a test.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from nnkiln.ir import ops
from nnkiln.ir.elements import (
    Apply,
    Element,
    Index,
    IterationSpace,
    Number,
    Operand,
    cast,
    new_axes,
)
from nnkiln.ir.sizes import Size, ceil_div, fixed_all, flatten, minimum, product
from nnkiln.ir.types import F32, I16, I32, I64, Array, DType, Shape, TensorType


@dataclass(frozen=True)
class Scheme:
    """`outputs @ ((filters @ g) * (inputs @ d))` is `gain` times `d` correlated with `g`."""

    points: tuple[float, ...]
    """The positive interpolation points. The others are their negatives, 0 and infinity."""
    gain: int = 1
    """A factor that makes the entries of `filters` integers."""
    deferred: int = 1
    """A factor moved from the last row of `filters` into `outputs`, to keep the weights small."""

    def __str__(self) -> str:
        return f"F({self.tile}x{self.tile})"

    @property
    def tile(self) -> int:
        return 2 * len(self.points)

    @property
    def side(self) -> int:
        """The height and width of an input tile."""
        return self.tile + 2

    @property
    def _roots(self) -> list[float]:
        return [0.0, *(sign * point for point in self.points for sign in (1, -1))]

    @cached_property
    def inputs(self) -> Array:
        others = [polynomial.polyfromroots([q for q in self._roots if q != p]) for p in self._roots]
        return np.vstack([np.pad(others, ((0, 0), (0, 1))), polynomial.polyfromroots(self._roots)])

    @cached_property
    def filters(self) -> Array:
        scales: Array = np.array(
            [*map(polynomial.polyval, self._roots, self.inputs), self.deferred]
        )
        powers = np.vstack([np.vander(self._roots, 3, True), np.eye(3)[-1]])
        return np.asarray(self.gain * powers / scales[:, None])

    @cached_property
    def outputs(self) -> Array:
        last = self.deferred * np.eye(self.tile)[-1]
        return np.vstack([np.vander(self._roots, self.tile, True), last]).T


def _weighted(weights: Sequence[float], terms: Sequence[Element]) -> Element:
    def times(weight: float, term: Element) -> Element:
        return term if weight == 1 else Apply(term.dtype, "mul", (Number(term.dtype, weight), term))

    pairs = ((weight, term) for weight, term in zip(weights, terms, strict=True) if weight)
    first, *rest = sorted(pairs, key=lambda pair: pair[0] != 1)
    total = times(*first)
    for weight, term in rest:
        if abs(weight) == 1 or total.dtype != F32:
            function = "add" if weight > 0 else "sub"
            total = Apply(total.dtype, function, (total, times(abs(weight), term)))
        else:
            total = Apply(F32, "fma", (Number(F32, weight), term, total))
    return total


def _forward(scheme: Scheme, d: Sequence[Element]) -> list[Element]:
    """`inputs @ d`. The rows of a point and of its negative share their even and odd halves."""
    rows = scheme.inputs
    result = [_weighted(rows[0].tolist(), d)]
    for point, row in zip(scheme.points, rows[1:-1:2], strict=True):
        even, odd = _weighted(row[::2].tolist(), d[::2]), _weighted(row[1::2] / point, d[1::2])
        result += (_weighted((1, sign * point), (even, odd)) for sign in (1, -1))
    return [*result, _weighted(rows[-1].tolist(), d)]


def _backward(scheme: Scheme, m: Sequence[Element]) -> list[Element]:
    """`outputs @ m`. Even rows take the sums of the pairs, and odd rows their differences."""
    pairs = list(zip(m[1:-1:2], m[2:-1:2], strict=True))
    halves = [[_weighted((1, sign), pair) for pair in pairs] for sign in (1, -1)]
    return [
        _weighted([row[0], *row[1:-1:2], row[-1]], [m[0], *halves[number % 2], m[-1]])
        for number, row in enumerate(scheme.outputs.tolist())
    ]


def _both_ways(
    transform: Callable[[Sequence[Element]], list[Element]], square: list[list[Element]]
) -> list[list[Element]]:
    columns = [transform(column) for column in zip(*square, strict=True)]
    return [transform(row) for row in zip(*columns, strict=True)]


def point_type(x: TensorType) -> DType:
    """The type of transformed data and weights."""
    return F32 if x.is_float else I16


@ops.op
class _Tiled(ops.Anchor):
    """Converts between an image and `[tiles, points, channels]`. `shape` is the convolution's."""

    scheme: Scheme
    shape: Shape

    @property
    def grid(self) -> Shape:
        return (self.shape[0], *(ceil_div(size, self.scheme.tile) for size in self.shape[1:3]))

    def corner(self, position: Index) -> Index:
        sides = zip(position[1:3], self.shape[1:3], strict=True)
        return tuple(minimum(at * self.scheme.tile, size - self.scheme.tile) for at, size in sides)

    def corners(self) -> list[tuple[int, ...]]:
        return [(at[0], *fixed_all(self.corner(at))) for at in np.ndindex(fixed_all(self.grid))]

    def terms(self, x: TensorType) -> Size:
        return self.scheme.side**2


@ops.op
class WinogradInput(_Tiled):
    def infer(self, x: TensorType) -> TensorType:
        return TensorType(point_type(x), (product(self.grid), self.scheme.side**2, x.shape[-1]))

    def evaluate(self, x: Array) -> Any:
        side, matrix = self.scheme.side, self.scheme.inputs
        tiles = np.stack(
            [x[n, top : top + side, left : left + side] for n, top, left in self.corners()]
        )
        return np.kron(matrix, matrix) @ tiles.reshape(len(tiles), side * side, -1)

    def iteration_space(self, result: TensorType, x: Operand) -> IterationSpace:
        axes, (*position, channel) = new_axes("i", (*self.grid, result.shape[-1]))
        (top, left), side = self.corner(tuple(position)), range(self.scheme.side)
        wide = result.dtype if result.is_float else I32
        square = [
            [cast(x[position[0], top + i, left + j, channel], wide) for j in side] for i in side
        ]
        points = enumerate(
            cast(e, result.dtype)
            for row in _both_ways(partial(_forward, self.scheme), square)
            for e in row
        )
        tile = flatten(position, self.grid)
        return IterationSpace(
            axes, tuple(((tile, point, channel), element) for point, element in points)
        )


@ops.op
class WinogradOutput(_Tiled):
    def infer(self, m: TensorType) -> TensorType:
        return m.with_shape(self.shape)

    def evaluate(self, m: Array) -> Array:
        side, matrix = self.scheme.tile, self.scheme.outputs
        result = np.empty(fixed_all(self.shape), m.dtype)
        both = np.kron(matrix, matrix)
        tiles = (both if m.dtype == F32 else both.astype(I64)) @ m
        for (n, top, left), tile in zip(self.corners(), tiles, strict=True):
            result[n, top : top + side, left : left + side] = tile.reshape(side, side, -1)
        return result

    def iteration_space(self, result: TensorType, m: Operand) -> IterationSpace:
        axes, (*position, channel) = new_axes("i", (*self.grid, result.shape[-1]))
        (top, left), side = self.corner(tuple(position)), self.scheme.side
        tile = flatten(position, self.grid)
        square = [[m[tile, i * side + j, channel] for j in range(side)] for i in range(side)]
        points = (
            ((position[0], top + i, left + j, channel), element)
            for i, row in enumerate(_both_ways(partial(_backward, self.scheme), square))
            for j, element in enumerate(row)
        )
        return IterationSpace(axes, tuple(points))
