"""Operators that pick elements out of a tensor, or put them into one."""

from __future__ import annotations

import numpy as np

from nnkiln.frontends.tflite.arithmetic import real_values, symmetric
from nnkiln.frontends.tflite.rules import (
    Operand,
    Site,
    any_form,
    either,
    plain,
    require_rank,
    require_type,
)
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.scalars import identity
from nnkiln.ir.sizes import Size, at_most
from nnkiln.ir.static import known_sizes
from nnkiln.ir.symbolic import opaques_in
from nnkiln.ir.types import BOOL, F16, F32, I8, I32, I64, U8
from nnkiln.ir.values import Value, conformed, constant, lift
from nnkiln.nn import indexing, lengths, sequences
from nnkiln.nn.indexing import as_rows, flat
from nnkiln.support.errors import require

# Slices


@any_form("SLICE")
def slice_(x: Value, begin: Value, counts: list[Size]) -> Value:
    """A count of -1 takes the rest."""
    require(len(counts) == x.rank, f"the sizes {counts} do not fit {x.type}")
    for axis, (start, count) in enumerate(zip(_entries(begin, x.rank), counts, strict=True)):
        size = x.shape[axis]
        if count == -1:
            start = lengths.position_of(lift(start, I64), 0, sizes.upper(size))
            count = tensor.non_negative(size - start, f"{start} is beyond an axis of {size}")
        if isinstance(start, Value):
            indices = tensor.checked_indices(start + tensor.iota(count), size, from_end=False)
            x = tensor.take(x, indices, axis)
        else:
            _check_within(start, count, size)
            x = tensor.narrow(x, axis, start, count)
    return x


@any_form("STRIDED_SLICE")
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: list[int],
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """NumPy's `x[...]`. Bit `n` of a mask says what entry `n` is. `offset` makes ends counts."""
    count, axis = len(strides), 0
    entries = zip(_entries(begin, count), _entries(end, count), strides, strict=True)
    for entry, (start, stop, stride) in enumerate(entries):
        bit = 1 << entry
        if ellipsis_mask & bit:
            axis = x.rank - sum(not new_axis_mask >> at & 1 for at in range(entry + 1, count))
        elif new_axis_mask & bit:
            x, axis = tensor.unsqueeze(x, axis), axis + 1
        elif shrink_axis_mask & bit:
            x = _pick(x, axis, 0 if begin_mask & bit else start)
        else:
            first = None if begin_mask & bit else lift(start, I64)
            last = None if end_mask & bit else lift(stop, I64)
            if offset and first is not None and last is not None:
                last += tensor.where(first < 0, first + x.shape[x.axis(axis)], first)
            x, axis = indexing.sliced(x, axis, first, last, stride), axis + 1
    return x


