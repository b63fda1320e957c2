"""Layers that work element by element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.frontends.caffe.rules.blobs import at_axis
from nnkiln.ir import tensor
from nnkiln.ir.values import Value, conformed, elementwise
from nnkiln.nn import activations
from nnkiln.support.errors import require

caffe_layer("AbsVal")(lambda x: elementwise("abs", x))
caffe_layer("BNLL")(activations.softplus)
caffe_layer("ELU", "elu_param")(activations.elu)
caffe_layer("ReLU6", "relu_param", "from a fork")(lambda x: tensor.clip(x, 0, 6))
caffe_layer("Sigmoid", "sigmoid_param")(activations.sigmoid)
caffe_layer("TanH", "tanh_param")(activations.tanh)


@caffe_layer("ReLU", "relu_param")
def relu(x: Value, *, negative_slope: float = 0.0) -> Value:
    return activations.leaky_relu(x, negative_slope) if negative_slope else activations.relu(x)


@caffe_layer("Clip", "clip_param")
def clip(x: Value, *, min: float, max: float) -> Value:
    return tensor.maximum(tensor.minimum(x, max), min)


@caffe_layer("Swish", "swish_param")
def swish(x: Value, *, beta: float = 1.0) -> Value:
    return x * activations.sigmoid(beta * x)


@caffe_layer("Threshold", "threshold_param")
def above(x: Value, *, threshold: float = 0.0) -> Value:
    return (x > threshold).astype(x.dtype)


@caffe_layer("Power", "power_param")
def raised(x: Value, *, power: float = 1.0, scale: float = 1.0, shift: float = 0.0) -> Value:
    base = scale * x + shift
    return base if power == 1 else elementwise("pow", base, power)


@caffe_layer("Exp", "exp_param")
def exp(x: Value, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Value:
    return elementwise("exp", (scale * x + shift) * _logarithm(base))


@caffe_layer("Log", "log_param")
def log(x: Value, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Value:
    return elementwise("log", scale * x + shift) / _logarithm(base)


@caffe_layer("Dropout", "dropout_param")
def dropout(x: Value, *, dropout_ratio: float = 0.5, scale_train: bool = True) -> Value:
    return x if scale_train else x * (1 - dropout_ratio)


@caffe_layer("Eltwise", "eltwise_param", "bottoms of one shape, or that broadcast at one rank")
def eltwise(x: Value, *more: Value, operation: str = "SUM", coeff: Sequence[float] = ()) -> Value:
    terms = [x, *more]
    for term in more:
        require(term.rank == x.rank, f"{x.type} and {term.type} differ in rank")
    require(len(coeff) in (0, len(terms)), f"it has {len(coeff)} coeff for {len(terms)} bottoms")
    require(not coeff or operation != "PROD", "a product takes no coeff")
    if coeff and operation == "SUM":
        terms = [factor * term for factor, term in zip(coeff, terms, strict=True)]
    function = {"PROD": "mul", "SUM": "add", "MAX": "max"}[operation]
    return reduce(lambda a, b: elementwise(function, a, b), terms)


@caffe_layer("Axpy", note="from the SENet fork")
def axpy(a: Value, x: Value, y: Value) -> Value:
    return at_axis(a, x, 0) * x + conformed(y, x.shape)


def _logarithm(base: float) -> float:
    require(base == -1 or base > 0, f"its base is {base}, but has to be positive, or -1 for e")
    return 1.0 if base == -1 else math.log(base)
