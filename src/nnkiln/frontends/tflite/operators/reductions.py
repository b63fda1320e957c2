"""Operators that combine the elements along axes."""

from __future__ import annotations

from nnkiln.frontends.tflite.rules import Site, either, plain
from nnkiln.ir import tensor
from nnkiln.ir.types import I64
from nnkiln.ir.values import Value, elementwise
from nnkiln.nn import activations, normalization, sequences

_FUNCTIONS = {
    "SUM": "add",
    "REDUCE_PROD": "mul",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}


@plain("SUM", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
@either("REDUCE_MAX", "REDUCE_MIN")
def reduce(x: Value, axes: list[int], *, site: Site, keep_dims: bool = False) -> Value:
    return tensor.reduce(_FUNCTIONS[site.operator.name], x, axes if x.rank else (), keep_dims)


@plain("MEAN")
def mean(x: Value, axes: list[int], *, keep_dims: bool = False) -> Value:
    wide = x if x.type.is_float else x.astype(I64)
    return tensor.mean(wide, axes if x.rank else (), keep_dims).astype(x.dtype)


@either("ARG_MAX", "ARG_MIN")
def arg_extreme(x: Value, axis: int, *, site: Site, output_type: int = 0) -> Value:
    return tensor.argreduce(site.operator.name[-3:].lower(), x, axis).astype(site.output.dtype)


@plain("CUMSUM")
def cumsum(x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return sequences.cumulative("add", x, axis, exclusive, reverse)


@plain("SOFTMAX")
def softmax(x: Value, *, beta: float) -> Value:
    return activations.softmax(x * beta, -1)


@plain("LOG_SOFTMAX")
def log_softmax(x: Value) -> Value:
    return activations.log_softmax(x, -1)


@plain("L2_NORMALIZATION")
def l2_normalization(x: Value) -> Value:
    length = elementwise("sqrt", tensor.reduce("add", x * x, [-1], keep=True))
    return x / tensor.maximum(length, 1e-6)


@plain("LOCAL_RESPONSE_NORMALIZATION")
def local_response(x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    return normalization.local_response_norm(x, -1, (radius, radius), alpha, beta, bias)
