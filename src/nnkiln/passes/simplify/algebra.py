"""Identities of scalar arithmetic, and the folding of batch norms into weights."""

from __future__ import annotations

import math

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.composites import ConvTranspose
from nnkiln.ir.types import F32
from nnkiln.ir.values import Node, Value, elementwise
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.simplify.folding import number_in

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1, "shl": 0, "shr": 0, "shr_round": 0}


def drop_neutral(value: Value, uses: Uses) -> Value | None:
    """x + 0, x * 1, x >> 0 and so on -> x."""
    match value:
        case Value(ops.Map(function), (a, b)) if function in _NEUTRAL:
            if number_in(b) == _NEUTRAL[function]:
                return a
            if function in ("add", "mul") and number_in(a) == _NEUTRAL[function]:
                return b
    return None


def decide_select(value: Value, uses: Uses) -> Value | None:
    match value:
        case Value(ops.Map("select"), (test, a, b)) if number_in(test) is not None:
            return tensor.broadcast_to(a if number_in(test) else b, value.shape)
    return None


def expand_power(value: Value, uses: Uses) -> Value | None:
    """x**2 -> x * x, x**0.5 -> sqrt(x) and so on, which differ by a rounding error at most."""
    match value:
        case Value(ops.Map("pow"), (x, exponent)):
            match number_in(exponent):
                case 2:
                    return x * x
                case 3:
                    return x * x * x
                case 0.5:
                    return elementwise("sqrt", x)
                case -0.5:
                    return 1 / elementwise("sqrt", x)
                case -1 if x.type.is_float:
                    return 1 / x
    return None


def multiply_by_reciprocal(value: Value, uses: Uses) -> Value | None:
    """x / 2**n -> x * 2**-n. No other reciprocal is exact."""
    match value:
        case Value(ops.Map("div"), (x, divisor)) if x.type.is_float:
            if (n := number_in(divisor)) and math.frexp(n)[0] == 0.5 and 2**-14 <= n <= 2**14:
                return x * (1 / n)
    return None


def scale_argument(value: Value, uses: Uses) -> Value | None:
    """erf(x / c) -> erf(x * (1 / c)), as in GELU. This adds less error than erf itself has."""
    match value:
        case Value(ops.Map("erf"), (Value(ops.Map("div"), (x, divisor)) as quotient,)):
            n = number_in(divisor) or 0
            if value.dtype == F32 and uses.once(quotient) and 0.1 < n < 10:
                return value.with_args(x * (1 / n))
    return None


def shorten_mish(value: Value, uses: Uses) -> Value | None:
    """tanh(softplus(x)) -> n / (n + 2) for n = e**x * (e**x + 2): one function for three."""
    if value.op != ops.Map("tanh") or value.args[0].op != ops.Map("add"):
        return None
    match value.args[0].args:
        case Value(ops.Map("max"), (x, zero)), Value(ops.Map("log1p"), (power,)):
            is_softplus = number_in(zero) == 0
            for function in ("exp", "neg", "abs"):
                is_softplus = is_softplus and power.op == ops.Map(function)
                power = power.args[0] if is_softplus else power
            if is_softplus and power is x:
                power = elementwise("exp", tensor.minimum(x, 20))
                return (n := power * (power + 2)) / (n + 2)
    return None


def merge_casts(value: Value, uses: Uses) -> Value | None:
    """Drop a cast to the same type, and a lossless cast that another cast follows."""
    match value:
        case Value(ops.Cast(dtype), (x,)) if x.dtype == dtype:
            return x
        case Value(ops.Cast(dtype), (Value(ops.Cast(middle), (x,)),)):
            # Not int -> float -> int: a cast to an integer saturates a float, but wraps an integer.
            if (x.dtype.kind == "f") == (middle.kind == "f") and np.can_cast(x.dtype, middle):
                return x.astype(dtype)
    return None


def conv_as_product(value: Value, uses: Uses) -> Value | None:
    """A convolution of one term -> a multiplication, which can join another's epilogue."""
    match value:
        case Value(ops.Conv(strides, _, 1), (x, Value(ops.Constant()) as w)) if x.dtype == F32:
            return x * w if {*strides, *w.shape[:-1]} == {1} else None
    return None


