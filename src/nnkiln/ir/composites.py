"""Ops that stay whole while the graph is simplified, and are then replaced by their definition."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.ops.base import check_axis
from nnkiln.ir.ops.contractions import product_type
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.types import F64, I64, Array, DType, TensorType
from nnkiln.ir.values import Value, apply, constant, elementwise
from nnkiln.support.errors import require


@ops.op
class Composite(ops.Op):
    """An op defined by `decompose`. `evaluate` is independent of that, and so can check it."""

    def decompose(self, *operands: Any, **_: Any) -> Value:
        raise NotImplementedError


@ops.op
class Normalized(Composite):
    """A softmax along `axis`, or its logarithm."""

    axis: int

    def infer(self, x: TensorType) -> TensorType:
        check_axis(self.axis, x)
        require(x.is_float, f"softmax does not apply to {x}")
        return x

    def reaches(self, axis: int, x: TensorType) -> list[ops.Reach | None] | None:
        return None if axis == self.axis else [ops.Reach(axis)]

    def below_peak(self, x: Array) -> Any:
        return x.astype(F64) - x.max(self.axis, keepdims=True, initial=-np.inf)


@ops.op
class Softmax(Normalized):
    def evaluate(self, x: Array) -> Any:
        powers = np.exp(self.below_peak(x))
        return powers / powers.sum(self.axis, keepdims=True)

    def decompose(self, x: Value) -> Value:
        powers = elementwise("exp", x - tensor.reduce("greatest", x, [self.axis], keep=True))
        return powers * (1 / tensor.reduce("add", powers, [self.axis], keep=True))


@ops.op
class LogSoftmax(Normalized):
    def evaluate(self, x: Array) -> Any:
        x = self.below_peak(x)
        return x - np.logaddexp.reduce(x, self.axis, keepdims=True, initial=-np.inf)

    def decompose(self, x: Value) -> Value:
        x = x - tensor.reduce("greatest", x, [self.axis], keep=True)
        return x - log_sum_exp(x, [self.axis])


def log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    """`log(sum(exp(x)))` over `axes`, which are kept. The caller ensures that exp cannot overflow.

    Terms that are exactly 1 are counted separately, so that `log1p` keeps the small terms' bits.
    """
    ones = tensor.reduce("add", tensor.equal(x, 0).astype(x.dtype), axes, keep=True)
    others = tensor.where(elementwise("ne", x, 0), elementwise("exp", x), 0)
    rest = tensor.reduce("add", others, axes, keep=True)
    return tensor.where(ones > 0, elementwise("log1p", rest + (ones - 1)), elementwise("log", rest))


@ops.op
class ConvTranspose(Composite):
    """Transposed convolution, uncropped: each element of `x` adds a scaled window to the result.

    Operands are laid out as `Conv`'s: `x[batch, *space, channels]` and
    `w[*window, channels / groups, filters]`.
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int = 1
    dtype: DType | None = None

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        dtype = product_type(x, w, self.dtype)
        ops.Conv(self.strides, self.dilations, self.groups).check_weights(x, w)
        along = zip(x.shape[1:-1], w.shape, self.strides, self.dilations, strict=False)
        space = ((n - 1) * s + (k - 1) * d + 1 for n, k, s, d in along)
        return TensorType(dtype, (x.shape[0], *space, w.shape[-1]))

    def evaluate(self, x: Array, w: Array) -> Array:
        whole = self.infer(TensorType(x.dtype, x.shape), TensorType(w.dtype, w.shape))
        result = np.zeros(fixed_all(whole.shape), F64 if whole.is_float else I64)
        ones = (1,) * len(self.strides)
        pointwise = ops.Conv(ones, ones, self.groups, self.dtype)
        for tap, seen in ops.Conv(self.strides, self.dilations).taps(result, w.shape[:-2]):
            seen += pointwise.evaluate(x, w[tap].reshape(ones + w.shape[-2:]))
        return result

    def decompose(self, x: Value, w: Value) -> Value:
        """Polyphase (sub-pixel) decomposition into ordinary convolutions.

        Output position `q * stride + phase` belongs to `phase`. Each phase is a convolution of
        stride 1, computed as extra output channels and then interleaved. Phases with fewer taps get
        a convolution of their own: padding them with zero weights would waste multiplications, and
        would spread a NaN to outputs that do not depend on it.
        """
        rank, whole = len(self.strides), self.infer(x.type, w.type)
        along = list(zip(fixed_all(w.shape[:-2]), self.strides, self.dilations, strict=True))
        reach = (0, *((size - 1) * dilation // stride for size, stride, dilation in along), 0)
        padded, filters = tensor.pad(x, reach, reach), w.shape[-1] // self.groups
        space = [n + more for n, more in zip(x.shape[1:-1], reach[1:-1], strict=True)]

        def block(chosen: tuple[_Phases, ...]) -> Value:
            """`[batch, *space, *phases, groups, filters]`, for the phases chosen on the first axes
            and all phases of the others."""
            if len(chosen) < rank:
                parts = [block((*chosen, run)) for run in _runs_of_phases(*along[len(chosen)])]
                return tensor.concat(parts, rank + 1 + len(chosen))
            phases = [len(run.taps) for run in chosen]
            if not all(run.shifts for run in chosen):
                return tensor.full(
                    (x.shape[0], *space, *phases, self.groups, filters), 0, whole.dtype
                )
            seen = padded
            for axis, run in enumerate(chosen, 1):
                length = space[axis - 1] + run.shifts[0] - run.shifts[-1]
                seen = tensor.narrow(seen, axis, reach[axis] - run.shifts[0], length)
            conv = ops.Conv(
                (1,) * rank, tuple(run.dilation for run in chosen), self.groups, self.dtype
            )
            y = apply(conv, seen, self._weights(w, chosen))
            y = y.reshape((x.shape[0], *space, self.groups, *phases, filters))
            return tensor.move_axis(y, rank + 1, -2)

        woven = [axis for at in range(1, rank + 1) for axis in (at, rank + at)]
        grown = (n * s for n, s in zip(space, self.strides, strict=True))
        y = block(()).transpose((0, *woven, -2, -1))
        y = y.reshape((whole.shape[0], *grown, whole.shape[-1]))
        for axis, size in enumerate(whole.shape):
            y = tensor.narrow(y, axis, 0, size)
        return y

    def _weights(self, w: Value, chosen: Sequence[_Phases]) -> Value:
        """The weights of the chosen phases, as `[*taps, depth, groups * phases * filters]`."""
        depth, filters = w.shape[-2], w.shape[-1] // self.groups
        for axis, run in enumerate(chosen):
            taken = tensor.take(w, constant(np.transpose(run.taps), I64), axis)
            w = tensor.move_axis(taken, axis + 1, -1)
        taps, phases = w.shape[: len(chosen)], math.prod(len(run.taps) for run in chosen)
        w = w.reshape((*taps, depth, self.groups, filters, phases)).mT
        return w.reshape((*taps, depth, self.groups * phases * filters))


class _Phases(NamedTuple):
    """Neighbouring phases of one axis of a transposed convolution that read the same inputs."""

    shifts: tuple[int, ...]
    """Position `q * stride + phase` of the result reads the input at `q - shift`; largest first."""
    taps: list[list[int]]
    """For each phase, the place in the window of the weight that goes with each shift."""

    @property
    def dilation(self) -> int:
        return self.shifts[0] - self.shifts[1] if len(self.shifts) > 1 else 1


def _runs_of_phases(size: int, stride: int, dilation: int) -> list[_Phases]:
    taps: list[list[int]] = [[] for _ in range(stride)]
    for tap in reversed(range(size)):
        taps[tap * dilation % stride].append(tap)
    runs = itertools.groupby(taps, lambda own: tuple(tap * dilation // stride for tap in own))
    return [_Phases(shifts, list(run)) for shifts, run in runs]
