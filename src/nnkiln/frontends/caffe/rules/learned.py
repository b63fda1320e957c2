"""Layers that apply weights, other than convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.errors import require
from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.frontends.caffe.rules.blobs import at_axis, channels, flattened
from nnkiln.frontends.caffe.weights import Weights
from nnkiln.ir import tensor
from nnkiln.ir.types import I64
from nnkiln.ir.values import Value
from nnkiln.layers import activations


@caffe_layer("InnerProduct", "inner_product_param")
def inner_product(
    x: Value,
    *,
    weights: Weights,
    num_output: int,
    bias_term: bool = True,
    axis: int = 1,
    transpose: bool = False,
) -> Value:
    x = flattened(x, axis)
    depth = x.shape[-1]
    y = x @ (weights.take(depth, num_output) if transpose else weights.take(num_output, depth).mT)
    return y + weights.take(num_output) if bias_term else y


@caffe_layer("Embed", "embed_param", "an index out of range stops the run")
def embed(
    x: Value, *, weights: Weights, num_output: int, input_dim: int, bias_term: bool = True
) -> Value:
    indices = tensor.checked_indices(x.astype(I64), input_dim, from_end=False)
    y = tensor.take(weights.take(input_dim, num_output), indices, 0)
    return y + weights.take(num_output) if bias_term else y


@caffe_layer("PReLU", "prelu_param")
def prelu(x: Value, *, weights: Weights, channel_shared: bool = False) -> Value:
    slopes = weights.take() if channel_shared else weights.take(channels(x))
    return activations.leaky_relu(x, at_axis(slopes, x))


@caffe_layer("Scale", "scale_param")
def scale(
    x: Value,
    factors: Value | None = None,
    *,
    weights: Weights,
    axis: int = 1,
    num_axes: int = 1,
    bias_term: bool = False,
) -> Value:
    factors = _covering(x, weights, axis, num_axes) if factors is None else factors
    y = x * at_axis(factors, x, axis)
    return y + at_axis(weights.take(*factors.shape), x, axis) if bias_term else y


@caffe_layer("Bias", "bias_param")
def bias(
    x: Value, terms: Value | None = None, *, weights: Weights, axis: int = 1, num_axes: int = 1
) -> Value:
    return x + at_axis(_covering(x, weights, axis, num_axes) if terms is None else terms, x, axis)


@caffe_layer("Parameter", "parameter_param")
def parameter(*, weights: Weights, shape: Sequence[int]) -> Value:
    return weights.take(*shape)


def _covering(x: Value, weights: Weights, axis: int, num_axes: int) -> Value:
    """Weights for `num_axes` axes of `x` from `axis` on; -1 is all of them."""
    shape = x.shape[x.axis(axis) :] if num_axes else ()
    require(-1 <= num_axes <= len(shape), f"{x.type} has no {num_axes} axes from axis {axis}")
    return weights.take(*(shape if num_axes == -1 else shape[:num_axes]))
