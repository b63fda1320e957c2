"""MediaPipe's custom operators for a max pool that says where each maximum was, and its inverse."""

from __future__ import annotations

from nnkiln.frontends.tflite.custom_options import ARGMAX_POOL, UNPOOL
from nnkiln.frontends.tflite.fused import activate
from nnkiln.frontends.tflite.operators.images import Window, pads
from nnkiln.frontends.tflite.rules import plain, require_rank, require_type
from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I32
from nnkiln.ir.values import Value, conformed
from nnkiln.nn import windows
from nnkiln.nn.indexing import coordinates_of
from nnkiln.nn.unpooling import max_positions
from nnkiln.support.errors import require


@plain(ARGMAX_POOL)
def argmax_pool(x: Value, *, window: Window, filter_height: int, filter_width: int) -> list[Value]:
    """The maxima, and their row-major places in their windows. MediaPipe adds 0.1 to each place."""
    require_type(x, F32)
    steps = (filter_height, filter_width), (window.stride_h, window.stride_w), (1, 1)
    padding = pads(x, window.padding, *steps)
    y = windows.max_pool(x, *steps, padding)
    row, column = coordinates_of(max_positions(x, y, *steps, padding), x.shape[1:3])
    row += padding[0][0] - tensor.positions(y, 1, I32) * window.stride_h
    column += padding[1][0] - tensor.positions(y, 2, I32) * window.stride_w
    places = (row * filter_width + column).astype(F32) + 0.1
    return [activate(y, window.fused_activation_function), places]


@plain(UNPOOL)
def unpool(
    x: Value, places: Value, *, window: Window, filter_height: int, filter_width: int
) -> Value:
    """Each element goes to its place in a window of zeros. MediaPipe applies no activation."""
    require_rank(x, 4)
    require_type(places, F32)
    block, strides = [filter_height, filter_width], [window.stride_h, window.stride_w]
    fits = block == strides and min(block) > 0
    require(fits, f"its window {block} has to equal its strides {strides}, as in LiteRT")
    batch, height, width, channels = x.shape
    taps = filter_height * filter_width
    places = tensor.checked_indices(conformed(places, x.shape).astype(I32), taps, from_end=False)
    numbers = tensor.iota(taps, I32).reshape((filter_height, 1, filter_width, 1))
    is_here = tensor.equal(tensor.unsqueeze(places.astype(I32), 2, 4), numbers)
    y = tensor.where(is_here, tensor.unsqueeze(x, 2, 4), 0)
    return y.reshape((batch, height * filter_height, width * filter_width, channels))
