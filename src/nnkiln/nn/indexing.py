"""Positions and coordinates, and the checks that keep them within a tensor."""

from __future__ import annotations

from nnkiln.ir import ops, sizes, tensor, tracing
from nnkiln.ir.sizes import Size, at_most
from nnkiln.ir.types import I64, Shape, replaced
from nnkiln.ir.values import Value, conformed, elementwise, size_value
from nnkiln.support.errors import NnkilnError, require


def fixed_size(x: Value, axis: int) -> int:
    """The size of an axis of `x`. The model is refused if that size is dynamic."""
    size = x.shape[x.axis(axis)]
    if not isinstance(size, int):
        raise NnkilnError(
            f"axis {x.axis(axis)} of {x.type} varies, but needs a fixed size",
            "fix that size with --dim or --input-shape",
        )
    return size


def as_rows(x: Value, depth: int) -> Value:
    """`x` with its first `depth` axes merged into one."""
    return x.reshape((sizes.product(x.shape[:depth]), *x.shape[depth:]))


def flat(x: Value) -> Value:
    return as_rows(x, x.rank)


def count_steps(span: Size, step: float) -> Size:
    """The length of `arange(0, span, step)`, or a negative number if the signs differ."""
    numerator, denominator = abs(step).as_integer_ratio()
    return sizes.ceil_div((span if step > 0 else -span) * denominator, numerator)


def coordinates_of(positions: Value, shape: Shape) -> list[Value]:
    """The inverse of `tensor.flat_positions`."""
    return [
        elementwise("rem", positions / sizes.product(shape[axis + 1 :]), size)
        for axis, size in enumerate(shape)
    ]


def row_numbers(indices: Value, shape: Shape, from_end: bool, batch: int = 0) -> tuple[Value, int]:
    """Linearise the coordinates on the last axis of `indices`, for GatherND and ScatterND.

    Returns row numbers into `as_rows(x, depth)` for an `x` of `shape`, and that `depth`. The first
    `batch` axes are shared by `x` and `indices`. A coordinate out of range fails the run.
    """
    depth = batch + fixed_size(indices, -1)
    fits = 0 <= batch < indices.rank and depth <= len(shape)
    require(fits, f"the indices {indices.type} do not fit {list(shape)}")
    indices = conformed(indices, shape[:batch] + indices.shape[batch:])
    spanned, origin = shape[:depth], tensor.full(indices.shape[:-1], 0, I64)
    coordinates = [tensor.positions(origin, axis) for axis in range(batch)] + [
        tensor.checked_indices(tensor.select(indices, -1, at), size, from_end)
        for at, size in enumerate(spanned[batch:])
    ]
    rows = tensor.flat_positions(spanned, coordinates) if spanned else origin
    return tensor.broadcast_to(rows, origin.shape), depth


def one_hot(indices: Value, count: Size, on: Value, off: Value, axis: int) -> Value:
    """One-hot encode along a new `axis` of `count` classes. An index out of range gives all off."""
    indices = tensor.unsqueeze(indices.astype(I64), axis)
    classes = tensor.iota(count).reshape(replaced((1,) * indices.rank, indices.axis(axis), count))
    return tensor.where(tensor.equal(indices, classes), on, off)


def squeeze_ones(x: Value) -> Value:
    """Drop every axis of size 1. Ranks are static, so a run fails if a dynamic axis is 1."""
    for axis, size in enumerate(x.shape):
        if size != 1 and not (at_most(2, size) or at_most(size, 0)):
            tensor.check(elementwise("ne", size_value(size), 1), ops.Fault.BAD_SIZE)
            tracing.warn(
                f"it drops every axis of size 1 from {x.type}, so its rank would change "
                f"where axis {axis} is 1; a run stops with an error there",
                "export the model with the axes to squeeze named, or compile that size on its own",
                "where the size is never 1, say so with the lower bound of --dim",
            )
    return tensor.squeeze(x, *(axis for axis, size in enumerate(x.shape) if size == 1))
