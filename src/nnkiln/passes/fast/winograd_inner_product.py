"""Winograd's inner product, for cores whose adders would otherwise idle beside their multipliers.

    x0 * w0 + x1 * w1 == (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1

`x0 * x1` is summed once per row, and `w0 * w1` once per column. Of every three terms, two are
paired like this and the third is not, so they take two multiply-adds and two additions.

Adding data to weights is only as accurate as the plain product if both have one magnitude. So
the weights of each term and then of each column are scaled to a root mean square of 1, and at run
time so is each row of data. A flag makes the kernel fall back to the plain product:

- for weights with many zeros, as in a bank of filters or a pruned layer, since a column would get
  the rounding error of data that it should ignore. That flag is in the parameter file, since the
  same code has to serve retrained weights;
- for a band with a row whose energy is nearly all in terms that have a zero weight. Weights that
  were once float16 have a few by chance;
- for a band with a row that cannot be scaled: one that is not finite, huge, tiny or all zeros.
"""

from __future__ import annotations

from functools import cache, lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.elements import Apply, Element, Index, Operand, reduction
from nnkiln.ir.sizes import Size, fixed, lower, product, round_up, upper
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32, F64, I32, Array, TensorType
from nnkiln.ir.values import Value, apply, constant, elementwise
from nnkiln.passes.fast.im2col import as_rows
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.tiling.tile_and_fuse import cuts_within, in_bands, run_ending_at
from nnkiln.targets import Target

_GROUP = 3
_LINE = 16
"""Floats in a cache line."""
_MIN_NORM, _MAX_NORM = 2.0**-50, 2.0**50
"""The limits of a row's norm. Not far beyond them, its squares underflow or overflow."""
_TINY, _MIN_DENSITY = 2.0**-8, 0.6
"""The share of each scaled column that has to exceed `_TINY`. Of Gaussian weights, 99.7% do."""
_ZERO = 2.0**-40
"""A scaled weight below this counts as zero."""
_MAX_IGNORED = 15 / 16
"""The share of a row's energy that may be in terms with a zero weight."""
_MIN_ROWS = 16
"""A product with fewer rows is bound by loading its weights, not by multiplying."""
_PREPARING, _PER_ROW, _FINISHING = 7, 30, 4
"""The cycles that pairing adds: for a vector of data, for a row, and for a vector of results."""
_MIN_GAIN, _MIN_CYCLES = 1.1, 20_000
"""The speed-up, and the cycles saved, that make pairing worth its five extra kernels."""


