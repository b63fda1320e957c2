"""Cheaper forms of fixed-point rescaling, with the same bits for every input that can occur."""

from __future__ import annotations

import numpy as np

from nnkiln.analysis.ranges import cannot_wrap, fits, range_of, type_range
from nnkiln.ir import ops, tensor
from nnkiln.ir.rescale import Rescale
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, I8, I16, I32, I64, U8, U16, Array
from nnkiln.ir.values import Value, constant, elementwise
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.simplify.algebra import drop_neutral
from nnkiln.passes.simplify.folding import FOLDING, number_in
from nnkiln.targets import Target


def rescale_in_floats(target: Target) -> Rule:
    def rescale_in_floats(value: Value, uses: Uses) -> Value | None:
        """Rescale by a fused multiply-add, if every accumulator that matters is a float32."""
        match value:
            case Value(Rescale() as op, (x, factor)) if (factors := known(factor)) is not None:
                sizes = abs(factors.astype(float))
                is_exact = op.reach <= 2**24 or (sizes * 2**24 > op.steps + 1).all()
                if target.has_fast_floats and is_exact and sizes.max() * op.reach < 2**22:
                    y = elementwise("mul_nearest", x.astype(F32), factor) + op.zero_point
                    return tensor.clip(y, op.low, op.high)
        return None

    return rescale_in_floats


def merge_offsets(value: Value, uses: Uses) -> Value | None:
    """(x + a) + b -> x + (a + b), for constants. Integers wrap, so the order does not matter."""
    match value:
        case Value(ops.Map("add"), (Value(ops.Map("add"), (x, a)) as inner, b)):
            is_small = all(c.node.is_static and c.type.max_size <= x.type.max_size for c in (a, b))
            is_integer = value.dtype.kind in "iu"
            if is_integer and is_small and uses.once(inner) and x.shape == value.shape:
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


def _split_offset(value: Value) -> tuple[Value, float]:
    """`value` as `x + offset`, for a literal offset. That is 0 if there is none."""
    match value:
        case Value(ops.Map("add"), (x, c)) if (offset := number_in(c)) is not None:
            return x, offset
    return value, 0


def ignore_negative_ties(value: Value, uses: Uses) -> Value | None:
    """Where negative results are clamped away, a rounding shift need not look at the sign."""
    if value.op != ops.Map("max"):
        return None
    total, floor = value.args
    (shifted, offset), lowest = _split_offset(total), number_in(floor)
    if shifted.op != ops.Map("shr_round") or lowest is None or lowest < offset:
        return None
    x, places = shifted.args
    half_up = _half_added(x, places)
    if half_up is None or not uses.once(total) or not fits((range_of(x)[0] + int(offset), 0), I32):
        return None
    return tensor.maximum((half_up >> places) + offset, floor)


def expand_rounding_shift(value: Value, uses: Uses) -> Value | None:
    """shr_round(x, n) -> (x + 2**(n - 1) - (x < 0)) >> n, for a constant n."""
    match value:
        case Value(ops.Map("shr_round"), (x, places)):
            if (half_up := _half_added(x, places)) is None:
                return None
            below = x >> 31
            if range_of(places)[0] == 0:
                below = below & tensor.where(places > 0, -1, tensor.full((), 0, I32))
            return (half_up + below) >> places
    return None


def clamp_before_rounding(value: Value, uses: Uses) -> Value | None:
    """cast(rint(x) + z) -> cast(nearest(clip(x)) + z), which needs no libm."""
    if not (isinstance(value.op, ops.Cast) and value.dtype in (I8, U8, I16, U16)):
        return None
    rounded, zero = _split_offset(value.args[0])
    if rounded.op != ops.Map("rint"):
        return None
    (x,) = rounded.args
    if abs(zero) > 2**16 or zero % 1 or x.dtype != F32:
        return None
    low, high = (end - zero for end in type_range(value.dtype))
    if not _is_finite(x):  # The cast gives 0 for NaN.
        x = tensor.where(elementwise("ne", x, x), -zero, x)
    while isinstance(x.op, ops.Map) and x.op.function in ("min", "max"):
        bound = number_in(x.args[1])
        if bound is None or not low <= bound <= high:
            break
        low, high = (bound, high) if x.op.function == "max" else (low, bound)
        x = x.args[0]
    return (elementwise("nearest", tensor.clip(x, low, high)) + zero).astype(value.dtype)


