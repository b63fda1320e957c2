"""Resize and Upsample. Coordinates are computed in float32, whose rounding decides ties."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from nnkiln.frontends.onnx.arguments import Floats, Ints, Sizes, choice, numbers, one_of, widened
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.frontends.onnx.rules import integer_resize
from nnkiln.ir import tensor
from nnkiln.ir.sizes import Size, minimum
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, U8
from nnkiln.ir.values import Value, conformed, elementwise, lift, literal
from nnkiln.nn import resize
from nnkiln.support.errors import require


@dataclass(frozen=True)
class _Axis:
    """How one axis is resized. All are float32 scalars."""

    old: Value
    new: Value
    scale: Value
    start: Value
    end: Value


def _half_pixel(x: Value, axis: _Axis) -> Value:
    return (x + 0.5) / axis.scale - 0.5


def _symmetric(x: Value, axis: _Axis) -> Value:
    return axis.old / 2 * (1 - axis.new / (axis.scale * axis.old)) + _half_pixel(x, axis)


def _cropped(x: Value, axis: _Axis) -> Value:
    last = axis.old - 1
    spread = axis.start * last + x * (axis.end - axis.start) * last / (axis.new - 1)
    return tensor.where(axis.new > 1, spread, 0.5 * (axis.start + axis.end) * last)


_TRANSFORMS: dict[str, Callable[[Value, _Axis], Value]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda x, axis: tensor.where(axis.new > 1, _half_pixel(x, axis), 0),
    "align_corners": lambda x, axis: x * (axis.old - 1) / tensor.maximum(axis.new - 1, 1),
    "asymmetric": lambda x, axis: x / axis.scale,
    "tf_half_pixel_for_nn": lambda x, axis: (x + 0.5) / axis.scale,
    "tf_crop_and_resize": _cropped,
}

_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda x: elementwise("ceil", x - 0.5),
    "round_prefer_ceil": lambda x: elementwise("floor", x + 0.5),
    "floor": lambda x: elementwise("floor", x),
    "ceil": lambda x: elementwise("ceil", x),
}


@onnx_op("Upsample", "Resize")
def upsample(x: Value, scales: Floats, *, mode: str = "nearest") -> Value:
    require(len(scales) == x.rank, f"scales {list(scales)} do not fit {x.type}")
    mode = "linear" if mode == "bilinear" else mode
    resized = partial(resize_axes, mode=mode, coordinate_transformation_mode="asymmetric")
    if mode != "nearest":
        return resized(x, scales=scales)
    for axis, scale in enumerate(scales):
        x = resized(x, scales=[scale], axes=[axis], nearest_mode="ceil" if scale < 1 else "floor")
    return x


@onnx_op("Resize", since=11, limits="integers: nearest or linear; uint8 also with antialias")
def resize_axes(
    x: Value,
    roi: Value | None = None,
    scales: Floats = (),
    sizes: Sizes = (),
    *,
    antialias: bool = False,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    one_of("mode", mode, "nearest", "linear", "cubic")
    transform = choice("coordinate mode", coordinate_transformation_mode, _TRANSFORMS)
    rounding = choice("nearest_mode", nearest_mode, _ROUNDINGS)
    axes = [x.axis(axis) for axis in axes or range(x.rank)]
    require(len(sizes or scales) == len(axes), f"its scales or sizes do not fit {x.type}")
    old = [x.shape[axis] for axis in axes]
    if sizes:
        targets = _to_sizes(old, sizes, keep_aspect_ratio_policy)
    else:
        targets = [_scaled(n, scale) for n, scale in zip(old, scales, strict=True)]
    crops = transform is _cropped and roi is not None and roi.type.size != 0
    region = conformed(roi, (2 * len(axes),)).astype(F32) if crops and roi is not None else None

    coordinates, stretches = {}, {}
    for at, (axis, size, (count, scale)) in enumerate(zip(axes, old, targets, strict=True)):
        if count == size and region is None and (known(scale) is None or known(scale) == 1):
            continue
        tensor.require_at_most(
            minimum(size, 1), count, f"it leaves nothing of axis {axis} of {x.type}"
        )
        start, end = literal(0, F32), literal(1, F32)
        if region is not None:
            start, end = (tensor.select(region, 0, at + side) for side in (0, len(axes)))
        about = _Axis(lift(size, F32), lift(count, F32), scale, start, end)
        coordinates[axis] = transform(tensor.iota(count).astype(F32), about)
        stretches[axis] = max(1 / float(numbers(scale)), 1) if antialias and count != 0 else 1

    def taps(axis: int) -> list[resize.Tap]:
        cubic = partial(resize.cubic, a=cubic_coeff_a)
        kernel, radius = (resize.triangle, 1) if mode == "linear" else (cubic, 2)
        return resize.filter_taps(
            x.shape[axis], coordinates[axis], kernel, radius, stretches[axis], exclude_outside
        )

    y = x
    if mode == "nearest" or not coordinates:
        for axis, sources in coordinates.items():
            y = resize.nearest(y, axis, rounding(sources))
    elif x.type.is_float:
        for axis in coordinates:
            y = resize.filtered(widened(y), axis, taps(axis))
    elif mode == "linear" and not antialias:
        y = integer_resize.linear(x, coordinates)
    else:
        require(
            antialias and x.dtype == U8,
            f"the standard and onnxruntime disagree on this interpolation of {x.dtype}",
            "cast the tensor to float before it is resized",
        )
        for axis in sorted(coordinates, reverse=True):
            y = integer_resize.antialiased(y, axis, taps(axis))
    for axis, sources in coordinates.items() if region is not None else ():
        beyond = (sources < 0) | (sources > x.shape[axis] - 1)
        y = tensor.where(resize.along(y, axis, beyond), extrapolation_value, y)
    return y.astype(x.dtype)


def _scaled(size: Size, scale: float) -> tuple[Size, Value]:
    """The new size and the scale of an axis for which the scale is given."""
    require(0 < scale < 2**31, f"{scale} is not a scale")
    if isinstance(size, int):
        return math.floor(np.float32(scale) * np.float32(size)), literal(scale, F32)
    ratio = Fraction(scale).limit_denominator(1000)
    require(np.float32(ratio) == np.float32(scale), f"size {size} cannot be scaled by {scale}")
    return size * ratio.numerator // ratio.denominator, literal(scale, F32)


def _to_sizes(old: Sequence[Size], wanted: Sizes, policy: str) -> list[tuple[Size, Value]]:
    """The new size and the scale of each axis, where sizes are given."""
    pick = choice("policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max})
    pairs = list(zip(old, wanted, strict=True))
    require(all(a != 0 or b == 0 for a, b in pairs), "an empty axis cannot be resized")
    targets = [(b, lift(b, F32) / lift(a, F32)) for a, b in pairs]
    if pick is None:
        return targets
    require(0 not in old, "an empty axis has no aspect ratio")
    scale = pick(float(numbers(scale)) for _, scale in targets)
    return [(int(scale * numbers(lift(n, F32)).item() + 0.5), literal(scale, F32)) for n in old]
