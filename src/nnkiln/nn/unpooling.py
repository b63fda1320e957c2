"""Where a max pool found its maxima, and putting values back there. Images are channels-last."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import I32, limits
from nnkiln.ir.values import Liftable, Value, conformed, elementwise
from nnkiln.nn import windows
from nnkiln.nn.indexing import flat
from nnkiln.nn.windows import Pads, Steps


def patches(x: Value, window: Steps, strides: Steps, dilations: Steps) -> Value:
    """im2col of a padded `x`, as `[batch, *positions, *window, channels]`."""
    conv = ops.Conv(tuple(strides), tuple(dilations))
    x = windows.fitting(conv, x, window)
    counts, axes = conv.positions(x.shape, tuple(window)), len(window)
    for axis in reversed(range(axes)):
        starts = tensor.unsqueeze(tensor.iota(counts[axis]), 1) * strides[axis]
        x = tensor.take(x, starts + tensor.iota(window[axis]) * dilations[axis], axis + 1)
    return x.transpose((0, *range(1, 2 * axes, 2), *range(2, 2 * axes + 1, 2), -1))


def max_positions(
    x: Value, y: Value, window: Steps, strides: Steps, dilations: Steps, pads: Pads
) -> Value:
    """For `y = max_pool(x, ...)`, the row-major position of each maximum in its own image plane.

    The first of equal elements wins, and so does a NaN. A window that holds only padding gives the
    size of the plane. The positions are int32.
    """

    def seen(image: Value, fill: Liftable) -> Value:
        return patches(windows.pad_space(image, pads, fill), window, strides, dilations)

    space, window_axes = x.shape[1:-1], range(x.rank - 1, 2 * x.rank - 3)
    area, elements = sizes.product(space), seen(x, limits(x.dtype)[0])
    wins = tensor.equal(elements, tensor.unsqueeze(y, *window_axes))
    wins |= elementwise("ne", elements, elements)
    places = seen(tensor.iota(area, I32).reshape((1, *space, 1)), area)
    return tensor.reduce("min", tensor.where(wins, places, area), window_axes)


def unpool(x: Value, positions: Value, space: Sequence[Size]) -> Value:
    """Planes of zeros of the shape `space`, with the elements of `x` at `positions` in them.

    Of several elements for one position the last wins. A position outside its plane stops the run.
    """
    area, (batch, *_, channels) = sizes.product(space), x.shape
    places = tensor.checked_indices(conformed(positions, x.shape), area, from_end=False)
    coordinates = [tensor.positions(x, 0, I32), places.astype(I32), tensor.positions(x, -1, I32)]
    targets = tensor.flat_positions((batch, area, channels), coordinates)
    zeros = tensor.full((batch * area * channels,), 0, x.dtype)
    return tensor.scatter(zeros, flat(targets), flat(x)).reshape((batch, *space, channels))
