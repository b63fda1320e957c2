"""Value range analysis: bounds on the elements of a tensor.

They prove that integer arithmetic does not wrap, and bound the lengths that the data decides.
"""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from nnkiln.ir import intervals, ops, sizes, symbolic
from nnkiln.ir.composites import ConvTranspose, Softmax
from nnkiln.ir.control import If
from nnkiln.ir.intervals import Span
from nnkiln.ir.intervals import fits as fits
from nnkiln.ir.rescale import Rescale
from nnkiln.ir.static import evaluated, known
from nnkiln.ir.types import I64, DType
from nnkiln.ir.values import Node, Value, in_order

Range = tuple[int, int]

_MAX_DEPTH = 10
_MAX_SETTINGS = 8
"""The largest float constant that bounds a length. Retrained weights must not change the code."""

_expected: WeakKeyDictionary[Value, Span] = WeakKeyDictionary()


def type_range(dtype: DType) -> Range:
    return _whole(intervals.of_type(dtype))


def range_of(value: Value, depth: int = _MAX_DEPTH) -> Range:
    """Bounds on an integer tensor that hold for certain. It looks back a few integer ops."""
    if (data := known(value)) is not None and data.size:
        return int(data.min()), int(data.max())
    return _whole(intervals.within_type(exact_range(value, depth), value.dtype))


def exact_range(value: Value, depth: int = _MAX_DEPTH) -> Range | None:
    """The range that the value would have if its last op did not wrap; None if unknown."""
    if value.op == ops.Map("nearest"):
        return _clip_range(value.args[0])
    if isinstance(value.op, Rescale):
        return value.op.low, value.op.high
    if value.op == ops.Map("mul_nearest"):
        return -(2**22), 2**22
    if not depth or any(arg.type.is_float for arg in value.args):
        return None
    span = _span(value, [range_of(arg, depth - 1) for arg in value.args])
    return span and _whole(span)


def cannot_wrap(value: Value) -> bool:
    span = exact_range(value)
    return span is not None and fits(span, value.dtype)


def expected_range(value: Value) -> Span:
    """Bounds from all the ops before the value, floats included.

    They take `exp` and its kin to be accurate, so what rests on them is checked at run time.
    """

    def is_done(node: Node) -> bool:
        is_product = isinstance(node.op, ops.Anchor) and node.op.multiplies
        return is_product or node.results[0] in _expected or evaluated(node.results[0]) is not None

    def span_of(x: Value) -> Span:
        return _expected.get(x) or _span_of_source(x)

    for node in in_order([value.node], is_done):
        for x in node.results:
            if isinstance(node.op, If):
                ends = (expected_range(body.outputs[x.number]) for body in node.op.bodies)
                _expected[x] = intervals.hull(*ends)
            else:
                span = _span(x, list(map(span_of, x.args)))
                _expected[x] = intervals.within_type(span, x.dtype)
    return span_of(value)


def _span_of_source(value: Value) -> Span:
    data = evaluated(value)
    if data is None or not data.size or (value.type.is_float and data.size > _MAX_SETTINGS):
        return intervals.of_type(value.dtype)
    items = (
        data.ravel().tolist() if data.dtype == object else (data.min().item(), data.max().item())
    )
    return intervals.hull(*map(symbolic.span_of, items))


def _span(value: Value, spans: Sequence[Span]) -> Span | None:
    """The range of an op's result from those of its operands, as if it did not wrap."""
    match value.op, spans:
        case ops.SizeOf(size), _:
            return sizes.bounds(size)
        case ops.Iota(size), _:
            return 0, max(sizes.upper(size) - 1, 0)
        case ops.View() | ops.Gather() | ops.Pool(function="max" | "min"), [span, *_]:
            return span
        case ops.Cast(dtype), [span]:
            return intervals.of_cast(span, value.args[0].dtype, dtype, not value.node.is_static)
        case ops.Recode(_, offset), [(low, high)]:
            return low + offset, high + offset
        case ops.Assembly(), _:
            return intervals.hull(*spans)
        case (ops.UpdateSlice(), [old, new, *_]) | (ops.Scatter(None), [old, _, new]):
            return intervals.hull(old, new)
        case ops.Scatter(str(function)), [old, _, new]:
            counts = 1, 1 + sizes.upper(value.args[1].shape[0])
            return intervals.of_reduction(function, value.dtype, intervals.hull(old, new), counts)
        case ops.Map(function), _:
            return intervals.of_function(function, value.args[-1].dtype, *spans)
        case ops.Reduce(function) as op, [span]:
            counts = sizes.bounds(op.terms(value.args[0].type))
            return intervals.of_reduction(function, value.dtype, span, counts)
        case ops.Cumulate(function, axis), [span]:
            counts = 1, max(sizes.upper(value.shape[axis]), 1)
            return intervals.of_reduction(function, value.dtype, span, counts)
        case ops.ArgReduce() | ops.ArgSort(), _:
            axis = value.op.axis if isinstance(value.op, ops.ArgReduce) else -1
            return 0, max(sizes.upper(value.args[0].shape[axis]) - 1, 0)
        case Softmax(), _:
            return 0, 1
        case ops.Conv() | ops.MatMul() | ConvTranspose(), [a, b] if not value.type.is_float:
            return _span_of_product(value, a, b)
    return None


def _span_of_product(value: Value, a: Span, b: Span) -> Span | None:
    is_matrix = isinstance(value.op, ops.MatMul)
    if is_matrix and not value.args[1].node.is_static:
        depth = sizes.upper(value.args[0].shape[-1])
        return intervals.of_product(intervals.of_product(a, b), (0, depth))
    if (weights := known(value.args[1])) is None:
        return None
    axes = -2 if is_matrix else tuple(range(weights.ndim - 1))
    most = int(np.abs(weights.astype(I64)).sum(axes).max(initial=0)) * max(map(abs, a))
    return -most, most


def _clip_range(x: Value) -> Range | None:
    match x:
        case Value(ops.Map("min"), (Value(ops.Map("max"), (_, low)), high)):
            if isinstance(low.op, ops.Literal) and isinstance(high.op, ops.Literal):
                return round(min(low.op.value, high.op.value)), round(high.op.value)
    return None


def _whole(span: Span) -> Range:
    return int(span[0]), int(span[1])
