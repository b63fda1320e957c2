"""Functions of int16 that the runtimes read from a table, with linear interpolation."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I32, Array
from nnkiln.ir.values import Value, constant, elementwise
from nnkiln.nn.fixed_point import round_array


class Grid(NamedTuple):
    """The real numbers that the values of int16 stand for."""

    scale: float
    zero_point: int

    @property
    def ends(self) -> tuple[Any, Any]:
        low, high = (np.float32(self.scale) * (end - self.zero_point) for end in (-32768, 32767))
        return low, high


def interpolated(x: Value, function: Callable[[Array], Array], source: Grid, target: Grid) -> Value:
    """Approximate `function` of int16 `x` by a table of 512 linear segments, as LiteRT does.

    The table is built in float32. Each segment is moved by half of its error at its midpoint.
    """
    (low, high), (bottom, top) = source.ends, target.ends
    step, gain = (high - low) / 512, 65536 / (top - bottom)
    points = low + np.arange(513, dtype=F32) * step
    exact = function(points) * gain
    starts, middles = round_array(exact[:-1]), round_array(function(points[:-1] + step / 2) * gain)
    errors = round_array((exact[1:] + starts) / 2) - middles
    last = round_array(function(np.array([high])) * gain)
    table = np.nan_to_num(np.append(starts - round_array(errors / 2), last)).clip(-32768, 32767)
    return (_between(table, x + 32768, 7) + 64) >> 7


def sigmoid(x: Value) -> Value:
    """The function at `x / (3 * 4096)`, in Q0.15."""
    upper = _sigmoid_of_magnitude(x, 9, 0x7FFF << 10)
    return tensor.where(x >= 0, upper + 512, (2**25 + 511) - upper) >> 10


def tanh(x: Value) -> Value:
    """The function at `x / (3 * 4096)`, in Q0.15."""
    upper = _sigmoid_of_magnitude(x, 8, 0xFFFF << 8) - 2**23
    return tensor.where(x >= 0, upper + 128, 127 - upper) >> 8


def _sigmoid_of_magnitude(x: Value, bits: int, limit: int) -> Value:
    magnitude, end = elementwise("abs", x), 255 << bits
    return tensor.where(
        magnitude < end, _between(_sigmoid_table(), tensor.minimum(magnitude, end - 1), bits), limit
    )


def _between(table: Array, position: Value, bits: int) -> Value:
    """Interpolate the table linearly at `position / 2**bits`. The result is scaled by `2**bits`."""
    entries = table.astype(I32)
    base, slope = (
        tensor.take(constant(t), position >> bits, 0) for t in (entries, np.diff(entries))
    )
    return (base << bits) + slope * (position & ((1 << bits) - 1))


@cache
def _sigmoid_table() -> Array:
    """65536 * sigmoid(n / 24), each segment moved by half of its error at the middle."""
    start, middle, end = (65536 / (1 + np.exp(-(np.arange(255) + n) / 24)) for n in (0, 0.5, 1))
    return np.append(np.round(start + (middle - (start + end) / 2) / 2), 65535)
