"""Winograd's minimal filtering: its matrices, and the ops that apply them to tiles.

Where tiles do not divide an axis, the last one overlaps its neighbour, so no store needs a test.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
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
from nnkiln.ir.sizes import Size, Symbol, ceil_div, fixed_all, flatten, minimum
from nnkiln.ir.types import F32, I16, I32, I64, Array, DType, Shape, TensorType, replaced


@dataclass(frozen=True)
class Scheme:
    """`outputs @ ((filters @ g) * (inputs @ d))` is `gain` times `d` correlated with `g`."""

    points: tuple[float, ...]
    """The positive interpolation points. The others are their negatives, 0 and infinity."""
    taps: int = 3
    gain: int = 1
    """A factor that makes the entries of `filters` integers."""
    deferred: int = 1
    """A factor moved from the last row of `filters` into `outputs`, to keep the weights small."""

    def __str__(self) -> str:
        return f"F({self.tile},{self.taps})"

    @property
    def tile(self) -> int:
        """How many outputs a tile has."""
        return self.side - self.taps + 1

    @property
    def side(self) -> int:
        """How many inputs a tile has, and as many multiplications."""
        return 2 * len(self.points) + 2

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
        powers = np.vstack([np.vander(self._roots, self.taps, True), np.eye(self.taps)[-1]])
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


def _on_each_axis(
    transform: Callable[[Scheme, Sequence[Element]], list[Element]],
    schemes: Sequence[Scheme | None],
    tile: Array,
) -> Array:
    """`tile` is an array of elements."""
    for axis, scheme in enumerate(schemes):
        if scheme:
            tile = np.apply_along_axis(lambda x, s: transform(s, list(x)), axis, tile, scheme)
    return tile


def _array_of(element: Callable[[tuple[int, ...]], Element], shape: Sequence[int]) -> Array:
    return np.array([element(at) for at in np.ndindex(*shape)]).reshape(shape)


def matrix_of(schemes: Sequence[Scheme | None], name: str) -> Array:
    """The Kronecker product of the schemes' `inputs`, `filters` or `outputs`."""
    return np.asarray(reduce(np.kron, [getattr(scheme, name) for scheme in schemes if scheme]))


def point_type(x: TensorType) -> DType:
    """The type of transformed data and weights."""
    return F32 if x.is_float else I16


@ops.op
class _Tiled(ops.Anchor):
    """Converts between an image and its tiles, `[batch, *grid, points * channels]`.

    An axis without a scheme stays as it is. On a dilated axis, the tiles of one block are woven
    into each other: with dilation 2, one has the even pixels and the next the odd ones.
    """

    schemes: tuple[Scheme | None, ...]
    dilations: tuple[int, ...]
    space: Shape
    """The size of each spatial axis in the convolution's result or, without a scheme, here."""

    @property
    def sides(self) -> list[int]:
        return [scheme.side if scheme else 1 for scheme in self.schemes]

    @property
    def tile(self) -> list[int]:
        return [scheme.tile if scheme else 1 for scheme in self.schemes]

    @property
    def blocks(self) -> list[Size]:
        along = zip(self.space, self.tile, self.dilations, strict=True)
        return [ceil_div(size, tile * dilation) for size, tile, dilation in along]

    @property
    def grid(self) -> Shape:
        return tuple(n * d for n, d in zip(self.blocks, self.dilations, strict=True))

    def corner(self, axis: int, position: Size) -> Size:
        """Where in the image the tile at this position of the grid starts."""
        dilation = self.dilations[axis]
        span = self.tile[axis] * dilation
        start = position // dilation * span
        return (
            minimum(start, self.space[axis] - span) if span > 1 else start
        ) + position % dilation

    def pixels(self, counts: Sequence[int]) -> Any:
        """The NumPy index that makes `[batch, *grid, *counts, channels]` of an image."""
        rank, index = len(counts), []
        for axis, (length, count) in enumerate(zip(fixed_all(self.grid), counts, strict=True)):
            corners = np.array([self.corner(axis, at) for at in range(length)], I64)
            table = corners[:, None] + np.arange(count) * self.dilations[axis]
            shape = replaced(replaced((1,) * 2 * rank, axis, length), rank + axis, count)
            index.append(table.reshape(fixed_all(shape)))
        return (slice(None), *index)

    def loops(self, batch: Size, channels: Size) -> tuple[tuple[Symbol, ...], Index]:
        """Loop variables over the tiles, and the index `(image, *position, channel)` of one."""
        pairs = (size for pair in zip(self.blocks, self.dilations, strict=True) for size in pair)
        axes, (image, *index, channel) = new_axes("i", (batch, *pairs, channels))
        along = zip(index[::2], self.dilations, index[1::2], strict=True)
        return axes, (image, *(block * d + phase for block, d, phase in along), channel)

    def in_image(self, index: Index) -> Callable[[Sequence[int]], Index]:
        """A function from a place in the tile at `index` to the index of that pixel."""
        corners = [self.corner(*pair) for pair in enumerate(index[1:-1])]

        def pixel(at: Sequence[int]) -> Index:
            along = zip(corners, at, self.dilations, strict=True)
            return (index[0], *(corner + n * d for corner, n, d in along), index[-1])

        return pixel

    def terms(self, x: TensorType) -> Size:
        return math.prod(self.sides)


