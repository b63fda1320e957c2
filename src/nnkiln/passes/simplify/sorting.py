"""Lowers sorts and top-k to a selection of the smallest int32 keys.

Elements become keys that compare as integers, in a vectorised kernel. So one routine serves every
type and both directions, and knows nothing of NaN.
"""

from __future__ import annotations

from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import Size, upper
from nnkiln.ir.types import F32, F64, I32, I64, U32, U64, limits, replaced
from nnkiln.ir.values import Value, apply, literal
from nnkiln.passes.rewriting import Rule, Uses

_MAX_COUNTED = 32
"""Rows up to this length are sorted by counting, which is quadratic but has no branches."""


def _ordered(x: Value) -> Value:
    """Signed integers in the order of `x`. The two zeros are equal, and NaN is highest."""
    signed = I64 if x.dtype.itemsize == 8 else I32
    lowest, highest = limits(signed)
    if x.dtype in (U32, U64):
        return apply(ops.Bitcast(signed), x) ^ lowest
    if x.dtype not in (F32, F64):
        return x.astype(signed)
    bits = apply(ops.Bitcast(signed), x)
    size, infinity = bits & highest, apply(ops.Bitcast(signed), literal(float("inf"), x.dtype))
    return tensor.where(size > infinity, highest, tensor.where(bits < 0, -size, size))


def sort_keys(value: Value, uses: Uses) -> Value | None:
    """argsort(x) -> smallest(keys(x)). Keys of 64 bits take a stable sort by each word."""
    if not isinstance(value.op, ops.ArgSort):
        return None
    keys, smallest = _ordered(value.args[0]), ops.Smallest(value.shape[-1])
    keys = ~keys if value.op.descending else keys
    if keys.dtype == I32:
        return apply(smallest, keys)
    by_low = apply(smallest, keys.astype(I32) ^ limits(I32)[0])
    high = tensor.take_along((keys >> 32).astype(I32), by_low, -1)
    return tensor.take_along(by_low, apply(smallest, high), -1)


def select_only_the_first(value: Value, uses: Uses) -> Value | None:
    """smallest(keys)[..., :k] -> smallest(keys, k), which is top-k."""
    match value:
        case Value(ops.Slice(starts, shape, steps), (Value(ops.Smallest(n), (keys,)) as order,)):
            if (starts[-1], steps[-1]) == (0, 1) and shape[-1] != n and uses.once(order):
                return value.with_args(apply(ops.Smallest(shape[-1]), keys))
    return None


def sort_by_counting(value: Value, uses: Uses) -> Value | None:
    """An element's place in a short row is the number of elements that go before it."""
    match value:
        case Value(ops.Smallest(count), (keys,)) if upper(keys.shape[-1]) <= _MAX_COUNTED:
            # With the sorted axis first, the vectors lie along the rows, of which there are many.
            own = tensor.move_axis(keys, -1, 0)
            own, other = tensor.unsqueeze(own, 0), tensor.unsqueeze(own, 1)
            is_earlier = tensor.positions(other, 0, I32) < tensor.positions(own, 1, I32)
            goes_before = (other < own) | (tensor.equal(other, own) & is_earlier)
            places = tensor.unsqueeze(tensor.reduce("add", goes_before.astype(I32), [0]), 1)
            is_here = tensor.equal(places, _numbers(count, 1, places.rank))
            order = tensor.where(is_here, tensor.positions(places, 0, I32), 0)
            return tensor.move_axis(tensor.reduce("add", order, [0]), 0, -1).astype(I64)
    return None


def _numbers(count: Size, axis: int, rank: int) -> Value:
    return tensor.iota(count, I32).reshape(replaced((1,) * rank, axis, count))


SORTING: tuple[Rule, ...] = (sort_keys, select_only_the_first)
