"""Identities of data movement: fewer views, and indexing by constants as plain copies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import Size, at_most, fixed, fixed_all, unflatten
from nnkiln.ir.static import known
from nnkiln.ir.types import Array, replaced
from nnkiln.ir.values import Value, apply, types_of
from nnkiln.passes.rewriting import Rule, Uses


def drop_identity(value: Value, uses: Uses) -> Value | None:
    match value:
        case Value(ops.Slice(starts, _, steps), (x,)) if x.shape == value.shape:
            return x if set(starts) <= {0} and set(steps) <= {1} else None
        case Value(ops.Reshape() | ops.Broadcast() | ops.Concat(), (x,)) if x.shape == value.shape:
            return x
    return None


def merge_views(value: Value, uses: Uses) -> Value | None:
    """reshape(reshape(x)) -> reshape(x), and likewise for broadcasts, transposes and slices."""
    match value:
        case Value(ops.Reshape(), (Value(ops.Reshape(), (x,)),)):
            return value.with_args(x)
        case Value(ops.Broadcast(), (Value(ops.Broadcast(), (x,)),)):
            return value.with_args(x)
        case Value(ops.Transpose(outer), (Value(ops.Transpose(inner), (x,)),)):
            return x.transpose(inner[axis] for axis in outer)
        case Value(ops.Slice(starts, shape, steps), (Value(ops.Slice() as inner, (x,)),)):
            merged = tuple(a * b for a, b in zip(steps, inner.steps, strict=True))
            return apply(ops.Slice(inner.source_index(starts, x.type), shape, merged), x)
    return None


def merge_pads(value: Value, uses: Uses) -> Value | None:
    """pad(pad(x)) -> pad(x), if both have the same fill value."""
    match value:
        case Value(ops.Pad() as outer, (Value(ops.Pad() as inner, (x, other)) as padded, fill)):
            is_same = other is fill or (isinstance(fill.op, ops.Literal) and fill.op == other.op)
            if is_same and uses.once(padded):
                before = tuple(a + b for a, b in zip(outer.before, inner.before, strict=True))
                after = tuple(a + b for a, b in zip(outer.after, inner.after, strict=True))
                return apply(ops.Pad(before, after), x, fill)
    return None


def drop_empty_parts(value: Value, uses: Uses) -> Value | None:
    if isinstance(value.op, ops.Concat):
        parts = [part for part in value.args if 0 not in part.shape]
        if 0 < len(parts) < len(value.args):
            return value.with_args(*parts)
    return None


def slice_one_part(value: Value, uses: Uses) -> Value | None:
    """A slice that lies within one operand of a concatenation or a pad -> a slice of that."""
    match value:
        case Value(ops.Slice(starts, shape, steps) as op, (Value(ops.Assembly() as whole, parts),)):
            last = op.source_index(tuple(size - 1 for size in shape), value.args[0].type)
            for number, corner, sides in whole.pieces(*types_of(parts)):
                spans = zip(corner, sides, starts, last, strict=True)
                if parts[number].shape == sides and all(
                    at_most(low, at) and at_most(at + 1, low + size)
                    for low, size, *ends in spans
                    for at in ends
                ):
                    inside = tuple(at - low for at, low in zip(starts, corner, strict=True))
                    return apply(ops.Slice(inside, shape, steps), parts[number])
    return None


def slice_fewer_parts(value: Value, uses: Uses) -> Value | None:
    """A slice across a concatenation -> a concatenation of slices, so that less is copied."""
    match value:
        case Value(ops.Slice(starts, shape, steps), (Value(ops.Concat(axis), parts) as whole,)):
            if not (steps[axis] == 1 and whole.type.is_fixed and not value.op.symbols):
                return None
            if not (uses.once(whole) or all(map(_is_view_of_memory, parts))):
                return None
            first, count, kept = fixed(starts[axis]), fixed(shape[axis]), []
            for part in parts:
                low, high = max(first, 0), min(first + count, fixed(part.shape[axis]))
                if low < high:
                    box = replaced(starts, axis, low), replaced(shape, axis, high - low)
                    kept.append(apply(ops.Slice(*box, steps), part))
                first -= fixed(part.shape[axis])
            return tensor.concat(kept, axis)
    return None


def _is_view_of_memory(value: Value) -> bool:
    while isinstance(value.op, ops.View):
        (value,) = value.args
    return not value.args


def gather_as_slice(value: Value, uses: Uses) -> Value | None:
    """A gather at evenly spaced constants, or at 0..n-1 for a dynamic size n -> a slice."""
    match value:
        case Value(ops.Gather(axis), (x, Value(ops.Iota(count)))):
            return tensor.narrow(x, axis, 0, count)
        case Value(ops.Gather(axis), (x, indices)) if (found := known(indices)) is not None:
            flat = found.ravel().astype(np.int64)
            step = int(flat[1] - flat[0]) if flat.size > 1 else 1
            if flat.size and step and (np.diff(flat) == step).all():
                return tensor.narrow(x, axis, int(flat[0]), flat.size, step).reshape(value.shape)
    return None


def scatter_as_concat(value: Value, uses: Uses) -> Value | None:
    """Constant indices that form a box, as `x[a:b, c:d] = y` exports -> concatenated slices."""
    match value:
        case Value(ops.Scatter(None), (x, indices, updates)) if x.type.is_fixed:
            found = known(indices)
            box = None if found is None else _as_box(found.astype(np.int64), fixed(x.shape[0]))
            if box is not None:
                grid, corner, sides = box
                rest = x.shape[1:]
                result = _overwritten(
                    x.reshape((*grid, *rest)), corner, updates.reshape((*sides, *rest))
                )
                return result.reshape(x.shape)
    return None


def _as_box(indices: Array, size: int) -> tuple[list[int], tuple[int, ...], list[int]] | None:
    """A grid of `size` cells in which the indices form a box, and that box's corner and sides."""
    if not indices.size:
        return None
    strides, sides, rest = [1], list[int](), indices
    while True:
        breaks = np.flatnonzero(np.diff(rest) != strides[0])
        sides.insert(0, int(breaks[0]) + 1 if breaks.size else rest.size)
        rest = rest[:: sides[0]]
        if rest.size == 1:
            break
        stride = int(rest[1] - rest[0])
        if stride <= strides[0] or stride % strides[0] or size % stride:
            return None
        strides.insert(0, stride)
    grid = [outer // inner for outer, inner in zip([size, *strides], strides, strict=False)]
    corner = fixed_all(unflatten(int(indices[0]), grid))
    spans = tuple(slice(at, at + side) for at, side in zip(corner, sides, strict=True))
    box = np.arange(size).reshape(grid)[spans]
    return (grid, corner, sides) if np.array_equal(box.ravel(), indices) else None


def _overwritten(x: Value, corner: Sequence[Size], update: Value, axis: int = 0) -> Value:
    if axis == len(corner):
        return update
    start, count = corner[axis], update.shape[axis]
    middle = _overwritten(tensor.narrow(x, axis, start, count), corner, update, axis + 1)
    after = tensor.narrow(x, axis, start + count, x.shape[axis] - start - count)
    return tensor.concat([tensor.narrow(x, axis, 0, start), middle, after], axis)


def transpose_as_reshape(value: Value, uses: Uses) -> Value | None:
    """A transpose that moves only axes of size 1 leaves every element where it is."""
    match value:
        case Value(ops.Transpose(perm), (x,)):
            moved = [axis for axis in perm if x.shape[axis] != 1]
            return x.reshape(value.shape) if moved == sorted(moved) else None
    return None


MOVES: tuple[Rule, ...] = (
    drop_identity,
    merge_views,
    merge_pads,
    drop_empty_parts,
    slice_one_part,
    slice_fewer_parts,
    gather_as_slice,
    scatter_as_concat,
)
