"""Merges the phases of a transposed convolution that has too few filters to fill a vector.

A phase is the ordinary convolution that gives the outputs at one offset within the stride.
"""

from __future__ import annotations

from nnkiln.ir import ops, tensor
from nnkiln.ir.composites import ConvTranspose
from nnkiln.ir.control import branch
from nnkiln.ir.sizes import fixed, fixed_all
from nnkiln.ir.types import F32, I32
from nnkiln.ir.values import Value, apply
from nnkiln.passes.fast.outliers import magnitude
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.targets import Target

_INFINITY_BITS = 0x7F800000


def merge_phases(target: Target) -> Rule:
    def merge_phases(value: Value, uses: Uses) -> Value | None:
        """Pad the window with zero weights to whole strides, so all phases read the same taps.

        A zero times a NaN or an infinity is NaN, so float data has to be tested for those first.
        """
        if not (isinstance(op := value.op, ConvTranspose) and value.dtype in (F32, I32)):
            return None
        x, w = value.args
        sizes = zip(fixed_all(w.shape[:-2]), op.strides, strict=True)
        missing = [-size % stride for size, stride in sizes]
        if not any(missing) or set(op.dilations) != {1} or fixed(w.shape[-1]) >= target.lanes:
            return None

        def merged() -> list[Value]:
            y = apply(op, x, tensor.pad(w, (0,) * w.rank, (*missing, 0, 0)))
            return [apply(ops.Slice((0,) * y.rank, value.shape, (1,) * y.rank), y)]

        if not x.type.is_float:
            return merged()[0]
        largest = tensor.reduce("max", magnitude(x))
        return branch(largest < _INFINITY_BITS, merged, lambda: [apply(op, x, w)])[0]

    return merge_phases
