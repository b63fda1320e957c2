"""Layers that slide a window over `x[batch, channels, *space]`, or resample it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import le

import numpy as np

from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.frontends.caffe.rules.blobs import flattened
from nnkiln.frontends.caffe.rules.learned import Linear
from nnkiln.ir import sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F32, I32
from nnkiln.ir.values import Value, conformed, lift
from nnkiln.nn import normalization, resize, unpooling, windows
from nnkiln.nn.indexing import fixed_size
from nnkiln.support.errors import NnkilnError, require

_LOWEST = float(np.finfo(F32).min)
_END_BEFORE = "use a prototxt that ends before this layer, and do the rest in your own code"


def convolution(
    kind: str,
    x: Value,
    *more: Value,
    linear: Linear,
    group: int = 1,
    axis: int = 1,
    kernel_size: Sequence[int] = (),
    kernel_h: int | None = None,
    kernel_w: int | None = None,
    stride: Sequence[int] = (),
    stride_h: int | None = None,
    stride_w: int | None = None,
    pad: Sequence[int] = (),
    pad_h: int | None = None,
    pad_w: int | None = None,
    dilation: Sequence[int] = (),
) -> list[Value]:
    """Each bottom gives one top, with the same weights."""
    axis, num_output = x.axis(axis), linear.num_output
    batch, depth, rank = x.shape[:axis], fixed_size(x, axis), x.rank - axis - 1
    window = _per_axis("kernel", rank, kernel_size, kernel_h, kernel_w)
    strides = _per_axis("stride", rank, stride, stride_h, stride_w, default=1)
    dilations = _per_axis("dilation", rank, dilation, default=1)
    pads = [(amount, amount) for amount in _per_axis("pad", rank, pad, pad_h, pad_w, default=0)]
    group = depth if kind == "depthwise" else group
    fits = group and depth % group == 0 and num_output % group == 0
    require(fits, f"{depth} channels and {num_output} outputs do not make {group} groups")

    if kind == "transposed":
        w = linear.take(depth, num_output // group, *window)
        w = tensor.move_axis(w.reshape((group, depth // group, *w.shape[1:])), 1, 2)
        w = w.reshape((num_output, depth // group, *window))
    else:
        w = linear.take(num_output, depth // group, *window)
    w = w.transpose((*range(2, w.rank), 1, 0))
    bias = linear.take_bias(num_output)
    slide = windows.conv_transpose if kind == "transposed" else windows.conv

    def convolved(bottom: Value) -> Value:
        images = conformed(bottom, x.shape).reshape((sizes.product(batch), *x.shape[axis:]))
        y = slide(windows.channels_last(images), w, strides, dilations, pads, group)
        y = _not_empty(windows.channels_first(normalization.affine(y, bias=bias)), x)
        return y.reshape((*batch, *y.shape[1:]))

    return [convolved(bottom) for bottom in (x, *more)]


for _type, _kind, _note in (
    ("Convolution", "plain", "any number of spatial axes"),
    ("Deconvolution", "transposed", "any number of spatial axes"),
    ("ConvolutionDepthwise", "depthwise", "from a fork"),
    ("DepthwiseConvolution", "plain", "from a fork"),
):
    caffe_layer(_type, "convolution_param", _note)(partial(convolution, _kind))


@caffe_layer("Pooling", "pooling_param", "MAX and AVE")
def pooling(
    x: Value,
    *,
    tops: int,
    pool: str = "MAX",
    global_pooling: bool = False,
    kernel_size: Sequence[int] = (),
    kernel_h: int | None = None,
    kernel_w: int | None = None,
    stride: Sequence[int] = (),
    stride_h: int | None = None,
    stride_w: int | None = None,
    pad: Sequence[int] = (),
    pad_h: int | None = None,
    pad_w: int | None = None,
    round_mode: str = "CEIL",
    ceil_mode: bool = True,
    round_or_ceil_mode: bool | None = None,
) -> list[Value]:
    """A second top is the mask: the position of each maximum in its own plane of `x`."""
    require(tops < 2 or pool == "MAX", f"{pool} pooling has no mask for a second top")
    require(pool != "STOCHASTIC", "STOCHASTIC pooling is not supported", _END_BEFORE)
    require(x.rank > 2, f"{x.type} has no spatial axes")
    rank = x.rank - 2
    strides = _per_axis("stride", rank, stride, stride_h, stride_w, default=1)
    before = _per_axis("pad", rank, pad, pad_h, pad_w, default=0)
    if global_pooling:
        has_window = kernel_size or kernel_h or kernel_w or any(before) or max(strides) > 1
        require(not has_window, "global pooling takes no kernel, pad or stride")
        combine = tensor.mean if pool == "AVE" else partial(tensor.reduce, "max")
        y = combine(x, range(2, x.rank), True)
        if tops < 2:
            return [y]
        return [y, _mask(tensor.argreduce("max", flattened(x, 2), 2).reshape(y.shape), y)]

    window = _per_axis("kernel", rank, kernel_size, kernel_h, kernel_w)
    fits = all(amount < size for amount, size in zip(before, window, strict=True))
    require(fits, f"its pad {before} has to be less than its kernel {window}")
    ceiling = _ceiling_pads(x.shape[2:], window, strides, before)
    require(
        round_or_ceil_mode is None or all(map(le, ceiling, before)),
        "the caffemodel sets a field that is round_mode in Caffe, and its opposite in some forks",
        "give the model's prototxt with --prototxt",
    )
    after = ceiling if ceil_mode and round_mode == "CEIL" else before
    pads = list(zip(before, after, strict=True))
    images, ones = windows.channels_last(x), [1] * rank
    if pool == "AVE":
        counted = [(first, min(first, last)) for first, last in pads]
        y = windows.average_pool(images, window, strides, ones, pads, counted)
        results = [y]
    else:
        y = windows.max_pool(images, window, strides, ones, pads)
        has_empty_window = any(map(le, window, after))
        results = [tensor.maximum(y, _LOWEST) if has_empty_window else y]
        if tops > 1:
            results.append(
                _mask(unpooling.max_positions(images, y, window, strides, ones, pads), y)
            )
    return [_not_empty(windows.channels_first(y), x) for y in results]


def _mask(positions: Value, maxima: Value) -> Value:
    """Caffe's search starts from the lowest finite number, and gives -1 if nothing exceeds that."""
    return tensor.where(maxima <= _LOWEST, -1, positions.astype(F32))


