"""Resize and Upsample. Coordinates are computed in float32, whose rounding decides ties."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from nnkiln.frontends.onnx.arguments import Ints, Sizes, choice, one_of, scalar, widened
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.frontends.onnx.rules import integer_resize
from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import Size, minimum
from nnkiln.ir.static import known, known_sizes
from nnkiln.ir.types import F32, F64, I64, U8
from nnkiln.ir.values import Value, conformed, constant, elementwise, lift, literal
from nnkiln.nn import lengths, resize
from nnkiln.nn.indexing import flat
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

_BY_DIRECTION = "up when shrinking, else down"
"""How opsets before 11 round."""


@onnx_op("Upsample", "Resize")
def upsample(x: Value, scales: Value | Sequence[float], *, mode: str = "nearest") -> Value:
    scales = scales if isinstance(scales, Value) else constant(scales, F32)
    require(scales.shape == (x.rank,), f"the scales {scales.type} do not fit {x.type}")
    mode = "linear" if mode == "bilinear" else mode
    nearest_mode = _BY_DIRECTION if mode == "nearest" else "floor"
    return resize_axes(
        x,
        scales=scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode=nearest_mode,
    )


@onnx_op("Resize", since=11, limits="integers: nearest or linear; uint8 also with antialias")
def resize_axes(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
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
    if nearest_mode is not _BY_DIRECTION:
        one_of("nearest_mode", nearest_mode, *_ROUNDINGS)
    axes = [x.axis(axis) for axis in axes or range(x.rank)]
    given = len(sizes) or (0 if scales is None else scales.type.size)
    require(given == len(axes), f"its scales or sizes do not fit {x.type}")
    old = [x.shape[axis] for axis in axes]
    if sizes or scales is None:
        targets = _to_sizes(old, sizes, keep_aspect_ratio_policy)
    else:
        targets = [_scaled(n, flat(scales), at) for at, n in enumerate(old)]
    crops = transform is _cropped and roi is not None and roi.type.size != 0
    region = conformed(roi, (2 * len(axes),)).astype(F32) if crops and roi is not None else None

    # As in onnxruntime and PyTorch, a tensor that keeps its shape is copied, whatever the scales.
    kept = tensor.equal(*map(tensor.size_vector, (old, [count for count, _ in targets])))
    is_copy = tensor.reduce("min", kept) & (region is None)
    if known(is_copy):
        return x

    coordinates, factors = {}, {}
    for at, (axis, size, (count, scale)) in enumerate(zip(axes, old, targets, strict=True)):
        if count == size and region is None and _is_one(scale, size):
            continue
        tensor.require_at_most(
            minimum(size, 1), count, f"it leaves nothing of axis {axis} of {x.type}"
        )
        start, end = literal(0, F32), literal(1, F32)
        if region is not None:
            start, end = (tensor.select(region, 0, at + side) for side in (0, len(axes)))
        about = _Axis(lift(size, F32), lift(count, F32), scale, start, end)
        positions = tensor.iota(count).astype(F32)
        coordinates[axis] = transform(positions, about)
        if known(is_copy) is None and not (sizes and keep_aspect_ratio_policy == "stretch"):
            coordinates[axis] = tensor.where(is_copy, positions, coordinates[axis])
        factors[axis] = scale

    def taps(axis: int) -> resize.Taps:
        cubic = partial(resize.cubic, a=cubic_coeff_a)
        kernel, radius = (resize.triangle, 1) if mode == "linear" else (cubic, 2)
        is_stretched = antialias and coordinates[axis].shape != (0,)
        stretch = tensor.maximum(1 / factors[axis], 1) if is_stretched else None
        return resize.filter_taps(
            x.shape[axis], coordinates[axis], kernel, radius, stretch, exclude_outside
        )

    def rounded(axis: int) -> Value:
        if nearest_mode is not _BY_DIRECTION:
            return _ROUNDINGS[nearest_mode](coordinates[axis])
        up, down = (_ROUNDINGS[way](coordinates[axis]) for way in ("ceil", "floor"))
        return tensor.where(factors[axis] < 1, up, down)

    y = x
    if mode == "nearest" or not coordinates:
        for axis in coordinates:
            y = resize.nearest(y, axis, rounded(axis))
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


def _is_one(scale: Value, size: Size) -> bool:
    """Whether the scale is 1, or is `size / size`."""
    is_quotient = scale.op == ops.Map("div") and all(known_sizes(x) == [size] for x in scale.args)
    return is_quotient or known(scale) == 1


def _scaled(size: Size, scales: Value, at: int) -> tuple[Size, Value]:
    """The new size and the scale of an axis for which the scale is given."""
    scale = scalar(tensor.select(scales, 0, at).astype(F32))
    number = known(scale)
    require(number is None or 0 < number < 2**31, f"{number} is not a scale")
    tensor.check(scale > 0, ops.Fault.BAD_SIZE)
    if number == 1:
        return size, scale
    return lengths.length_of((scale * size).astype(I64)), scale


def _to_sizes(old: Sequence[Size], wanted: Sizes, policy: str) -> list[tuple[Size, Value]]:
    """The new size and the scale of each axis, where sizes are given."""
    pick = choice("policy", policy, {"stretch": "", "not_larger": "min", "not_smaller": "max"})
    pairs = list(zip(old, wanted, strict=True))
    require(all(a != 0 or b == 0 for a, b in pairs), "an empty axis cannot be resized")
    targets = [(b, lift(b, F32) / lift(a, F32)) for a, b in pairs]
    if not pick:
        return targets
    require(0 not in old, "an empty axis has no aspect ratio")
    scale = scalar(reduce(partial(elementwise, pick), (scale for _, scale in targets)))
    nearest = (((scale * size).astype(F64) + 0.5).astype(I64) for size in old)
    return [(lengths.length_of(size), scale) for size in nearest]
