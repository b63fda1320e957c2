"""Convolution and pooling. ONNX is channels-first, and the core is channels-last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from nnkiln.frontends.onnx.arguments import Ints, Site, Sizes, one_of, ranked, widened
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.frontends.signatures import Group
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.types import I64, DType
from nnkiln.ir.values import Value, conformed
from nnkiln.nn import unpooling, windows
from nnkiln.nn.indexing import coordinates_of, flat
from nnkiln.nn.normalization import lp_norm
from nnkiln.nn.windows import Pads, Steps, channels_first, channels_last
from nnkiln.support.errors import require
from nnkiln.support.limits import MAX_RANK


@dataclass(frozen=True, kw_only=True)
class Sliding(Group):
    """The attributes of a sliding window. An operator's schema refuses those that it lacks."""

    auto_pad: str = "NOTSET"
    ceil_mode: bool = False
    dilations: Sequence[int] = ()
    group: int = 1
    kernel_shape: Sequence[int] = ()
    pads: Sequence[int] = ()
    strides: Sequence[int] = ()

    def resolved(self, rank: int) -> Sliding:
        """Check the attributes against an input of `rank`, and fill in their defaults."""
        one_of("auto_pad", self.auto_pad or "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        require(self.kernel_shape, "its attribute 'kernel_shape' is missing")
        axes, pads = len(self.kernel_shape), self.pads
        strides, dilations = self.strides or [1] * axes, self.dilations or [1] * axes
        ops.Conv(tuple(strides), tuple(dilations)).check_window(rank, tuple(self.kernel_shape))
        require(len(pads) in (0, 2 * axes), f"pads {list(pads)} do not fit {axes} spatial axes")
        pads = pads if pads and self.auto_pad != "VALID" else [0] * (2 * axes)
        return replace(self, strides=strides, dilations=dilations, pads=pads)

    def for_weight(self, w: Value, rank: int) -> Sliding:
        """`resolved`, for a convolution, whose window is that of its weight."""
        ranked(w, "the weight", 3, MAX_RANK)
        require(w.type.is_fixed, f"the weight {w.type} varies in size")
        window, given = sizes.fixed_all(w.shape[2:]), list(self.kernel_shape)
        require(given in ([], [*window]), f"kernel_shape {given} does not fit the weight {w.type}")
        return replace(self, kernel_shape=window).resolved(rank)

    @property
    def pairs(self) -> Pads:
        """`pads` as (before, after) for each axis."""
        return list(zip(self.pads, self.pads[len(self.kernel_shape) :], strict=False))

    @property
    def spans(self) -> list[int]:
        """The extent of the dilated window on each axis."""
        return [(k - 1) * d + 1 for k, d in zip(self.kernel_shape, self.dilations, strict=True)]

    def padding(self, x: Value) -> Pads:
        if not self.auto_pad.startswith("SAME"):
            return self.pairs
        lower = self.auto_pad == "SAME_LOWER"
        return windows.same_pads(
            x, self.kernel_shape, self.strides, self.dilations, odd_first=lower
        )

    def pooling(self, x: Value) -> tuple[Steps, Steps, Steps, Pads]:
        """A pool's geometry. `ceil_mode` adds a partial window, unless it starts in padding."""
        pads = list(self.padding(x))
        if self.ceil_mode and not self.auto_pad.startswith("SAME"):
            along = zip(x.shape[1:-1], self.spans, self.strides, self.pairs, strict=True)
            for axis, (n, span, stride, (before, after)) in enumerate(along):
                last = sizes.ceil_div(n + before + after - span, stride)
                last = sizes.minimum(last, (n + before - 1) // stride)
                pads[axis] = before, sizes.maximum(last * stride + span - n - before, 0)
        return self.kernel_shape, self.strides, self.dilations, pads

    def patches(self, x: Value) -> Value:
        """im2col of a padded `x`, as `[batch, *positions, *window, channels]`."""
        return unpooling.patches(x, self.kernel_shape, self.strides, self.dilations)


def convolve(x: Value, w: Value, sliding: Sliding, dtype: DType | None = None) -> Value:
    """The convolution of operands in ONNX's layouts. The result is channels-last."""
    sliding = sliding.for_weight(w, x.rank)
    x, w = channels_last(x), w.transpose((*range(2, w.rank), 1, 0))
    pads = sliding.padding(x)
    return windows.conv(x, w, sliding.strides, sliding.dilations, pads, sliding.group, dtype)


def biased(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + conformed(bias, y.shape[-1:])


@onnx_op("Conv")
def conv(x: Value, w: Value, b: Value | None = None, *, sliding: Sliding) -> Value:
    return channels_first(biased(convolve(x, w, sliding), b))


@onnx_op("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    sliding: Sliding,
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Value:
    sliding, group, auto_pad = sliding.for_weight(w, x.rank), sliding.group, sliding.auto_pad
    axes, (channels, filters, *window) = x.rank - 2, w.shape
    fits = len(output_padding) in (0, axes) and len(output_shape) in (0, axes, x.rank)
    require(fits and group > 0, f"its output_padding, output_shape or group do not fit {x.type}")
    crops = []
    for axis, (n, stride) in enumerate(zip(x.shape[2:], sliding.strides, strict=True)):
        extra = output_padding[axis] if output_padding else 0
        before, after = sliding.pairs[axis]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - axes] if output_shape else n * stride
            excess = (n - 1) * stride + sliding.spans[axis] + extra - wanted
            cut = sizes.maximum(excess, 0)
            before = cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2
            after = (excess if output_shape else cut) - before
        crops.append((before, after - extra))
    w = w.reshape((group, channels // group, filters, *window))
    w = w.transpose((*range(3, w.rank), 1, 0, 2)).reshape((*window, w.shape[1], group * filters))
    y = windows.conv_transpose(
        channels_last(x), w, sliding.strides, sliding.dilations, crops, group
    )
    return channels_first(biased(y, b))


@onnx_op("MaxPool")
def max_pool(
    x: Value, *, sliding: Sliding, storage_order: bool = False, site: Site
) -> Sequence[Value]:
    sliding = sliding.resolved(x.rank)
    geometry = sliding.pooling(channels_last(x))
    y = windows.max_pool(channels_last(x), *geometry)
    if site.outputs < 2:
        return [channels_first(y)]
    places = channels_first(unpooling.max_positions(channels_last(x), y, *geometry)).astype(I64)
    plane = tensor.positions(x, 0) * x.shape[1] + tensor.positions(x, 1)
    indices = plane * sizes.product(x.shape[2:]) + places
    if storage_order:
        order = [0, 1, *reversed(range(2, x.rank))]
        at = coordinates_of(indices, x.shape)
        indices = tensor.flat_positions(tuple(x.shape[a] for a in order), [at[a] for a in order])
    return channels_first(y), indices


@onnx_op("AveragePool", limits="not dilations, ceil_mode and count_include_pad together")
def average_pool(x: Value, *, sliding: Sliding, count_include_pad: bool = False) -> Value:
    sliding, wide = sliding.resolved(x.rank), channels_last(widened(x))
    geometry = sliding.pooling(wide)
    counted = sliding.padding(wide) if count_include_pad else None
    overhangs = counted and any(
        not sizes.at_most(a[1], b[1]) for a, b in zip(geometry[-1], counted, strict=True)
    )
    require(
        not overhangs or max(sliding.dilations) == 1,
        "for a dilated window that ceil_mode lets overhang, the standard's tests and the runtimes "
        "disagree on what count_include_pad counts",
        "give pads that hold the last window, and turn ceil_mode off",
    )
    return channels_first(windows.average_pool(wide, *geometry, counted)).astype(x.dtype)


@onnx_op("LpPool")
def lp_pool(x: Value, *, sliding: Sliding, p: int = 2) -> Value:
    sliding, wide = sliding.resolved(x.rank), channels_last(widened(x))
    y = lp_norm(wide, p, lambda terms: windows.sum_pool(terms, *sliding.pooling(wide)))
    return channels_first(y).astype(x.dtype)


def _image(x: Value) -> Value:
    """The input of a global pool, channels last."""
    for size in x.shape[2:]:
        tensor.require_at_most(1, size, f"{x.type} has nothing to pool")
    return channels_last(x)


@onnx_op("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    y = tensor.mean(_image(widened(x)), range(1, x.rank - 1), keep=True)
    return channels_first(y).astype(x.dtype)


@onnx_op("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return channels_first(tensor.reduce("max", _image(x), range(1, x.rank - 1), keep=True))


@onnx_op("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    total = partial(tensor.reduce, "add", axes=range(1, x.rank - 1), keep=True)
    return channels_first(lp_norm(_image(widened(x)), p, total)).astype(x.dtype)


@onnx_op("MaxUnpool")
def max_unpool(x: Value, indices: Value, output_shape: Sizes = (), *, sliding: Sliding) -> Value:
    sliding = sliding.resolved(x.rank)
    along = zip(x.shape[2:], sliding.strides, sliding.kernel_shape, sliding.pairs, strict=True)
    shape = output_shape or (*x.shape[:2], *((n - 1) * s + k - a - b for n, s, k, (a, b) in along))
    size = sizes.product(shape)
    positions = tensor.checked_indices(flat(indices), size, from_end=False)
    return tensor.scatter(tensor.full((size,), 0, x.dtype), positions, flat(x)).reshape(shape)


@onnx_op("Col2Im")
def col2im(x: Value, image_shape: Sizes, block_shape: Ints, *, sliding: Sliding) -> Value:
    sliding = replace(sliding, kernel_shape=block_shape).resolved(len(image_shape) + 2)
    batch, rows, blocks = ranked(x, "the input", 3).shape
    taps = sizes.product(block_shape)
    padded = [n + a + b for n, (a, b) in zip(image_shape, sliding.pairs, strict=True)]
    area, channels = sizes.product(padded), rows // taps
    places = sliding.patches(tensor.iota(area).reshape((1, *padded, 1)))
    columns = x.reshape((batch, channels, taps, blocks)).transpose((3, 2, 0, 1))
    columns = columns.reshape((blocks * taps, batch, channels))
    y = tensor.scatter(
        tensor.full((area, batch, channels), 0, x.dtype), flat(places), columns, "add"
    )
    y = tensor.move_axis(y, 1, 0).reshape((batch, *padded, channels))
    return channels_first(windows.pad_space(y, [(-a, -b) for a, b in sliding.pairs]))
