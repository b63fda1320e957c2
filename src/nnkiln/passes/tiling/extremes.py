"""Takes the minimum or the maximum of a whole tensor in two stages, for threads to share."""

from __future__ import annotations

from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import lower, upper
from nnkiln.ir.values import Value
from nnkiln.passes.rewriting import Uses

_MIN_ROW, _MIN_ROWS = 128, 256
"""A shorter row would spend too much of its time on combining the lanes of its last vector."""


def extremes_by_rows(value: Value, uses: Uses) -> Value | None:
    """max(x) -> max(max of each row), as in dynamic quantisation. Unlike a sum, it stays exact.

    Threads split only the axes of a kernel's result, and a single number has none. With rows, each
    thread also reads what it has just written, rather than the cache of another core.
    """
    match value:
        case Value(ops.Reduce("min" | "max" as function, axes), (x,)) if value.type.size == 1:
            is_wide = x.rank > 1 and lower(x.shape[-1]) >= _MIN_ROW
            if is_wide and x.type.max_size >= _MIN_ROWS * upper(x.shape[-1]):
                rows = tensor.reduce(function, x, [-1], keep=True)
                return tensor.reduce(function, rows, axes, keep=True)
    return None