@caffe_layer("Interp", "interp_param", "from the DeepLab fork; needs the prototxt")
def interp(
    x: Value,
    like: Value | None = None,
    *,
    height: int | None = None,
    width: int | None = None,
    zoom_factor: int | None = None,
    shrink_factor: int | None = None,
    pad_beg: int = 0,
    pad_end: int = 0,
) -> Value:
    """Bilinear, with the corners aligned."""
    require(x.rank == 4, f"{x.type} is not a batch of images")
    require(pad_beg <= 0 and pad_end <= 0, "its pads can only crop, so none may be positive")
    x = tensor.pad(x, (0, 0, pad_beg, pad_beg), (0, 0, pad_end, pad_end))
    factors = [factor for factor in (zoom_factor, shrink_factor) if factor is not None]
    require(min(factors, default=1) > 0, f"its factors {factors} have to be positive")
    choices = {
        "factors": [(n - 1) // (shrink_factor or 1) * (zoom_factor or 1) + 1 for n in x.shape[2:]]
        if factors
        else None,
        "height and width": [height, width] if height and width else None,
        "a second bottom": like.shape[2:] if like is not None and like.rank == 4 else None,
    }
    given = [space for space in choices.values() if space]
    require(len(given) == 1, f"it needs its size from just one of: {'; '.join(choices)}")
    result = x.type.with_shape((*x.shape[:2], *given[0]))
    y = windows.channels_last(x)
    for axis, count in enumerate(result.shape[2:], 1):
        step = lift(y.shape[axis] - 1, F32) / lift(sizes.maximum(count - 1, 1), F32)
        y = resize.linear(y, axis, tensor.iota(count).astype(F32) * step)
    return windows.channels_first(y)


@caffe_layer(
    "Upsample",
    "upsample_param",
    "nearest, from the YOLO forks, or by a pool's mask, from SegNet; needs the prototxt",
)
def upsample(
    x: Value,
    mask: Value | None = None,
    *,
    scale: float | None = None,
    scale_h: int | None = None,
    scale_w: int | None = None,
    pad_out_h: bool = False,
    pad_out_w: bool = False,
    upsample_h: int | None = None,
    upsample_w: int | None = None,
) -> Value:
    """With a mask, the size is given outright or else by factors; `pad_out` takes 1 off those."""
    require(x.rank == 4, f"{x.type} is not a batch of images")
    is_whole = scale is None or (scale >= 1 and scale.is_integer())
    require(is_whole, f"its scale {scale} is not a positive whole number")
    whole = [] if scale is None else [int(scale)]
    if mask is None:
        others = scale_h, scale_w, pad_out_h, pad_out_w, upsample_h, upsample_w
        require(
            whole and not any(others), "without a mask, it needs 'scale' and takes nothing else"
        )
        y = windows.channels_last(x)
        return windows.channels_first(resize.repeat(resize.repeat(y, 1, *whole), 2, *whole))
    if upsample_h is not None and upsample_w is not None:
        return _unpooled(x, mask, _per_axis("upsample", 2, (), upsample_h, upsample_w))
    factors = _per_axis("scale", 2, whole, scale_h, scale_w, default=2)
    along = zip(x.shape[2:], factors, (pad_out_h, pad_out_w), strict=True)
    return _unpooled(x, mask, [n * factor - int(less) for n, factor, less in along])


@caffe_layer("Unpooling", "unpooling_param", "MAX with a mask, from DeconvNet; needs the prototxt")
def unpool(
    x: Value,
    mask: Value,
    *,
    unpool: str = "MAX",
    unpool_size: Sequence[int] = (),
    unpool_h: int | None = None,
    unpool_w: int | None = None,
) -> Value:
    require(unpool == "MAX", f"{unpool} unpooling is not supported", _END_BEFORE)
    require(x.rank == 4, f"{x.type} is not a batch of images")
    return _unpooled(x, mask, _per_axis("unpool", 2, unpool_size, unpool_h, unpool_w))


def _unpooled(x: Value, mask: Value, space: Sequence[Size]) -> Value:
    positions = windows.channels_last(conformed(mask, x.shape)).astype(I32)
    return windows.channels_first(unpooling.unpool(windows.channels_last(x), positions, space))


def _per_axis(
    name: str,
    rank: int,
    values: Sequence[int],
    height: int | None = None,
    width: int | None = None,
    default: int | None = None,
) -> list[int]:
    """One value per spatial axis, of a setting given once, per axis, or as `_h` and `_w`."""
    if height is not None or width is not None:
        require(not values, f"it gives its {name} both whole and as {name}_h and {name}_w")
        values = [height or 0, width or 0]
    elif not values:
        if default is None:
            raise NnkilnError(f"it has no {name} size")
        values = [default]
    require(len(values) in (1, rank), f"its {name} {list(values)} does not fit {rank} spatial axes")
    require(default == 0 or min(values) > 0, f"its {name} {list(values)} has to be positive")
    return [*values] * rank if len(values) == 1 else [*values]


def _ceiling_pads(
    space: Sequence[Size], window: Sequence[int], strides: Sequence[int], before: Sequence[int]
) -> list[int]:
    """The trailing pads that make the number of windows round up, as in `ceil_mode`.

    If any axis is padded, Caffe drops a last window that would start beyond the data.
    """
    pads = []
    for size, k, s, p in zip(space, window, strides, before, strict=True):
        after = min(p + s - 1, k - 1) if any(before) else s - 1
        unseen = (size + p + after - k) % s
        pads.append(max(after - unseen, 0) if isinstance(unseen, int) else after)
    return pads


def _not_empty(y: Value, x: Value) -> Value:
    require(0 not in y.shape[1:], f"its window leaves nothing of {x.type}")
    return y
