"""Raises patterns of core ops to the operators that ONNX runtimes expect and fuse.

Convolutions and pools become channels-first, and absorb their padding and bias. The layout pass
then cancels the transposes that this introduces.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnkiln.formats.onnx_writer.operators import Operator, operator
from nnkiln.ir import ops
from nnkiln.ir.composites import ConvTranspose
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Size, product
from nnkiln.ir.static import known
from nnkiln.ir.tensor import broadcast_to, flip, full
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32, I64, Array
from nnkiln.ir.values import Value, conformed
from nnkiln.nn import windows
from nnkiln.nn.windows import channels_first, channels_last, sum_pool
from nnkiln.passes.rewriting import Uses, rewrite
from nnkiln.passes.simplify.folding import FOLDING, merge_common, number_in
from nnkiln.passes.simplify.layout import LAYOUT
from nnkiln.passes.simplify.movement import MOVES, transpose_as_reshape

WEIGHTED = ("Conv", "ConvTranspose", "Gemm")
"""The operators that take data, weights and perhaps a bias. Axis 1 of a result is its filters."""
_Windowed = ops.Conv | ops.Pool | ConvTranspose


def raised(graph: Graph) -> Graph:
    """Replace the patterns in a simplified graph with `Operator`s."""
    tidy = (*FOLDING, *MOVES)
    # Rewriting is bottom-up, so a pattern that contains another must be matched in an earlier
    # round.
    for rules in ([average_pool, cropped_conv_transpose], [pool, conv_transpose], [conv], LAYOUT):
        graph = rewrite(graph, tidy, once=rules)
    graph = rewrite(merge_common(graph), (*tidy, transpose_as_reshape, gemm, sink_rows))
    return rewrite(graph, (*tidy, bias, mean, clamp, leaky_relu))


def conv(value: Value, uses: Uses) -> Value | None:
    match value:
        case Value(ops.Conv(_, _, groups, None) as op, (x, w)) if w.dtype == F32:
            x, pads = _unpadded(x, 0)
            w = w.transpose((-1, -2, *range(w.rank - 2)))
            return _sliding(value, "Conv", op, x, w, pads=pads, group=groups)
    return None


def conv_transpose(value: Value, uses: Uses) -> Value | None:
    return _transposed(value, value, [0] * 2 * (value.rank - 2))


def cropped_conv_transpose(value: Value, uses: Uses) -> Value | None:
    match value:
        case Value(ops.Slice(starts, shape, steps), (whole,)) if set(steps) == {1}:
            ends = [n - a - b for n, a, b in zip(whole.shape, starts, shape, strict=True)]
            if uses.once(whole) and (crops := _spatial(starts, ends)):
                return _transposed(value, whole, crops)
    return None


def _transposed(value: Value, whole: Value, crops: list[int]) -> Value | None:
    match whole:
        case Value(ConvTranspose(strides, _, groups, None) as op, (x, w)) if w.dtype == F32:
            *window, depth, filters = w.shape
            if set(strides) == {1}:
                with origin(*whole.node.origin):
                    return _as_conv(op, x, w, crops)
            w = w.reshape((*window, depth, groups, filters // groups))
            w = w.transpose((-2, -3, -1, *range(len(window))))
            w = w.reshape((groups * depth, filters // groups, *window))
            with origin(*whole.node.origin):
                return _sliding(value, "ConvTranspose", op, x, w, pads=crops, group=groups)
    return None


def _as_conv(op: ConvTranspose, x: Value, w: Value, crops: list[int]) -> Value:
    """Write a ConvTranspose of stride 1 as a Conv, whose weights get a scale for every filter."""
    pads = []
    for axis, dilation in enumerate(op.dilations):
        reach, w = (w.shape[axis] - 1) * dilation, flip(w, axis)
        pads.append((reach - crops[axis], reach - crops[axis + len(op.dilations)]))
    return windows.conv(x, w, op.strides, op.dilations, pads, op.groups)


def pool(value: Value, uses: Uses) -> Value | None:
    match value:
        case Value(ops.Pool(function="max"), _) if value.dtype == F32:
            return _pooled(value, "MaxPool", -math.inf)
        case Value(ops.Pool(window=window), _) if _is_dense_sum(value):
            return _pooled(value, "AveragePool", 0, count_include_pad=1) * math.prod(window)
    return None


def average_pool(value: Value, uses: Uses) -> Value | None:
    """Match a sum pool divided by the window's size, or by its count of non-padding elements."""
    sums, divisor = _quotient(value)
    if not (isinstance(op := sums.op, ops.Pool) and _is_dense_sum(sums)):
        return None
    if divisor is None or sums.shape != value.shape:
        return None
    if np.all(divisor == math.prod(op.window)):
        return _pooled(sums, "AveragePool", 0, count_include_pad=1)
    x, pads = _unpadded(sums.args[0], 0, op.window)
    if x.type.is_fixed:
        pairs = list(zip(pads, pads[len(op.window) :], strict=False))
        ones = full((1, *x.shape[1:-1], 1), 1, F32)
        if np.all(divisor == known(sum_pool(ones, op.window, op.strides, op.dilations, pairs))):
            return _pooled(sums, "AveragePool", 0)
    return None


