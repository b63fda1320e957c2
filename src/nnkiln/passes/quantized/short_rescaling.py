"""Fixed-point rescaling in the fewest instructions and constants, for microcontrollers.

A channel keeps a bias, a mantissa and a byte for its exponent. Rescaling is then one multiplication
and one rounding shift, with the same bits for every input that can occur.
"""

from __future__ import annotations

import numpy as np

from nnkiln.analysis.ranges import fits, range_of
from nnkiln.ir import ops, tensor
from nnkiln.ir.static import known
from nnkiln.ir.types import I8, I16, I32
from nnkiln.ir.values import Liftable, Value, constant, elementwise, lift
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.simplify.folding import number_in

_HALF = 1 << 30
"""One half as a mantissa. `scale_down` computes twice its result, which has to stay below this."""
_MIN_NARROWED = 4


def _scaled_down(x: Value, exponent: Value, offset: Liftable = 0) -> Value | None:
    """x * 2**exponent + offset, if the ranges allow `scale_down`."""
    least, most = range_of(exponent)
    if not (exponent.node.is_static and -31 <= least <= most < 0):
        return None
    scaled = elementwise("scale_down", x, exponent, lift(offset, I32))
    return scaled if max(map(abs, range_of(scaled))) < _HALF else None


def multiply_mantissas(value: Value, uses: Uses) -> Value | None:
    """mul_shr(x, m, n) -> one multiplication that gives a word, and a rounding shift if n > 32."""
    match value:
        case Value(ops.Map("mul_shr"), (x, m, places)) if range_of(places) == (31, 31):
            return elementwise("mul_mantissa", x, m) if range_of(m)[0] >= _HALF else None
        case Value(ops.Map("mul_shr"), (x, m, places)) if (n := known(places)) is not None:
            exponents = constant(32 - np.minimum(n, 62), I32)
            return _scaled_down(elementwise("mul_high_word", x, m), exponents)
    return None


def round_upward(value: Value, uses: Uses) -> Value | None:
    """shr_round(x, n) -> scale_down(x - (x < 0), -n): a negative tie is first moved down."""
    match value:
        case Value(ops.Map("shr_round"), (x, places)) if (n := known(places)) is not None:
            if fits((range_of(x)[0] - 1, 0), I32):
                return _scaled_down(x + (x >> 31), constant(-n, I32))
    return None


def add_while_rounding(value: Value, uses: Uses) -> Value | None:
    """scale_down(x, e, a) + b -> scale_down(x, e, a + b), for numbers."""
    match value:
        case Value(ops.Map("add"), (Value(ops.Map("scale_down"), (x, e, a)) as scaled, b)):
            first, second = number_in(a), number_in(b)
            if first is not None and second is not None and abs(second) < _HALF:
                is_alone = uses.once(scaled) and scaled.shape == value.shape
                return _scaled_down(x, e, int(first + second)) if is_alone else None
    return None


def ignore_negative_ties(value: Value, uses: Uses) -> Value | None:
    """Where negative results are clamped away, their ties need not be moved."""
    match value:
        case Value(ops.Map("max"), (Value(ops.Map("scale_down"), (moved, e, c)) as scaled, floor)):
            lowest, offset = number_in(floor), number_in(c)
        case _:
            return None
    match moved:
        case Value(ops.Map("add"), (x, Value(ops.Map("shr"), (same, sign)))) if same is x:
            is_clamped = lowest is not None and offset is not None and lowest >= offset
            is_exact = number_in(sign) == 31 and fits((range_of(x)[0] - 1, 0), I32)
            if is_clamped and is_exact and uses.once(scaled):
                return tensor.maximum(scaled.with_args(x, e, c), floor)
    return None


def narrow_constants(value: Value, uses: Uses) -> Value | None:
    """Store an int32 operand in the fewest bytes. Its load widens it at no cost.

    Folding would undo this, so it comes last.
    """
    if not isinstance(value.op, ops.Map):
        return None
    args = [_narrowed(arg) if uses.once(arg) else arg for arg in value.args]
    is_same = all(new is old for new, old in zip(args, value.args, strict=True))
    return None if is_same else value.with_args(*args)


def _narrowed(x: Value) -> Value:
    if isinstance(x.op, ops.Constant) and x.dtype == I32 and x.op.data.size >= _MIN_NARROWED:
        for dtype in (I8, I16):
            if fits(range_of(x), dtype):
                return constant(x.op.data, dtype).astype(I32)
    return x


SHORT_RESCALING: tuple[Rule, ...] = (
    multiply_mantissas,
    round_upward,
    add_while_rounding,
    ignore_negative_ties,
)
