"""Lists of tensors, whose length is bounded.

A list of known length is just its items, and costs nothing. Any other is stacked into one tensor.
On an axis on which its items differ, each is padded to their bound, and a vector has their lengths.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from nnkiln.analysis.ranges import expected_range
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.sizes import Size, Symbol
from nnkiln.ir.types import I64, DType, Shape, replaced
from nnkiln.ir.values import Value, conformed, size_value
from nnkiln.nn import indexing, lengths
from nnkiln.support.errors import NnkilnError, require
from nnkiln.support.limits import MAX_ELEMENTS

_MAX_LISTED = 64
"""The most parts of a split that are kept apart."""


@dataclass(frozen=True)
class Listed:
    items: tuple[Value, ...]
    dtype: DType

    @property
    def count(self) -> Size:
        return len(self.items)


@dataclass(frozen=True)
class Stacked:
    data: Value
    """`[count, *item]`"""
    ragged: dict[int, Value]
    """For each axis of an item on which they differ, their lengths."""

    @property
    def count(self) -> Size:
        return self.data.shape[0]

    @property
    def dtype(self) -> DType:
        return self.data.dtype


TensorList: TypeAlias = Listed | Stacked
Datum: TypeAlias = Value | TensorList


class Layout(NamedTuple):
    """How lists are stacked. `shape` is None while they have no items."""

    dtype: DType
    shape: Shape | None
    ragged: tuple[int, ...] = ()


def tensors(data: Sequence[Datum]) -> list[Value]:
    found = [x for x in data if isinstance(x, Value)]
    require(len(found) == len(data), "it has a list where it needs a tensor")
    return found


def of(items: Sequence[Value], dtype: DType) -> Listed:
    for x in items:
        require(x.dtype == dtype, f"a list of {dtype} cannot hold {x.type}")
    return Listed(tuple(items), dtype)


def split(x: Value, axis: int, counts: Value, keeps_axis: bool = True) -> TensorList:
    """Parts of the lengths in a vector, or else of one length and a shorter rest."""
    axis = x.axis(axis)
    size = x.shape[axis]
    longest: Size
    if counts.rank:
        (count,), counts = counts.shape, counts.astype(I64)
        if isinstance(count, int) and count <= _MAX_LISTED and counts.node.is_static:
            return of(tensor.split(x, axis, lengths.sizes_in(counts)), x.dtype)
        is_whole = tensor.equal(tensor.reduce("add", counts), size)
        tensor.check(is_whole & tensor.reduce("min", counts >= 0), ops.Fault.BAD_SIZE)
        shortest, most = (int(min(max(n, 0), sizes.upper(size))) for n in expected_range(counts))
        longest, is_even = most, shortest == most
    else:
        longest = lengths.position_of(counts, 0, MAX_ELEMENTS)
        tensor.require_at_most(1, longest, f"{x.type} has no parts of {longest}")
        count = sizes.ceil_div(size, longest)
        if isinstance(count, int) and count <= _MAX_LISTED:
            parts = [
                tensor.slice_axis(x, axis, n * longest, (n + 1) * longest) for n in range(count)
            ]
            return of(
                [part if keeps_axis else tensor.squeeze(part, axis) for part in parts], x.dtype
            )
        is_even = sizes.are_equal(count * longest, size)
        counts = tensor.minimum(size_value(size) - tensor.iota(count) * longest, longest)
        longest = sizes.minimum(longest, sizes.upper(size))
    if is_even:
        data = x.reshape((*x.shape[:axis], count, longest, *x.shape[axis + 1 :]))
    else:
        starts = tensor.cumulate("add", counts, 0) - counts
        positions = tensor.unsqueeze(starts, 1) + tensor.iota(longest)
        data = tensor.take(tensor.pad_to(x, axis, size + 1), tensor.minimum(positions, size), axis)
    data = tensor.move_axis(data, axis, 0)
    data = data if keeps_axis else tensor.squeeze(data, axis + 1)
    return Stacked(data, {} if is_even else {axis: counts})


def item(source: TensorList, position: Value) -> Value:
    """A negative position counts from the end, here and below."""
    at = _index(position, source.count, source.count - 1)
    if isinstance(source, Listed) and isinstance(at, int):
        return source.items[at]
    stack = _stacked(source, _layout(None, source))
    x = tensor.select(stack.data, 0, at)
    for axis, counts in stack.ragged.items():
        length = lengths.position_of(tensor.select(counts, 0, at), 0, sizes.upper(x.shape[axis]))
        x = tensor.narrow(x, axis, 0, length)
    return x


def inserted(source: TensorList, x: Value, position: Value | None) -> TensorList:
    at = source.count if position is None else _index(position, source.count, source.count)
    return _spliced(source, at, at, of([x], source.dtype))


def erased(source: TensorList, position: Value | None) -> TensorList:
    at = _index(size_value(-1) if position is None else position, source.count, source.count - 1)
    return _spliced(source, at, at + 1, of([], source.dtype))


def concatenated(source: TensorList, axis: int, is_new_axis: bool) -> Value:
    tensor.require_at_most(1, source.count, "the list is empty")
    if isinstance(source, Listed):
        return (tensor.stack if is_new_axis else tensor.concat)(source.items, axis)
    data, rank = source.data, source.data.rank - (not is_new_axis)
    require(-rank <= axis < rank, f"axis {axis} does not fit the list's tensors")
    axis %= rank
    for other, counts in source.ragged.items():
        if is_new_axis or other != axis:
            first = tensor.reduce("max", counts)
            tensor.check(tensor.equal(counts, first), ops.Fault.BAD_SIZE)
            length = lengths.position_of(first, 0, sizes.upper(data.shape[other + 1]))
            data = tensor.narrow(data, other + 1, 0, length)
    data = tensor.move_axis(data, 0, axis)
    if is_new_axis:
        return data
    count, longest = data.shape[axis : axis + 2]
    data = data.reshape((*data.shape[:axis], count * longest, *data.shape[axis + 2 :]))
    if axis not in source.ragged:
        return data
    is_real = tensor.iota(longest) < tensor.unsqueeze(source.ragged[axis], 1)
    return tensor.take(data, tensor.nonzero(indexing.flat(is_real), lengths.layer_name()), axis)


def _index(position: Value, count: Size, last: Size) -> Size:
    require(position.type.size == 1, f"{position.type} is not a position")
    given = position.reshape(()).astype(I64)
    at = lengths.position_of(
        tensor.where(given < 0, given + count, given), -1, sizes.upper(last) + 1
    )
    for low, high in ((0, at), (at, last)):
        message = f"its position is outside a list of {count}"
        tensor.require_at_most(low, high, message, ops.Fault.BAD_INDEX)
    return sizes.maximum(at, 0)


def _spliced(source: TensorList, start: Size, stop: Size, new: Listed) -> TensorList:
    """`source[:start] + new + source[stop:]`"""
    if isinstance(source, Listed) and isinstance(start, int) and isinstance(stop, int):
        return Listed(source.items[:start] + new.items + source.items[stop:], source.dtype)
    layout = _layout(None, source, new)

    def spliced(old: Value, middle: Value) -> Value:
        after = tensor.slice_axis(old, 0, stop, None)
        parts = (tensor.slice_axis(old, 0, None, start), middle, after)
        whole = tensor.concat([x for x in parts if x.shape[0] != 0] or [middle], 0)
        count = sizes.maximum(source.count + new.count - (stop - start), 0)
        return conformed(whole, replaced(whole.shape, 0, count))

    pairs = zip(as_tensors([source], [layout]), as_tensors([new], [layout]), strict=True)
    data, *counts = (spliced(*pair) for pair in pairs)
    return Stacked(data, dict(zip(layout.ragged, counts, strict=True)))


# A branch or a loop takes and gives plain tensors.


def joined(mark: Symbol, *data: Datum) -> Layout | None:
    """A layout that holds each of these lists, or None if they are tensors.

    A size that was made after `mark` exists only within a branch or a loop, so its axis is ragged.
    """
    found = [each for each in data if not isinstance(each, Value)]
    require(len(found) in (0, len(data)), "a value is a list on one path and a tensor on another")
    return _layout(mark, *found) if found else None


def as_tensors(data: Sequence[Datum], layouts: Sequence[Layout | None]) -> list[Value]:
    found = []
    for each, layout in zip(data, layouts, strict=True):
        if isinstance(each, Value):
            found.append(each)
        elif layout and layout.shape is not None:
            stack = _stacked(each, layout)
            found += [stack.data, *stack.ragged.values()]
    return found


def from_tensors(values: Sequence[Value], layouts: Sequence[Layout | None]) -> list[Datum]:
    """The inverse of `as_tensors`."""
    left, data = iter(values), list[Datum]()
    for layout in layouts:
        if layout is None:
            data.append(next(left))
        elif layout.shape is None:
            data.append(Listed((), layout.dtype))
        else:
            stack = next(left)
            ragged = {axis: conformed(next(left), stack.shape[:1]) for axis in layout.ragged}
            data.append(Stacked(stack, ragged))
    return data


def _layout(mark: Symbol | None, *sources: TensorList) -> Layout:
    shapes, ragged = list[Shape](), set[int]()
    for source in sources:
        require(source.dtype == sources[0].dtype, "a list changes its element type")
        if isinstance(source, Listed):
            shapes += [x.shape for x in source.items]
        else:
            shapes.append(source.data.shape[1:])
            ragged.update(source.ragged)
    if len(set(map(len, shapes))) > 1:
        raise NnkilnError(
            "a list has tensors of different ranks, and its length or a position in it varies"
        )
    shape = []
    for axis, column in enumerate(zip(*shapes, strict=True)):
        if len(set(column)) > 1 or (mark and not sizes.predates(mark, *column)):
            ragged.add(axis)
        shape.append(max(map(sizes.upper, column)) if axis in ragged else column[0])
    return Layout(sources[0].dtype, tuple(shape) if shapes else None, tuple(sorted(ragged)))


def _stacked(source: TensorList, layout: Layout) -> Stacked:
    require(layout.shape is not None, "the list is empty")
    shape = layout.shape or ()

    def padded(x: Value) -> Value:
        for axis in layout.ragged:
            x = tensor.pad_to(x, axis + 1, shape[axis])
        return x

    if isinstance(source, Stacked):
        same = {
            axis: tensor.full((source.count,), source.data.shape[axis + 1], I64)
            for axis in layout.ragged
        }
        return Stacked(padded(source.data), same | source.ragged)
    rows = [padded(tensor.unsqueeze(x, 0)) for x in source.items]
    data = tensor.concat(rows, 0) if rows else tensor.full((0, *shape), 0, layout.dtype)
    counts = {at: tensor.size_vector([x.shape[at] for x in source.items]) for at in layout.ragged}
    return Stacked(data, counts)
