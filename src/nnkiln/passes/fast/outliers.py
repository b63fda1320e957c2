"""The run-time test that keeps a float Winograd convolution as right as a direct one.

Winograd's transforms mix all the pixels of a tile, and rely on what they add to cancel again. So
the rounding error of the largest pixel reaches outputs whose 3x3 window does not hold it, and a
NaN, an infinity or a "no data" value of 1e9 ruins them. A band passes the test if its largest
element is at most `_MAX_RATIO` times what each of its windows holds, or times the bias. Each
channel counts by the size of its weights.

Magnitudes are compared as the bits of their absolute values. As integers, those are in the order
of the numbers with infinity and NaN on top, and no compiler flag changes their meaning.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import fixed
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32, F64, I32, Array
from nnkiln.ir.values import Value, apply, constant, elementwise

_MAX_RATIO = 128
"""The transforms round by about 1e-6 of the largest pixel, so by 1e-4 of the smallest window."""
_MIN_GAIN = 2.0**-20
_MAX_SUM = 2.0**100
"""The transforms enlarge numbers, and must not overflow where the result would not."""
_WINDOW = 3


class OutlierGuard:
    def __init__(self, conv: Value, epilogue: Sequence[Value]) -> None:
        """`conv` has constant weights, and `epilogue` may add a bias to it."""
        weights = conv.args[1].op
        assert isinstance(weights, ops.Constant)
        with np.errstate(all="ignore"):
            energy = np.einsum("ijcf,ijcf->cf", weights.data, weights.data, dtype=F64)
            norms, total = np.sqrt(energy.sum(0)), energy.sum() or 1
            # A channel of average weights has a gain of 1. Weights that are not finite make some
            # gain NaN, and then no band passes.
            gains = np.maximum(np.sqrt(energy.sum(1) * len(energy) / total), _MIN_GAIN)
            # The size of data that would add as much as the bias does.
            floor = np.abs(_bias(conv, epilogue)) @ norms / total
            ceiling = _MAX_SUM * min(gains.min(), 1) / max(norms.max(), 1)
            self._gains, self._floor, self._ceiling = (
                constant(x, F32) for x in (gains.reshape(1, 1, 1, -1), floor, ceiling)
            )
        self._origin = conv.node.origin

    def admits(self, x: Value) -> Value:
        """Whether the transforms may take this band of the padded input, as a bool scalar."""
        with origin(*self._origin):
            peaks = apply(ops.Bitcast(F32), tensor.reduce("max", _magnitude(x), (0, 1, 2), True))
            largest = tensor.reduce("max", _magnitude(peaks * self._gains))
            pixels = tensor.reduce("max", _magnitude(_one_in_each_window(x) * self._gains), [-1])
            # A pixel of zeros is padding or masked, and has no size of its own: take it as 1.
            sizes = tensor.where(tensor.equal(pixels, 0), _bits(1), pixels)
            smallest = tensor.maximum(tensor.reduce("min", sizes), _magnitude(self._floor))
            allowed = smallest + (_bits(_MAX_RATIO) - _bits(1))  # a product, in the exponent
            is_finite = largest <= tensor.minimum(_magnitude(self._ceiling), _bits(_MAX_SUM))
            return is_finite & (largest <= allowed)


def _bias(conv: Value, epilogue: Sequence[Value]) -> Array:
    """For each filter; zeros if the epilogue adds no constant of one number a filter."""
    for member in epilogue:
        if member.op == ops.Map("add") and conv in member.args:
            for arg in member.args:
                if isinstance(arg.op, ops.Constant) and arg.shape == (1, 1, 1, conv.shape[-1]):
                    return arg.op.data.ravel()
    return np.zeros(fixed(conv.shape[-1]))


def _one_in_each_window(x: Value) -> Value:
    """Every third pixel of every third row, placed so as to avoid the outermost ones."""
    for axis in (1, 2):
        windows = fixed(x.shape[axis]) - (_WINDOW - 1)
        first = 1 if windows % _WINDOW else 2
        x = tensor.slice_axis(x, axis, first, windows + 1, _WINDOW)
    return x


def _magnitude(x: Value) -> Value:
    return apply(ops.Bitcast(I32), elementwise("abs", x))


def _bits(number: float) -> int:
    return int(np.float32(number).view(I32))
