"""Keeps narrow weights narrow where the data that they multiply is float.

A weight-only model dequantizes its weights, or casts them from narrow floats, and folding would
store the result as float32. These rules make that step a `Decode`, which is not folded.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from nnkiln.analysis.ranges import cannot_wrap, fits, range_of
from nnkiln.ir import ops
from nnkiln.ir.composites import ConvTranspose
from nnkiln.ir.sizes import fixed, fixed_all
from nnkiln.ir.static import known
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import BOOL, F16, F32, I8, I32, U8
from nnkiln.ir.values import Node, Value, apply, constant, in_order, literal
from nnkiln.passes.options import CodeOptions
from nnkiln.passes.quantized.repacking import Repacked, repacked
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.simplify.folding import number_in
from nnkiln.targets import Target

_MIN_WEIGHTS = 1024
"""Fewer weights are stored as float32, which adds less than 3 KiB."""
_NIBBLE = 16
_MAX_WINOGRAD_WEIGHTS, _MIN_WINOGRAD_PIXELS = 3 * 3 * 256 * 256, 400
"""Winograd's algorithm is up to three times as fast, but stores up to 16 bytes for each weight. By
default it gets only the layers that have few weights and use each of them for many pixels."""


def decode(
    codes: Value,
    zero_point: Value | None = None,
    scale: Value | None = None,
    format: ops.Minifloat | None = None,
) -> Value:
    zero_point = literal(0, F32) if zero_point is None else zero_point
    scale = literal(1, F32) if scale is None else scale
    return apply(ops.Decode(ops.Affine(format)), codes, zero_point, scale)


def decode_bfloat16(bits: Value) -> Value:
    """The float32 weights for a uint16 constant that holds bfloat16 numbers."""
    return decode(bits, format=ops.BFLOAT16)


def _is_affine(value: Value) -> bool:
    return isinstance(value.op, ops.Decode) and isinstance(value.op.encoding, ops.Affine)


def keep_encoded(target: Target, options: CodeOptions) -> Rule:
    # Without an instruction for it, converting float16 would dominate a product's inner loop.
    wants_halves = options.weights == "float16" or options.favours_memory(target)
    multiplies_halves = target.isa.loads_halves or wants_halves

    # On a microcontroller, and where only speed counts, integer sums stay integers.
    packs_integers = not (target.machine.small_memory or options.optimize == "speed")

    shared = _sharing()

    @cache  # so that weights with several readers are stored once
    def as_decode(w: Value, keeps_halves: bool, absorbs: bool = True) -> Value | None:
        with origin(*w.node.origin):
            return _as_decode(
                w, keeps_halves, absorbs, lambda x: as_decode(x, keeps_halves, absorbs)
            )

    def as_blocks(w: Value, is_transposed: bool) -> Repacked | None:
        return packed(shared(w), is_transposed) if _is_weights(w) else None

    @cache
    def packed(w: Value, is_transposed: bool) -> Repacked | None:
        if (decoded := as_decode(w.astype(F32), False, False)) is None:
            return None
        with origin(*w.node.origin):
            matrix = decoded.reshape(w.shape[-2:])
            return repacked(matrix.mT if is_transposed else matrix)

    def on_blocks(value: Value) -> Value | None:
        match value:
            case Value(ops.Gather(0), (w, at)) if w.rank == 2 and w.dtype in (F32, I8, U8):
                if table := as_blocks(w, False):
                    return table.rows(at).astype(value.dtype)
            case Value(ops.MatMul(), (x, w)) if set(w.shape[:-2]) <= {1}:
                is_exact = packs_integers and value.dtype == I32 and _is_exact_in_floats(x, w)
                if (is_exact or value.dtype == F32) and (matrix := as_blocks(w, True)):
                    return matrix.linear(x).astype(value.dtype)
        return None

    def keep_encoded(value: Value, uses: Uses) -> Value | None:
        """product(x, (codes - zero_point) * scale) -> product(x, decode(...)); gathers likewise."""
        is_reader = isinstance(value.op, ops.Conv | ops.MatMul | ConvTranspose | ops.Gather)
        if not is_reader or (value.node.is_static and value.type.is_fixed):
            return None
        if (better := on_blocks(value)) is not None or value.dtype != F32:
            return better
        suits_winograd = options.allows_winograd(target) and _gains_most_by_winograd(value)
        has_room = not options.price_of_flash(target)
        if (
            suits_winograd
            and has_room
            and (options.optimize == "speed" or _is_cheap_to_expand(value))
        ):
            return None
        keeps_halves, args = multiplies_halves or isinstance(value.op, ops.Gather), list(value.args)
        for at, w in enumerate(value.args):
            if _is_weights(w) and w.dtype == F32:
                decoded = as_decode(shared(w), keeps_halves)
                args[at] = w if decoded is None else decoded
        return value.with_args(*args) if tuple(args) != value.args else None

    return keep_encoded


def _sharing() -> Callable[[Value], Value]:
    """Gives one value for all weights that are computed alike, even in different branches."""
    seen: dict[tuple[ops.Op, tuple[Value, ...]], Node] = {}
    new: dict[Node, Node] = {}

    def shared(w: Value) -> Value:
        for node in in_order([w.node], new.__contains__):
            args = tuple(new[arg.node].results[arg.number] for arg in node.args)
            new[node] = seen.setdefault((node.op, args), node.with_args(args))
        return new[w.node].results[w.number]

    return shared


def _is_weights(w: Value) -> bool:
    return w.node.is_static and w.type.is_fixed and w.type.max_size >= _MIN_WEIGHTS


def _is_exact_in_floats(x: Value, w: Value) -> bool:
    """Whether `w` has 4 bits at most, and float32 holds each sum of an integer `x @ w`."""
    if not _is_weights(w) or max(map(abs, range_of(w))) >= _NIBBLE:
        return False
    return max(map(abs, range_of(x))) * _NIBBLE * fixed(w.shape[-2]) <= 2**24


def _gains_most_by_winograd(conv: Value) -> bool:
    match conv:
        case Value(ops.Conv((1, 1), (1, 1), 1), (_, w)):
            return w.shape[:2] == (3, 3) and conv.type.is_fixed
    return False


def _is_cheap_to_expand(conv: Value) -> bool:
    pixels = math.prod(fixed_all(conv.shape[:-1]))
    return conv.args[1].type.max_size <= _MAX_WINOGRAD_WEIGHTS and pixels >= _MIN_WINOGRAD_PIXELS


def _as_decode(
    w: Value, keeps_halves: bool, absorbs: bool, recur: Callable[[Value], Value | None]
) -> Value | None:
    scale = None
    match w:
        case Value(ops.View(), (x,)):
            return None if (inner := recur(x)) is None else w.with_args(inner)
        case Value(ops.Cast(), (Value(ops.Cast(), (x,)) as half,)) if half.dtype == F16:
            # Like all float16 arithmetic, a dequantization to float16 is done in float32.
            if x.dtype == F32 and (inner := recur(x)) is not None:
                return inner
        case Value(ops.Map("mul"), factors):
            scale, unscaled = sorted(factors, key=lambda factor: factor.type.max_size)
            if unscaled.shape != w.shape or 2 * scale.type.max_size > w.type.max_size:
                return None
            w = unscaled
    if floats := _minifloats(w):
        return decode(floats[0], None, scale, _as_needed(*floats))
    found = _codes_and_zero_point(w, absorbs)
    if found is None or (found[0].dtype == F16 and not keeps_halves):
        return None
    return decode(*found, scale)


def _minifloats(value: Value) -> tuple[Value, ops.Minifloat] | None:
    """The codes of narrow floats, moved as `value` moves the floats, and their format."""
    match value:
        case Value(ops.Widen(format), (codes,)):
            return codes, format
        case Value(ops.View(), (x,)) if found := _minifloats(x):
            return value.with_args(found[0]), found[1]
        case Value(ops.Pad(), (x, fill)) if number_in(fill) == 0 and (found := _minifloats(x)):
            return value.with_args(found[0], literal(0, found[0].dtype)), found[1]
    return None


def _as_needed(codes: Value, format: ops.Minifloat) -> ops.Minifloat:
    """The format without its infinities and NaNs if the codes have none, which decodes faster."""
    if format == ops.BFLOAT16 or (data := known(codes)) is None:
        return format
    is_finite = np.isfinite(format.levels)[data].all()
    return replace(format, specials=None) if is_finite else format


def _codes_and_zero_point(value: Value, absorbs: bool) -> tuple[Value, Value | None] | None:
    """Split `value` into narrow codes and a zero point, which may be None.

    With `absorbs`, it is subtracted ahead of time where the codes then still fit their bytes.
    """
    match value:
        case Value(ops.Cast(dtype), (x,)) if dtype == F32 or np.can_cast(x.dtype, dtype):
            return _codes_and_zero_point(x, absorbs)
        case Value(ops.Map("sub" | "add" as function), (x, offset)) if x.shape == value.shape:
            zero_point = offset if function == "sub" else -offset.astype(F32)
            found = _codes_and_zero_point(x, absorbs)
            if found is None or found[1] is not None:
                return None
            if value.type.is_float:
                return found[0], zero_point
            if not cannot_wrap(value):
                return None
            narrow = [dtype for dtype in (I8, found[0].dtype) if fits(range_of(value), dtype)]
            return (value.astype(narrow[0]), None) if narrow and absorbs else (found[0], zero_point)
    return (value, None) if value.dtype.itemsize < F32.itemsize and value.dtype != BOOL else None


def move_codes(value: Value, uses: Uses) -> Value | None:
    """view(decode(codes, ...)) -> decode(view(codes), ...), which folds into the stored data.

    The zero point and the scale move along. If they would have to grow, the view stays.
    """
    is_movement = isinstance(value.op, ops.Rearrangement | ops.Slice | ops.Gather)
    is_constant = value.node.is_static and value.type.is_fixed and not value.op.symbols
    if not (is_movement and is_constant and _is_affine(value.args[0])):
        return None
    (codes, *parameters), rest = value.args[0].args, value.args[1:]
    zero_point, scale = (_moved(parameter, value) for parameter in parameters)
    if zero_point is None or scale is None:
        return None
    return apply(value.args[0].op, value.with_args(codes, *rest), zero_point, scale)


def _moved(parameter: Value, movement: Value) -> Value | None:
    """A scale or zero point after the movement, with size 1 on each axis where it only repeats."""
    if parameter.type.size == 1:
        return parameter.reshape(())
    (source, *others), data = movement.args, known(parameter)
    operands = [known(other) for other in others]
    if data is None or any(operand is None for operand in operands):
        return None
    positions = np.arange(data.size, dtype=np.min_scalar_type(data.size)).reshape(data.shape)
    positions = movement.op.evaluate(np.broadcast_to(positions, fixed_all(source.shape)), *operands)
    for axis in range(positions.ndim):
        if (positions == (first := positions.take([0], axis))).all():
            positions = first
    return constant(data.ravel()[positions]) if positions.size <= data.size else None


def scale_in_epilogue(value: Value, uses: Uses) -> Value | None:
    """product(x, decode(codes, z, s)) -> product(x, decode(codes, z)) * s, for a per-channel s.

    The inner loop is then a load, a conversion and a multiply-add.
    """
    if not isinstance(value.op, ops.Conv | ops.MatMul | ConvTranspose):
        return None
    for at, w in enumerate(value.args):
        if not _is_affine(w) or number_in(scale := w.args[2]) == 1:
            continue
        if isinstance(value.op, ops.MatMul):
            summed = scale.shape[-2:-1] if at else scale.shape[-1:]
        else:
            summed = scale.shape[:-1] if at else scale.shape
        if set(summed) <= {1}:
            unscaled = apply(w.op, *w.args[:2], literal(1, F32))
            args = [*value.args[:at], unscaled, *value.args[at + 1 :]]
            return value.with_args(*args) * scale
    return None


ENCODED: tuple[Rule, ...] = (move_codes, scale_in_epilogue)
"""These go before constant folding, which would expand a gather of a `Decode`."""
