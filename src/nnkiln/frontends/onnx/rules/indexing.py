"""Operators that read or write at indices. An index out of range stops the run."""

from __future__ import annotations

from nnkiln.errors import require
from nnkiln.frontends.onnx.arguments import (
    ANY_RANK,
    choice,
    one_of,
    ranked,
    scalar,
    sizes_in,
)
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.types import F64, I64, U64, replaced
from nnkiln.ir.values import Value, conformed, elementwise

_COMBINE = {"none": None, "add": "add", "mul": "mul", "min": "min", "max": "max", "mean": "add"}


def flat(x: Value) -> Value:
    return x.reshape((x.type.size,))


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
    return tensor.take(*_as_rows(x, indices, batch_dims), 0)


def _as_rows(x: Value, indices: Value, batch: int) -> tuple[Value, Value]:
    """`x` with the axes that tuples of `indices` span made one, and their positions on it."""
    depth = ranked(indices, "indices", 1, ANY_RANK).shape[-1]
    fits = isinstance(depth, int) and 0 <= batch < indices.rank and batch + depth <= x.rank
    require(fits, f"indices {indices.type} do not fit {x.type}")
    indices = conformed(indices, x.shape[:batch] + indices.shape[batch:])
    spanned = x.shape[: batch + sizes.fixed(depth)]
    origin = tensor.full(indices.shape[:-1], 0, I64)
    coordinates = [tensor.positions(origin, axis) for axis in range(batch)] + [
        tensor.checked_indices(tensor.select(indices, -1, at), size)
        for at, size in enumerate(spanned[batch:])
    ]
    rows = x.reshape((sizes.product(spanned), *x.shape[len(spanned) :]))
    return rows, origin + tensor.flat_positions(spanned, coordinates) if spanned else origin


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
    rows, positions = _as_rows(x, indices, 0)
    updates = conformed(updates, positions.shape + rows.shape[1:])
    updates = updates.reshape((positions.type.size, *rows.shape[1:]))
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
    (count,) = sizes_in(scalar(depth).astype(I64))
    indices = tensor.unsqueeze(indices.astype(I64), axis)
    classes = tensor.iota(count).reshape(replaced((1,) * indices.rank, indices.axis(axis), count))
    off, on = (scalar(part) for part in tensor.split(flat(values), 0, 2))
    hot = tensor.equal(tensor.where(indices < 0, indices + count, indices), classes)
    return tensor.where(hot, on, off)


@onnx_op("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require({batch_axis, time_axis} == {0, 1}, "its batch and time axes are not 0 and 1")
    times = tensor.positions(x, time_axis)
    lengths = lengths.astype(I64).reshape(tensor.positions(x, batch_axis).shape)
    tensor.check((lengths >= 0) & (lengths <= x.shape[time_axis]), ops.Fault.BAD_INDEX)
    sources = tensor.where(times < lengths, lengths - 1 - times, times)
    return tensor.take_along(x, tensor.broadcast_to(sources, x.shape), time_axis)
