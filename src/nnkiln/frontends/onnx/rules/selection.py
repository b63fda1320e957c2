"""Operators that select elements by value. Most have data-dependent output sizes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.frontends.onnx.arguments import Site, one_of, ranked
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import control, sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import BOOL, F32, I64
from nnkiln.ir.values import Value, constant, elementwise
from nnkiln.nn import lengths
from nnkiln.nn.indexing import coordinates_of, flat
from nnkiln.support.errors import require


@onnx_op("TopK")
def top_k(
    x: Value,
    k: Value | int,
    *,
    axis: int = -1,
    largest: bool = True,
    sorted: bool = True,
) -> tuple[Value, Value]:
    size = x.shape[x.axis(axis)]
    count = lengths.length_of(k, sizes.upper(size)) if isinstance(k, Value) else k
    tensor.require_at_most(count, size, f"{x.type} has no {count} elements on axis {axis}")
    indices = tensor.narrow(tensor.argsort(x, axis, largest), axis, 0, count)
    return tensor.take_along(x, indices, axis), indices


@onnx_op("NonZero")
def non_zero(x: Value, *, site: Site) -> Value:
    positions = tensor.nonzero(flat(x).astype(BOOL), site.name)
    return tensor.stack(coordinates_of(positions, x.shape or (1,)))


@onnx_op("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None, site: Site) -> Value:
    x, axis = (flat(x), 0) if axis is None else (x, x.axis(axis))
    condition = tensor.slice_axis(ranked(condition, "the condition", 1), 0, 0, x.shape[axis])
    return tensor.take(x, tensor.nonzero(condition.astype(BOOL), site.name), axis)


@onnx_op("Unique")
def unique(
    x: Value, *, axis: int | None = None, sorted: bool = True, site: Site
) -> Sequence[Value]:
    x, axis = (flat(x), 0) if axis is None else (x, x.axis(axis))
    count = x.shape[axis]
    rows = tensor.move_axis(x, axis, 0)
    rows = rows.reshape((count, sizes.product(rows.shape[1:])))
    order, places = _sorted_rows(rows), tensor.iota(count)
    previous = tensor.take(order, tensor.maximum(places - 1, 0), 0)
    differs = elementwise("ne", tensor.take(rows, order, 0), tensor.take(rows, previous, 0))
    is_first = tensor.reduce("max", differs, [1]) | tensor.equal(places, 0)
    firsts = tensor.take(order, tensor.nonzero(is_first, site.name), 0)
    groups = tensor.cumulate("add", is_first.astype(I64), 0) - 1
    inverse = tensor.take(groups, tensor.argsort(order), 0)
    if not sorted:
        by_occurrence = tensor.argsort(firsts)
        firsts = tensor.take(firsts, by_occurrence, 0)
        inverse = tensor.take(tensor.argsort(by_occurrence), inverse, 0)
    ones = tensor.full((count,), 1, I64)
    counts = tensor.scatter(tensor.full(firsts.shape, 0, I64), inverse, ones, "add")
    return tensor.take(x, firsts, axis), firsts, inverse, counts


def _sorted_rows(rows: Value) -> Value:
    """The lexicographic order of a matrix's rows: a stable sort by each column, from the last."""
    count, width = rows.shape

    def step(done: Size, carried: list[Value]) -> tuple[list[Value], list[control.Part]]:
        (order,) = carried
        keys = tensor.take(tensor.select(rows, 1, width - 1 - done), order, 0)
        return [tensor.take(order, tensor.argsort(keys), 0)], []

    unsorted = tensor.iota(count)
    return unsorted if width == 0 else control.loop(width, [unsorted], step)[0][0]


@onnx_op("TfIdfVectorizer", limits="integers only")
def tf_idf(
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> Value:
    one_of("mode", mode, "TF", "IDF", "TFIDF")
    ranked(x, "the input", 1, 2)
    pools = np.split(np.asarray(pool_int64s, I64), ngram_counts)[1:]
    fits = all(len(pool) % n == 0 for n, pool in enumerate(pools, 1)) and len(ngram_indexes) > 0
    total = sum(len(pool) // n for n, pool in enumerate(pools, 1))
    fits = fits and len(ngram_indexes) == total and min(ngram_indexes) >= 0
    require(fits and len(weights) in (0, total), "its pool, counts, indexes and weights differ")
    counts = []
    for n, pool in enumerate(pools, 1):
        skips = range(1 if n == 1 else min(max_skip_count + 1, sizes.upper(x.shape[-1])))
        found = tensor.full((*x.shape[:-1], len(pool) // n), 0, F32)
        for skip in skips if min_gram_length <= n <= max_gram_length else ():
            found += _occurrences(x.astype(I64), constant(pool.reshape(-1, n)), skip + 1)
        counts.append(found)
    y = tensor.concat(counts, -1)
    y = tensor.minimum(y, 1) if mode == "IDF" else y
    y = y * constant(weights, F32) if weights and mode != "TF" else y
    zeros = tensor.full((max(ngram_indexes) + 1, *x.shape[:-1]), 0, F32)
    placed = tensor.scatter(zeros, constant(ngram_indexes, I64), tensor.move_axis(y, -1, 0), "add")
    return tensor.move_axis(placed, 0, -1)


def _occurrences(x: Value, grams: Value, distance: int) -> Value:
    """How often each row of `grams` occurs on the last axis of `x`, its items `distance` apart."""
    n = grams.shape[1]
    starts = tensor.iota(sizes.maximum(x.shape[-1] - (n - 1) * distance, 0))
    seen = tensor.take(x, tensor.unsqueeze(starts, 1, 2) + tensor.iota(n) * distance, -1)
    matches = tensor.reduce("min", tensor.equal(seen, grams), [-1])
    return tensor.reduce("add", matches.astype(F32), [-2])
