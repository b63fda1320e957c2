"""Operators that work element by element, on floats and plain integers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from nnkiln.frontends.tflite.arithmetic import check_divisor
from nnkiln.frontends.tflite.fused import NONE, activate
from nnkiln.frontends.tflite.rules import Site, either, plain
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import BOOL, F32, I32
from nnkiln.ir.values import Value, apply, constant, elementwise
from nnkiln.nn import activations, division, fixed_point, normalization
from nnkiln.support.errors import require

_SCALAR_FUNCTIONS = {
    **{name.upper(): name for name in ("abs", "ceil", "cos", "exp", "floor", "log", "neg", "sin")},
    "LOGICAL_NOT": "not",
    "LOGISTIC": "sigmoid",
    "ROUND": "rint",
    "SQRT": "sqrt",
    "TANH": "tanh",
}

UNARY: dict[str, Callable[[Value], Value]] = {
    **{name: partial(elementwise, function) for name, function in _SCALAR_FUNCTIONS.items()},
    "ELU": activations.elu,
    "HARD_SWISH": activations.hard_swish,
    "RELU": activations.relu,
    "RELU6": lambda x: tensor.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: tensor.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: tensor.clip(x, -1, 1),
    "RSQRT": normalization.rsqrt,
    "SIGN": lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),
    "SQUARE": lambda x: x * x,
    "ZEROS_LIKE": lambda x: tensor.full(x.shape, 0, x.dtype),
}

COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "EQUAL": tensor.equal,
    "NOT_EQUAL": partial(elementwise, "ne"),
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
}

_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    **COMPARISONS,
    "ATAN2": partial(elementwise, "atan2"),
    "BITWISE_XOR": operator.xor,
    "LOGICAL_AND": operator.and_,
    "LOGICAL_OR": operator.or_,
    "POW": partial(elementwise, "pow"),
    "PRELU": activations.leaky_relu,
    "RIGHT_SHIFT": lambda a, b: a >> tensor.clip(b, 0, 8 * a.dtype.itemsize - 1),
    "SQUARED_DIFFERENCE": lambda a, b: UNARY["SQUARE"](a - b),
}


@plain(*UNARY)
def unary(x: Value, *, site: Site) -> Value:
    return UNARY[site.operator.name](x)


@plain(*_BINARY)
def binary(a: Value, b: Value, *, site: Site) -> Value:
    return _BINARY[site.operator.name](a, b)


@plain("ADD", "SUB", "MUL", "DIV")
def arithmetic(
    a: Value,
    b: Value,
    *,
    site: Site,
    fused_activation_function: int = NONE,
    pot_scale_int16: bool = False,
) -> Value:
    b = check_divisor(b) if site.operator.name == "DIV" else b
    return activate(elementwise(site.operator.name.lower(), a, b), fused_activation_function)


@either("MAXIMUM", "MINIMUM")
def extreme(a: Value, b: Value, *, site: Site) -> Value:
    return elementwise(site.operator.name[:3].lower(), a, b)


@plain("ADD_N")
def add_n(first: Value, *others: Value) -> Value:
    return reduce(operator.add, others, first)


@plain("FLOOR_DIV")
def floor_div(a: Value, b: Value) -> Value:
    if a.type.is_float:
        return elementwise("floor", a / b)
    return division.floor_divide(a, check_divisor(b))


@plain("FLOOR_MOD")
def floor_mod(a: Value, b: Value) -> Value:
    return division.floor_mod(a, check_divisor(b))


@plain("LEAKY_RELU")
def leaky_relu(x: Value, *, alpha: float = 0.0) -> Value:
    return activations.leaky_relu(x, alpha)


plain("GELU")(activations.gelu)


@either("SELECT")
def select(condition: Value, a: Value, b: Value) -> Value:
    """A vector of conditions chooses whole rows."""
    return tensor.where(condition.reshape(condition.shape + (1,) * (a.rank - condition.rank)), a, b)


@either("SELECT_V2")
def select_v2(condition: Value, a: Value, b: Value) -> Value:
    return tensor.where(condition, a, b)


@either("CAST")
def cast(x: Value, *, site: Site, in_data_type: int = 0, out_data_type: int = 0) -> Value:
    """The options are ignored, since they only repeat the tensors' types."""
    return x.astype(site.output.dtype)


@either("BITCAST")
def bitcast(x: Value, *, site: Site) -> Value:
    """If the widths differ, the narrower type has an extra last axis, lowest bits first."""
    dtype = site.output.dtype
    require(BOOL not in (x.dtype, dtype), "a bool has no bits")
    narrow, wide = (np.dtype(f"uint{8 * n}") for n in sorted((x.dtype.itemsize, dtype.itemsize)))
    if narrow == wide:
        return apply(ops.Bitcast(dtype), x)
    shifts = constant(np.arange(0, wide.itemsize, narrow.itemsize) * 8, wide)
    if x.dtype.itemsize == wide.itemsize:
        bits = (tensor.unsqueeze(apply(ops.Bitcast(wide), x), -1) >> shifts).astype(narrow)
    else:
        require(x.shape[-1:] == shifts.shape, f"{x.type} cannot be joined into {dtype}")
        bits = tensor.reduce("add", apply(ops.Bitcast(narrow), x).astype(wide) << shifts, [-1])
    return apply(ops.Bitcast(dtype), bits)


@plain("BUCKETIZE")
def bucketize(x: Value, *, boundaries: Sequence[float]) -> Value:
    passed = constant(boundaries, F32).astype(x.dtype if x.type.is_float else F32)
    below = tensor.unsqueeze(x.astype(passed.dtype), -1) < passed
    return tensor.reduce("add", (~below).astype(I32), [-1])


@plain("FAKE_QUANT")
def fake_quant(x: Value, *, min: float, max: float, num_bits: int) -> Value:
    require(1 <= num_bits <= 16 and min < max, f"{num_bits} bits cannot span {min}..{max}")
    steps = np.float32(2**num_bits - 1)
    scale = (np.float32(max) - np.float32(min)) / steps
    zero_point = np.floor(np.clip(-np.float32(min) / scale, 0, steps) + np.float32(0.5))
    low, high = float(-zero_point * scale), float((steps - zero_point) * scale)
    levels = fixed_point.round_away((tensor.clip(x, low, high) - low) * float(1 / scale))
    return levels * float(scale) + low
