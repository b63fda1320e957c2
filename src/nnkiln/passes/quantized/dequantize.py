"""Finds the integer arithmetic in a model that dequantises, computes in float and quantises.

The rules run on the graph as imported, before folding turns its weights into floats. A pattern
that they do not match is computed in float, which is slower but still correct.
"""

from __future__ import annotations

import dataclasses

from nnkiln.analysis.ranges import cannot_wrap, fits, range_of
from nnkiln.ir import ops, tensor
from nnkiln.ir.composites import ConvTranspose
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, I16, I32, limits
from nnkiln.ir.values import Value, apply, constant, literal
from nnkiln.passes.rewriting import Rule, Uses


def scalar_in(value: Value, default: float) -> float:
    """The number in a constant of one element."""
    data = known(value) if value.type.size == 1 else None
    return default if data is None else float(data.item())


def _scaled_integers(value: Value) -> tuple[Value, Value] | None:
    """Split `value` into integers that fit int16 and a scale, either scalar or of their shape."""
    match value:
        case Value(ops.Map("mul"), (Value(ops.Cast(), (whole,)), scale)) if value.dtype == F32:
            is_small = whole.dtype.kind in "iu" and fits(range_of(whole), I16)
            if is_small and whole.shape == value.shape:
                if scale.type.size == 1:
                    return whole, scale.reshape(())
                return whole, tensor.broadcast_to(scale, whole.shape)
        case Value(ops.View(), (x,)) if found := _scaled_integers(x):
            whole, scale = found
            return value.with_args(whole), value.with_args(scale) if scale.rank else scale
        case Value(ops.Pad(), (x, fill)) if scalar_in(fill, 1) == 0 and (
            found := _scaled_integers(x)
        ):
            whole, scale = found
            return None if scale.rank else (value.with_args(whole, literal(0, whole.dtype)), scale)
    return None


def multiply_integers(value: Value, uses: Uses) -> Value | None:
    """conv(x * s, w * t) -> conv(x, w) * (s * t), for a scalar s and a per-filter t."""
    if not isinstance(value.op, ops.Conv | ops.MatMul | ConvTranspose):
        return None
    data, weights = map(_scaled_integers, value.args)
    if data is None or weights is None or data[1].rank:
        return None
    sums, scale = apply(dataclasses.replace(value.op, dtype=I32), data[0], weights[0]), weights[1]
    if (scales := known(scale)) is not None:
        per_filter = scales[(0,) * (scales.ndim - 1)] if scales.ndim and scales.size else scales
        scale = constant(per_filter) if (scales == per_filter).all() else scale
    if not cannot_wrap(sums) or scale.rank > 1:
        return None
    return sums.astype(F32) * (data[1] * scale)


def pool_integers(value: Value, uses: Uses) -> Value | None:
    """max_pool(x * s) -> max_pool(x) * s, for a positive s."""
    if not (isinstance(value.op, ops.Pool) and value.op.function == "max"):
        return None
    (seen,) = value.args
    is_padded = isinstance(seen.op, ops.Pad) and scalar_in(seen.args[1], 0) == limits(F32)[0]
    found = _scaled_integers(seen.args[0] if is_padded else seen)
    if found is None or not scalar_in(found[1], 0) > 0:
        return None

    def pooled(whole: Value) -> Value:
        match whole:
            case Value(ops.Transpose() as op, (Value(ops.Map("sub") | ops.Cast()) as inner,)):
                if not inner.args[0].type.is_float:
                    moved = (apply(op, x) if x.rank else x for x in inner.args)
                    return pooled(inner.with_args(*moved))
            case Value(ops.Map("sub") | ops.Cast(), (x, *zero)) if all(not z.rank for z in zero):
                if x.dtype.kind in "iu" and cannot_wrap(whole):
                    return whole.with_args(pooled(x), *zero)
        if is_padded:
            whole = seen.with_args(whole, literal(limits(whole.dtype)[0], whole.dtype))
        return value.with_args(whole)

    return pooled(found[0]).astype(F32) * found[1]


def compare_integers(value: Value, uses: Uses) -> Value | None:
    """argmax(x * s) -> argmax(x), for a positive s."""
    found = _scaled_integers(value.args[0]) if isinstance(value.op, ops.ArgReduce) else None
    return value.with_args(found[0]) if found and 1e-30 < scalar_in(found[1], 0) < 1e30 else None


DEQUANTIZE: tuple[Rule, ...] = (multiply_integers, pool_integers, compare_integers)
