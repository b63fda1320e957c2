"""The run-time test that keeps a float Winograd convolution as accurate as a direct one.

Winograd's transforms mix all the pixels of a tile, and rely on what they add to cancel again. So
the rounding error of the largest pixel reaches outputs whose window does not hold it, and a
NaN, an infinity or a "no data" value of 1e9 ruins them. A band of rows passes the test if its
largest magnitude is at most a fixed ratio times that of a sample pixel of each window, or times
that of the bias. Each channel is first scaled by the norm of its weights.

Magnitudes are compared as the int32 bit patterns of their absolute values. These sort as the floats
do, with infinity and NaN on top, and `-ffast-math` cannot optimise the comparison away.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import fixed
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32, F64, I32, I64, Array
from nnkiln.ir.values import Value, apply, constant, elementwise

_MAX_RATIO, _MAX_RATIO_OF_LARGE_TILES = 128, 32
"""The transforms' error is about 1e-6 of the largest pixel, and so 1e-4 of the smallest window.
Tiles of more than 6x6 points have four times the error."""
_MIN_GAIN = 2.0**-20
_MAX_SUM = 2.0**100
"""The transforms enlarge numbers, and must not overflow where the result would not."""


class OutlierGuard:
    def __init__(self, conv: Value, epilogue: Sequence[Value], points: int) -> None:
        """`conv` has constant weights, `epilogue` may add a bias to it, and a tile has `points`."""
        weights = conv.args[1].op
        assert isinstance(weights, ops.Constant)
        with np.errstate(all="ignore"):
            taps = weights.data.reshape(-1, *weights.data.shape[-2:])
            energy = np.einsum("tcf,tcf->cf", taps, taps, dtype=F64)
            norms, total = np.sqrt(energy.sum(0)), energy.sum() or 1
            # A channel of average weights has a gain of 1. Weights that are not finite make some
            # gain NaN, and then no band passes.
            gains = np.maximum(np.sqrt(energy.sum(1) * len(energy) / total), _MIN_GAIN)
            # The magnitude of input that would contribute as much to a result as the bias does.
            floor = np.abs(_bias(conv, epilogue)) @ norms / total
            ceiling = _MAX_SUM * min(gains.min(), 1) / max(norms.max(), 1)
            self._gains = constant(gains.reshape(*[1] * (conv.rank - 1), -1), F32)
            # These are vectors, since an integer scalar would be a part of the code.
            self._floor, self._ceiling = (
                constant(np.abs([x], dtype=F32).view(I32))
                for x in (floor, np.fmin(ceiling, _MAX_SUM))
            )
        self._conv, self._ratio = conv, _MAX_RATIO if points <= 36 else _MAX_RATIO_OF_LARGE_TILES

    def admits(self, x: Value) -> Value:
        """A bool scalar: whether this band of the padded input is safe to transform."""
        with origin(*self._conv.node.origin):
            peaks = tensor.reduce("max", magnitude(x), range(x.rank - 1), keep=True)
            peaks, samples = apply(ops.Bitcast(F32), peaks), _one_in_each_window(x, self._conv)
            largest = tensor.reduce("max", magnitude(peaks * self._gains))
            pixels = tensor.reduce("max", magnitude(samples * self._gains), [-1])
            # A pixel of zeros is padding or masked, and says nothing of the scale: count it as 1.
            sizes = tensor.where(tensor.equal(pixels, 0), _bits(1), pixels)
            smallest = tensor.maximum(tensor.reduce("min", sizes), self._floor)
            allowed = smallest + (_bits(self._ratio) - _bits(1))  # adds to the exponent
            return ((largest <= self._ceiling) & (largest <= allowed)).reshape(())


def _bias(conv: Value, epilogue: Sequence[Value]) -> Array:
    """The per-filter constant that the epilogue adds, or zeros if there is none."""
    for member in epilogue:
        if member.op == ops.Map("add") and conv in member.args:
            for arg in member.args:
                is_per_filter = arg.shape[-1:] == (arg.type.size,) == conv.shape[-1:]
                if isinstance(arg.op, ops.Constant) and is_per_filter:
                    return arg.op.data.ravel()
    return np.zeros(fixed(conv.shape[-1]))


def _one_in_each_window(x: Value, conv: Value) -> Value:
    """For a 3x3 window, every third pixel of every third row, avoiding the padding if it can."""
    assert isinstance(conv.op, ops.Conv)
    along = zip(map(fixed, conv.args[1].shape[:-2]), conv.op.dilations, strict=True)
    for axis, (taps, dilation) in enumerate(along, 1):
        size, margin = x.shape[axis], (taps - 1) // 2
        if isinstance(size, int):
            at = np.arange(size)
            at_edge = (at < margin * dilation) | (at >= size - margin * dilation)
            first = int(np.bincount(at // dilation % taps, at_edge, taps).argmin())
        else:
            first = margin
        if dilation == 1 or taps == 1:
            x = tensor.slice_axis(x, axis, first, None, taps)
        elif isinstance(size, int):
            x = tensor.take(x, constant(at[at // dilation % taps == first], I64), axis)
    return x


def magnitude(x: Value) -> Value:
    """The bits of `abs(x)`, as an int32."""
    return apply(ops.Bitcast(I32), elementwise("abs", x))


def _bits(number: float) -> int:
    return int(np.float32(number).view(I32))
