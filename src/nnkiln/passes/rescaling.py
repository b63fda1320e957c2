"""Cheaper forms of fixed-point rescaling, with the same bits for every input that can occur."""

from __future__ import annotations

from nnkiln.ir import ops, tensor
from nnkiln.ir.types import I32
from nnkiln.ir.values import Value, elementwise
from nnkiln.passes.folding import number_in
from nnkiln.passes.ranges import fits, range_of, type_range
from nnkiln.passes.rewriting import Rule, Uses


def merge_offsets(value: Value, uses: Uses) -> Value | None:
    """(x + a) + b -> x + (a + b), for constants. Integers wrap, so the order does not matter."""
    match value:
        case Value(ops.Map("add"), (Value(ops.Map("add"), (x, a)) as inner, b)):
            is_small = all(c.node.is_static and c.type.max_size <= x.type.max_size for c in (a, b))
            if (
                value.dtype.kind in "iu"
                and is_small
                and uses.once(inner)
                and x.shape == value.shape
            ):
                return x + (a + b)
    return None


def skip_saturation(value: Value, uses: Uses) -> Value | None:
    """`mul_high` saturates only when both operands are the lowest int32."""
    match value:
        case Value(ops.Map("mul_high"), (x, m)) if range_of(m)[0] > type_range(I32)[0]:
            return elementwise("mul_shr", x, m, 31)
    return None


def _half_added(x: Value, places: Value) -> Value | None:
    """x + 2**(places - 1), if that is known not to wrap."""
    (least, most), (low, high) = range_of(places), range_of(x)
    if places.node.is_static and 0 <= least <= most <= 31 and fits((low, high + 2**most // 2), I32):
        return x + tensor.where(places > 0, elementwise("shl", 1, places - 1), 0)
    return None


def ignore_negative_ties(value: Value, uses: Uses) -> Value | None:
    """Where negative results are clamped away, a rounding shift need not look at the sign."""
    match value:
        case Value(ops.Map("max"), (Value(ops.Map("add"), (shifted, zero)) as total, floor)):
            offset = number_in(zero)
        case Value(ops.Map("max"), (shifted, floor)):
            total, offset = shifted, 0
        case _:
            return None
    lowest = number_in(floor)
    if shifted.op != ops.Map("shr_round") or offset is None or lowest is None or lowest < offset:
        return None
    x, places = shifted.args
    half_up = _half_added(x, places)
    if half_up is None or not uses.once(total) or not fits((range_of(x)[0] + int(offset), 0), I32):
        return None
    return tensor.maximum((half_up >> places) + offset, floor)


def expand_rounding_shift(value: Value, uses: Uses) -> Value | None:
    """With constant places, the half to add is a constant too; it is one less below zero."""
    match value:
        case Value(ops.Map("shr_round"), (x, places)) if (
            half_up := _half_added(x, places)
        ) is not None:
            below = x >> 31
            if range_of(places)[0] == 0:
                below = below & tensor.where(places > 0, -1, tensor.full((), 0, I32))
            return (half_up + below) >> places
    return None


RESCALING: tuple[Rule, ...] = (merge_offsets, skip_saturation, ignore_negative_ties)
