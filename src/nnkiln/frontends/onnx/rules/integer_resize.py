"""Interpolation of integers, rounded as in onnxruntime: the standard does not say how."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import reduce
from operator import add, mul

from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I32, U8
from nnkiln.ir.values import Value, elementwise
from nnkiln.nn import resize
from nnkiln.nn.fixed_point import round_away

_LINEAR_BITS = 10
"""The fraction bits of a coordinate in the 8-bit kernel for channels-last images."""
_FILTER_BITS = 22
"""The fraction bits of a weight of an antialiasing filter."""


def linear(x: Value, coordinates: Mapping[int, Value]) -> Value:
    """The weighted sum of the corners around each position, rounded toward zero.

    `coordinates` has those of each resized axis. The order of the float operations decides on
    which side of a whole number a sum falls, so all axes are interpolated in one sum.
    """
    is_channels_last = x.rank == 4 and 1 in coordinates and coordinates.keys() <= {1, 2}
    spatial = (1, 2) if is_channels_last else range(2 if x.rank > 3 else 0, x.rank)
    axes = sorted({*coordinates, *spatial} if x.rank > 1 else coordinates)
    in_fixed_point = is_channels_last and x.dtype.itemsize == 1
    ends = []
    for axis in axes:
        unchanged = tensor.iota(x.shape[axis]).astype(F32)
        ends.append(_neighbours(x, axis, coordinates.get(axis, unchanged), in_fixed_point))
    terms = []
    for corner in itertools.product(*ends):
        element = x
        for axis, (position, _) in zip(axes, corner, strict=True):
            element = resize.nearest(element, axis, position)
        weight = reduce(mul, (weight for _, weight in reversed(corner)))
        terms.append(weight * element.astype(weight.dtype))
    total = reduce(add, terms)
    return (total / 2 ** (2 * _LINEAR_BITS) if in_fixed_point else total).astype(x.dtype)


def _neighbours(
    x: Value, axis: int, coordinates: Value, in_fixed_point: bool
) -> list[tuple[Value, Value]]:
    """The positions before and after each coordinate, each with its weight."""
    last = x.shape[axis] - 1
    inside = tensor.clip(coordinates, 0, last)
    before = elementwise("floor", inside)
    after = tensor.minimum(before + 1, last)
    weights = [tensor.where(before < after, w, 0.5) for w in (after - inside, inside - before)]
    if in_fixed_point:
        share = (weights[1] * 2**_LINEAR_BITS).astype(I32)
        weights = [2**_LINEAR_BITS - share, share]
    return [(at, resize.along(x, axis, w)) for at, w in zip((before, after), weights, strict=True)]


def antialiased(x: Value, axis: int, taps: resize.Taps) -> Value:
    """Filter one axis of a uint8 image in fixed point, and round the result to uint8."""
    fixed = [(position, round_away(weight * 2**_FILTER_BITS)) for position, weight in taps]
    total = resize.filtered(x.astype(I32), axis, fixed) + 2 ** (_FILTER_BITS - 1)
    return tensor.clip(total >> _FILTER_BITS, 0, 255).astype(U8)