def _is_finite(x: Value, depth: int = 8) -> bool:
    """Whether a float is sure to be finite: it comes from integers by a few sums and scalings."""
    if (data := known(x)) is not None:
        return bool((abs(data) < 2**20).all())
    match x:
        case Value(ops.Cast(), (source,)):
            return not source.type.is_float
        case Value(ops.Map("div"), (a, b)) if depth and abs(number_in(b) or 0) > 2**-20:
            return _is_finite(a, depth - 1)
        case Value(ops.Map("mul"), (a, b)) if depth and b.node.is_static:
            return _is_finite(a, depth - 1) and _is_finite(b)
        case Value(ops.Map("add" | "sub" | "min" | "max"), args) if depth:
            return all(_is_finite(arg, depth - 1) for arg in args)
    return False


def _offset_by_constant(value: Value) -> tuple[Value, Array]:
    match value:
        case Value(ops.Map("add"), (x, c)) if x.shape == value.shape and cannot_wrap(value):
            if (offset := known(c)) is not None:
                return x, offset.astype(I64)
    return value, np.zeros((), I64)


def rescale_in_one(value: Value, uses: Uses) -> Value | None:
    """(mul_shr(x + b, m, 31) + h) >> n -> high_word(x * m + k) >> (n - 1), for an int64 k."""
    if value.op != ops.Map("shr") or not value.args[1].node.is_static:
        return None
    (scaled, half), places = _offset_by_constant(value.args[0]), value.args[1]
    match scaled:
        case Value(ops.Map("mul_shr"), (total, m, shift)) if uses.once(scaled):
            if number_in(shift) != 31:
                return None
            (x, bias), multiplier = _offset_by_constant(total), known(m)
            least, most = range_of(places)
            if multiplier is not None and 1 <= least <= most <= 31 and cannot_wrap(scaled):
                addend = bias * multiplier + (half << 31) + (1 << 30)
                low, high = (constant(word.astype(I32)) for word in (addend, addend >> 32))
                return elementwise("mul_add_high", x, m, low, high) >> (places - 1)
    return None


def recode_as_offset(value: Value, uses: Uses) -> Value | None:
    """recode(cast(x), k) -> cast(x + k), where k can merge with other constants."""
    match value:
        case Value(ops.Recode(dtype, offset, False), (Value(ops.Cast(), (x,)) as narrow,)):
            if offset and x.dtype == I32 and cannot_wrap(narrow) and uses.once(narrow):
                return (x + offset).astype(dtype)
    return None


def skip_narrowing(value: Value, uses: Uses) -> Value | None:
    """recode(cast(x), 0) -> cast(x). No narrow tensor is then left to store in its place."""
    match value:
        case Value(ops.Recode(dtype, 0, False), (Value(ops.Cast(), (x,)) as narrow,)):
            if x.dtype == I32 and cannot_wrap(narrow) and uses.once(narrow):
                return x.astype(dtype)
    return None


def raise_offset(value: Value, uses: Uses) -> Value | None:
    """Move `+ c` in front of a clamp or a shift, where it merges with the constant added there."""
    match value:
        case Value(ops.Map("add"), (x, c)) if x.dtype == I32 and uses.once(x):
            offset = number_in(c)
        case _:
            return None
    match x:
        case Value(ops.Map("min" | "max"), (inner, bound)) if offset and bound.node.is_static:
            if cannot_wrap(inner + c) and cannot_wrap(bound + c):
                return x.with_args(inner + c, bound + c)
        case Value(ops.Map("shr"), (Value(ops.Map("mul_add_high")) as high, places)) if offset:
            *others, addend = high.args
            raised = high.with_args(*others, addend + (c << places))
            steps = (c << places, raised.args[-1], raised, high)
            if places.node.is_static and uses.once(high) and all(map(cannot_wrap, steps)):
                return raised >> places
    return None


OFFSETS: tuple[Rule, ...] = (*FOLDING, drop_neutral, merge_offsets, recode_as_offset, raise_offset)
RESCALING: tuple[Rule, ...] = (
    merge_offsets,
    skip_saturation,
    ignore_negative_ties,
    clamp_before_rounding,
)