@ops.op
class WinogradInput(_Tiled):
    def infer(self, x: TensorType) -> TensorType:
        return TensorType(point_type(x), (x.shape[0], *self.grid, self.terms(x) * x.shape[-1]))

    def evaluate(self, x: Array) -> Any:
        outer, points = (len(x), *fixed_all(self.grid)), math.prod(self.sides)
        tiles = x[self.pixels(self.sides)].reshape(*outer, points, x.shape[-1])
        return (matrix_of(self.schemes, "inputs") @ tiles).reshape(*outer, points * x.shape[-1])

    def iteration_space(self, result: TensorType, x: Operand) -> IterationSpace:
        channels, wide = x.type.shape[-1], result.dtype if result.is_float else I32
        axes, index = self.loops(result.shape[0], channels)
        pixel = self.in_image(index)
        tile = _array_of(lambda at: cast(x[pixel(at)], wide), self.sides)
        points = (
            ((*index[:-1], point * channels + index[-1]), cast(element, result.dtype))
            for point, element in enumerate(_on_each_axis(_forward, self.schemes, tile).flat)
        )
        return IterationSpace(axes, tuple(points))


@ops.op
class WinogradOutput(_Tiled):
    def infer(self, m: TensorType) -> TensorType:
        return m.with_shape((m.shape[0], *self.space, m.shape[-1] // self.terms(m)))

    def evaluate(self, m: Array) -> Array:
        matrix, points = matrix_of(self.schemes, "outputs"), math.prod(self.sides)
        outer, filters = m.shape[:-1], m.shape[-1] // points
        tiles = (matrix if m.dtype == F32 else matrix.astype(I64)) @ m.reshape(*outer, -1, filters)
        result = np.empty((len(m), *fixed_all(self.space), filters), m.dtype)
        result[self.pixels(self.tile)] = tiles.reshape(*outer, *self.tile, filters)
        return result

    def iteration_space(self, result: TensorType, m: Operand) -> IterationSpace:
        filters = result.shape[-1]
        axes, index = self.loops(result.shape[0], filters)
        sums = _array_of(
            lambda at: m[*index[:-1], flatten(at, self.sides) * filters + index[-1]], self.sides
        )
        tile, pixel = _on_each_axis(_backward, self.schemes, sums), self.in_image(index)
        points = ((pixel(at), element) for at, element in np.ndenumerate(tile))
        return IterationSpace(axes, tuple(points))
