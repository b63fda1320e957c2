"""Operators that interpolate an image at places that the data decides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from nnkiln.frontends.onnx.arguments import one_of, ranked, widened
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.frontends.onnx.rules.windows import Sliding, biased
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import BOOL, I32, replaced
from nnkiln.ir.values import Value, conformed, elementwise, lift
from nnkiln.nn import resize, windows
from nnkiln.nn.indexing import as_rows
from nnkiln.nn.windows import channels_first, channels_last
from nnkiln.support.errors import require
from nnkiln.support.limits import MAX_RANK


class Taps(NamedTuple):
    """Interpolation taps along one axis, each of shape `[taps, *points]`.

    With the points innermost, positions and weights are computed in whole vectors.
    """

    positions: Value
    weights: Value


def taps_around(
    coordinates: Value, radius: int = 1, kernel: Callable[[Value], Value] = resize.triangle
) -> Taps:
    coordinates = tensor.unsqueeze(coordinates, 0)
    offsets = (tensor.iota(2 * radius) + (1 - radius)).astype(coordinates.dtype)
    positions = elementwise("floor", coordinates) + resize.along(coordinates, 0, offsets)
    return Taps(positions, kernel(elementwise("abs", positions - coordinates)))


def bordered(x: Value) -> Value:
    """A channels-first image as `weighted_samples` takes it: channels last, in a frame of zeros."""
    return windows.pad_space(channels_last(x), [(1, 1)] * (x.rank - 2))


def weighted_samples(x: Value, images: Value, taps: Sequence[Taps]) -> Value:
    """The terms of interpolating a `bordered` image. A tap outside it reads the frame.

    `images` says which image each point is in. The result is `[taps, *points, channels]`.
    """
    wanted = sizes.minimum(sizes.product(along.positions.type.size for along in taps), 1)
    for size in (x.shape[0], *(size - 2 for size in x.shape[1:-1])):
        tensor.require_at_most(wanted, size, "the image is empty, and cannot be sampled")
    axes, rank = len(taps), max(along.positions.rank for along in taps) - 1
    coordinates, weights = [images.astype(I32)], []
    for axis, (along, size) in enumerate(zip(taps, x.shape[1:-1], strict=True)):
        count, *points = along.positions.shape
        shape = (*replaced((1,) * axes, axis, count), *[1] * (rank - len(points)), *points)
        is_inside = (along.positions >= 0) & (along.positions < size - 2)
        # The minimum is for a size that float32 cannot hold exactly.
        places = tensor.where(is_inside, along.positions, -1).astype(I32) + 1
        coordinates.append(tensor.minimum(places, size - 1).reshape(shape))
        weights.append(tensor.where(is_inside, along.weights, 0).reshape(shape))
    samples = tensor.take(as_rows(x, -1), tensor.flat_positions(x.shape[:-1], coordinates), 0)
    weight = tensor.unsqueeze(reduce(Value.__mul__, weights), -1).astype(x.dtype)
    return as_rows(samples if x.dtype == BOOL else samples * weight, axes)


@onnx_op("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: bool = False,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mode = mode.removeprefix("bi")
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    batch, _, *space = ranked(x, "the input", 3, MAX_RANK).shape
    ranked(grid, "the grid", x.rank)
    grid = widened(conformed(grid, (batch, *grid.shape[1:-1], len(space))))

    def inside_axis(at: Value, size: Size) -> Value:
        """Map coordinates into the axis by the padding mode: reflect, clamp, or leave for zeros."""
        if padding_mode == "reflection":
            low, span = (0.0, size - 1) if align_corners else (-0.5, size)
            period = lift(sizes.maximum(2 * span, 1), at.dtype)
            phase = elementwise("rem", elementwise("abs", at - low), period)
            at = tensor.minimum(phase, period - phase) + low
        return at if padding_mode == "zeros" else tensor.clip(at, 0, size - 1)

    taps = []
    for axis, size in enumerate(space):
        unit = tensor.select(grid, -1, len(space) - 1 - axis) + 1
        at = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        if mode == "nearest":
            nearest = tensor.unsqueeze(elementwise("rint", inside_axis(at, size)), 0)
            taps.append(Taps(nearest, tensor.full(nearest.shape, 1, at.dtype)))
        elif mode == "linear":
            taps.append(taps_around(inside_axis(at, size)))
        else:
            positions, weights = taps_around(at, 2, resize.cubic)
            taps.append(Taps(inside_axis(positions, size), weights))
    images = tensor.iota(batch).reshape((batch, *(1 for _ in space)))
    source = x if mode == "nearest" else widened(x) if x.type.is_float else x.astype(grid.dtype)
    terms = weighted_samples(bordered(source), images, taps)
    y = tensor.squeeze(terms, 0) if mode == "nearest" else tensor.reduce("add", terms, [0])
    return channels_first(y).astype(x.dtype)


@onnx_op("DeformConv")
def deform_conv(
    x: Value,
    w: Value,
    offset: Value,
    b: Value | None = None,
    mask: Value | None = None,
    *,
    sliding: Sliding,
    offset_group: int = 1,
) -> Value:
    sliding = sliding.for_weight(w, x.rank)
    window = tuple(sliding.kernel_shape)
    require(offset_group > 0, f"it has {offset_group} offset groups")
    (batch, channels, *space), axes = x.shape, len(window)
    padded = windows.pad_space(channels_last(x), sliding.pairs).shape
    counts = ops.Conv(tuple(sliding.strides), tuple(sliding.dilations)).positions(padded, window)
    points = (batch, offset_group, *window, *counts)
    offset = offset.reshape((batch, offset_group, *window, axes, *counts))
    taps = []
    for axis in range(axes):
        moved = widened(tensor.select(offset, 2 + axes, axis))
        start = tensor.positions(moved, 2 + axes + axis) * sliding.strides[axis]
        start -= sliding.pairs[axis][0]
        regular = start + tensor.positions(moved, 2 + axis) * sliding.dilations[axis]
        taps.append(taps_around(regular.astype(moved.dtype) + moved))
    planes = bordered(x.reshape((batch * offset_group, channels // offset_group, *space)))
    images = tensor.iota(batch * offset_group).reshape(points[:2] + (1,) * (2 * axes))
    seen = tensor.reduce("add", weighted_samples(planes, images, taps), [0])
    if mask is not None:
        seen *= mask.reshape((*points, 1))
    # What is left is a pointwise convolution whose channels are [channels, *window].
    seen = seen.transpose((0, *range(2 + axes, 2 + 2 * axes), 1, -1, *range(2, 2 + axes)))
    seen = seen.reshape((batch, sizes.product(counts), channels * sizes.product(window)))
    w = w.reshape((1, w.shape[0], sizes.product(w.shape[1:]))).mT
    y = windows.conv(seen, w, [1], [1], [(0, 0)], sliding.group)
    return channels_first(biased(y.reshape((batch, *counts, y.shape[-1])), b))
