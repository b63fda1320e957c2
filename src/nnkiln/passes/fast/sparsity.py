"""Activation sparsity: a vector-matrix product skips the weights of the zeros after a ReLU."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.elements import Apply, Element, Index, Number, Operand, Reduction
from nnkiln.ir.ops.base import Reach
from nnkiln.ir.sizes import Size, upper
from nnkiln.ir.types import BOOL, F32, Array, TensorType
from nnkiln.ir.values import Value, apply
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.simplify.folding import number_in
from nnkiln.targets import Target

_MIN_LANES, _MIN_COLUMNS, _MIN_DEPTH, _MIN_BYTES = 16, 128, 32, 32 * 1024
"""Below these, finding the zeros takes as long as loading their weights."""


@ops.op
class SparseMatMul(ops.MatMul):
    """`a @ b` for one row, without the terms in which `a` equals `skipped`."""

    def infer(self, a: TensorType, b: TensorType, *skipped: TensorType) -> TensorType:
        return super().infer(a, b)

    def evaluate(self, a: Array, b: Array, *skipped: Array) -> Any:
        return a @ np.where((a != skipped[0]).swapaxes(-1, -2), b, 0)

    def element(self, index: Index, a: Operand, b: Operand, *skipped: Operand) -> Element:
        total = super().element(index, a, b)
        assert isinstance(total, Reduction)
        counts = Apply(BOOL, "ne", (total.term.parts[0], skipped[0][total.axes[0].size,]))
        return replace(total, term=Apply(F32, "select", (counts, total.term, Number(F32, 0))))

    def terms(self, a: TensorType, b: TensorType, *skipped: TensorType) -> Size:
        return super().terms(a, b)

    def reaches(self, axis: int, *types: TensorType) -> list[Reach | None]:
        return [*super().reaches(axis, *types[:2]), None]


def _skipped(w: ops.Constant) -> Value:
    """For each row of weights, the input value at which it is skipped: 0, or NaN (so never) if it
    has a weight that is not finite. Such a weight times 0 is NaN, and the result has to show it."""
    rows = w.data.reshape(-1, w.data.shape[-1])
    marks = np.where(np.isfinite(rows).all(1), 0, np.nan).astype(F32)
    return apply(ops.Derived(TensorType(F32, marks.shape), lambda: marks))


def _is_rectified(x: Value) -> bool:
    match x:
        case Value(ops.Map("max"), args):
            return any(number_in(arg) == 0 for arg in args)
        case Value(ops.View() | ops.Pool(function="max") | ops.Map("min"), (inner, *_)):
            return _is_rectified(inner)
    return False


def skip_zeros(target: Target) -> Rule:
    def skip_zeros(value: Value, uses: Uses) -> Value | None:
        match value:
            case Value(ops.MatMul(), (x, Value(ops.Constant() as weights) as w)):
                depth, columns = map(upper, w.shape[-2:])
                pays = (
                    value.type.size == columns >= _MIN_COLUMNS
                    and depth >= _MIN_DEPTH
                    and target.lanes >= _MIN_LANES
                    # Beyond the cache, loading all weights in order is faster than skipping half.
                    and _MIN_BYTES <= w.type.max_bytes <= target.machine.cache_bytes // 2
                )
                if value.dtype == F32 and pays and _is_rectified(x):
                    return apply(SparseMatMul(), x, w, _skipped(weights))
        return None

    return skip_zeros
