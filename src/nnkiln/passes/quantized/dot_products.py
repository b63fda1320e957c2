"""Gives integer products the operand types and the depth that the target's dot product takes.

The kernel that produces the data stores it in the new type, so converting needs no extra kernel.
A zero point, or the 128 between int8 and uint8, becomes a constant correction after the product.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from nnkiln.analysis.ranges import cannot_wrap, exact_range, fits, range_of, type_range
from nnkiln.ir import ops, tensor
from nnkiln.ir.ops import Recode
from nnkiln.ir.sizes import fixed, fixed_all, upper
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, I8, I16, I32, U8, DType
from nnkiln.ir.values import Liftable, Value, apply, constant, lift, matmul
from nnkiln.passes.options import DEFAULT, CodeOptions
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.targets import SMALL_WEIGHT, Dot, Target

_MIN_ROWS = 16
"""A product with fewer rows is bound by loading its weights, so it gets the narrowest ones."""
_MIN_LARGE_WEIGHTS = 1 << 16
"""From this many weights on, their size matters more than a little extra work to keep it down."""
_MIN_FILTERS = 8
"""Unsigned weights need the sums of the data, which pays only if so many filters share them."""


class _Shifted(NamedTuple):
    """A value as `moved(source) + offset`. `moved(y, shift)` applies the same views and pads to
    `y`, which is `source + shift` in another type."""

    source: Value
    offset: Value
    moved: Callable[[Value, int], Value]

    def recoded(self, dtype: DType) -> tuple[Value, Value]:
        """The value as a tensor of `dtype`, and the offset that is then left."""
        source, shift = self.source, 0
        if source.dtype != dtype:
            if not _is_within(source, dtype):
                shift = type_range(dtype)[0] - type_range(source.dtype)[0]
            source = apply(Recode(dtype, shift), source)
        return self.moved(source, shift), self.offset - shift


def _peeled(value: Value) -> _Shifted:
    is_exact = isinstance(value.op, ops.Elementwise) and cannot_wrap(value)
    match value:
        case Value(ops.Cast(), (x,)) if is_exact and x.dtype.itemsize < value.dtype.itemsize:
            return _peeled(x)
        case Value(ops.Map("sub"), (x, zero)) if is_exact and zero.type.size == 1 != x.type.size:
            inner = _peeled(x)
            return inner._replace(offset=inner.offset - zero.reshape(()).astype(I32))
        case Value(ops.View(), (x,)):
            inner = _peeled(x)
            return inner._replace(moved=lambda y, shift: value.with_args(inner.moved(y, shift)))
        case Value(ops.Pad(), (x, fill)):
            inner = _peeled(x)
            own_fill = fill.astype(I32) - inner.offset
            # A type is chosen by the range of the source, and has to hold the fill too.
            (least, most), (low, high) = range_of(own_fill), range_of(inner.source)
            if low <= least and most <= high:
                return inner._replace(
                    moved=lambda y, shift: value.with_args(
                        inner.moved(y, shift), (own_fill + shift).astype(y.dtype)
                    )
                )
    return _Shifted(value, lift(0, I32), lambda y, shift: y)


def _is_within(value: Value, dtype: DType) -> bool:
    return fits(range_of(value), dtype)


def _can_recode(source: Value, dtype: DType) -> bool:
    return _is_within(source, dtype) or source.dtype.itemsize == dtype.itemsize


def fit_products(target: Target, options: CodeOptions = DEFAULT) -> Rule:
    centred = cache(_centred)  # so that weights with several readers are stored once

    def fit_products(value: Value, uses: Uses) -> Value | None:
        """product(x + k, w) -> product(x, w) + k * sum(w), with x and w in the best types."""
        if not isinstance(value.op, ops.Conv | ops.MatMul) or value.dtype != I32:
            return None
        x, w = value.args
        if (data := _peeled(x)).source.dtype.itemsize > 2:
            return None
        if isinstance(value.op, ops.MatMul) and not w.node.is_static:
            return _of_two_activations(value, data, _peeled(w), target)
        if not (isinstance(w.op, ops.Constant) and _is_within(w, I16)):
            return None
        axes = (-2,) if isinstance(value.op, ops.MatMul) else tuple(range(w.rank - 1))
        is_grouped = isinstance(value.op, ops.Conv) and value.op.groups > 1
        narrow, centres = (w, None) if is_grouped else centred(w, axes)
        narrow = narrow.astype(I8 if _is_within(narrow, I8) else I16)
        # Each instruction has a packing of its own, so the readers of shared weights take one.
        is_shared = (
            options.price_of_flash(target) > 0 and len(uses.readers[uses.original.args[-1]]) > 1
        )
        dot = _best_dot(value, data.source, narrow, target, options, is_shared)
        dtype = dot.data if dot else data.source.dtype
        if target.isa.slow_signed_bytes:
            dtype = U8 if dtype == I8 and not _has_few_rows(value) else dtype
            if narrow.dtype == I8 and not is_grouped and fixed(w.shape[-1]) >= _MIN_FILTERS:
                narrow = (narrow.astype(I32) + 128).astype(U8)
                centres = lift(-128, I32) if centres is None else centres - 128
        x, offset = data.recoded(dtype)
        op, narrow = replace(value.op, dtype=I32), narrow.astype(dot.weights) if dot else narrow
        sums = apply(op, x, narrow)
        if dot and dot.needs_headroom and _has_headroom(sums):
            sums = apply(replace(op, has_headroom=True), x, narrow)
        if dot and not dot.takes_remainder:
            sums = _deepened(sums, dot.depth)
        if centres is not None:
            sums = sums + _sums_of_data(value, x) * centres
        return sums + tensor.reduce("add", w.astype(I32), axes, keep=True) * offset

    return fit_products


def _has_few_rows(product: Value) -> bool:
    return product.type.max_size < _MIN_ROWS * upper(product.shape[-1])


def _has_headroom(product: Value) -> bool:
    return max(map(abs, range_of(product))) < 1 << 23 and range_of(product.args[1])[0] > -128


def _centred(w: Value, axes: tuple[int, ...]) -> tuple[Value, Value | None]:
    """Large weights as int8, and the centre that was taken from each filter to make them fit.

    Those of uint8 less a zero point span no more than a byte. `x @ w` is then
    `x @ (w - centres) + sum(x) * centres`. Other weights stay as they are, without centres.
    """
    data = known(w)
    if data is None or data.size < _MIN_LARGE_WEIGHTS or _is_within(w, I8):
        return w, None
    low, high = (extreme(axes, keepdims=True).astype(I32) for extreme in (data.min, data.max))
    if (high - low).max() > 255:
        return w, None
    centres = (low + high + 1) // 2
    return constant(data - centres.astype(data.dtype), I8), constant(centres)


def _sums_of_data(product: Value, x: Value) -> Value:
    """The sum of the elements of `x` that go into each output: a row, or a window."""
    sums = tensor.reduce("add", x.astype(I32), [-1], keep=True)
    if isinstance(conv := product.op, ops.Conv):
        window = fixed_all(product.args[1].shape[:-2])
        return apply(ops.Pool(conv.strides, conv.dilations, "add", window), sums)
    return sums


def _of_two_activations(product: Value, a: _Shifted, b: _Shifted, target: Target) -> Value | None:
    """The second is packed for the dot product as it is computed. Each has an offset."""
    depth, dots = (
        product.args[0].shape[-1],
        [x for x in target.isa.vectors[0].integer_dots if x.takes_any_weights],
    )
    dot = next(
        (x for x in dots if _can_recode(a.source, x.data) and _can_recode(b.source, x.weights)),
        None,
    )
    is_exact_in_floats = max(map(abs, exact_range(product) or (2**31,))) <= 2**24
    if target.lanes > 1 and is_exact_in_floats and not (dot and dot.cost / dot.depth < 0.5):
        return (_as_floats(product.args[0]) @ _as_floats(product.args[1])).astype(I32)
    if not (dot and isinstance(depth, int) and upper(product.shape[-2]) >= _MIN_ROWS):
        return None
    (x, x_offset), (w, w_offset) = a.recoded(dot.data), b.recoded(dot.weights)
    rows, columns = (
        tensor.reduce("add", y.astype(I32), [axis], keep=True) for y, axis in ((x, -1), (w, -2))
    )
    x, w = _deepened(matmul(x, w, I32), dot.depth).args
    sums = matmul(x, apply(ops.Packed(dot.depth), w), I32)
    return sums + (rows + x_offset * depth) * w_offset + columns * x_offset


def _as_floats(x: Value) -> Value:
    """A transpose stays next to the product, where fusion sees that it has to be copied."""
    return x.with_args(_as_floats(x.args[0])) if isinstance(x.op, ops.Transpose) else x.astype(F32)


def _best_dot(
    product: Value, source: Value, w: Value, target: Target, options: CodeOptions, is_shared: bool
) -> Dot | None:
    if isinstance(product.op, ops.Conv) and product.op.groups > 1 and fixed(w.shape[-2]) % 4:
        return None
    is_small = max(map(abs, range_of(w))) <= SMALL_WEIGHT
    usable = [
        dot
        for dot in target.isa.vectors[0].integer_dots
        if _can_recode(source, dot.data) and w.dtype.itemsize <= dot.weights.itemsize
        if is_small or not dot.needs_small_weights
    ]
    if _has_few_rows(product) and not is_shared:
        return min(usable, key=lambda dot: (dot.weights.itemsize, dot.data.itemsize), default=None)
    narrowest = min(usable, key=lambda dot: dot.weights.itemsize, default=None)
    # Weights that are widened ahead of time save an instruction for each load, at twice the size.
    # Matrices are most of a language model, so they get that only where speed is all that counts.
    is_bulk = isinstance(product.op, ops.MatMul) and w.type.max_size >= _MIN_LARGE_WEIGHTS
    keeps_size = is_bulk and options.optimize != "speed"
    return narrowest if keeps_size else next(iter(usable), None)


def _deepened(product: Value, depth: int) -> Value:
    """The product, padded with zero weights so that its contiguous terms divide by `depth`."""
    x, w = product.args
    channels, axis = fixed(w.shape[-2]), -1
    extra = -channels % depth
    if isinstance(conv := product.op, ops.Conv) and conv.dilations[-1:] == (1,) and extra:
        # A row of the window is contiguous too, so adding taps may cost less than adding channels.
        taps = fixed(w.shape[-3])
        more = next(n for n in range(depth) if (taps + n) * channels % depth == 0)
        if more * channels <= extra * taps:
            axis, extra = -2, more
    fill = x.args[1] if isinstance(x.op, ops.Pad) else 0  # so that the two pads merge
    return product.with_args(_lengthened(x, axis, extra, fill), _lengthened(w, axis - 1, extra))


def _lengthened(x: Value, axis: int, extra: int, fill: Liftable = 0) -> Value:
    after = [extra if at == x.axis(axis) else 0 for at in range(x.rank)]
    return tensor.pad(x, [0] * x.rank, after, fill)


def widen_late(value: Value, uses: Uses) -> Value | None:
    """view(recode(x)) -> recode(view(x)), for a view of an image that no chain can run through.
    The tensor that is stored whole is then the narrow one."""
    match value:
        case Value(ops.Reshape() | ops.Slice(), (Value(Recode(), (x,)) as wide,)):
            is_image = value.rank > 2 and value.shape[0] == 1
            if is_image and uses.once(wide) and x.dtype.itemsize < wide.dtype.itemsize:
                return wide.with_args(value.with_args(x))
    return None


def share_recoded(value: Value, uses: Uses) -> Value | None:
    """Store a value with several readers only in its recoded type. The others convert it back."""
    match value:
        case Value(Recode(dtype, offset), (Value(Recode(_, undone, True), (recoded,)),)):
            return recoded if (recoded.dtype, -undone) == (dtype, offset) else None
    wanted = [user.op for user in uses.users if user and isinstance(user.op, Recode)]
    if wanted and len(uses.users) > 1 and isinstance(value.op, ops.Formulaic):
        return apply(Recode(value.dtype, -wanted[0].offset, True), apply(wanted[0], value))
    return None