def _is_dense_sum(value: Value) -> bool:
    """Whether it is an undilated sum pool. onnxruntime fails on quantised pools with dilations."""
    match value.op:
        case ops.Pool(dilations=dilations, function="add"):
            return value.dtype == F32 and set(dilations) == {1}
    return False


def _pooled(value: Value, kind: str, fill: float, **keywords: int) -> Value:
    op = value.op
    assert isinstance(op, ops.Pool)
    x, pads = _unpadded(value.args[0], fill, op.window)
    return _sliding(value, kind, op, x, kernel_shape=op.window, pads=pads, **keywords)


def _sliding(
    value: Value, kind: str, op: _Windowed, x: Value, *w: Value, **keywords: object
) -> Value:
    """Compute `value` with a channels-first operator. `op` has its strides and dilations."""
    if w:
        keywords["kernel_shape"] = w[0].shape[2:]
    if set(op.dilations) != {1}:
        keywords["dilations"] = op.dilations
    y = operator(kind, channels_first(x), *w, strides=op.strides, **keywords)
    return conformed(channels_last(y), value.shape)


def _unpadded(x: Value, fill: float, limits: Sequence[int] = ()) -> tuple[Value, list[int]]:
    """Split `x` into unpadded data and ONNX `pads`, provided that each pad is below its limit."""
    perm = x.op.perm if isinstance(x.op, ops.Transpose) else range(x.rank)
    match x.args[0] if isinstance(x.op, ops.Transpose) else x:
        case Value(ops.Pad(before, after), (inner, border)) if number_in(border) == fill:
            pads = _spatial([before[axis] for axis in perm], [after[axis] for axis in perm])
            if pads and all(a < b for a, b in zip(pads, [*limits, *limits], strict=False)):
                return inner.transpose(perm), pads
    return x, [0] * 2 * (x.rank - 2)


def _spatial(before: Sequence[Size], after: Sequence[Size]) -> list[int] | None:
    """Convert channels-last pads to ONNX's `pads`. None unless they are fixed and only spatial."""
    pads = [size for size in (*before[1:-1], *after[1:-1]) if isinstance(size, int)]
    outer = {before[0], before[-1], after[0], after[-1]}
    return pads if outer == {0} and len(pads) == 2 * (len(before) - 2) else None


def gemm(value: Value, uses: Uses) -> Value | None:
    """Write a product with a constant matrix as Gemm. Unlike MatMul, it has a bias to quantise."""
    match value:
        case Value(ops.MatMul(None), (x, w)) if value.dtype == F32:
            if _is_weights(w):
                rows = x.reshape((product(x.shape[:-1]), x.shape[-1]))
                return operator("Gemm", rows, w.reshape(w.shape[-2:])).reshape(value.shape)
            if _is_weights(x):
                return (w.mT @ x.mT).mT
    return None


def _is_weights(value: Value) -> bool:
    return isinstance(value.op, ops.Constant) and set(value.shape[:-2]) <= {1}


