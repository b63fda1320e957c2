"""Operators that read or write at indices. An index out of range stops the run."""

from __future__ import annotations

from nnkiln.frontends.onnx.arguments import (
    choice,
    one_of,
    scalar,
)
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import tensor
from nnkiln.ir.types import F64, I64, U64, replaced
from nnkiln.ir.values import Value, conformed, elementwise
from nnkiln.nn import indexing, lengths, sequences
from nnkiln.nn.indexing import as_rows, flat
from nnkiln.support.errors import require

_COMBINE = {"none": None, "add": "add", "mul": "mul", "min": "min", "max": "max", "mean": "add"}


def _on_axis(x: Value, indices: Value, axis: int) -> Value:
    return tensor.checked_indices(indices, x.shape[x.axis(axis)])


@onnx_op("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return tensor.take(x, _on_axis(x, indices, axis), axis)


@onnx_op("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return tensor.take_along(x, _on_axis(x, indices, axis), axis)


@onnx_op("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    positions, depth = indexing.row_numbers(indices, x.shape, from_end=True, batch=batch_dims)
    return tensor.take(as_rows(x, depth), positions, 0)


def _scattered(rows: Value, positions: Value, updates: Value, reduction: str) -> Value:
    function = choice("reduction", reduction, _COMBINE)
    if reduction == "mean":
        return _scattered_mean(rows, positions, updates)
    if rows.dtype.kind == "b" and function in ("add", "mul"):
        function = "max" if function == "add" else "min"
    return tensor.scatter(rows, positions, updates, function)


def _scattered_mean(rows: Value, positions: Value, updates: Value) -> Value:
    """The old element counts as one of the terms. Integers are rounded down."""
    require(rows.dtype.kind != "b", f"{rows.type} has no mean")
    wide = {"f": F64, "i": I64, "u": U64}[rows.dtype.kind]
    sums = tensor.scatter(rows.astype(wide), positions, updates.astype(wide), "add")
    before, each = (tensor.full(x.shape[:1], 1, wide) for x in (rows, positions))
    counts = tensor.scatter(before, positions, each, "add").reshape(tensor.positions(rows, 0).shape)
    means = sums / counts
    if wide == I64:
        means -= (means * counts > sums).astype(I64)
    return means.astype(rows.dtype)


@onnx_op("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    positions, depth = indexing.row_numbers(indices, x.shape, from_end=True)
    rows = as_rows(x, depth)
    updates = as_rows(conformed(updates, positions.shape + rows.shape[1:]), positions.rank)
    return _scattered(rows, flat(positions), updates, reduction).reshape(x.shape)


@onnx_op("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    positions = tensor.along(x, _on_axis(x, indices, axis), axis)
    updates = flat(conformed(updates, indices.shape))
    return _scattered(flat(x), flat(positions), updates, reduction).reshape(x.shape)


@onnx_op("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    one_of("mode", mode, "linear", "circular")
    axis = cache.axis(axis)
    require(axis > 0, "its axis is that of the batch")
    update = conformed(update, replaced(cache.shape, axis, update.shape[update.axis(axis)]))
    leading = tensor.full(update.shape[: axis + 1], 0, I64)
    coordinates = [tensor.positions(leading, at) for at in range(axis + 1)]
    if starts is not None:
        coordinates[-1] += starts.astype(I64).reshape(coordinates[0].shape)
    if mode == "circular":
        coordinates[-1] = elementwise("rem", coordinates[-1], cache.shape[axis])
    indices = tensor.stack([leading + coordinate for coordinate in coordinates], -1)
    return scatter_nd(cache, indices, update)


@onnx_op("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count = lengths.length_of(scalar(depth).astype(I64))
    tensor.require_at_most(1, count, f"its depth is {count}")
    indices = indices.astype(I64)
    off, on = (scalar(part) for part in tensor.split(flat(values), 0, 2))
    indices = tensor.where(indices < 0, indices + count, indices)
    return indexing.one_hot(indices, count, on, off, axis)


@onnx_op("ReverseSequence")
def reverse_sequence(x: Value, steps: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require({batch_axis, time_axis} == {0, 1}, "its batch and time axes are not 0 and 1")
    return sequences.reverse(x, steps, batch_axis, time_axis)
