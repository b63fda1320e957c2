"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from nnkiln.frontends.onnx.arguments import (
    Scalar,
    Site,
    choice,
    one_of,
    scalar,
)
from nnkiln.frontends.onnx.element_types import MINIFLOATS, element_type
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import ops, tensor
from nnkiln.ir.static import known
from nnkiln.ir.types import BOOL, F32, F64, I64, DType
from nnkiln.ir.values import Value, apply, elementwise, literal
from nnkiln.nn import activations, division, minifloats
from nnkiln.nn.lists import Datum
from nnkiln.support.errors import require

_UNARY = {
    **{name: name.lower() for name in ("Abs", "Neg", "Not", "Floor", "Ceil", "Sqrt")},
    **{name: name.lower() for name in ("Exp", "Expm1", "Log1p")},
    **{name: name.lower() for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh")},
    **{name: name.lower() for name in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")},
    "Round": "rint",
    "BitwiseNot": "not",
}
_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor")},
    **{f"Bitwise{name}": name.lower() for name in ("And", "Or", "Xor")},
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
}
_VARIADIC = {"Sum": "add", "Min": "min", "Max": "max"}


def _leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(x, alpha)


def _thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return tensor.where(x > alpha, x, 0)


def _hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activations.hard_sigmoid(x, alpha, beta)


ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Relu": activations.relu,
    "Tanh": activations.tanh,
    "Sigmoid": activations.sigmoid,
    "LeakyRelu": _leaky_relu,
    "ThresholdedRelu": _thresholded_relu,
    "HardSigmoid": _hard_sigmoid,
    "Elu": activations.elu,
    "Softsign": lambda x: x / (1 + elementwise("abs", x)),
    "Softplus": activations.softplus,
}
"""The operators that another may also name as its activation."""

NAMED_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    **ACTIVATIONS,
    "Affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "ScaledTanh": lambda x, alpha=1.0, beta=1.0: alpha * activations.tanh(beta * x),
}
"""Those, and the activations that are not operators of their own."""

_EXPRESSIONS: dict[str, Callable[..., Value]] = {
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "IsNaN": lambda x: elementwise("ne", x, x),
    "PRelu": activations.leaky_relu,
    "Reciprocal": lambda x: 1 / x,
    "Sign": lambda x: tensor.where(x > 0, 1, tensor.where(x < 0, -1, x)),
    "Where": lambda condition, x, y: tensor.where(condition, x, y),
}


def _folded(function: str, *operands: Value) -> Value:
    return reduce(partial(elementwise, function), operands)


for _name, _function in (_UNARY | _BINARY | _VARIADIC).items():
    onnx_op(_name)(partial(_folded if _name in _VARIADIC else elementwise, _function))
for _name, _rule in (ACTIVATIONS | _EXPRESSIONS).items():
    onnx_op(_name)(_rule)


@onnx_op("Mean")
def mean(*operands: Value) -> Value:
    return _folded("add", *operands) / len(operands)


@onnx_op("Erf")
def erf(x: Value) -> Value:
    return elementwise("erf", x if x.type.is_float else x.astype(F64)).astype(x.dtype)


@onnx_op("Pow")
def power(x: Value, y: Value) -> Value:
    """Uses a type that holds the exponent exactly: float32 could make a large odd one even."""
    if not x.type.is_float:
        dtype = F64 if y.type.is_float else x.dtype if _fits(y, x.dtype) else I64
    else:
        dtype = x.dtype if _fits(y, x.dtype) else np.promote_types(x.dtype, y.dtype)
    exponent = y.astype(dtype)
    if y.type.size == 1 and y.rank <= x.rank:
        exponent = scalar(exponent)
    return elementwise("pow", x.astype(dtype), exponent).astype(x.dtype)


def _fits(x: Value, dtype: DType) -> bool:
    """Whether a cast to `dtype` is sure to lose nothing."""
    if x.dtype == dtype:
        return True
    data = known(x)
    with np.errstate(all="ignore"):
        return data is not None and bool((data.astype(dtype) == data).all())


@onnx_op("Mod")
def mod(a: Value, b: Value, *, fmod: bool = False) -> Value:
    if fmod or a.dtype.kind == "u":
        return elementwise("rem", a, b)
    rest = division.floor_mod(a, b)
    if not a.type.is_float:
        return rest
    return tensor.where(tensor.equal(rest, 0), tensor.where(b < 0, literal(-0.0, a.dtype), 0), rest)


@onnx_op("BitShift")
def bit_shift(x: Value, y: Value, *, direction: str) -> Value:
    return elementwise(choice("direction", direction, {"LEFT": "shl", "RIGHT": "shr"}), x, y)


@onnx_op("IsInf")
def is_inf(x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    require(x.type.is_float, f"{x.type} cannot be infinite")
    negative = tensor.equal(x, -math.inf) & detect_negative
    return negative | (tensor.equal(x, math.inf) & detect_positive)


@onnx_op("Clip")
def clip(
    x: Value, min: Scalar | float | None = None, max: Scalar | float | None = None, *, site: Site
) -> Value:
    """An omitted bound is the largest finite number, which still clips an infinity."""
    if x.type.is_float:
        largest = float(np.finfo(x.dtype if site.opset >= 11 else F32).max)
        min, max = -largest if min is None else min, largest if max is None else max
    x = x if min is None else tensor.maximum(x, min)
    return x if max is None else tensor.minimum(x, max)


@onnx_op("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    """Integers are shrunk as float32. The standard's function casts the attributes instead."""
    real = x if x.type.is_float else x.astype(F32)
    y = tensor.where(real < -lambd, real + bias, tensor.where(real > lambd, real - bias, 0))
    return y if x.type.is_float else y.astype(I64).astype(x.dtype)


# `saturate` concerns 8-bit floats alone. `round_mode` concerns float8e8m0, to which nothing casts.


@onnx_op("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    if format := MINIFLOATS.get(to):
        return minifloats.rounded(x, format, bool(saturate) and format != ops.BFLOAT16)
    return x.astype(element_type(to))


@onnx_op("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return x.astype(like.dtype)


@onnx_op("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = element_type(to)
    if BOOL in (x.dtype, dtype) and x.dtype.itemsize == dtype.itemsize:
        return x.astype(dtype)
    return apply(ops.Bitcast(dtype), x)


@onnx_op("Identity", "OptionalGetElement")
def identity(x: Datum) -> Datum:
    return x


@onnx_op("OptionalHasElement")
def optional_has_element(x: Value | None = None) -> Value:
    return literal(x is not None, BOOL)


@onnx_op("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    one_of("approximate", approximate, "none", "tanh")
    return activations.gelu(x, approximate=approximate == "tanh")
