"""Replaces 3x3 convolutions by Winograd's F(2x2) or F(4x4), where that is cheaper.

A convolution becomes a transform of each input tile, one matrix product for each point of a tile,
and a transform back, which takes over the epilogue. The three run in bands of tile rows. In
floats, a band whose data fails the test of `outliers.py` is convolved directly.

In integers the points are int16 and the result is exact. It comes out multiplied by a constant,
which is removed by a shift and a multiplication by the inverse of its odd part modulo 2**32.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import and_

import numpy as np

from nnkiln.analysis.ranges import fits, range_of
from nnkiln.ir import ops
from nnkiln.ir.control import branch
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32, F64, I16, I32, Array, DType, TensorType
from nnkiln.ir.values import Value, apply, matmul
from nnkiln.passes.fast.outliers import OutlierGuard
from nnkiln.passes.fast.winograd_transforms import Scheme, WinogradInput, WinogradOutput, point_type
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.tiling.tile_and_fuse import Band, Rewrite, in_bands, run_ending_at
from nnkiln.targets import Target, Vector

_FOR_FLOATS = (Scheme((1.0,)), Scheme((0.75, 1.5)))
"""These points are exact in binary, and have a third of the rounding error of the usual 1 and 2."""
_FOR_INTEGERS = (Scheme((1.0,), gain=2), Scheme((1.0, 2.0), gain=24, deferred=4))
_MAX_BYTES = 112 << 20
"""The limit on one layer's transformed weights. The compiler holds two copies as it packs them."""
_FEW_TILES, _MANY_TILES = 7, 48
"""A band needs the former to fill a register tile, and may have the latter whatever the cache."""


def _transformed(w: ops.Constant, scheme: Scheme) -> Value:
    dtype, shape = point_type(w.infer()), (scheme.side**2, *w.data.shape[2:])

    @np.errstate(all="ignore")
    def make() -> Array:
        taps, rows = w.data.reshape(9, -1).astype(F64), np.kron(scheme.filters, scheme.filters)
        points = np.empty(shape, dtype)
        for point, row in zip(points, rows, strict=True):
            point[...] = (row @ taps).reshape(point.shape)
        return points

    return apply(ops.Derived(TensorType(dtype, shape), make))


def _factors(scheme: Scheme) -> tuple[int, int]:
    """`odd` and `places`, where the two-dimensional result is `odd << places` times too large."""
    places = 2 * ((scheme.gain & -scheme.gain).bit_length() - 1)
    return scheme.gain**2 >> places, places


def _as_winograd(
    conv: Value, scheme: Scheme, transformed: Callable[[ops.Op, Scheme], Value]
) -> Value:
    x, w = conv.args
    with origin(*conv.node.origin):
        points = apply(WinogradInput(scheme, conv.shape), x).transpose((1, 0, 2))
        sums = matmul(points, transformed(w.op, scheme), None if conv.type.is_float else I32)
        result = apply(WinogradOutput(scheme, conv.shape), sums.transpose((1, 0, 2)))
        if conv.type.is_float:
            return result
        odd, places = _factors(scheme)
        return (result * pow(odd, -1, 2**32) if odd > 1 else result) >> places


@ops.op
class FallbackConv(ops.Conv):
    """The direct convolution for a band that fails the guard. It is left out of the MAC count."""

    multiplies = False


def _as_fallback(conv: Value) -> Value:
    with origin(*conv.node.origin):
        return apply(FallbackConv(**conv.op.attributes), *conv.args)


def _is_exact(conv: Value, scheme: Scheme) -> bool:
    """Whether both operands fit int16 once transformed, and the scaled-up result int32."""
    growths = [int(abs(matrix).sum(1).max()) ** 2 for matrix in (scheme.inputs, scheme.filters)]
    growths.append(1 << _factors(scheme)[1])
    most = (
        n * max(map(abs, range_of(x))) for n, x in zip(growths, (*conv.args, conv), strict=True)
    )
    return all(fits((-n, n), dtype) for n, dtype in zip(most, (I16, I16, I32), strict=True))


def _term_cycles(vector: Vector, data: DType, weights: DType, depth: int) -> float | None:
    """The cost of a multiply-add in these types, relative to float; None if there is none."""
    if data == F32:
        return 1
    dots = (dot for dot in vector.dots if (dot.data, dot.weights) == (data, weights))
    return next((dot.cost / dot.depth for dot in dots if depth % dot.depth == 0), None)