def bound_exponent(value: Value, uses: Uses) -> Value | None:
    """exp(x - max(x)), as in a softmax, cannot overflow, and so has a cheaper form."""
    match value:
        case Value(ops.Map("exp"), (Value(ops.Map("sub"), (x, peak)) as exponent,)):
            is_maximum = isinstance(peak.op, ops.Reduce) and peak.op.function in ("max", "greatest")
            if is_maximum and peak.args == (x,):
                return elementwise("exp_nonpositive", exponent)
    return None


def scale_after_product(value: Value, uses: Uses) -> Value | None:
    """(exp(s) * r) @ v -> (exp(s) @ v) * r, for a per-row r: softmax divides after the product.

    Only for s <= 0, or the sums could overflow before they are scaled.
    """
    match value:
        case Value(ops.MatMul(), (Value(ops.Map("mul"), (powers, scale)) as weighted, v)):
            per_row = powers.op == ops.Map("exp_nonpositive") and scale.shape[-1:] == (1,)
            if per_row and powers.shape == weighted.shape and uses.once(weighted):
                return value.with_args(powers, v) * scale
    return None


ALGEBRA: tuple[Rule, ...] = (
    drop_neutral,
    decide_select,
    expand_power,
    multiply_by_reciprocal,
    scale_argument,
    shorten_mish,
    merge_casts,
)


def fold_into_weights(value: Value, uses: Uses) -> Value | None:
    """(conv(x, w) + b) * s + t -> conv(x, w * s) + (b * s + t), for per-channel s and t.

    Floats only: integer weights would overflow. The weights may be shared; they are not changed.
    """
    if not (isinstance(value.op, ops.Map) and len(value.args) == 2 and value.type.is_float):
        return None
    function, (y, c) = value.op.function, value.args
    if function in ("add", "mul") and _is_per_channel(y):
        y, c = c, y
    if not (_is_per_channel(c) and y.shape == value.shape and uses.once(y)):
        return None
    match y:
        case Value(ops.Map("add"), (product, bias)) if _is_per_channel(bias):
            if not (_is_linear(product, uses) and product.shape == y.shape):
                return None
            if function in ("add", "sub"):
                return _from_both(product + elementwise(function, bias, c), y)
            if function in ("mul", "div"):
                return _from_both(_scaled(product, function, c) + elementwise(function, bias, c), y)
        case Value(ops.Map("max" | "min"), (inner, bound)) if function == "div":
            # relu(y) / c -> relu(y / c) for c > 0, which folds a quantiser's scale too.
            if isinstance(bound.op, ops.Literal) and (number_in(c) or 0) > 0:
                folded = fold_into_weights(inner / c, uses)
                return None if folded is None else y.with_args(folded, bound / c)
        case _ if function in ("mul", "div") and _is_linear(y, uses):
            return _scaled(y, function, c)
    return None


def _is_per_channel(value: Value) -> bool:
    is_fixed = isinstance(value.op, ops.Constant | ops.Literal)
    return is_fixed and all(size == 1 for size in value.shape[:-1])


def _is_linear(y: Value, uses: Uses) -> bool:
    """Whether `y` is a product, maybe cropped, with a constant operand that can absorb a scale."""
    match y:
        case Value(ops.Slice(_, shape, steps), (x,)) if (shape[-1], steps[-1]) == (x.shape[-1], 1):
            return uses.once(y) and _is_linear(x, uses)
        case Value(ops.Conv() | ops.MatMul() | ConvTranspose(), (_, Value(ops.Constant()))):
            return uses.once(y)
        case Value(ops.Map("mul"), (Value(ops.Cast(), (sums,)), scale)) if _is_per_channel(scale):
            return uses.once(y) and isinstance(sums.op, ops.Conv | ops.MatMul)
        case Value(ops.Map("mul"), (Value(_, (_, Value(ops.Decode()))), scale)):
            return uses.once(y) and _is_per_channel(scale)
    return False


def _scaled(y: Value, function: str, factor: Value) -> Value:
    if isinstance(y.op, ops.Slice):
        return y.with_args(_scaled(y.args[0], function, factor))
    return y.with_args(y.args[0], elementwise(function, y.args[1], factor))


def _from_both(new: Value, old: Value) -> Value:
    """`new`, with the source layers of `old` added to its origin."""
    node = new.node
    return Node(node.op, node.args, tuple(dict.fromkeys(old.node.origin + node.origin))).results[0]
