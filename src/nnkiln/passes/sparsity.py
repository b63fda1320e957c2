"""A product of one row waits for its weights. After a ReLU, it need not read about half of them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.elements import Apply, Element, Fold, Index, Number, Operand
from nnkiln.ir.sizes import upper
from nnkiln.ir.types import BOOL, F32, Array
from nnkiln.ir.values import Value, apply
from nnkiln.passes.folding import number_in
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.targets import Target

_LEAST_LANES, _LEAST_COLUMNS, _LEAST_DEPTH, _LEAST_BYTES = 16, 128, 32, 32 * 1024
"""With less, finding the zeros takes as long as reading their weights."""


@ops.op
class SparseMatMul(ops.MatMul):
    """Of one row, without the terms whose data is zero, even if their weight is not finite."""

    def evaluate(self, a: Array, b: Array) -> Any:
        return a @ np.where(a.swapaxes(-1, -2) != 0, b, 0)

    def element(self, index: Index, a: Operand, b: Operand) -> Element:
        total, zero = super().element(index, a, b), Number(F32, 0)
        assert isinstance(total, Fold)
        counts = Apply(BOOL, "ne", (total.term.parts[0], zero))
        return replace(total, term=Apply(F32, "select", (counts, total.term, zero)))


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
            case Value(ops.MatMul(), (x, Value(ops.Constant()) as w)) if value.dtype == F32:
                depth, columns = map(upper, w.shape[-2:])
                pays = (
                    value.type.size == columns >= _LEAST_COLUMNS
                    and depth >= _LEAST_DEPTH
                    and target.lanes >= _LEAST_LANES
                    # From further away, weights come faster in one stream than half of them do.
                    and _LEAST_BYTES <= w.type.max_bytes <= target.cache_bytes // 2
                )
                return apply(SparseMatMul(), x, w) if pays and _is_rectified(x) else None
        return None

    return skip_zeros
