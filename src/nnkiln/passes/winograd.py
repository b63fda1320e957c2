"""Winograd's minimal filtering for 3x3 convolutions, F(2x2) and F(4x4), where it is cheaper.

A convolution becomes a transform of each input tile, one matrix product for each point of a tile,
and a transform back, which takes over the epilogue. The three run in bands of tile rows. Where
tiles do not divide an axis, the last one overlaps its neighbour, so no store needs a test.

F(2x2) is exact in integers, with the weights taken four times, and serves int16 dot products.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from nnkiln.ir import ops
from nnkiln.ir.elements import Apply, Element, Index, Number, Operand, Sweep, cast, new_axes
from nnkiln.ir.sizes import Size, ceil_div, fixed_all, flatten, minimum, product
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32, F64, I16, I32, Array, Shape, TensorType
from nnkiln.ir.values import Value, apply, constant, matmul
from nnkiln.passes.banding import even_band, in_bands, run_ending_at
from nnkiln.passes.ranges import fits, range_of
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.targets import Target

_POINTS = {2: (1.0,), 4: (0.75, 1.5)}
"""For each tile size, the interpolation points besides their negatives, 0 and infinity. These are
exact in binary, and give F(4x4) about a third of the rounding error of the usual 1 and 2."""


@dataclass(frozen=True)
class _Matrices:
    """`outputs @ ((filters @ g) * (inputs @ d))` correlates `d` with the three taps `g`."""

    inputs: Array
    filters: Array
    outputs: Array


@cache
def _matrices(tile: int) -> _Matrices:
    points = [0.0, *(sign * point for point in _POINTS[tile] for sign in (1, -1))]
    others = [polynomial.polyfromroots([q for q in points if q != p]) for p in points]
    scales = [polynomial.polyval(p, other) for p, other in zip(points, others, strict=True)]
    return _Matrices(
        np.vstack([np.pad(others, ((0, 0), (0, 1))), polynomial.polyfromroots(points)]),
        np.vstack([np.vander(points, 3, True) / np.array(scales)[:, None], np.eye(3)[-1]]),
        np.vstack([np.vander(points, tile, True), np.eye(tile)[-1]]).T,
    )


def _weighted(weights: Sequence[float], terms: Sequence[Element]) -> Element:
    pairs = sorted(
        ((w, t) for w, t in zip(weights, terms, strict=True) if w), key=lambda p: p[0] != 1
    )
    (weight, total), *rest = pairs
    dtype = total.dtype
    if weight != 1:
        total = Apply(dtype, "mul", (Number(dtype, weight), total))
    for weight, term in rest:
        if abs(weight) == 1:
            total = Apply(dtype, "add" if weight > 0 else "sub", (total, term))
        else:
            total = Apply(dtype, "fma", (Number(dtype, weight), term, total))
    return total


def _forward(d: Sequence[Element]) -> list[Element]:
    """`inputs @ d`. The rows of a point and of its negative share their even and odd halves."""
    rows = _matrices(len(d) - 2).inputs
    result = [_weighted(rows[0].tolist(), d)]
    for row in rows[1:-1:2]:
        point = float(row[-3])
        even, odd = _weighted(row[::2].tolist(), d[::2]), _weighted(row[1::2] / point, d[1::2])
        result += (_weighted((1, sign * point), (even, odd)) for sign in (1, -1))
    return [*result, _weighted(rows[-1].tolist(), d)]


def _backward(m: Sequence[Element]) -> list[Element]:
    """`outputs @ m`. Even rows take the sums of the pairs, and odd rows their differences."""
    pairs = list(zip(m[1:-1:2], m[2:-1:2], strict=True))
    halves = [[_weighted((1, sign), pair) for pair in pairs] for sign in (1, -1)]
    return [
        _weighted([row[0], *row[1:-1:2], row[-1]], [m[0], *halves[number % 2], m[-1]])
        for number, row in enumerate(_matrices(len(m) - 2).outputs.tolist())
    ]


def _both_ways(
    transform: Callable[[Sequence[Element]], list[Element]], square: list[list[Element]]
) -> list[list[Element]]:
    columns = [transform(column) for column in zip(*square, strict=True)]
    return [transform(row) for row in zip(*columns, strict=True)]


@ops.op
class _Tiled(ops.Anchor):
    """Goes between an image and `[tiles, points, channels]`, for a result of `shape`."""

    tile: int
    shape: Shape

    @property
    def grid(self) -> Shape:
        return (self.shape[0], *(ceil_div(size, self.tile) for size in self.shape[1:3]))

    def corner(self, position: Index) -> Index:
        sides = zip(position[1:3], self.shape[1:3], strict=True)
        return tuple(minimum(at * self.tile, size - self.tile) for at, size in sides)

    def corners(self) -> list[tuple[int, ...]]:
        return [(at[0], *fixed_all(self.corner(at))) for at in np.ndindex(fixed_all(self.grid))]

    def terms(self, x: TensorType) -> Size:
        return (self.tile + 2) ** 2


@ops.op
class WinogradInput(_Tiled):
    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape((product(self.grid), (self.tile + 2) ** 2, x.shape[-1]))

    def evaluate(self, x: Array) -> Any:
        side, matrix = self.tile + 2, _matrices(self.tile).inputs
        tiles = np.stack(
            [x[n, top : top + side, left : left + side] for n, top, left in self.corners()]
        )
        return np.kron(matrix, matrix) @ tiles.reshape(len(tiles), side * side, -1)

    def sweep(self, result: TensorType, x: Operand) -> Sweep:
        axes, (*position, channel) = new_axes("i", (*self.grid, result.shape[-1]))
        (top, left), side = self.corner(tuple(position)), range(self.tile + 2)
        wide = result.dtype if result.is_float else I32
        square = [
            [cast(x[position[0], top + i, left + j, channel], wide) for j in side] for i in side
        ]
        points = enumerate(
            cast(e, result.dtype) for row in _both_ways(_forward, square) for e in row
        )
        tile = flatten(position, self.grid)
        return Sweep(axes, tuple(((tile, point, channel), element) for point, element in points))


@ops.op
class WinogradOutput(_Tiled):
    def infer(self, m: TensorType) -> TensorType:
        return m.with_shape(self.shape)

    def evaluate(self, m: Array) -> Array:
        side, matrix = self.tile, _matrices(self.tile).outputs
        result = np.empty(fixed_all(self.shape), m.dtype)
        for (n, top, left), tile in zip(self.corners(), np.kron(matrix, matrix) @ m, strict=True):
            result[n, top : top + side, left : left + side] = tile.reshape(side, side, -1)
        return result

    def sweep(self, result: TensorType, m: Operand) -> Sweep:
        axes, (*position, channel) = new_axes("i", (*self.grid, result.shape[-1]))
        (top, left), side = self.corner(tuple(position)), self.tile + 2
        tile = flatten(position, self.grid)
        square = [[m[tile, i * side + j, channel] for j in range(side)] for i in range(side)]
        points = (
            ((position[0], top + i, left + j, channel), element)
            for i, row in enumerate(_both_ways(_backward, square))
            for j, element in enumerate(row)
        )
        return Sweep(axes, tuple(points))


def _transformed(w: Value, tile: int) -> Value:
    assert isinstance(w.op, ops.Constant)
    filters = _matrices(tile).filters
    taps = w.op.data.reshape(9, -1).astype(F64)
    scale, dtype = (1, F32) if w.type.is_float else (4, I16)
    weights = np.stack([(row @ taps).astype(dtype) for row in scale * np.kron(filters, filters)])
    return constant(weights.reshape(-1, *w.op.data.shape[2:]))


def _as_winograd(conv: Value, tile: int, transformed: Callable[[Value, int], Value]) -> Value:
    x, w = conv.args
    with origin(*conv.node.origin):
        points = apply(WinogradInput(tile, conv.shape), x).transpose((1, 0, 2))
        sums = matmul(points, transformed(w, tile), None if conv.type.is_float else I32)
        result = apply(WinogradOutput(tile, conv.shape), sums.transpose((1, 0, 2)))
        return result if conv.type.is_float else result >> 2


@dataclass(frozen=True)
class _Choice:
    cycles: float
    tile: int = 0
    """0 for the direct convolution."""
    rows: int = 0


def _choose(conv: Value, target: Target) -> _Choice:
    batch, height, width, filters = fixed_all(conv.shape)
    channels, vector = fixed_all(conv.args[1].shape)[2], target.vectors[0]
    inward, outward = (-(-count // vector.lanes) * vector.cycles for count in (channels, filters))

    multiplying, itemsize, tiles_of = outward, 4, tuple(_POINTS)
    if not conv.type.is_float:
        dot = next((dot for dot in vector.dots if dot.data == dot.weights == I16), None)
        if dot is None or channels % dot.depth:
            return _Choice(0)
        multiplying, itemsize, tiles_of = outward * dot.cycles / dot.depth, 2, (2,)

    def with_weights(cycles: float, points: int, passes: int) -> float:
        """Weights beyond the cache come from memory once, and from the shared cache after that."""
        size = points * channels * filters * itemsize
        waiting = size / 5 + (passes - 1) * size / 16 if size > target.cache_bytes * 3 // 4 else 0
        return max(cycles, waiting) + 0.25 * min(cycles, waiting)

    choices = [_Choice(with_weights(batch * height * width * 9 * channels * multiplying, 9, 1))]
    for tile in (tile for tile in tiles_of if min(height, width) >= tile):
        points, across = (tile + 2) ** 2, -(-width // tile)
        fitting = target.cache_bytes // 3 // (points * (channels + filters) * 4)
        rows = min(height, even_band(-(-height // tile), max(fitting, 48) // across) * tile)
        bands = batch * -(-height // rows)
        tiles = bands * -(-rows // tile) * across
        transforms = (4 + tile) * inward + (3 + tile) * outward
        cycles = tiles * points * (1.1 * channels * multiplying + 2 * outward + transforms)
        choices.append(_Choice(1.1 * with_weights(cycles, points, bands), tile, rows))
    return min(choices, key=lambda choice: choice.cycles)


def _applies(conv: Value) -> bool:
    match conv:
        case Value(ops.Conv((1, 1), (1, 1), 1), (x, Value(ops.Constant()) as w)):
            if w.shape[:2] == (3, 3) and conv.type.is_fixed and conv.type.max_size:
                return conv.dtype == F32 or _is_exact(conv, x, w)
    return False


def _is_exact(conv: Value, x: Value, w: Value) -> bool:
    """A point sums four inputs, a weight nine taps, and the result is four times too large."""
    if (x.dtype, conv.dtype) != (I16, I32):
        return False
    growths = ((x, 4), (w, 9), (conv, 4))
    most = [(factor * max(map(abs, range_of(value)))) for value, factor in growths]
    return all(fits((-n, n), dtype) for n, dtype in zip(most, (I16, I16, I32), strict=True))


def use_winograd(target: Target) -> Rule:
    transformed = cache(_transformed)

    def use_winograd(value: Value, uses: Uses) -> Value | None:
        run = run_ending_at(value, uses, _applies)
        if not run or not (choice := _choose(run[0], target)).tile:
            return None
        members = dict.fromkeys(run) | {
            run[0]: partial(_as_winograd, tile=choice.tile, transformed=transformed)
        }
        return in_bands(value, members, [(0, 1), (1, choice.rows)])

    return use_winograd
