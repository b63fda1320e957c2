"""Convolutions by Winograd's minimal filtering, along one or two of their axes.

A convolution becomes a transform of each input tile, a product for each point of a tile, and a
transform back, which takes over the epilogue. The products are one grouped convolution, which has
the taps of any axis that is not transformed, such as the depth of a volume. The three run in bands
of tiles. In floats, a band whose data fails the test of `outliers.py` is convolved directly.

In integers the points are int16 and the result is exact. It comes out multiplied by a constant,
which is removed by a shift and a multiplication by the inverse of its odd part modulo 2**32.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, reduce
from operator import and_

import numpy as np

from nnkiln.analysis.ranges import fits, range_of
from nnkiln.ir import ops
from nnkiln.ir.control import branch
from nnkiln.ir.sizes import at_most, fixed, fixed_all, upper
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32, F64, I16, I32, Array, TensorType
from nnkiln.ir.values import Value, apply, size_value
from nnkiln.passes.fast.outliers import OutlierGuard
from nnkiln.passes.fast.winograd_transforms import (
    Scheme,
    WinogradInput,
    WinogradOutput,
    matrix_of,
    point_type,
)
from nnkiln.passes.selection import Algorithm, Alternative, Layer
from nnkiln.passes.tiling.tile_and_fuse import Band, even_band, in_bands
from nnkiln.targets import Target

_FOR_FLOATS = (Scheme((1.0,)), Scheme((0.75, 1.5)), Scheme((0.5, 1.0, 2.0)))
"""These points are exact in binary. Of six, they have a third of the error of the usual 1 and 2."""
_FOR_INTEGERS = (Scheme((1.0,), gain=2), Scheme((1.0, 2.0), gain=24, deferred=4))
_MAX_BYTES = 112 << 20
"""The limit on one layer's transformed weights. The compiler holds two copies as it packs them."""
_FEW_TILES, _MANY_TILES = 12, 64
"""A band needs the former to fill a register tile, and the latter to pay for uncached weights."""
_TRANSFORMING = 10
"""What it costs to transform a point and pass it on, in multiply-adds."""
_MAX_NARROW_TILE, _MIN_WIDE_MATRIX = 4, 32 * 64
"""With fewer channels and filters, larger tiles spend on their transforms what they save."""
_MIN_PLANES = 4
"""The thinnest band of an axis whose taps stay in the products, and whose edge is redone."""

Schemes = tuple[Scheme | None, ...]
"""One for each spatial axis that is transformed."""


@ops.op
class FallbackConv(ops.Conv):
    """The direct convolution for a band that fails the guard. It is left out of the MAC count."""

    multiplies = False


def _transformed(w: ops.Constant, schemes: Schemes) -> Value:
    """The weights of the products: `[*remaining window, channels, points * filters]`."""
    *window, channels, filters = w.data.shape
    axes = [axis for axis, scheme in enumerate(schemes) if scheme]
    dtype, rows = point_type(w.infer()), matrix_of(schemes, "filters")
    rest = [1 if scheme else taps for scheme, taps in zip(schemes, window, strict=True)]

    @np.errstate(all="ignore")
    def make() -> Array:
        taps = np.moveaxis(w.data, axes, range(len(axes))).reshape(rows.shape[1], -1).astype(F64)
        points = np.empty((math.prod(rest) * channels, len(rows), filters), dtype)
        for at, row in enumerate(rows):
            points[:, at] = (row @ taps).reshape(-1, filters)
        return points.reshape(*rest, channels, -1)

    return apply(ops.Derived(TensorType(dtype, (*rest, channels, len(rows) * filters)), make))