@either("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Value, update: Value, begin: Value) -> Value:
    """The start moves so that the update fits."""
    require_rank(update, x.rank)
    starts = []
    for start, size, count in zip(_entries(begin, x.rank), x.shape, update.shape, strict=True):
        tensor.require_at_most(count, size, f"{update.type} does not fit into {x.type}")
        if isinstance(start, Value) and count != size:
            starts.append(tensor.clip(start, 0, size - count))
        else:
            inside = 0 if isinstance(start, Value) else sizes.maximum(start, 0)
            starts.append(lift(sizes.minimum(inside, size - count), I64))
    return x if update.type.size == 0 else tensor.update_slice(x, update, starts)


def _entries(vector: Value, count: int) -> list[Size | Value]:
    """Each position as a size, or as an int64 scalar if the data decides it."""
    fits = vector.dtype.kind == "i" and vector.shape == (count,)
    require(fits, f"{vector.type} is not a vector of {count} positions")
    return [
        tensor.select(vector, 0, at).astype(I64) if opaques_in(size) else size
        for at, size in enumerate(map(lengths.settled, lengths.formulas_in(vector)))
    ]


def _check_within(start: Size, count: Size, size: Size) -> None:
    outside = f"{count} element(s) from {start} on do not lie within an axis of {size}"
    for low, high in ((0, start), (start + count, size)):
        tensor.require_at_most(low, high, outside, ops.Fault.BAD_INDEX)


def _pick(x: Value, axis: int, position: Size | Value) -> Value:
    size = x.shape[x.axis(axis)]
    if isinstance(position, Value):
        return tensor.take(x, tensor.checked_indices(position, size), axis)
    position += size * sizes.is_below(position, 0)
    _check_within(position, 1, size)
    return tensor.select(x, axis, position)


# Gathering


@any_form("GATHER")
def gather(table: Operand, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    x = table.value
    _require_whole_bytes(table, x.axis(axis))
    axis, batched = x.axis(axis), batch_dims + indices.rank * (batch_dims < 0)
    fits = 0 <= batched <= min(axis, indices.rank)
    require(fits, f"{x.type} and {indices.type} do not share {batch_dims} batch axes")
    indices = conformed(indices, x.shape[:batched] + indices.shape[batched:])
    if not batched:
        position = known_sizes(indices) if indices.rank == 0 and indices.dtype.kind == "i" else None
        if position and at_most(0, position[0]):
            return _pick(x, axis, position[0])
        return tensor.take(x, tensor.checked_indices(indices, x.shape[axis], False), axis)
    indices = tensor.checked_indices(indices, x.shape[axis], False)
    indices = tensor.unsqueeze(indices, *range(batched, axis))
    outer = [
        tensor.iota(n).reshape((n, *(1,) * (indices.rank - at - 1)))
        for at, n in enumerate(x.shape[:axis])
    ]
    rows = tensor.flat_positions(x.shape[: axis + 1], [*outer, indices])
    return tensor.take(as_rows(x, axis + 1), rows, 0)


@either("GATHER_ND")
def gather_nd(x: Value, indices: Value) -> Value:
    rows, depth = indexing.row_numbers(indices, x.shape, from_end=False)
    return tensor.take(as_rows(x, depth), rows, 0)


@either("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Value, table: Operand, *, site: Site) -> Value:
    """A quantised table stays quantised, and only the gathered rows are dequantised."""
    require(table.value.rank >= 2, f"{table.value.type} is not a table")
    indices = tensor.checked_indices(indices, table.value.shape[0], False)
    out = site.output
    _require_whole_bytes(table, 0)
    if table.tensor.blockwise:
        require_type(out, F32, F16)
        return tensor.take(real_values(table), indices, 0).astype(out.dtype)
    if out.dtype == table.dtype:
        return tensor.take(table.value, indices, 0)
    require_type(table, I8, U8)
    require_type(out, F32, F16)
    rows = tensor.take(symmetric(table, out).value, indices, 0).astype(F32)
    if table.scales.size == 1:
        return (rows * float(table.scale)).astype(out.dtype)
    scales, _ = table.per_element(table.value.shape)
    require(len(scales) > 1, "the table's scales are not one for each row")
    return (rows * tensor.take(constant(scales), indices, 0)).astype(out.dtype)


def _require_whole_bytes(table: Operand, axis: int) -> None:
    """LiteRT copies what it picks from a table of 2 or 4 bits by whole bytes."""
    bits = sizes.product(table.value.shape[axis + 1 :]) * (table.tensor.packed_bits or 8)
    require(bits % 8 == 0, f"LiteRT misreads rows of {bits} bits, which split a byte")


@either("REVERSE_SEQUENCE")
def reverse_sequence(x: Value, steps: Value, *, seq_dim: int, batch_dim: int) -> Value:
    return sequences.reverse(x, steps, batch_dim, seq_dim)


@plain("WHERE")
def where(condition: Value) -> Value:
    """The coordinates of the true elements."""
    require(condition.rank, "a scalar has no coordinates")
    found = tensor.nonzero(flat(condition.astype(BOOL)), "found")
    return tensor.stack(indexing.coordinates_of(found, condition.shape), -1)


@either("TOPK_V2")
def top_k(x: Value, k: Value, *, site: Site) -> list[Value]:
    size = x.shape[x.axis(-1)]
    count = lengths.length_of(k, sizes.upper(size))
    for low, high in ((0, count), (count, size)):
        tensor.require_at_most(low, high, f"{x.type} has no {count} highest elements")
    order = tensor.narrow(tensor.argsort(x, descending=True), -1, 0, count)
    return [tensor.take_along(x, order, -1), order.astype(site.operator.outputs[-1].dtype)]


# Scattering


@either("SCATTER_ND")
def scatter_nd(indices: Value, updates: Value, shape: list[Size]) -> Value:
    rows, depth = indexing.row_numbers(indices, tuple(shape), from_end=False)
    blank = as_rows(tensor.full(shape, 0, updates.dtype), depth)
    combine = "max" if updates.dtype == BOOL else "add"
    return tensor.scatter(blank, flat(rows), as_rows(updates, rows.rank), combine).reshape(shape)


@either("SPARSE_TO_DENSE")
def sparse_to_dense(indices: Value, shape: list[Size], values: Value, default: Value) -> Value:
    require_rank(indices, 0, 1, 2)
    indices = indices if indices.rank == 2 else tensor.unsqueeze(flat(indices), 1)
    rows, depth = indexing.row_numbers(indices, tuple(shape), from_end=False)
    blank = as_rows(tensor.broadcast_to(default.reshape(()), shape), depth)
    return tensor.scatter(blank, rows, tensor.broadcast_to(values, rows.shape)).reshape(shape)


_SEGMENT_FUNCTIONS = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}


@plain(*(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENT_FUNCTIONS))
def unsorted_segments(x: Value, segments: Value, count: Size, *, site: Site) -> Value:
    """Rows with a negative id are dropped. An empty min or max is a finite limit, not infinity."""
    function = _SEGMENT_FUNCTIONS[site.operator.name.rpartition("_")[2]]
    start, most = identity(function, x.dtype), float(np.finfo(F32).max)
    x, segments = as_rows(x, segments.rank), flat(segments)
    blank = tensor.full((count + 1, *x.shape[1:]), min(max(start, -most), most), x.dtype)
    rows = tensor.checked_indices(tensor.maximum(segments, -1) + 1, count + 1)
    return tensor.narrow(tensor.scatter(blank, rows, x, function), 0, 1, count)


@plain("SEGMENT_SUM")
def segment_sum(x: Value, segments: Value) -> Value:
    require_type(segments, I32, I64)
    count = lengths.length_of(tensor.maximum(tensor.reduce("max", segments), -1) + 1)
    blank = tensor.full((count, *x.shape[1:]), 0, x.dtype)
    return tensor.scatter(blank, tensor.checked_indices(segments, count, False), x, "add")


@either("ONE_HOT")
def one_hot(indices: Value, depth: Size, on: Value, off: Value, *, axis: int) -> Value:
    return indexing.one_hot(indices, depth, on.reshape(()), off.reshape(()), axis)


@either("MATRIX_DIAG")
def matrix_diag(diagonal: Value) -> Value:
    size = diagonal.shape[diagonal.axis(-1)]
    return matrix_set_diag(tensor.full((*diagonal.shape, size), 0, diagonal.dtype), diagonal)


@either("MATRIX_SET_DIAG")
def matrix_set_diag(x: Value, diagonal: Value) -> Value:
    rows, columns = tensor.positions(x, -2), tensor.positions(x, -1)
    diagonal = conformed(diagonal, (*x.shape[:-2], sizes.minimum(*x.shape[-2:])))
    spread = tensor.unsqueeze(diagonal, -1 if at_most(*x.shape[-2:]) else -2)
    return tensor.where(tensor.equal(rows, columns), spread, x)
