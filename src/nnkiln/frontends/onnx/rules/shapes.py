"""Data movement that depends only on positions: reshapes, transposes, slices and pads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_

from nnkiln.frontends.onnx import forks
from nnkiln.frontends.onnx.arguments import (
    Amounts,
    Ints,
    Scalar,
    Site,
    Sizes,
    choice,
    one_of,
    ranked,
    scalar,
)
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import sizes, tensor
from nnkiln.ir.sizes import Size, at_most
from nnkiln.ir.types import I64
from nnkiln.ir.values import Value, common_shape, constant, elementwise, lift, size_value
from nnkiln.nn import indexing, resize
from nnkiln.nn.windows import channels_first, channels_last
from nnkiln.support.errors import require


@onnx_op("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: bool = False) -> Value:
    return indexing.reshaped(x, shape, copies_zeros=not allowzero)


@onnx_op("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} does not fit {x.type}")
    return x.reshape((sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])))


@onnx_op("Squeeze")
def squeeze(x: Value, axes: Ints = ()) -> Value:
    def is_one(axis: int) -> bool:
        condition = tensor.equal(size_value(x.shape[axis]), 1)
        if (answer := forks.assumed(condition)) is None:
            raise forks.Fork(condition, (f"axis {axis} is 1", f"axis {axis} is not 1"))
        return answer

    return tensor.squeeze(x, *(axes or filter(is_one, range(x.rank))))


@onnx_op("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    return tensor.unsqueeze(x, *axes)


@onnx_op("Transpose")
def transpose(x: Value, *, perm: Sequence[int] = ()) -> Value:
    return x.transpose(perm or reversed(range(x.rank)))


@onnx_op("Expand")
def expand(x: Value, shape: Sizes) -> Value:
    return tensor.broadcast_to(x, common_shape(x.shape, tuple(shape)))


@onnx_op("Tile")
def tile(x: Value, repeats: Sizes) -> Value:
    return tensor.tile(x, repeats)


@onnx_op("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return tensor.concat([x for x in parts if x.shape[x.axis(axis)] != 0] or parts, axis)


@onnx_op("Split")
def split_axis(
    x: Value, split: Sizes = (), *, axis: int = 0, num_outputs: int = 0, site: Site
) -> Sequence[Value]:
    if split or not num_outputs:
        return tensor.split(x, axis, split or site.outputs)
    require(0 < num_outputs == site.outputs, f"num_outputs is {num_outputs}, not {site.outputs}")
    size = x.shape[x.axis(axis)]
    most = sizes.ceil_div(size, num_outputs)
    message = f"axis {axis} of {x.type} runs out before the last of {num_outputs} parts"
    tensor.require_at_most((num_outputs - 1) * most, size, message)
    return [tensor.slice_axis(x, axis, at * most, (at + 1) * most) for at in range(num_outputs)]


_OPEN_ENDS = (2**31 - 1, 2**63 - 1)
"""onnxruntime treats these ends as omitted, even with a negative step (the standard does not)."""


@onnx_op("Slice")
def slice_by_attributes(x: Value, starts: Ints, ends: Ints, axes: Ints = ()) -> Value:
    return slice_axes(x, constant(starts, I64), constant(ends, I64), axes)


@onnx_op("Slice", since=10)
def slice_axes(x: Value, starts: Value, ends: Value, axes: Ints = (), steps: Ints = ()) -> Value:
    (count,) = ranked(starts, "starts", 1).shape
    fits = isinstance(count, int) and count <= x.rank and ends.shape == (count,)
    fits &= {len(axes), len(steps)} <= {0, count} and starts.dtype.kind == ends.dtype.kind == "i"
    require(fits, f"its starts, ends, axes and steps do not fit each other and {x.type}")
    for at, axis in enumerate(axes or range(sizes.fixed(count))):
        step, size = steps[at] if steps else 1, x.shape[x.axis(axis)]
        start, end = (tensor.select(vector, 0, at).astype(I64) for vector in (starts, ends))
        if step < 0:  # unlike Python, ONNX clamps the start to the first element
            start = tensor.maximum(start, -sizes.maximum(size, 1))
            is_open = reduce(or_, (tensor.equal(end, value) for value in _OPEN_ENDS))
            end = tensor.where(is_open, -size - 1, end)
        x = indexing.sliced(x, axis, start, end, step)
    return x


@onnx_op("Pad")
def pad(
    x: Value, pads: Amounts, value: Value | float = 0, axes: Ints = (), *, mode: str = "constant"
) -> Value:
    one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    axes = [x.axis(axis) for axis in axes or range(x.rank)]
    require(len(pads) == 2 * len(axes), f"{len(pads)} pads do not fit {len(axes)} axes of {x.type}")
    before: list[Size] = [0] * x.rank
    after = before.copy()
    for at, axis in enumerate(axes):
        before[axis], after[axis] = pads[at], pads[at + len(axes)]
    if mode == "constant":
        fill = value if not isinstance(value, Value) else scalar(value) if value.type.size else 0
        return tensor.pad(x, before, after, fill)
    x = tensor.pad(x, [sizes.minimum(n, 0) for n in before], [sizes.minimum(n, 0) for n in after])
    for axis in axes:
        x = _extended(x, axis, sizes.maximum(before[axis], 0), sizes.maximum(after[axis], 0), mode)
    return x


def _extended(x: Value, axis: int, before: Size, after: Size, mode: str) -> Value:
    """Pad one axis with its own elements, in the mode "edge", "reflect" or "wrap"."""
    if before == after == 0:
        return x
    size = x.shape[axis]
    tensor.require_at_most(
        1, size, f"axis {axis} of {x.type} is empty, and has nothing to pad with"
    )
    if mode == "edge" or size == 1:
        ends = ((0, before), (size - 1, after))
        head, tail = (resize.repeat(tensor.narrow(x, axis, at, 1), axis, n) for at, n in ends)
        return concat(head, x, tail, axis=axis)
    if all(at_most(amount, size - 1) for amount in (before, after)):
        step, first, second = (1, size - before, 0) if mode == "wrap" else (-1, before, size - 2)
        head = tensor.narrow(x, axis, first, before, step)
        return concat(head, x, tensor.narrow(x, axis, second, after, step), axis=axis)
    period = lift(size if mode == "wrap" else sizes.maximum(2 * size - 2, 1), I64)
    offsets = tensor.iota(before + size + after) - before
    phases = elementwise("rem", elementwise("rem", offsets, period) + period, period)
    return tensor.take(x, tensor.where(phases < size, phases, period - phases), axis)


@onnx_op("Trilu")
def trilu(x: Value, k: Scalar | int = 0, *, upper: bool = True) -> Value:
    diagonal = tensor.positions(x, -1) - tensor.positions(x, -2)
    return tensor.where(diagonal >= k if upper else diagonal <= k, x, 0)


def _in_blocks(move: Callable[..., Value], x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    channels_outer = choice("mode", mode, {"DCR": False, "CRD": True})
    return channels_first(move(channels_last(x), [blocksize] * 2, channels_outer))


onnx_op("DepthToSpace")(partial(_in_blocks, resize.depth_to_space))
onnx_op("SpaceToDepth")(partial(_in_blocks, resize.space_to_depth))
