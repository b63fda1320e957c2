"""Value range analysis: bounds on an integer tensor, which prove that arithmetic does not wrap."""

from __future__ import annotations

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.composites import ConvTranspose
from nnkiln.ir.sizes import upper
from nnkiln.ir.static import known
from nnkiln.ir.types import I64, DType, limits
from nnkiln.ir.values import Value

Range = tuple[int, int]

_MAX_DEPTH = 10


def type_range(dtype: DType) -> Range:
    low, high = limits(dtype)
    return int(low), int(high)


def fits(span: Range, dtype: DType) -> bool:
    low, high = type_range(dtype)
    return low <= span[0] and span[1] <= high


def range_of(value: Value, depth: int = _MAX_DEPTH) -> Range:
    if (data := known(value)) is not None and data.size:
        return int(data.min()), int(data.max())
    span = exact_range(value, depth)
    return span if span and fits(span, value.dtype) else type_range(value.dtype)


def exact_range(value: Value, depth: int = _MAX_DEPTH) -> Range | None:
    """The range that the value would have if its last op did not wrap; None if unknown."""
    if value.op == ops.Map("nearest"):
        return _clip_range(value.args[0])
    if not depth or any(arg.type.is_float for arg in value.args):
        return None
    spans = [range_of(arg, depth - 1) for arg in value.args]
    match value.op, spans:
        case ops.View() | ops.Cast() | ops.Gather(), [span, *_]:
            return span
        case ops.Recode(_, offset), [(low, high)]:
            return low + offset, high + offset
        case ops.Assembly(), _:
            return min(low for low, _ in spans), max(high for _, high in spans)
        case ops.Map("add"), [(a, b), (c, d)]:
            return a + c, b + d
        case ops.Map("sub"), [(a, b), (c, d)]:
            return a - d, b - c
        case ops.Map("min" | "max" as function), [(a, b), (c, d)]:
            pick = min if function == "min" else max
            return pick(a, c), pick(b, d)
        case ops.Map("mul"), [a, b]:
            return _products(a, b)
        case ops.Map("shl"), [a, (least, most)] if 0 <= least <= most < 64:
            return _products(a, (1 << least, 1 << most))
        case ops.Map("mul_shr"), [a, b, (least, _)] if least > 0:
            low, high = _products(a, b)
            return min(low, 0) >> least, (max(high, 0) >> least) + 1
        case ops.Map("mul_add_high"), [a, b, _, (least, most)]:
            low, high = _products(a, b)
            return (low >> 32) + least, (high >> 32) + 1 + most
        case ops.Map("shr" | "shr_round"), [(low, high), _]:
            return min(low, 0), max(high, 0)
        case ops.MatMul(), [a, b] if not value.args[1].node.is_static:
            depth = upper(value.args[0].shape[-1])
            return _products(_products(a, b), (0, depth))
        case ops.Conv() | ops.MatMul() | ConvTranspose(), [span, _]:
            if (weights := known(value.args[1])) is None:
                return None
            axes = -2 if isinstance(value.op, ops.MatMul) else tuple(range(weights.ndim - 1))
            most = int(np.abs(weights.astype(I64)).sum(axes).max(initial=0)) * max(map(abs, span))
            return -most, most
    return None


def cannot_wrap(value: Value) -> bool:
    span = exact_range(value)
    return span is not None and fits(span, value.dtype)


def _clip_range(x: Value) -> Range | None:
    match x:
        case Value(ops.Map("min"), (Value(ops.Map("max"), (_, low)), high)):
            if isinstance(low.op, ops.Literal) and isinstance(high.op, ops.Literal):
                return round(min(low.op.value, high.op.value)), round(high.op.value)
    return None


def _products(a: Range, b: Range) -> Range:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)
