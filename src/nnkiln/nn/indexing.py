"""Positions and coordinates, and the checks that keep them within a tensor."""

from __future__ import annotations

from functools import reduce
from operator import mul

from nnkiln.ir import ops, sizes, tensor, tracing
from nnkiln.ir.sizes import Size, at_most
from nnkiln.ir.static import known
from nnkiln.ir.symbolic import opaques_in
from nnkiln.ir.types import I64, Shape, replaced
from nnkiln.ir.values import Value, conformed, elementwise, size_value
from nnkiln.nn import lengths
from nnkiln.nn.constants import UnboundedError
from nnkiln.support.errors import NnkilnError, require
from nnkiln.support.limits import MAX_ELEMENTS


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


def count_steps(span: Value, step: Value) -> Value:
    """The length of `arange(0, span, step)`, or a negative number if the signs differ."""
    require(known(step) != 0, "its step is 0")
    tensor.check(elementwise("ne", step, 0), ops.Fault.BAD_SIZE)
    if span.type.is_float:
        return elementwise("ceil", span / step).astype(I64)
    span, step = span.astype(I64), step.astype(I64)
    distance, stride = tensor.where(step < 0, -span, span), elementwise("abs", step)
    return (tensor.maximum(distance, -2 * stride) + (stride - 1)) / stride


def sliced(x: Value, axis: int, start: Value | None, stop: Value | None, step: int) -> Value:
    """`x[start:stop:step]` on one axis, by Python's rules, where the model computes the ends."""
    first, last = (None if end is None else _signed_size(end) for end in (start, stop))
    if (first is None, last is None) == (start is None, stop is None):
        return tensor.slice_axis(x, axis, first, last, step)
    require(step != 0, "a slice has step 0")
    size = x.shape[x.axis(axis)]
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(end: Value | None, default: Size) -> Value:
        if end is None:
            return size_value(default)
        end = end.astype(I64)
        return tensor.clip(tensor.where(end < 0, end + size, end), low, high)

    begin, end = clamped(start, low if step > 0 else high), clamped(stop, high if step > 0 else low)
    stride = min(abs(step), sizes.upper(size) + 1)
    most = sizes.upper(size)
    if start is not None and stop is not None:
        # A window such as `x[p:p + 4]` may be cut short by the axis, but is never longer.
        ahead = stop.astype(I64) - start.astype(I64)
        least, widest = sizes.bounds(*lengths.formulas_in(ahead if step > 0 else -ahead))
        most = min(most, widest) if least >= 0 else most
    span = tensor.clip(end - begin if step > 0 else begin - end, 0, most)
    count = lengths.length_of((span + (stride - 1)) / stride)
    position = lengths.position_of(tensor.maximum(begin, 0), 0, sizes.upper(size))
    return tensor.narrow(x, axis, position, count, stride if step > 0 else -stride)


def _signed_size(end: Value) -> Size | None:
    """An end of a slice as a size, unless the data decides it or it may have either sign."""
    size = lengths.settled(*lengths.formulas_in(end))
    is_signed = at_most(0, size) or at_most(size, -1)
    return size if is_signed and not opaques_in(size) else None


def reshaped(x: Value, shape: Value, copies_zeros: bool = False) -> Value:
    """Reshape to the integers in `shape`. One may be -1, and a 0 may stand for the old size."""
    wanted = [lengths.settled(size) for size in lengths.formulas_in(shape)]
    if copies_zeros:
        wanted = [x.shape[x.axis(axis)] if n == 0 else n for axis, n in enumerate(wanted)]
    entries = {}
    for axis in (axis for axis, size in enumerate(wanted) if opaques_in(size)):
        entry = tensor.select(flat(shape), 0, axis).astype(I64)
        is_copy = copies_zeros and axis < x.rank
        entries[axis] = (
            tensor.where(tensor.equal(entry, 0), x.shape[axis], entry) if is_copy else entry
        )
    others = [size for axis, size in enumerate(wanted) if axis not in entries]
    if len(entries) == 1 and all(at_most(1, size) for size in others):
        # The number of elements leaves one choice for it.
        ((axis, entry),) = entries.items()
        wanted[axis] = x.type.size // sizes.product(others)
        tensor.check(
            tensor.equal(entry, wanted[axis]) | tensor.equal(entry, -1), ops.Fault.BAD_SIZE
        )
    elif entries:
        rest = reduce(mul, entries.values()) * sizes.product(others)
        most = x.type.max_size if len(entries) == 1 else MAX_ELEMENTS
        for axis, entry in entries.items():
            inferred = tensor.where(tensor.equal(entry, -1), x.type.size / -rest, entry)
            try:
                wanted[axis] = lengths.length_of(inferred, most)
            except UnboundedError:
                raise UnboundedError(shape, "the shape") from None
    return x.reshape(
        n if isinstance(n, int) else tensor.non_negative(n, f"{n} is no size") for n in wanted
    )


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
                "compile that size on its own, or rule it out with the lower bound of --dim",
            )
    return tensor.squeeze(x, *(axis for axis, size in enumerate(x.shape) if size == 1))
