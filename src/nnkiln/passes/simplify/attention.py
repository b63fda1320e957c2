"""Identities that keep the work of attention off its keys and off its matrix of weights."""

from __future__ import annotations

from nnkiln.analysis.appending import is_cached
from nnkiln.ir import ops, tensor
from nnkiln.ir.composites import Softmax
from nnkiln.ir.types import F32
from nnkiln.ir.values import Value, elementwise
from nnkiln.passes.rewriting import Rule, Uses


def scale_queries(value: Value, uses: Uses) -> Value | None:
    """q @ views(k * s) -> (q * s) @ views(k), for a scalar s and keys that are in memory already.

    PyTorch scales both operands, which would make each step copy its cache.
    """
    if value.op != ops.MatMul() or value.dtype != F32 or value.args[0].node.is_static:
        return None
    (q, scaled), views = value.args, []
    while isinstance(scaled.op, ops.View):
        views.append(scaled)
        (scaled,) = scaled.args
    if scaled.op != ops.Map("mul"):
        return None
    scale, k = sorted(scaled.args, key=lambda x: x.type.max_size)
    if scale.type.size != 1 or k.shape != scaled.shape or not is_cached(k):
        return None
    for view in reversed(views):
        k = view.with_args(k)
    return value.with_args(q * scale.reshape(()), k)


def fill_nan_rows(value: Value, uses: Uses) -> Value | None:
    """where(isnan(p), c, p) for p = softmax(x), as a power times a factor for each row.

    That is how PyTorch gives zeros for a row that is masked whole. A softmax is NaN in all of a row
    or in none of it, and it is NaN where the row's maximum is not finite. Such a row gets powers of
    1, and the factor c.
    """
    match value:
        case Value(ops.Map("select"), (Value(ops.Map("ne"), (a, b)), fill, p)) if a is b is p:
            if isinstance(p.op, Softmax) and fill.type.size == 1 and p.dtype == F32:
                (x,), axes = p.args, [p.op.axis]
                peak = tensor.reduce("max", x, axes, keep=True)
                is_finite = tensor.equal(peak - peak, 0)
                powers = elementwise("exp_nonpositive", tensor.where(is_finite, x - peak, 0))
                total = tensor.reduce("add", powers, axes, keep=True)
                return powers * tensor.where(is_finite, 1 / total, fill)
    return None


ATTENTION: tuple[Rule, ...] = (scale_queries, fill_nan_rows)