def sink_rows(value: Value, uses: Uses) -> Value | None:
    """f(reshape(y), c) -> reshape(f(y, c)), so that a bias and a clamp come next to their Gemm."""
    if not (isinstance(value.op, ops.Map) and value.op.function in ("add", "max", "min")):
        return None
    shaped, c = sorted(value.args, key=lambda arg: arg.node.is_static)
    if not (isinstance(shaped.op, ops.Reshape) and uses.once(shaped) and c.node.is_static):
        return None
    (y,) = shaped.args
    if not (y.rank == 2 and y.shape[-1:] == value.shape[-1:] and set(c.shape[:-1]) <= {1}):
        return None
    return value.with_args(y, c.reshape((1, c.shape[-1])) if c.rank else c).reshape(value.shape)


def bias(value: Value, uses: Uses) -> Value | None:
    if value.op != ops.Map("add"):
        return None
    y, b = sorted(value.args, key=lambda arg: arg.node.is_static)
    if not (isinstance(y.op, Operator) and y.op.kind in WEIGHTED and len(y.args) == 2):
        return None
    fits = isinstance(b.op, ops.Constant) and {*b.shape[:1], *b.shape[2:]} <= {1}
    if not (fits and y.shape == value.shape and uses.once(y)):
        return None
    with origin(*dict.fromkeys(y.node.origin + value.node.origin)):
        b = broadcast_to(b.reshape((b.type.size,)), y.shape[1:2])
        return operator(y.op.kind, *y.args, b, **y.op.keywords)


def mean(value: Value, uses: Uses) -> Value | None:
    shaped, divisor = _quotient(value)
    sums = shaped.args[0] if isinstance(shaped.op, ops.Reshape) else shaped
    match sums:
        case Value(ops.Reduce("add", axes), (x,)) if shaped.type == value.type and x.dtype == F32:
            count = product(x.shape[axis] for axis in axes)
            if divisor is not None and isinstance(count, int) and np.all(divisor == count):
                if axes == tuple(range(2, x.rank)):
                    return operator("GlobalAveragePool", x).reshape(value.shape)
                return operator("ReduceMean", x, np.array(axes, I64)).reshape(value.shape)
    return None


def _quotient(value: Value) -> tuple[Value, Array | None]:
    """Split `x / c` or `x * (1 / c)` into `x` and the constant `c`. Otherwise `c` is None."""
    match value:
        case Value(ops.Map("div"), (x, divisor)):
            return x, known(divisor)
        case Value(ops.Map("mul"), (x, factor)) if number := number_in(factor):
            return x, np.array(1 / number)
    return value, None


def clamp(value: Value, uses: Uses) -> Value | None:
    """max(x, low) -> Relu or Clip, and min(that, high) -> Clip."""
    match value:
        case Value(ops.Map("max" | "min" as function), (x, bound)) if value.dtype == F32:
            limit = None if bound.rank else known(bound)
            if limit is not None and function == "max":
                top = np.array(math.inf, F32)  # Clip's default is the largest finite number
                return operator("Relu", x) if limit == 0 else operator("Clip", x, limit, top)
            if limit is not None and (bounds := clamp_bounds(x)) and bounds[1] == math.inf:
                return operator("Clip", x.args[0], np.array(bounds[0], F32), limit)
    return None


def clamp_bounds(value: Value) -> tuple[float, float] | None:
    """The bounds of a Relu or a Clip."""
    if isinstance(value.op, Operator) and value.op.kind in ("Relu", "Clip"):
        low, high = map(float, value.op.settings or (0, math.inf))
        return low, high
    return None


def leaky_relu(value: Value, uses: Uses) -> Value | None:
    match value:
        case Value(
            ops.Map("select"),
            (Value(ops.Map("lt"), (a, zero)), Value(ops.Map("mul"), (b, slope)), x),
        ) if a is b is x and number_in(zero) == 0 and x.type == value.type and x.dtype == F32:
            if (alpha := number_in(slope)) is not None:
                return operator("LeakyRelu", x, alpha=alpha)
            return operator("PRelu", x, slope)
    return None
