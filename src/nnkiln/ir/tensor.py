"""NumPy-like functions over values: the vocabulary of frontends and rewrites.

Axes may be negative. Sizes may be formulas; what cannot be proved of them is checked at run time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nnkiln.ir import ops, sizes
from nnkiln.ir.sizes import Dimension, Size, at_most
from nnkiln.ir.static import known
from nnkiln.ir.tracing import current_max_length
from nnkiln.ir.types import BOOL, I64, U8, U64, DType, Shape, replaced
from nnkiln.ir.values import (
    Liftable,
    Value,
    aligned,
    apply,
    conformed,
    elementwise,
    lift,
    perform,
    size_value,
)
from nnkiln.support.errors import require

# Sources


def full(shape: Iterable[Size], fill: Liftable, dtype: DType) -> Value:
    return broadcast_to(lift(fill, dtype), shape)


def iota(size: Size, dtype: DType = I64) -> Value:
    return apply(ops.Iota(size, dtype))


def positions(x: Value, axis: int, dtype: DType = I64) -> Value:
    """The indices along `axis` of `x`, shaped to broadcast against `x`."""
    axis = x.axis(axis)
    return iota(x.shape[axis], dtype).reshape(replaced((1,) * x.rank, axis, x.shape[axis]))


def size_vector(shape: Sequence[Size]) -> Value:
    """Sizes as an int64 vector, from which `static.known_sizes` gets them back."""
    return stack([size_value(size) for size in shape]) if shape else full((0,), 0, I64)


# Elementwise


def where(condition: Value, a: Liftable, b: Liftable) -> Value:
    return elementwise("select", condition, a, b)


def equal(a: Liftable, b: Liftable) -> Value:
    return elementwise("eq", a, b)


def maximum(a: Liftable, b: Liftable) -> Value:
    return elementwise("max", a, b)


def minimum(a: Liftable, b: Liftable) -> Value:
    return elementwise("min", a, b)


def clip(x: Value, low: Liftable, high: Liftable) -> Value:
    return minimum(maximum(x, low), high)


# Movement


def broadcast_to(x: Value, shape: Iterable[Size]) -> Value:
    shape = tuple(shape)
    x = aligned(x, shape) if x.rank else x
    return x if x.shape == shape else apply(ops.Broadcast(shape), x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = [axis for axis in range(x.rank) if axis != x.axis(source)]
    perm.insert(x.axis(destination), x.axis(source))
    return x.transpose(perm)


def unsqueeze(x: Value, *axes: int) -> Value:
    """Insert axes of size 1, at these places of the result."""
    rank = x.rank + len(axes)
    places = {axis % rank for axis in axes if -rank <= axis < rank}
    require(len(places) == len(axes), f"axes {list(axes)} cannot be inserted into {x.type}")
    old = iter(x.shape)
    return x.reshape(1 if axis in places else next(old) for axis in range(rank))


def squeeze(x: Value, *axes: int) -> Value:
    """Drop these axes, which have size 1."""
    dropped = set(map(x.axis, axes))
    x = conformed(x, tuple(1 if axis in dropped else n for axis, n in enumerate(x.shape)))
    return x.reshape(size for axis, size in enumerate(x.shape) if axis not in dropped)


def narrow(x: Value, axis: int, start: Size, count: Size, step: int = 1) -> Value:
    """Slice `count` elements of one axis from `start` on. The caller ensures they are in bounds."""
    axis = x.axis(axis)
    if (start, count, step) == (0, x.shape[axis], 1):
        return x
    starts = replaced((0,) * x.rank, axis, start)
    steps = tuple(step if at == axis else 1 for at in range(x.rank))
    return apply(ops.Slice(starts, replaced(x.shape, axis, count), steps), x)


def restated(x: Value, shape: Shape) -> Value:
    """`x` with other formulas for its sizes, which the caller knows to be equal to them."""
    whole = ops.Slice((0,) * x.rank, shape, (1,) * x.rank, is_whole=True)
    return x if shape == x.shape else apply(whole, x)


def select(x: Value, axis: int, position: Size) -> Value:
    """Index one axis at `position` and drop that axis. The caller ensures it is in bounds."""
    return squeeze(narrow(x, axis, position, 1), axis)


def slice_axis(x: Value, axis: int, start: Size | None, stop: Size | None, step: int = 1) -> Value:
    """`x[start:stop:step]` on one axis, with Python's rules for negative and excessive ends."""
    require(step != 0, "a slice has step 0")
    size = x.shape[x.axis(axis)]
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(end: Size | None, default: Size) -> Size:
        if end is None:
            return default
        negative = at_most(end, -1)
        require(negative or at_most(0, end), f"the end {end} of a slice may have either sign")
        return sizes.minimum(sizes.maximum(end + size if negative else end, low), high)

    first = clamped(start, low if step > 0 else high)
    last = clamped(stop, high if step > 0 else low)
    span = sizes.maximum(last - first if step > 0 else first - last, 0)
    count = sizes.ceil_div(span, abs(step))
    return narrow(x, axis, 0 if count == 0 else first, count, 1 if at_most(count, 1) else step)


