"""Resampling along one axis, and moving elements between space and channels.

Each frontend computes its own `coordinates`: a float vector with the source position of each output
position. They are graph values rather than arrays, so that sizes may be dynamic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import TypeAlias

from nnkiln.ir import sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.static import known
from nnkiln.ir.types import I64, replaced
from nnkiln.ir.values import Value, elementwise
from nnkiln.nn import lengths
from nnkiln.support.errors import require


def nearest(x: Value, axis: int, coordinates: Value) -> Value:
    """Gather along `axis` at `coordinates`, which are truncated and then clamped to the edges."""
    axis = x.axis(axis)
    size, count = x.shape[axis], coordinates.shape[0]
    empty = f"axis {axis} of {x.type} is empty, and cannot be resized"
    tensor.require_at_most(sizes.minimum(count, 1), size, empty)
    indices = tensor.clip(coordinates.astype(I64), 0, size - 1)
    chosen = known(indices)
    if chosen is not None and isinstance(size, int) and size and len(chosen) % size == 0:
        times = len(chosen) // size
        if chosen.tolist() == [at // times for at in range(len(chosen))]:
            return repeat(x, axis, times)
    return tensor.take(x, indices, axis)


def repeat(x: Value, axis: int, times: Size) -> Value:
    """`numpy.repeat`: each element of an axis, `times` times in a row."""
    axis = x.axis(axis)
    if times == 1:
        return x
    spread = tensor.unsqueeze(x, axis + 1)
    spread = tensor.broadcast_to(spread, replaced(spread.shape, axis + 1, times))
    return spread.reshape(replaced(x.shape, axis, x.shape[axis] * times))


Taps: TypeAlias = Sequence[tuple[Value, Value]]
"""The taps of an interpolation filter, each with a source position and a weight for each output
position. If their number varies, they are the columns of one pair of matrices."""


def linear(x: Value, axis: int, coordinates: Value) -> Value:
    """Linear interpolation. Coordinates outside the axis are clamped to its edges."""
    require(x.type.is_float, f"{x.type} cannot be interpolated")
    return filtered(x, axis, filter_taps(x.shape[axis], coordinates, triangle, 1))


def triangle(distance: Value) -> Value:
    """The weight of a sample in linear interpolation."""
    return tensor.maximum(1 - distance, 0)


def cubic(distance: Value, a: float = -0.75) -> Value:
    """The weight of a sample in cubic interpolation, by Keys' convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return tensor.where(distance <= 1, near, tensor.where(distance < 2, far, 0))


def filter_taps(
    size: Size,
    coordinates: Value,
    kernel: Callable[[Value], Value],
    radius: int,
    stretch: Value | None = None,
    exclude_outside: bool = False,
) -> Taps:
    """The taps of an interpolating `kernel`, which is 0 from `radius` on, on an axis of `size`.

    A `stretch` above 1 widens the filter against aliasing. Outside the axis the edges repeat, or,
    with `exclude_outside`, have no weight.
    """
    stretch = None if stretch is None or known(stretch) == 1 else stretch
    reach: Size = radius
    if stretch is not None:
        most = radius * (sizes.upper(size) + 1)
        reach = lengths.position_of(elementwise("ceil", stretch * radius).astype(I64), 1, most)
    if isinstance(reach, int):
        base = elementwise("floor", coordinates)
        taps = [base + offset for offset in range(1 - reach, reach + 1)]
    else:
        coordinates = tensor.unsqueeze(coordinates, 1)
        offsets = (tensor.iota(2 * reach) + (1 - reach)).astype(coordinates.dtype)
        taps = [elementwise("floor", coordinates) + offsets]
    distances = [elementwise("abs", tap - coordinates) for tap in taps]
    weights = [kernel(x if stretch is None else x / stretch) for x in distances]
    if exclude_outside:
        inside = ((tap >= 0) & (tap < size) for tap in taps)
        weights = [tensor.where(flag, w, 0) for flag, w in zip(inside, weights, strict=True)]
    if exclude_outside or stretch is not None:
        total = reduce(add, weights)
        total = tensor.reduce("add", total, range(1, total.rank), keep=True)
        weights = [weight / total for weight in weights]
    return list(zip(taps, weights, strict=True))


def filtered(x: Value, axis: int, taps: Taps) -> Value:
    """The weighted sums along `axis`, in the type of `x`."""
    axis, ((positions, weights), *_) = x.axis(axis), taps
    if positions.rank == 1:
        terms = (nearest(x, axis, at) * along(x, axis, w.astype(x.dtype)) for at, w in taps)
        return reduce(add, terms)
    seen = nearest(x, axis, positions.reshape((positions.type.size,)))
    seen = seen.reshape((*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]))
    weights = weights.astype(x.dtype).reshape(weights.shape + (1,) * (x.rank - axis - 1))
    return tensor.reduce("add", seen * weights, [axis + 1])


def along(x: Value, axis: int, vector: Value) -> Value:
    """Reshape `vector` to broadcast along one axis of `x`."""
    return vector.reshape(replaced((1,) * x.rank, x.axis(axis), vector.shape[0]))


def depth_to_space(x: Value, block: Sequence[int], channels_outer: bool = False) -> Value:
    """`x[batch, *space, channels]` with each pixel's channels spread over a block of pixels.

    The channels are read as `[*block, depth]`, or with `channels_outer` as `[depth, *block]`.
    """
    _check_block(x, block)
    (batch, *space, channels), rank = x.shape, len(block)
    depth = channels // sizes.product(block)
    if channels_outer:
        x = tensor.move_axis(x.reshape((batch, *space, depth, *block)), rank + 1, -1)
    x = x.reshape((batch, *space, *block, depth))
    woven = (axis for at in range(1, rank + 1) for axis in (at, rank + at))
    grown = (n * k for n, k in zip(space, block, strict=True))
    return x.transpose((0, *woven, -1)).reshape((batch, *grown, depth))


def space_to_depth(x: Value, block: Sequence[int], channels_outer: bool = False) -> Value:
    """The inverse of `depth_to_space`."""
    _check_block(x, block)
    (batch, *space, depth), rank = x.shape, len(block)
    space = [n // k for n, k in zip(space, block, strict=True)]
    x = x.reshape((batch, *(n for pair in zip(space, block, strict=True) for n in pair), depth))
    x = x.transpose((0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), -1))
    if channels_outer:
        x = tensor.move_axis(x, -1, rank + 1)
    return x.reshape((batch, *space, depth * sizes.product(block)))


def _check_block(x: Value, block: Sequence[int]) -> None:
    fits = x.rank == len(block) + 2 and all(size > 0 for size in block)
    require(fits, f"a block of {list(block)} does not fit {x.type}")
