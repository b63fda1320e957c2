"""Ops that stay whole while the graph is simplified, and are then replaced by their definition."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.errors import require
from nnkiln.ir import ops, tensor
from nnkiln.ir.ops.base import check_axis
from nnkiln.ir.ops.contractions import product_type
from nnkiln.ir.sizes import ceil_div, fixed, fixed_all
from nnkiln.ir.types import F64, I64, Array, DType, TensorType
from nnkiln.ir.values import Value, apply, constant, elementwise


@ops.op
class Composite(ops.Op):
    """`evaluate` is written apart from `decompose`, so that the interpreter checks it."""

    def decompose(self, *operands: Any, **_: Any) -> Value:
        raise NotImplementedError


@ops.op
class Softmax(Composite):
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        check_axis(self.axis, x)
        require(x.is_float, f"softmax does not apply to {x}")
        return x

    def evaluate(self, x: Array) -> Any:
        powers = np.exp(x.astype(F64) - x.max(self.axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(self.axis, keepdims=True)

    def decompose(self, x: Value) -> Value:
        powers = elementwise("exp", x - tensor.reduce("greatest", x, [self.axis], keep=True))
        return powers * (1 / tensor.reduce("add", powers, [self.axis], keep=True))


@ops.op
class ConvTranspose(Composite):
    """Each element of `x` adds a scaled window to the result. Nothing is cropped.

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
        """One ordinary convolution gives every phase of the stride as further channels."""
        rank, wanted = len(self.strides), self.infer(x.type, w.type).shape
        depth, filters = w.shape[-2], w.shape[-1] // self.groups
        dilations = []
        for axis, (stride, dilation) in enumerate(zip(self.strides, self.dilations, strict=True)):
            dilations.append(dilation if stride == 1 else 1)
            w = _by_phase(w, axis, stride, 1 if stride == 1 else dilation)
        taps = w.shape[:rank]
        # From [*taps, depth, groups * filters, *phases] to [*taps, depth, groups, phases, filters].
        w = w.reshape((*taps, depth, self.groups, filters, int(np.prod(self.strides)))).mT
        w = w.reshape((*taps, depth, self.groups * w.shape[-2] * filters))
        reach = (0, *((k - 1) * d for k, d in zip(taps, dilations, strict=True)), 0)
        conv = ops.Conv((1,) * rank, tuple(dilations), self.groups, self.dtype)
        y = apply(conv, tensor.pad(x, reach, reach), w)
        space = y.shape[1:-1]
        y = y.reshape((y.shape[0], *space, self.groups, *self.strides, filters))
        woven = [axis for at in range(1, rank + 1) for axis in (at, rank + 1 + at)]
        y = y.transpose((0, *woven, rank + 1, -1))
        y = y.reshape(
            (wanted[0], *(n * s for n, s in zip(space, self.strides, strict=True)), wanted[-1])
        )
        for axis, size in enumerate(wanted):
            y = tensor.narrow(y, axis, 0, size)
        return y


def _by_phase(w: Value, axis: int, stride: int, dilation: int) -> Value:
    """Weights with `axis` reversed and thinned to one phase's taps, and a last axis of phases."""
    size = fixed(w.shape[axis])
    taps = fixed(ceil_div((size - 1) * dilation + 1, stride))
    offsets = np.arange(taps)[::-1, None] * stride + np.arange(stride)
    source, misses = np.divmod(offsets, dilation)
    source[(misses != 0) | (source >= size)] = size  # a zero, appended below
    padded = tensor.pad(w, (0,) * w.rank, [int(at == axis) for at in range(w.rank)])
    return tensor.move_axis(tensor.take(padded, constant(source, I64), axis), axis + 1, -1)