def flip(x: Value, axis: int) -> Value:
    return slice_axis(x, axis, None, None, -1)


def split(x: Value, axis: int, counts: int | Sequence[Size]) -> list[Value]:
    """Split into parts of the sizes `counts`, or into `counts` equal parts if that is an int."""
    axis = x.axis(axis)
    if isinstance(counts, int):
        require(counts > 0, f"{x.type} cannot be split into {counts} parts")
        counts = [x.shape[axis] // counts] * counts
    counts = [non_negative(count, f"{x.type} has no part of {count}") for count in counts]
    x = conformed(x, replaced(x.shape, axis, sizes.total(counts)))
    return [narrow(x, axis, sizes.total(counts[:at]), count) for at, count in enumerate(counts)]


def concat(parts: Sequence[Value], axis: int) -> Value:
    require(parts, "there is nothing to concatenate")
    axis, shape = parts[0].axis(axis), parts[0].shape
    parts = [conformed(x, replaced(shape, axis, x.shape[x.axis(axis)])) for x in parts]
    return parts[0] if len(parts) == 1 else apply(ops.Concat(axis), *parts)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def tile(x: Value, repeats: Sequence[Size]) -> Value:
    require(len(repeats) == x.rank, f"repeats {list(repeats)} do not fit {x.type}")
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = x.reshape(n for size in x.shape for n in (1, size))
    return broadcast_to(spread, (n for pair in pairs for n in pair)).reshape(
        a * b for a, b in pairs
    )


def pad(x: Value, before: Sequence[Size], after: Sequence[Size], fill: Liftable = 0) -> Value:
    """Pad with the scalar `fill`. A negative amount crops."""
    require(len(before) == len(after) == x.rank, f"{len(before)} pads do not fit {x.type}")
    grown = [tuple(sizes.maximum(amount, 0) for amount in side) for side in (before, after)]
    wanted = list(map(sizes.total, zip(before, x.shape, after, strict=True)))
    if any(amount != 0 for side in grown for amount in side):
        x = apply(ops.Pad(*grown), x, lift(fill, x.dtype))
    for axis, size in enumerate(wanted):
        kept = non_negative(size, f"the size of axis {axis} would be negative after its pads")
        x = narrow(x, axis, sizes.maximum(-before[axis], 0), kept)
    return x


def pad_to(x: Value, axis: int, size: Size) -> Value:
    """Zero-pad or crop the end of one axis to `size`."""
    axis, none = x.axis(axis), (0,) * x.rank
    return pad(x, none, replaced(none, axis, size - x.shape[axis]))


# Indexing


def check(holds: Value, fault: ops.Fault) -> None:
    """Assert that all of `holds` is true: now if it is constant, else at run time with `fault`."""
    holds = reduce("min", holds)
    decided = known(holds)
    if decided is None:
        perform(ops.Check(fault), holds)
    else:
        require(decided, fault.value)


def require_at_most(
    low: Size, high: Size, message: str, fault: ops.Fault = ops.Fault.BAD_SIZE
) -> None:
    """Assert `low <= high`: refuse the model if provably false, check at run time if unproved."""
    if not at_most(low, high):
        require(not at_most(high + 1, low), message)
        check(size_value(low) <= size_value(high), fault)


def non_negative(size: Size, message: str) -> Size:
    """`size` in a form that a shape can take. A run stops where it is negative."""
    require_at_most(0, size, message)
    return sizes.maximum(size, 0)


def measure(count: Value, name: str, low: int, high: Size) -> Size:
    """Turn a scalar into a size in `low..high`. A run fails if it is outside.

    A formula for `high` has to hold by construction: only its upper bound is checked.
    """
    if (decided := known(count)) is not None:
        return int(decided.item())
    symbol = Dimension(name, low, high)
    perform(ops.Measure(symbol), count.reshape(()).astype(I64))
    return symbol.size


def measure_length(count: Value, name: str, low: int, high: int) -> Size:
    """`measure` for a length that the data decides. The user's `max_length` may lower `high`."""
    if (most := current_max_length.get()) is not None and most < high:
        if known(count) is None:
            check(count.astype(I64) <= most, ops.Fault.TOO_LONG)
        low, high = min(low, most), most
    return measure(count, name, low, high)


def checked_indices(indices: Value, size: Liftable, from_end: bool = True) -> Value:
    """Indices as int64 in `0..size - 1`. A run stops if one is out of range.

    With `from_end`, negative ones count from the end. `size` broadcasts against the indices.
    """
    require(indices.dtype.kind in "iu", f"{indices.type} cannot be indices")
    indices = indices.astype(I64)
    limit = lift(size, I64)
    low = -limit if from_end else lift(0, I64)
    if limit.rank or indices.node.is_static or 0 in map(sizes.lower, indices.shape):
        check((indices >= low) & (indices < limit), ops.Fault.BAD_INDEX)
    else:  # Unsigned, an index below the range is far above it, so one maximum finds both.
        farthest = reduce("max", (indices - low).astype(U64))
        check(farthest < (limit - low).astype(U64), ops.Fault.BAD_INDEX)
    return where(indices < 0, indices + limit, indices) if from_end else indices


def take(x: Value, indices: Value, axis: int) -> Value:
    """`numpy.take`, for indices that are in range by construction or from `checked_indices`."""
    return apply(ops.Gather(x.axis(axis)), x, indices)


def flat_positions(shape: Shape, coordinates: Sequence[Value]) -> Value:
    """Like `numpy.ravel_multi_index`: the row-major positions of `coordinates` in `shape`."""
    flat = coordinates[0]
    for size, coordinate in zip(shape[1:], coordinates[1:], strict=True):
        flat = flat * size + coordinate
    return flat


def take_along(x: Value, indices: Value, axis: int) -> Value:
    """`numpy.take_along_axis`, without broadcasting; the indices are in range, as for `take`."""
    return take(x.reshape((x.type.size,)), along(x, indices, axis), 0)


def along(x: Value, indices: Value, axis: int) -> Value:
    """The row-major positions in `x` of the elements that `take_along(x, indices, axis)` reads."""
    axis = x.axis(axis)
    require(indices.rank == x.rank, f"indices {indices.type} do not fit {x.type}")
    message = f"indices {indices.type} reach beyond {x.type}"
    for at in range(x.rank):
        if at != axis:
            require_at_most(indices.shape[at], x.shape[at], message)
    coordinates = [indices if at == axis else positions(indices, at) for at in range(x.rank)]
    return flat_positions(x.shape, coordinates)


def scatter(x: Value, indices: Value, updates: Value, combine: str | None = None) -> Value:
    """`x` with row `indices[n]` replaced by, or combined with, `updates[n]`. No bounds check."""
    return apply(ops.Scatter(combine), x, indices, conformed(updates, indices.shape + x.shape[1:]))


def update_slice(x: Value, update: Value, starts: Sequence[Liftable]) -> Value:
    """`x` with `update` written from `starts` on. The caller knows that it fits there."""
    return apply(ops.UpdateSlice(), x, update, *(lift(start, I64) for start in starts))


def argsort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    """The indices that sort `x` along `axis`. The sort is stable."""
    return move_axis(apply(ops.ArgSort(descending), move_axis(x, axis, -1)), -1, axis)


def nonzero(flags: Value, name: str, most: Size | None = None, is_length: bool = True) -> Value:
    """The indices of a vector's true elements, of which the caller may know that there are `most`.

    Their count is a new size. It `is_length` unless it stays within the caller's own workings.
    """
    (size,) = flags.shape
    ones, high = flags.astype(I64), min(map(sizes.upper, (size, size if most is None else most)))
    count = (measure_length if is_length else measure)(reduce("add", ones), name, 0, high)
    slots = where(flags, cumulate("add", ones, 0) - 1, lift(count, I64))
    return narrow(scatter(full((count + 1,), 0, I64), slots, iota(size)), 0, 0, count)


# Reductions


def reduce(function: str, x: Value, axes: Iterable[int] | None = None, keep: bool = False) -> Value:
    """Reduce over `axes`, or all, by one of `scalars.REDUCTIONS`. `keep` is NumPy's `keepdims`."""
    chosen = tuple(sorted(set(map(x.axis, range(x.rank) if axes is None else axes))))
    result = apply(ops.Reduce(function, chosen), x) if chosen else x
    return result if keep else squeeze(result, *chosen)


def mean(x: Value, axes: Iterable[int] | None = None, keep: bool = False) -> Value:
    chosen = set(map(x.axis, range(x.rank) if axes is None else axes))
    return reduce("add", x, chosen, keep) / sizes.product(x.shape[axis] for axis in chosen)


def argreduce(function: str, x: Value, axis: int, keep: bool = False, last: bool = False) -> Value:
    """The first or last position of the `min` or `max`, as int64. A NaN wins, as in NumPy."""
    size = x.shape[x.axis(axis)]
    require_at_most(1, size, f"axis {axis} of {x.type} is empty")
    x, axis = x.astype(U8) if x.dtype == BOOL else x, x.axis(axis)
    found = apply(ops.ArgReduce(function, axis), flip(x, axis) if last else x).astype(I64)
    found = size_value(size - 1) - found if last else found
    return found if keep else squeeze(found, axis)


def cumulate(function: str, x: Value, axis: int) -> Value:
    return apply(ops.Cumulate(function, x.axis(axis)), x)


def truth(x: Value) -> Value:
    """A value of one element as a bool scalar."""
    return x.reshape(()).astype(BOOL)
