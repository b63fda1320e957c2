"""Bilinear resizing of quantised images. The elements keep their encoding."""

from __future__ import annotations

from nnkiln.frontends.tflite.operators.images import Sampling, resized_axes
from nnkiln.frontends.tflite.rules import quantized
from nnkiln.ir import sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F32, I8, I32, I64, U8
from nnkiln.ir.values import Value, elementwise
from nnkiln.nn import resize


@quantized("RESIZE_BILINEAR")
def resize_bilinear(x: Value, size: list[Size], *, sampling: Sampling) -> Value:
    """Positions have 10 bits after the point, and the result is rounded once, away from zero."""
    if x.dtype == U8:
        return _in_floats(x, size, sampling)
    y = x.astype(I32 if x.dtype == I8 else I64)
    for axis, count in resized_axes(x, size):
        step = (1024 * x.shape[axis] + count // 2) // count
        if sampling.align_corners and count != 1:
            step = (1024 * (x.shape[axis] - 1) + (count - 1) // 2) // sizes.maximum(count - 1, 1)
        sources = tensor.iota(count) * step + (
            step // 2 - 512 if sampling.half_pixel_centers else 0
        )
        weights = resize.along(x, axis, (sources & 1023).astype(y.dtype))
        low, high = (resize.nearest(y, axis, (sources >> 10) + side) for side in (0, 1))
        y = low * (1024 - weights) + high * weights
    return ((y + 2**19 - (y < 0).astype(y.dtype)) >> 20).astype(x.dtype)


def _in_floats(x: Value, size: list[Size], sampling: Sampling) -> Value:
    """The uint8 kernel, in float32. Its order of operations is kept, since it decides roundings."""
    corners: list[tuple[Value, list[Value]]] = [(x, [])]
    for axis, count in resized_axes(x, size):
        sources = sampling.bilinear(x.shape[axis], count)
        low, high = tensor.maximum(elementwise("floor", sources), 0), elementwise("ceil", sources)
        weight = resize.along(x, axis, sources - low)
        corners = [
            (resize.nearest(image, axis, side), [*weights, share])
            for side, share in ((low, 1 - weight), (high, weight))
            for image, weights in corners
        ]
    a, b, c, d = (image.astype(F32) * down * across for image, (down, across) in corners)
    return (a + b + c + d + 0.5).astype(U8)
