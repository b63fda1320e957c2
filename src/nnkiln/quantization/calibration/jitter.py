"""Perturbs float sums, to find results that are mostly rounding error from cancellation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.composites import Composite
from nnkiln.ir.types import Array
from nnkiln.quantization.calibration.observers import Execution

_ADDITIONS = (ops.Map("add"), ops.Map("sub"))


def jittered(step: Execution, size: float, random: np.random.Generator) -> Sequence[Array]:
    """The node's results. A float sum is redone with a relative noise of `size` on its terms."""
    op = step.node.op
    is_sum = isinstance(op, ops.Anchor | Composite) or op in _ADDITIONS
    if step.node.is_static or not (is_sum and step.node.results[0].type.is_float):
        return step.results

    def disturbed(x: Array) -> Array:
        if x.dtype.kind != "f":
            return x
        return np.asarray(x * random.uniform(1 - size, 1 + size, x.shape), x.dtype)

    with np.errstate(all="ignore"):
        return [np.asarray(op.execute(step.sizes, *map(disturbed, step.operands)))]
