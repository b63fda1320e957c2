"""A convolution as a matrix product, whose rows are its windows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.elements import Index
from nnkiln.ir.sizes import fixed_all, product
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32, Array, TensorType
from nnkiln.ir.values import Value, apply
from nnkiln.passes.selection import Alternative, Layer, operations_of
from nnkiln.targets import Target


@ops.op
class Windows(ops.View):
    """A convolution's input as an im2col view: `[batch, *positions, *window, channels]`."""

    conv: ops.Conv
    window: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        positions = self.conv.positions(x.shape, self.window)
        return x.with_shape((x.shape[0], *positions, *self.window, x.shape[-1]))

    def evaluate(self, x: Array) -> Array:
        taps = np.stack([seen for _, seen in self.conv.taps(x, self.window)], -2)
        return taps.reshape(*taps.shape[:-2], *self.window, x.shape[-1])

    def source_index(self, index: Index, x: TensorType) -> Index:
        return self.conv.input_index(index[: x.rank], index[x.rank - 1 : -1], index[-1])


def as_rows(anchor: Value) -> Value:
    """The data of a product, with the terms of each result along the last axis."""
    x, w = anchor.args
    if not isinstance(anchor.op, ops.Conv):
        return x
    windows = apply(Windows(anchor.op, fixed_all(w.shape[:-2])), x)
    return windows.reshape((*anchor.shape[:-1], product(w.shape[:-1])))


def pack_windows(layer: Layer, target: Target) -> Iterator[Alternative]:
    """weights.T @ windows.T has its lanes along the pixels, and so writes whole lines of planes."""
    conv = layer.anchor
    if not (isinstance(conv.op, ops.Conv) and conv.op.groups == 1 and conv.dtype == F32):
        return
    if not isinstance(conv.args[1].op, ops.Constant):  # Others would be transposed at run time.
        return
    has_room = as_rows(conv).type.max_bytes <= max(conv.type.max_bytes, target.machine.cache_bytes)
    if layer.is_moved and has_room and conv.type.is_fixed and target.lanes > 1:
        yield Alternative(partial(_by_columns, layer), operations_of(conv, target))


def _by_columns(layer: Layer) -> Value:
    conv = layer.anchor
    (batch, *space, filters), w = conv.shape, conv.args[1]
    with origin(*conv.node.origin):
        columns = apply(ops.Packed(), as_rows(conv).reshape((batch, product(space), -1)).mT)
        return layer.with_anchor((w.reshape((1, -1, filters)).mT @ columns).mT.reshape(conv.shape))