@ops.op
class PairedProduct(ops.Anchor):
    """`x[..., k] @ w[k, n]`. If `flag[0]`, three terms are `(x0 + w1) * (x1 + w0) + x2 * w2`."""

    multiplies = True

    depth: int
    """How many of the terms are not padding."""

    def infer(self, x: TensorType, w: TensorType, flag: TensorType) -> TensorType:
        return x.with_shape((*x.shape[:-1], w.shape[-1]))

    def evaluate(self, x: Array, w: Array, flag: Array) -> Any:
        own = (x[..., 0::_GROUP] * x[..., 1::_GROUP]).sum(-1, keepdims=True)
        return x @ w + own + _own_products(w) if flag[0] else x @ w

    def element(self, index: Index, x: Operand, w: Operand, flag: Operand) -> Element:
        def add(a: Element, b: Element) -> Element:
            return Apply(F32, "add", (a, b))

        def total(*pairs: tuple[Element, Element]) -> Element:
            terms: list[Element] = [Apply(F32, "mul", pair) for pair in pairs]
            return reduce(add, terms)

        def term(triple: Index) -> Element:
            places = [triple[0] * _GROUP + at for at in range(_GROUP)]
            x0, x1, x2 = (x[*index[:-1], k] for k in places)
            w0, w1, w2 = (w[k, index[-1]] for k in places)
            paired = total((add(x0, w1), add(x1, w0)), (x2, w2))
            return Apply(F32, "select", (flag[0,], paired, total((x0, w0), (x1, w1), (x2, w2))))

        return reduction("add", (w.type.shape[0] // _GROUP,), term)

    def terms(self, x: TensorType, w: TensorType, flag: TensorType) -> Size:
        return self.depth


def _own_products(w: Array) -> Any:
    return np.einsum("kn,kn->n", w[0::_GROUP], w[1::_GROUP], dtype=F64)


class Balanced(NamedTuple):
    """Weights as `terms[:, None] * matrix * columns`; the matrix has zeros up to whole triples."""

    terms: Array
    matrix: Array
    columns: Array
    has_zeros: Array
    """For each term, whether some column ignores it."""
    can_pair: bool


def balanced(w: Array, is_exact: bool = False) -> Balanced:
    """If it `is_exact`, the scales are powers of two, and give back `w` without rounding."""

    def as_scales(sizes: Array) -> Any:
        powers = np.copysign(np.exp2(np.rint(np.log2(abs(sizes)))), sizes)
        return (powers if is_exact else sizes).astype(F32)

    matrix = np.zeros((round_up(len(w), _GROUP), w.shape[1]), F32, "F" if is_exact else "C")
    with np.errstate(all="ignore"):
        terms = np.sqrt(np.einsum("kn,kn->k", w, w, dtype=F64))
        # With random signs, the products of neighbours cancel even in data that is all positive.
        terms *= np.random.RandomState(0).choice((-1, 1), len(w)) / (terms.max() or 1)
        terms = as_scales(terms)
        np.divide(w, terms[:, None], out=matrix[: len(w)], where=terms[:, None] != 0)
        columns = as_scales(np.sqrt(np.einsum("kn,kn->n", matrix, matrix, dtype=F64) / len(w)))
        np.divide(matrix, columns, out=matrix, where=columns != 0)
        is_lossy = is_exact and not np.array_equal(matrix[: len(w)] * columns * terms[:, None], w)

    sizes, is_used = np.abs(matrix[: len(w)]), columns != 0
    dense = (sizes > _TINY).sum(0)[is_used] >= _MIN_DENSITY * np.count_nonzero(terms)
    has_zeros = (sizes.min(1, where=is_used, initial=1) <= _ZERO) & (terms != 0)
    is_dense = dense.all() and has_zeros.mean() < _MAX_IGNORED / 2
    if is_dense and np.isfinite(columns).all() and not is_lossy:
        return Balanced(terms, matrix, columns, has_zeros, True)
    matrix[: len(w)], matrix[len(w) :] = w, 0
    return Balanced(np.ones_like(terms), matrix, np.ones_like(columns), has_zeros, False)


class Weights(NamedTuple):
    """A `Balanced` as values of the graph."""

    terms: Value
    matrix: Value
    columns: Value
    ignored: Value
    """`terms` where they have a zero weight, and 0 elsewhere."""
    flag: Value
    firsts: Value
    """1 for each term that is the first of a pair."""
    own: Value
    """Each column's sum of `w0 * w1`, which is subtracted after the product."""

    @staticmethod
    def of(parts: Balanced, matrix: Value) -> Weights:
        return Weights(
            constant(parts.terms),
            matrix,
            constant(parts.columns),
            constant(parts.terms * parts.has_zeros),
            constant([parts.can_pair]),
            constant(np.arange(len(parts.terms)) % _GROUP == 0, F32),
            constant(_own_products(parts.matrix), F32),
        )


def as_paired(anchor: Value, weights: Weights) -> Value:
    with origin(*anchor.node.origin):
        x = as_rows(anchor)
        depth = fixed(x.shape[-1])
        energy, ignored = (
            tensor.mean((weighted := x * gains) * weighted, [-1], keep=True)
            for gains in (weights.terms, weights.ignored)
        )
        norm = elementwise("sqrt", energy)
        # Where a row holds a NaN, its norm is NaN, and its results are NaN as they should be.
        scale = tensor.clip(norm, _MIN_NORM, _MAX_NORM)
        is_unscalable = (~tensor.equal(scale, norm) | (ignored > energy * _MAX_IGNORED)).astype(I32)
        pairs = weights.flag & tensor.equal(tensor.reduce("max", is_unscalable), 0)
        # Multiplying again is cheaper than storing the weighted data.
        scaled = x * weights.terms * (1 / scale)
        # Rows an odd number of cache lines apart are spread over all the sets of the cache.
        room = round_up(depth + _GROUP - 1 + _LINE, 2 * _LINE) - _LINE - depth
        rows = tensor.pad(scaled, [0] * x.rank, [0] * (x.rank - 1) + [room])
        firsts, seconds = (tensor.narrow(rows, -1, start, depth) for start in (0, 1))
        own = tensor.reduce("add", firsts * weights.firsts * seconds, [-1], True)
        triples = tensor.narrow(rows, -1, 0, weights.matrix.shape[0])
        sums = apply(PairedProduct(depth), triples, weights.matrix, pairs)
        row_part, column_part = (tensor.where(pairs, part, 0) for part in (own, weights.own))
        return (sums - row_part - column_part) * weights.columns * scale


def _has_one_matrix(anchor: Value) -> bool:
    match anchor:
        case Value(ops.Conv(groups=1), (_, Value(ops.Constant()))):
            return True
        case Value(ops.MatMul(), (_, Value(ops.Constant()) as w)):
            return product(w.shape[:-2]) == 1
    return False


def _pays(anchor: Value, lanes: int) -> bool:
    return anchor.dtype == F32 and _has_one_matrix(anchor) and gains_by_pairs(anchor, lanes)


def gains_by_pairs(anchor: Value, lanes: int) -> bool:
    if not anchor.node.macs:
        return False
    w, rows = anchor.args[1], upper(product(anchor.shape[:-1]))
    depth, vectors = fixed(product(w.shape[:-1])), -(-fixed(w.shape[-1]) // lanes)
    contiguous = fixed(product(w.shape[-3:-1]))
    preparing = _PREPARING * depth // contiguous * -(-contiguous // lanes) + _PER_ROW
    plain, paired = depth * vectors, (2 * -(-depth // _GROUP) + _FINISHING) * vectors + preparing
    is_large = rows >= _MIN_ROWS and rows * (plain - paired) >= _MIN_CYCLES
    return is_large and plain >= _MIN_GAIN * paired


def pair_terms(target: Target) -> Rule:
    # A matrix is packed in three blocks, one after the other.
    @lru_cache(1)
    def parts(w: ops.Constant) -> Balanced:
        return balanced(w.data.reshape(-1, w.data.shape[-1]))

    @cache
    def prepared(w: ops.Constant, has_one_row: bool) -> Weights:
        """One row is bound by memory, which is faster for one run of addresses than for three."""
        type = TensorType(F32, parts(w).matrix.shape)
        if has_one_row:
            rows = ops.Shared(type.with_shape(type.shape[::-1]), lambda: parts(w).matrix.T, panel=1)
            return Weights.of(parts(w), apply(ops.Strided((1, 0)), apply(rows)))
        return Weights.of(parts(w), apply(ops.Derived(type, lambda: parts(w).matrix)))

    def pair_terms(value: Value, uses: Uses) -> Value | None:
        anchors, epilogue = run_ending_at(value, uses, partial(_pays, lanes=target.lanes))
        if not anchors:
            return None
        is_single = isinstance(anchors[0].op, ops.MatMul) and lower(product(value.shape[:-1])) <= 1
        paired = {x: partial(as_paired, weights=prepared(x.args[1].op, is_single)) for x in anchors}
        rows = max((as_rows(x).type for x in anchors), key=lambda type: type.max_bytes)
        is_small = rows.max_bytes <= target.machine.cache_bytes * (1 if rows.is_fixed else 2)
        # Each band reads all the weights, so it is taller if they come from beyond the cache.
        is_heavy = sum(x.args[1].type.max_bytes for x in anchors) > target.machine.cache_bytes
        band_bytes = target.machine.cache_bytes // (2 if is_heavy else 4)
        cuts = [] if is_small else cuts_within(rows, band_bytes)
        return in_bands(value, [*epilogue, *anchors], cuts, lambda band: band.rebuilt(paired))

    return pair_terms
