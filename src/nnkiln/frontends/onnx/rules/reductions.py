"""Reductions, cumulative sums and products, and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from nnkiln.frontends.onnx.arguments import Int, Ints, widened
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.frontends.onnx.rules.shapes import flatten
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.composites import log_sum_exp
from nnkiln.ir.types import F16, F32, F64, I64, DType, limits
from nnkiln.ir.values import Value, elementwise
from nnkiln.nn import activations, sequences
from nnkiln.nn.normalization import lp_norm
from nnkiln.support.errors import require

Reducer: TypeAlias = Callable[[Value, Sequence[int]], Value]
"""Reduces a value over axes, and keeps them with size 1."""


def _sum(x: Value, axes: Sequence[int]) -> Value:
    return tensor.reduce("add", x, axes, keep=True)


def _real(x: Value) -> Value:
    return x if x.type.is_float else x.astype(F64)


def _log_softmax(x: Value, axis: int) -> Value:
    return activations.log_softmax(widened(x), axis).astype(x.dtype)


@onnx_op("Log")
def log(x: Value) -> Value:
    """Recognises `log(sum(exp(x)))`, and computes it as precisely as LogSoftmax does.

    The standard's tests hold a LogSoftmax that is expanded into these steps to the same tolerance.
    """
    match _uncast(x):
        case Value(ops.Reduce("add", axes), (terms,)) if x.type.is_float:
            match _uncast(terms):
                case Value(ops.Map("exp"), (exponents,)):
                    return log_sum_exp(widened(exponents), axes).astype(x.dtype)
    return elementwise("log", x)


def _uncast(x: Value) -> Value:
    """`x` without a cast between float16 and float32, such as `widened` adds."""
    is_cast = isinstance(x.op, ops.Cast) and {x.dtype, x.args[0].dtype} == {F16, F32}
    return x.args[0] if is_cast else x


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    peak = tensor.reduce("max", x, axes, keep=True)
    if not x.type.is_float:
        require(x.dtype.kind == "i", f"its exponents, x - max(x), do not fit {x.dtype}")
        # onnxruntime rounds each exp(x - peak) down to an integer, so only the peaks count.
        peaks = _sum(tensor.equal(x, peak).astype(F64), axes)
        return _real(peak) + elementwise("log", peaks)
    peak = tensor.where(elementwise("abs", peak) < math.inf, peak, 0)
    return log_sum_exp(x - peak, axes) + peak


def _held_in(dtype: DType, x: Value) -> Value:
    """Narrow integers as int64 for a sum or float64 for a product, to saturate and not wrap."""
    return x.astype(dtype) if x.dtype.kind in "iu" and x.dtype.itemsize < 8 else x


def _square(x: Value) -> Value:
    return x * x


def _mean(x: Value, axes: Sequence[int]) -> Value:
    """As in onnxruntime, the mean of nothing is 0, and that of 64-bit integers is in float64."""
    count = sizes.maximum(sizes.product(x.shape[axis] for axis in set(map(x.axis, axes))), 1)
    return _sum(_real(x) if x.dtype.itemsize == 8 else _held_in(I64, x), axes) / count


def _saturated(y: Value, dtype: DType) -> Value:
    """Cast to `dtype` with saturation. Only integers need a clip: a cast from float saturates."""
    is_wider_integer = y.dtype != dtype and not y.type.is_float
    return (tensor.clip(y, *limits(dtype)) if is_wider_integer else y).astype(dtype)


_REDUCTIONS: dict[str, Reducer] = {
    "Sum": lambda x, axes: _sum(_held_in(I64, x), axes),
    "Prod": lambda x, axes: tensor.reduce("mul", _held_in(F64, x), axes, keep=True),
    "Min": lambda x, axes: tensor.reduce("min", x, axes, keep=True),
    "Max": lambda x, axes: tensor.reduce("max", x, axes, keep=True),
    "Mean": _mean,
    "SumSquare": lambda x, axes: _sum(_square(_held_in(F64, x)), axes),
    "L1": lambda x, axes: lp_norm(_held_in(I64, x), 1, lambda terms: _sum(terms, axes)),
    "L2": lambda x, axes: lp_norm(_real(x), 2, lambda terms: _sum(terms, axes)),
    "LogSum": lambda x, axes: elementwise("log", _sum(_real(x), axes)),
    "LogSumExp": _log_sum_exp,
}


def _register_reduction(name: str, reduction: Reducer) -> None:
    @onnx_op(f"Reduce{name}")
    def rule(
        x: Value, axes: Ints = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Value:
        axes = axes or (() if noop_with_empty_axes else range(x.rank))
        y = _saturated(reduction(widened(x), axes), x.dtype)
        return y if keepdims else tensor.squeeze(y, *axes)


def _register_position(name: str, function: str) -> None:
    @onnx_op(name)
    def rule(
        x: Value, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Value:
        return tensor.argreduce(function, x, axis, keepdims, select_last_index)


def _register_cumulative(name: str, function: str) -> None:
    @onnx_op(name)
    def rule(x: Value, axis: Int, *, exclusive: bool = False, reverse: bool = False) -> Value:
        return sequences.cumulative(function, x, axis, exclusive, reverse)


def _register_normalizer(name: str, along: Callable[[Value, int], Value]) -> None:
    @onnx_op(name)
    def over_trailing_axes(x: Value, *, axis: int = 1) -> Value:
        if x.axis(axis) == x.rank - 1:
            return along(x, axis)
        return along(flatten(x, axis=axis), 1).reshape(x.shape)

    @onnx_op(name, since=13)
    def over_one_axis(x: Value, *, axis: int = -1) -> Value:
        return along(x, axis)


def _hardmax(x: Value, axis: int) -> Value:
    best = tensor.argreduce("max", x, axis, keep=True)
    return tensor.equal(tensor.positions(x, axis), best).astype(x.dtype)


for _name, _reduction in _REDUCTIONS.items():
    _register_reduction(_name, _reduction)
_register_position("ArgMax", "max")
_register_position("ArgMin", "min")
_register_cumulative("CumSum", "add")
_register_cumulative("CumProd", "mul")
_register_normalizer("Softmax", activations.softmax)
_register_normalizer("LogSoftmax", _log_softmax)
_register_normalizer("Hardmax", _hardmax)