@dataclass(frozen=True)
class _Choice:
    cycles: float
    scheme: Scheme | None = None
    """None for the direct convolution."""
    rows: int = 0


def _choices(conv: Value, target: Target) -> Iterator[_Choice]:
    (x, w), vector, point = conv.args, target.isa.vectors[0], point_type(conv.type)
    (batch, height, width, filters), channels = fixed_all(conv.shape), fixed_all(w.shape)[2]
    each_vector = target.machine.cycles[vector.lanes]
    inward, outward = (-(-count // vector.lanes) * each_vector for count in (channels, filters))

    def with_weights(cycles: float, size: int, passes: int) -> float:
        """Adds the time to load large weights: from memory once, then from the shared cache."""
        waiting = (
            size / 5 + (passes - 1) * size / 16 if size > target.machine.cache_bytes * 3 // 4 else 0
        )
        return max(cycles, waiting) + 0.1 * min(cycles, waiting)

    direct = channels * outward * (_term_cycles(vector, x.dtype, w.dtype, channels) or 1)
    yield _Choice(with_weights(batch * height * width * 9 * direct, w.type.max_bytes, 1))
    if (term := _term_cycles(vector, point, point, channels)) is None:
        return
    schemes = _FOR_FLOATS if point == F32 else filter(partial(_is_exact, conv), _FOR_INTEGERS)
    for scheme in (scheme for scheme in schemes if min(height, width) >= scheme.tile):
        tile, points = scheme.tile, scheme.side**2
        down, across = -(-height // tile), -(-width // tile)
        transforms = (4 + tile) * inward + (3 + tile) * outward
        each = points * (channels * outward * term + 2 * outward + transforms)
        size = points * channels * filters * point.itemsize
        if size > _MAX_BYTES:
            continue
        fitting = target.machine.cache_bytes // 3 // (points * (channels + filters) * 4)
        most = min(down, max(max(fitting, _MANY_TILES) // across, 1))
        for count in range(most, min(most, -(-_FEW_TILES // across)) - 1, -1):
            bands = batch * -(-down // count)
            cycles = 1.1 * with_weights(bands * count * across * each, size, bands)
            yield _Choice(cycles, scheme, min(height, count * tile))


def is_candidate(conv: Value) -> bool:
    """Whether it is a convolution of the shape that the algorithm is for."""
    match conv:
        case Value(ops.Conv((1, 1), (1, 1), 1), (_, w)):
            is_fixed = conv.type.is_fixed and conv.type.max_size > 0
            return w.shape[:2] == (3, 3) and is_fixed and conv.dtype in (F32, I32)
    return False


def _applies(conv: Value) -> bool:
    return is_candidate(conv) and isinstance(conv.args[1].op, ops.Constant)


def _guarded(
    band: Band, fast: Mapping[Value, Rewrite], guards: Mapping[Value, OutlierGuard]
) -> Value:
    """The band with its convolutions rewritten, or left direct if its data fails a guard."""
    parts = ((part, whole) for part, whole in band.originals.items() if whole in guards)
    tests = [guards[whole].admits(part.args[0]) for part, whole in parts]
    if not tests:
        return band.rebuilt(fast)
    direct = {**fast, **dict.fromkeys(guards, _as_fallback)}
    with origin(*tests[0].node.origin):
        is_safe = reduce(and_, tests)
        return branch(is_safe, lambda: [band.rebuilt(fast)], lambda: [band.rebuilt(direct)])[0]


def use_winograd(target: Target) -> Rule:
    transformed = cache(_transformed)

    def use_winograd(value: Value, uses: Uses) -> Value | None:
        convs, epilogue = run_ending_at(value, uses, _applies)
        best = {conv: min(_choices(conv, target), key=lambda x: x.cycles) for conv in convs}
        fast = {
            conv: partial(_as_winograd, scheme=choice.scheme, transformed=transformed)
            for conv, choice in best.items()
            if choice.scheme
        }
        if not fast:
            return None
        rows = max(best[conv].rows for conv in fast)
        guards = {conv: OutlierGuard(conv, epilogue) for conv in fast if conv.type.is_float}
        finish = partial(_guarded, fast=fast, guards=guards)
        return in_bands(value, [*epilogue, *fast], [(0, 1), (1, rows)], finish)

    return use_winograd
