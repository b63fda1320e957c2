"""Positions and coordinates, and the checks that keep them within a tensor."""

from __future__ import annotations

from nnkiln.errors import NnkilnError, require
from nnkiln.ir import sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import I64, Shape, replaced
from nnkiln.ir.values import Value, conformed, elementwise


def fixed_size(x: Value, axis: int) -> int:
    """The size of an axis that may not vary."""
    size = x.shape[x.axis(axis)]
    if not isinstance(size, int):
        raise NnkilnError(
            f"axis {x.axis(axis)} of {x.type} varies, but needs a fixed size",
            "fix that size with --dim or --input-shape",
        )
    return size


def as_rows(x: Value, depth: int) -> Value:
    """`x` with its first `depth` axes as one."""
    return x.reshape((sizes.product(x.shape[:depth]), *x.shape[depth:]))


def flat(x: Value) -> Value:
    return as_rows(x, x.rank)


def coordinates_of(positions: Value, shape: Shape) -> list[Value]:
    """The inverse of `tensor.flat_positions`."""
    return [
        elementwise("rem", positions / sizes.product(shape[axis + 1 :]), size)
        for axis, size in enumerate(shape)
    ]


def row_numbers(indices: Value, shape: Shape, from_end: bool, batch: int = 0) -> tuple[Value, int]:
    """The rows of `shape` that the coordinates on the last axis point to, and a row's depth.

    The first `batch` axes are shared, and have no coordinates. One out of range stops the run.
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
    """With a new `axis` of `count` classes. An index that is none of them leaves all off."""
    indices = tensor.unsqueeze(indices.astype(I64), axis)
    classes = tensor.iota(count).reshape(replaced((1,) * indices.rank, indices.axis(axis), count))
    return tensor.where(tensor.equal(indices, classes), on, off)
