"""Quantisation grids: the scale and zero point that map a tensor's integers to real numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.formats.onnx_writer.operators import operator
from nnkiln.ir.scalars import convert
from nnkiln.ir.types import F32, F64, I8, I32, Array, DType, limits
from nnkiln.ir.values import Value, constant
from nnkiln.quantization.calibration.observers import Range

_MIN_SCALE = 2.0**-40
"""Large enough that the product of two scales is still a normal float32."""
_MAX_BIAS = 2**29
"""Leaves headroom in the int32 accumulator for bias correction and the sum of products."""
_MAX_WEIGHT = 127


@dataclass(frozen=True, eq=False)
class Grid:
    """`scale * (integer - zero_point)`. Both are scalars, or vectors along `axis`."""

    scale: Array
    zero_point: Array
    axis: int | None = None

    def fake_quantized(self, x: Value) -> Value:
        """Fake-quantise an activation: QuantizeLinear, then DequantizeLinear."""
        return self._dequantized(operator("QuantizeLinear", x, self.scale, self.zero_point))

    def stored(self, data: Array) -> Value:
        """Quantise a constant now, and return the DequantizeLinear of its integers."""
        return self._dequantized(constant(self._integers(data), self.zero_point.dtype))

    def quantized(self, data: Array) -> Array:
        """The integers of an activation."""
        return convert(self._integers(data) + self.zero_point, self.zero_point.dtype)

    def rounding_error(self, data: Array) -> Array:
        """The quantisation error of a constant: its `stored` value minus `data`."""
        return np.asarray(self._integers(data) * self._spread(data.ndim) - data, F32)

    def lies_within(self, low: float, high: float) -> bool:
        """Whether the whole grid lies in `low..high`, which makes a clamp to those redundant."""
        first, last = (end - int(self.zero_point) for end in limits(self.zero_point.dtype))
        return bool(np.rint(low / self.scale) <= first and last <= np.rint(high / self.scale))

    def _integers(self, data: Array) -> Array:
        return np.asarray(np.rint(data / self._spread(data.ndim)))

    def _spread(self, rank: int) -> Array:
        return self.scale.astype(F64).reshape([-1 if at == self.axis else 1 for at in range(rank)])

    def _dequantized(self, integers: Value) -> Value:
        along = {} if self.axis is None else {"axis": self.axis}
        return operator("DequantizeLinear", integers, self.scale, self.zero_point, **along)


def activation_grid(span: Range, dtype: DType) -> Grid:
    """A grid that covers `span` and has an exact zero. At 16 bits kernels need it symmetric."""
    (first, last), low, high = limits(dtype), min(span.low, 0.0), max(span.high, 0.0)
    if low == high:  # always zero: any scale is exact, so leave room for other data
        high = 1.0
    if dtype != I8:
        return symmetric_grid(max(-low, high), dtype)
    scale = np.array(max((high - low) / (last - first), _MIN_SCALE), F32)
    return Grid(scale, np.array(first + round(-low / float(scale)), dtype))


def symmetric_grid(peak: float, dtype: DType) -> Grid:
    """A grid that covers `-peak..peak` and whose zero point is 0."""
    return _symmetric(np.array((peak or 1) / limits(dtype)[1]), dtype)


def weight_grid(weights: Array, axis: int | None, min_scale: Array | float = 0.0) -> Grid:
    """Symmetric int8, with a scale of at least `min_scale` for each index of `axis`."""
    others = tuple(at for at in range(weights.ndim) if at != axis)
    scale = np.abs(weights).max(others, initial=0) / _MAX_WEIGHT
    return _symmetric(np.maximum(scale, min_scale), I8, axis)


def min_weight_scale(bias: Array, data: Grid) -> Array:
    """For each filter, the scale of its weights below which its bias would overflow."""
    return np.asarray(np.abs(bias.astype(F64)) / (float(data.scale) * _MAX_BIAS))


def bias_grid(data: Grid, weights: Grid, filters: int) -> Grid:
    """The grid of a bias, which is the accumulator's: int32 at the product of the two scales."""
    scale = np.resize(data.scale * weights.scale, filters)
    return Grid(scale, np.zeros(filters, I32), 0)


def _symmetric(scale: Array, dtype: DType, axis: int | None = None) -> Grid:
    scale = np.asarray(np.maximum(scale, _MIN_SCALE), F32)
    return Grid(scale, np.zeros(scale.shape, dtype), axis)