@dataclass(frozen=True)
class _Way:
    """One choice of schemes for a layer."""

    layer: Layer
    schemes: Schemes
    weights: Value

    @cached_property
    def op(self) -> ops.Conv:
        assert isinstance(self.layer.anchor.op, ops.Conv)
        return self.layer.anchor.op

    @cached_property
    def points(self) -> int:
        return math.prod(scheme.side for scheme in self.schemes if scheme)

    @cached_property
    def spans(self) -> list[int]:
        """On each spatial axis, the pixels of the result that one block of tiles covers."""
        along = zip(self.schemes, self.op.dilations, strict=True)
        return [scheme.tile * dilation if scheme else 1 for scheme, dilation in along]

    @cached_property
    def excess(self) -> tuple[int, int]:
        """`odd` and `places`, where an integer result is `odd << places` times too large."""
        gain = math.prod(scheme.gain for scheme in self.schemes if scheme)
        places = (gain & -gain).bit_length() - 1
        return gain >> places, places

    @property
    def is_exact(self) -> bool:
        """Whether both operands fit int16 once transformed, and the scaled-up result int32."""
        conv, matrices = (
            self.layer.anchor,
            (matrix_of(self.schemes, x) for x in ("inputs", "filters")),
        )
        growths = [*(int(abs(matrix).sum(1).max()) for matrix in matrices), 1 << self.excess[1]]
        ranges = map(range_of, (*conv.args, conv))
        most = (n * max(map(abs, span)) for n, span in zip(growths, ranges, strict=True))
        return all(fits((-n, n), dtype) for n, dtype in zip(most, (I16, I16, I32), strict=True))

    def operations(self, per_term: float) -> float:
        """Those of the products, and a few for each point that is transformed."""
        conv, tile = self.layer.anchor, math.prod(scheme.tile for scheme in self.schemes if scheme)
        channels, filters = fixed_all(conv.args[1].shape[-2:])
        each = self.weights.type.max_size * per_term + _TRANSFORMING * self.points * (
            channels + filters
        )
        return conv.type.max_size / filters / tile * each

    def cuts(self, tiles: int) -> tuple[tuple[int, int], ...]:
        """Bands of about so many tiles, cut from the outermost axis in."""
        conv, spans = self.layer.anchor, [1, *self.spans]
        window = (1, *fixed_all(conv.args[1].shape[:-2]))
        blocks = [-(-upper(size) // span) for size, span in zip(conv.shape, spans, strict=False)]
        woven = math.prod(d for x, d in zip(self.schemes, self.op.dilations, strict=True) if x)
        cuts = []
        for axis, scheme in enumerate((None, *self.schemes)):
            fitting = tiles // woven // math.prod(blocks[axis + 1 :])
            least = _MIN_PLANES if window[axis] > 1 and not scheme else 1
            count = _least_overlap(blocks[axis], max(fitting, least))
            cuts.append((axis, count * spans[axis]))
            tiles //= count
        return tuple(cuts)

    def in_bands(self, tiles: int, guard: OutlierGuard | None = None) -> Value:
        root, finish = self.layer.root, partial(self._guarded, guard=guard)
        return in_bands(root, self.layer.members, self.cuts(tiles), finish, (1, *self.spans))

    def _guarded(self, band: Band, guard: OutlierGuard | None) -> Value:
        """The band by this algorithm, or directly if it is too small or fails the guard."""
        conv = self.layer.anchor
        (part,) = (part for part, whole in band.originals.items() if whole is conv)
        with origin(*conv.node.origin):
            sides = zip(self.spans, part.shape[1:-1], strict=True)
            tests = [size_value(size) >= span for span, size in sides if not at_most(span, size)]
            tests += [guard.admits(part.args[0])] if guard else []
            fast, direct = (
                partial(band.rebuilt, {conv: rewrite}) for rewrite in (self._fast, _as_fallback)
            )
            if not tests:
                return fast()
            return branch(reduce(and_, tests), lambda: [fast()], lambda: [direct()])[0]

    def _fast(self, conv: Value) -> Value:
        op, (x, _), (odd, places) = self.op, conv.args, self.excess

        def chosen(transformed: tuple[int, ...], others: tuple[int, ...]) -> tuple[int, ...]:
            along = zip(self.schemes, transformed, others, strict=True)
            return tuple(a if scheme else b for scheme, a, b in along)

        ones = (1,) * len(self.schemes)
        woven, space = chosen(op.dilations, ones), conv.shape[1:-1]
        seen = tuple(
            n if s else m for s, n, m in zip(self.schemes, space, x.shape[1:], strict=False)
        )
        products = replace(op, dilations=chosen(ones, op.dilations), groups=self.points)
        sums = apply(products, apply(WinogradInput(self.schemes, woven, seen), x), self.weights)
        result = apply(WinogradOutput(self.schemes, woven, space), sums)
        if conv.type.is_float:
            return result
        return (result * pow(odd, -1, 2**32) if odd > 1 else result) >> places


def _as_fallback(conv: Value) -> Value:
    return apply(FallbackConv(**conv.op.attributes), *conv.args)


def _least_overlap(length: int, most: int) -> int:
    """A band size of `most` down to half of it, for which the last band repeats the least."""
    counts = range(even_band(length, most), min(length, most) // 2, -1)
    return min(counts, key=lambda count: -(-length // count) * (count + 0.05 * most))


def _scheme_choices(conv: Value) -> Iterator[Schemes]:
    """For each size of tile, the last two of the axes that it suits."""
    op, window = conv.op, fixed_all(conv.args[1].shape[:-2])
    assert isinstance(op, ops.Conv)
    is_wide = math.prod(fixed_all(conv.args[1].shape[-2:])) >= _MIN_WIDE_MATRIX
    for base in _FOR_FLOATS if conv.type.is_float else _FOR_INTEGERS:
        schemes: list[Scheme | None] = []
        for taps, stride, dilation, size in zip(
            window, op.strides, op.dilations, conv.shape[1:-1], strict=True
        ):
            scheme = replace(base, taps=taps)
            suits = stride == 1 < taps and 1 < scheme.tile <= upper(size) // dilation
            suits = suits and (is_wide or scheme.tile <= _MAX_NARROW_TILE)
            suits = suits and (dilation == 1 or isinstance(size, int))
            schemes.append(scheme if suits and (conv.type.is_float or taps == 3) else None)
        last = [axis for axis, scheme in enumerate(schemes) if scheme][-2:]
        if last:
            yield tuple(scheme if axis in last else None for axis, scheme in enumerate(schemes))


def _term_cost(conv: Value, target: Target) -> float | None:
    """The time of a transformed multiply-add, relative to float; None if there is none."""
    if conv.type.is_float:
        return 1
    dots = (dot for dot in target.isa.vectors[0].integer_dots if dot.data == I16 == dot.weights)
    return next((x.cost / x.depth for x in dots if conv.args[0].shape[-1] % x.depth == 0), None)


def winograd(takes_signals: bool = True) -> Algorithm:
    """Without `takes_signals`, it leaves alone the layers that run along a single axis."""
    transformed = cache(_transformed)  # so that weights with several readers are stored once

    def winograd(layer: Layer, target: Target) -> Iterator[Alternative]:
        match conv := layer.anchor:
            case Value(ops.Conv(groups=1), (_, Value(ops.Constant() as w))) if conv.node.macs:
                per_term = _term_cost(conv, target) if conv.dtype in (F32, I32) else None
            case _:
                return
        if not takes_signals and sum(size != 1 for size in conv.shape[1:-1]) < 2:
            return
        for schemes in _scheme_choices(conv):
            way, room = _Way(layer, schemes, transformed(w, schemes)), target.machine.cache_bytes
            size = way.weights.type.max_bytes
            if per_term is None or size > _MAX_BYTES or not (conv.type.is_float or way.is_exact):
                continue
            tile_bytes = way.points * fixed(sum(conv.args[1].shape[-2:])) * 4
            # Either the weights stay in the cache beside a small band, or the band is large.
            fitting = max(room // 3 // tile_bytes, _FEW_TILES)
            counts = [fitting] * (size <= room) + [max(fitting, _MANY_TILES)] * (size > room // 2)
            for tiles in {way.cuts(count): count for count in counts}.values():
                sketch = partial(way.in_bands, tiles)
                yield Alternative(
                    partial(_built, way, tiles), way.operations(per_term), sketch, size
                )

    return winograd


def _built(way: _Way, tiles: int) -> Value:
    conv, epilogue = way.layer.anchor, way.layer.epilogue
    return way.in_bands(
        tiles, OutlierGuard(conv, epilogue, way.points) if conv.type.is_float else None
    )
