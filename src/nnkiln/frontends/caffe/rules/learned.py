"""Layers that apply weights, other than convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from nnkiln.frontends.caffe.fillers import ONES, ZEROS, Filler
from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.frontends.caffe.rules.blobs import at_axis, channels, flattened
from nnkiln.frontends.caffe.weights import Weights
from nnkiln.frontends.signatures import Group
from nnkiln.ir import tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import I64
from nnkiln.ir.values import Value, elementwise
from nnkiln.nn import activations
from nnkiln.nn.normalization import affine
from nnkiln.support.errors import require

_DEFAULT_SLOPES: Filler = {"value": 0.25}


@dataclass(frozen=True, kw_only=True)
class Linear(Group):
    """The fields of every layer that multiplies by weights and adds a bias."""

    weights: Weights
    num_output: int
    bias_term: bool = True
    weight_filler: Filler | None = None
    bias_filler: Filler = field(default_factory=lambda: ZEROS)

    def take(self, *shape: Size) -> Value:
        return self.weights.take(*shape, filler=self.weight_filler)

    def take_bias(self, size: int) -> Value | None:
        return self.weights.take(size, filler=self.bias_filler) if self.bias_term else None


@caffe_layer("InnerProduct", "inner_product_param")
def inner_product(x: Value, *, linear: Linear, axis: int = 1, transpose: bool = False) -> Value:
    x, units = flattened(x, axis), linear.num_output
    w = linear.take(x.shape[-1], units) if transpose else linear.take(units, x.shape[-1]).mT
    return affine(x @ w, bias=linear.take_bias(units))


@caffe_layer("Embed", "embed_param", "an index out of range stops the run")
def embed(x: Value, *, linear: Linear, input_dim: int) -> Value:
    indices = tensor.checked_indices(x.astype(I64), input_dim, from_end=False)
    y = tensor.take(linear.take(input_dim, linear.num_output), indices, 0)
    return affine(y, bias=linear.take_bias(linear.num_output))


@caffe_layer("PReLU", "prelu_param")
def prelu(
    x: Value, *, weights: Weights, channel_shared: bool = False, filler: Filler = _DEFAULT_SLOPES
) -> Value:
    slopes = weights.take(1 if channel_shared else channels(x), filler=filler)
    return activations.leaky_relu(x, at_axis(slopes, x))


def _scale_or_bias(
    function: str,
    x: Value,
    operand: Value | None = None,
    *,
    weights: Weights,
    filler: Filler,
    axis: int = 1,
    num_axes: int = 1,
    bias_term: bool = False,
    bias_filler: Filler = ZEROS,
) -> Value:
    """Without a second bottom, weights span `num_axes` axes from `axis` on; -1 is all of them."""
    if operand is None:
        shape = x.shape[x.axis(axis) :] if num_axes else ()
        require(-1 <= num_axes <= len(shape), f"{x.type} has no {num_axes} axes from axis {axis}")
        operand = weights.take(*(shape if num_axes == -1 else shape[:num_axes]), filler=filler)
    y = elementwise(function, x, at_axis(operand, x, axis))
    if bias_term:
        y += at_axis(weights.take(*operand.shape, filler=bias_filler), x, axis)
    return y


caffe_layer("Scale", "scale_param")(partial(_scale_or_bias, "mul", filler=ONES))
caffe_layer("Bias", "bias_param")(partial(_scale_or_bias, "add", filler=ZEROS))


@caffe_layer("Parameter", "parameter_param")
def parameter(*, weights: Weights, shape: Sequence[int]) -> Value:
    return weights.take(*shape, filler=ZEROS)
