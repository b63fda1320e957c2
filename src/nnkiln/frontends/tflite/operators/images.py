"""Pooling and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nnkiln.frontends.signatures import Group
from nnkiln.frontends.tflite.arithmetic import divide_rounding, saturate
from nnkiln.frontends.tflite.file_format import Padding
from nnkiln.frontends.tflite.fused import activate
from nnkiln.frontends.tflite.rules import Operand, Site, either, plain, require_rank
from nnkiln.ir import sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F32, I32
from nnkiln.ir.values import Value, elementwise, lift
from nnkiln.nn import fixed_point, resize, windows
from nnkiln.support.errors import require


@dataclass(frozen=True, kw_only=True)
class Window(Group):
    """The options that pools and convolutions share."""

    padding: int
    stride_h: int
    stride_w: int
    fused_activation_function: int


def pads(
    x: Value, padding: int, window: Sequence[Size], strides: Sequence[int], dilations: Sequence[int]
) -> windows.Pads:
    require(padding in (Padding.SAME, Padding.VALID), f"it has padding {padding}")
    same = windows.same_pads(x, window, strides, dilations)
    return same if padding == Padding.SAME else [(0, 0)] * len(same)


@plain("L2_POOL_2D")
@either("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(x: Operand, *, site: Site, window: Window, filter_height: int, filter_width: int) -> Value:
    """Quantised elements are pooled as they are, whatever the output's scale."""
    steps = (filter_height, filter_width), (window.stride_h, window.stride_w), (1, 1)
    geometry, value = (*steps, pads(x.value, window.padding, *steps)), x.value
    if site.operator.name == "MAX_POOL_2D":
        y = windows.max_pool(value, *geometry)
    elif site.operator.name == "L2_POOL_2D":
        y = elementwise("sqrt", windows.average_pool(value * value, *geometry))
    elif x.is_quantized:
        counts = windows.sum_pool(tensor.full((1, *value.shape[1:-1], 1), 1, I32), *geometry)
        most = filter_height * filter_width * 256**x.dtype.itemsize
        y = divide_rounding(windows.sum_pool(value.astype(I32), *geometry), counts, most)
    else:
        y = windows.average_pool(value, *geometry)
    if x.is_quantized:
        return saturate(y, site.output, window.fused_activation_function)
    return activate(y, window.fused_activation_function)


@dataclass(frozen=True, kw_only=True)
class Sampling(Group):
    """Where the output positions of a resized axis lie in the input."""

    align_corners: bool = False
    half_pixel_centers: bool = False

    def centres(self, size: Size, count: Size) -> Value:
        """The centre of each of `count` output positions, on an axis of `size`."""
        centres = tensor.iota(count).astype(F32) + (0.5 if self.half_pixel_centers else 0)
        if self.align_corners:
            size, count = size - 1, sizes.maximum(count - 1, 1)
        return centres * (lift(size, F32) / lift(count, F32))

    def bilinear(self, size: Size, count: Size) -> Value:
        """The same as coordinates to interpolate at, where whole numbers are input positions."""
        both = self.align_corners and self.half_pixel_centers
        require(not both, "it aligns both corners and pixel centres")
        return self.centres(size, count) - (0.5 if self.half_pixel_centers else 0)


@either("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(x: Value, size: list[Size], *, sampling: Sampling) -> Value:
    for axis, count in resized_axes(x, size):
        at = sampling.centres(x.shape[axis], count)
        x = resize.nearest(x, axis, fixed_point.round_away(at) if sampling.align_corners else at)
    return x


@plain("RESIZE_BILINEAR")
def resize_bilinear(x: Value, size: list[Size], *, sampling: Sampling) -> Value:
    for axis, count in resized_axes(x, size):
        x = resize.linear(x, axis, sampling.bilinear(x.shape[axis], count))
    return x


def resized_axes(x: Value, size: list[Size]) -> list[tuple[int, Size]]:
    require_rank(x, 4)
    message = f"{size} is not a height and a width"
    require(len(size) == 2 and max(map(sizes.upper, size)) < 2**24, message)
    for count in size:
        tensor.require_at_most(1, count, message)
    return list(enumerate(size, 1))
