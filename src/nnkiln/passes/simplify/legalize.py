"""Legalization: replaces ops that the back end cannot lower, and decides where float16 is used."""

from __future__ import annotations

from nnkiln.analysis.appending import appends_to_cache
from nnkiln.ir import ops
from nnkiln.ir.composites import Composite
from nnkiln.ir.control import Control
from nnkiln.ir.types import F16, F32
from nnkiln.ir.values import Value, apply
from nnkiln.passes.rewriting import Uses


def decompose(value: Value, uses: Uses) -> Value | None:
    return value.op.decompose(*value.args) if isinstance(value.op, Composite) else None


@ops.op
class _Narrow(ops.Cast):
    """A rounding to float16 that the model did not ask for, and that the next op may skip."""


def widen_halves(value: Value, uses: Uses) -> Value | None:
    """Compute float16 as float32, and round where a value is cast, carried or leaves the graph."""
    is_exempt = isinstance(value.op, ops.Cast | ops.Bitcast | ops.Decode | Control)
    is_exempt = is_exempt or appends_to_cache(value)
    is_exempt = is_exempt or (isinstance(value.op, ops.Slice) and value.op.is_whole)
    if is_exempt or not any(arg.dtype == F16 for arg in value.args):
        return None
    wide = value.with_args(*(_widened(arg) if arg.dtype == F16 else arg for arg in value.args))
    return apply(_Narrow(F16), wide) if value.dtype == F16 else wide


def _widened(half: Value) -> Value:
    return half.args[0] if isinstance(half.op, _Narrow) else half.astype(F32)
