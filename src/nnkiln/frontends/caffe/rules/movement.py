"""Layers that move elements and compute nothing."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.frontends.caffe.rules.blobs import channels
from nnkiln.ir import sizes, tensor
from nnkiln.ir.sizes import at_most
from nnkiln.ir.types import replaced
from nnkiln.ir.values import Value
from nnkiln.nn import windows
from nnkiln.support.errors import require


@caffe_layer("Split")
def split(x: Value, *, tops: int) -> list[Value]:
    return [x] * tops


@caffe_layer("Silence")
def silence(*_: Value) -> list[Value]:
    return []


@caffe_layer("Concat", "concat_param")
def concat(*parts: Value, axis: int | None = None, concat_dim: int | None = None) -> Value:
    return tensor.concat(parts, _either_axis(axis, concat_dim))


@caffe_layer("Slice", "slice_param")
def slices(
    x: Value,
    *,
    tops: int,
    axis: int | None = None,
    slice_dim: int | None = None,
    slice_point: Sequence[int] = (),
) -> list[Value]:
    axis = x.axis(_either_axis(axis, slice_dim))
    if not slice_point:
        return tensor.split(x, axis, tops)
    counts = [end - start for start, end in pairwise((0, *slice_point, x.shape[axis]))]
    fits = all(at_most(1, count) for count in counts)
    require(fits, f"slice_point {list(slice_point)} does not rise within axis {axis} of {x.type}")
    return tensor.split(x, axis, counts)


@caffe_layer("Flatten", "flatten_param")
def flatten(x: Value, *, axis: int = 1, end_axis: int = -1) -> Value:
    start, end = x.axis(axis), x.axis(end_axis) + 1
    require(start <= end, f"end_axis {end_axis} is before axis {axis}")
    return x.reshape((*x.shape[:start], sizes.product(x.shape[start:end]), *x.shape[end:]))


@caffe_layer("Reshape", "reshape_param")
def reshape(x: Value, *, shape: Sequence[int], axis: int = 0, num_axes: int = -1) -> Value:
    start = axis if axis >= 0 else x.rank + axis + 1
    end = x.rank if num_axes == -1 else start + num_axes
    require(0 <= start <= end <= x.rank, f"axis {axis} and num_axes {num_axes} exceed {x.type}")
    require(0 not in shape[x.rank - start :], f"a 0 in {list(shape)} has no axis of {x.type}")
    middle = (size or x.shape[at] for at, size in enumerate(shape, start))
    return x.reshape((*x.shape[:start], *middle, *x.shape[end:]))


@caffe_layer("Permute", "permute_param", "from the SSD fork")
def permute(x: Value, *, order: Sequence[int] = ()) -> Value:
    return x.transpose((*order, *(axis for axis in range(x.rank) if axis not in order)))


@caffe_layer("Crop", "crop_param")
def crop(x: Value, like: Value, *, axis: int = 2, offset: Sequence[int] = (0,)) -> Value:
    require(x.rank == like.rank, f"{x.type} and {like.type} differ in rank")
    axes = range(x.axis(axis), x.rank)
    require(len(offset) in (1, len(axes)), f"it has {len(offset)} offsets for {len(axes)} axes")
    for at, start in zip(axes, [*offset] * len(axes), strict=False):
        exceeds = f"{like.type} at {start} exceeds axis {at} of {x.type}"
        tensor.require_at_most(start + like.shape[at], x.shape[at], exceeds)
        x = tensor.narrow(x, at, start, like.shape[at])
    return x


@caffe_layer("Tile", "tile_param")
def tile(x: Value, *, tiles: int, axis: int = 1) -> Value:
    require(tiles > 0, f"tiles is {tiles}, but has to be positive")
    return tensor.tile(x, replaced((1,) * x.rank, x.axis(axis), tiles))


@caffe_layer("ShuffleChannel", "shuffle_channel_param", "from the ShuffleNet fork")
def shuffle_channel(x: Value, *, group: int = 1) -> Value:
    require(group and channels(x) % group == 0, f"{x.type} does not make {group} groups")
    x = windows.channels_last(x)
    groups = x.reshape((*x.shape[:-1], group, x.shape[-1] // group))
    return windows.channels_first(groups.mT.reshape(x.shape))


def _either_axis(axis: int | None, old: int | None) -> int:
    require(axis is None or old is None, "it gives its axis twice, under the old name and the new")
    return next(choice for choice in (axis, old, 1) if choice is not None)
