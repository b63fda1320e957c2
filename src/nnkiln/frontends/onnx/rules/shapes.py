"""Data movement that depends only on positions: reshapes, transposes, slices and pads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_

from nnkiln.frontends.onnx.arguments import (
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
from nnkiln.ir.static import known_sizes
from nnkiln.ir.types import I64
from nnkiln.ir.values import Value, common_shape, constant, elementwise, lift
from nnkiln.nn import indexing, resize
from nnkiln.nn.windows import channels_first, channels_last
from nnkiln.support.errors import require


@onnx_op("Reshape")
def reshape(x: Value, shape: Sizes, *, allowzero: bool = False) -> Value:
    if not allowzero:
        shape = [x.shape[x.axis(axis)] if n == 0 else n for axis, n in enumerate(shape)]
    return x.reshape(shape)


@onnx_op("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} does not fit {x.type}")
    return x.reshape((sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])))


@onnx_op("Squeeze", limits="without axes, a run stops if a dynamic axis is 1")
def squeeze(x: Value, axes: Ints = ()) -> Value:
    return tensor.squeeze(x, *axes) if axes else indexing.squeeze_ones(x)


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
def slice_by_attributes(
    x: Value, starts: Ints, ends: Ints, axes: Ints = (), *, site: Site
) -> Value:
    return slice_axes(x, constant(starts, I64), constant(ends, I64), axes, site=site)


@onnx_op("Slice", since=10)
def slice_axes(
    x: Value, starts: Value, ends: Value, axes: Ints = (), steps: Ints = (), *, site: Site
) -> Value:
    (count,) = ranked(starts, "starts", 1).shape
    fits = isinstance(count, int) and count <= x.rank and ends.shape == (count,)
    fits &= {len(axes), len(steps)} <= {0, count} and starts.dtype.kind == ends.dtype.kind == "i"
    require(fits, f"its starts, ends, axes and steps do not fit each other and {x.type}")
    for at, axis in enumerate(axes or range(sizes.fixed(count))):
        step, size = steps[at] if steps else 1, x.shape[x.axis(axis)]
        start, end = _signed_size(starts, at), _signed_size(ends, at)
        if start is None or end is None:
            bounds = [tensor.select(vector, 0, at).astype(I64) for vector in (starts, ends)]
            x = _slice_by_data(x, axis, bounds[0], bounds[1], step, site.name)
            continue
        if step < 0 and at_most(start, -1):  # unlike Python, ONNX clamps this start to 0
            start = sizes.maximum(start + size, 0)
        x = tensor.slice_axis(x, axis, start, None if end in _OPEN_ENDS else end, step)
    return x


def _signed_size(vector: Value, at: int) -> Size | None:
    """An element as a size, if it and its sign are known."""
    found = known_sizes(vector)
    signed = found is not None and (at_most(0, found[at]) or at_most(found[at], -1))
    return found[at] if found and signed else None


def _slice_by_data(x: Value, axis: int, start: Value, end: Value, step: int, name: str) -> Value:
    require(step != 0, "a slice has step 0")
    size = x.shape[x.axis(axis)]
    is_open = reduce(or_, (tensor.equal(end, value) for value in _OPEN_ENDS))
    start, end = (tensor.where(at < 0, at + size, at) for at in (start, end))
    if step > 0:
        start = tensor.clip(start, 0, size)
        span = tensor.clip(end, 0, size) - start
    else:
        start = tensor.clip(start, 0, size - 1)
        span = start - tensor.where(is_open, -1, tensor.clip(end, -1, size - 1))
    stride = min(abs(step), sizes.upper(size) + 1)
    count = (tensor.maximum(span, 0) + (stride - 1)) / stride
    length = tensor.measure(count, name, 0, sizes.upper(sizes.ceil_div(size, stride)))
    return tensor.take(x, start + tensor.iota(length) * step, axis)


@onnx_op("Pad")
def pad(
    x: Value, pads: Sizes, value: Value | float = 0, axes: Ints = (), *, mode: str = "constant"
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
