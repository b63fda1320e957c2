"""Convolution and pooling. ONNX is channels-first, and the core is channels-last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from nnkiln.frontends.onnx.arguments import Ints, Site, Sizes, one_of, ranked, widened
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import DType, limits
from nnkiln.ir.values import Value, conformed, elementwise
from nnkiln.nn import windows
from nnkiln.nn.indexing import coordinates_of, flat
from nnkiln.nn.normalization import lp_norm
from nnkiln.nn.windows import Pads, channels_first, channels_last
from nnkiln.support.errors import require
from nnkiln.support.limits import MAX_RANK


@dataclass(frozen=True)
class Sliding:
    """The attributes that say how a window slides, with their defaults filled in."""

    window: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Pads
    auto_pad: str

    @classmethod
    def of(
        cls,
        rank: int,
        window: Sequence[int],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
    ) -> Sliding:
        one_of("auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        axes = len(window)
        strides, dilations = strides or [1] * axes, dilations or [1] * axes
        ops.Conv(tuple(strides), tuple(dilations)).check_window(rank, tuple(window))
        require(len(pads) in (0, 2 * axes), f"pads {list(pads)} do not fit {axes} spatial axes")
        pads = pads if pads and auto_pad != "VALID" else [0] * (2 * axes)
        return cls(window, strides, dilations, list(zip(pads, pads[axes:], strict=False)), auto_pad)

    @property
    def spans(self) -> list[int]:
        """The extent of the dilated window on each axis."""
        return [(k - 1) * d + 1 for k, d in zip(self.window, self.dilations, strict=True)]

    def padding(self, x: Value) -> Pads:
        if not self.auto_pad.startswith("SAME"):
            return self.pads
        lower = self.auto_pad == "SAME_LOWER"
        return windows.same_pads(x, self.window, self.strides, self.dilations, odd_first=lower)

    def pool_padding(self, x: Value, ceil_mode: bool) -> Pads:
        """A pool's pads. `ceil_mode` adds a last, partial window, unless it starts in padding."""
        if not ceil_mode or self.auto_pad.startswith("SAME"):
            return self.padding(x)
        pads = []
        along = zip(x.shape[1:-1], self.spans, self.strides, self.pads, strict=True)
        for n, span, stride, (before, after) in along:
            last = sizes.ceil_div(n + before + after - span, stride)
            last = sizes.minimum(last, (n + before - 1) // stride)
            pads.append((before, sizes.maximum(last * stride + span - n - before, 0)))
        return pads

    def patches(self, x: Value) -> Value:
        """im2col of a padded `x`, as `[batch, *positions, *window, channels]`."""
        conv = ops.Conv(tuple(self.strides), tuple(self.dilations))
        x = windows.fitting(conv, x, self.window)
        counts, axes = conv.positions(x.shape, tuple(self.window)), len(self.window)
        for axis in reversed(range(axes)):
            starts = tensor.unsqueeze(tensor.iota(counts[axis]), 1) * self.strides[axis]
            taps = tensor.iota(self.window[axis]) * self.dilations[axis]
            x = tensor.take(x, starts + taps, axis + 1)
        return x.transpose((0, *range(1, 2 * axes, 2), *range(2, 2 * axes + 1, 2), -1))


def window_of(w: Value, kernel_shape: Sequence[int]) -> tuple[int, ...]:
    require(
        ranked(w, "the weight", 3, MAX_RANK).type.is_fixed, f"the weight {w.type} varies in size"
    )
    window = sizes.fixed_all(w.shape[2:])
    fits = tuple(kernel_shape) in ((), window)
    require(fits, f"kernel_shape {list(kernel_shape)} does not fit the weight {w.type}")
    return window


def convolve(x: Value, w: Value, sliding: Sliding, group: int, dtype: DType | None = None) -> Value:
    """The convolution of operands in ONNX's layouts. The result is channels-last."""
    x, w = channels_last(x), w.transpose((*range(2, w.rank), 1, 0))
    return windows.conv(x, w, sliding.strides, sliding.dilations, sliding.padding(x), group, dtype)


def biased(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + conformed(bias, y.shape[-1:])


@onnx_op("Conv")
def conv(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sliding = Sliding.of(x.rank, window_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    return channels_first(biased(convolve(x, w, sliding, group), b))


@onnx_op("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sliding = Sliding.of(x.rank, window_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    axes, (channels, filters, *window) = x.rank - 2, w.shape
    fits = len(output_padding) in (0, axes) and len(output_shape) in (0, axes, x.rank)
    require(fits and group > 0, f"its output_padding, output_shape or group do not fit {x.type}")
    crops = []
    for axis, (n, stride) in enumerate(zip(x.shape[2:], sliding.strides, strict=True)):
        extra = output_padding[axis] if output_padding else 0
        before, after = sliding.pads[axis]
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
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: bool = False,
    strides: Ints = (),
    site: Site,
) -> Sequence[Value]:
    sliding = Sliding.of(x.rank, kernel_shape, strides, dilations, pads, auto_pad)
    padding = sliding.pool_padding(channels_last(x), ceil_mode)
    y = windows.max_pool(
        channels_last(x), kernel_shape, sliding.strides, sliding.dilations, padding
    )
    if site.outputs < 2:
        return [channels_first(y)]

    def patches(of: Value, fill: float | Size) -> Value:
        return sliding.patches(windows.pad_space(channels_last(of), padding, fill))

    size, window_axes = x.type.size, range(x.rank - 1, 2 * x.rank - 3)
    seen = patches(x, limits(x.dtype)[0])
    wins = tensor.equal(seen, tensor.unsqueeze(y, *window_axes)) | elementwise("ne", seen, seen)
    places = tensor.where(wins, patches(tensor.iota(size).reshape(x.shape), size), size)
    indices = tensor.reduce("min", places, window_axes)
    if storage_order:
        order = [0, 1, *reversed(range(2, x.rank))]
        at = coordinates_of(indices, x.shape)
        indices = tensor.flat_positions(tuple(x.shape[a] for a in order), [at[a] for a in order])
    return channels_first(y), channels_first(indices)


@onnx_op("AveragePool", limits="not dilations, ceil_mode and count_include_pad together")
def average_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sliding = Sliding.of(x.rank, kernel_shape, strides, dilations, pads, auto_pad)
    wide = channels_last(widened(x))
    padding = sliding.pool_padding(wide, ceil_mode)
    counted = sliding.padding(wide) if count_include_pad else None
    overhangs = counted and any(
        not sizes.at_most(a[1], b[1]) for a, b in zip(padding, counted, strict=True)
    )
    require(
        not overhangs or max(sliding.dilations) == 1,
        "for a dilated window that ceil_mode lets overhang, the standard's tests and the runtimes "
        "disagree on what count_include_pad counts",
        "give pads that hold the last window, and turn ceil_mode off",
    )
    y = windows.average_pool(
        wide, kernel_shape, sliding.strides, sliding.dilations, padding, counted
    )
    return channels_first(y).astype(x.dtype)


@onnx_op("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sliding = Sliding.of(x.rank, kernel_shape, strides, dilations, pads, auto_pad)
    wide = channels_last(widened(x))
    padding = sliding.pool_padding(wide, ceil_mode)

    def total(terms: Value) -> Value:
        return windows.sum_pool(terms, kernel_shape, sliding.strides, sliding.dilations, padding)

    return channels_first(lp_norm(wide, p, total)).astype(x.dtype)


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
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Sizes = (),
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sliding = Sliding.of(x.rank, kernel_shape, strides, pads=pads)
    along = zip(x.shape[2:], sliding.strides, kernel_shape, sliding.pads, strict=True)
    shape = output_shape or (*x.shape[:2], *((n - 1) * s + k - a - b for n, s, k, (a, b) in along))
    size = sizes.product(shape)
    positions = tensor.checked_indices(flat(indices), size, from_end=False)
    return tensor.scatter(tensor.full((size,), 0, x.dtype), positions, flat(x)).reshape(shape)


@onnx_op("Col2Im")
def col2im(
    x: Value,
    image_shape: Sizes,
    block_shape: Ints,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sliding = Sliding.of(len(image_shape) + 2, block_shape, strides, dilations, pads)
    batch, rows, blocks = ranked(x, "the input", 3).shape
    taps = sizes.product(block_shape)
    padded = [n + a + b for n, (a, b) in zip(image_shape, sliding.pads, strict=True)]
    area, channels = sizes.product(padded), rows // taps
    places = sliding.patches(tensor.iota(area).reshape((1, *padded, 1)))
    columns = x.reshape((batch, channels, taps, blocks)).transpose((3, 2, 0, 1))
    columns = columns.reshape((blocks * taps, batch, channels))
    y = tensor.scatter(
        tensor.full((area, batch, channels), 0, x.dtype), flat(places), columns, "add"
    )
    y = tensor.move_axis(y, 1, 0).reshape((batch, *padded, channels))
    return channels_first(windows.pad_space(y, [(-a, -b) for a, b in sliding.pads]))
