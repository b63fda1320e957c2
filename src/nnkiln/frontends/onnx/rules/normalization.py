"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from nnkiln.frontends.onnx.arguments import Site, ranked, widened
from nnkiln.frontends.onnx.element_types import element_type
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import tensor
from nnkiln.ir.values import Value
from nnkiln.nn import normalization, resize
from nnkiln.nn.normalization import lp_norm
from nnkiln.nn.windows import channels_first, channels_last
from nnkiln.support.errors import require
from nnkiln.support.limits import MAX_RANK


def stashed(x: Value, stash_type: int) -> Value:
    """`x` in the type that statistics are taken in, which is never narrower than its own."""
    dtype = element_type(stash_type)
    require(dtype.kind == "f", f"statistics cannot be taken in {dtype}")
    return x.astype(dtype) if dtype.itemsize > x.dtype.itemsize else x


@onnx_op("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
    training_mode: bool = False,
    site: Site,
) -> Sequence[Value]:
    require(
        training_mode or site.outputs == 1,
        "its further outputs are statistics of training",
        "export the model in evaluation mode",
    )
    per_channel = x.rank > 1 and (spatial or scale.rank == 1)
    y = channels_last(x) if per_channel else x
    running = []
    if training_mode:
        batch = [m.reshape((-1,)) for m in normalization.moments(widened(y), range(x.rank - 1))]
        running = [
            old * momentum + new.astype(old.dtype) * (1 - momentum)
            for old, new in zip((mean, variance), batch, strict=True)
        ]
        mean, variance = batch
    variance = widened(variance)
    y = normalization.batch_norm(y, mean, variance, epsilon, scale.astype(variance.dtype), bias)
    return [channels_first(y) if per_channel else y, *running]


@onnx_op("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    y = normalization.layer_norm(channels_last(widened(x)), range(1, x.rank - 1), epsilon)
    return channels_first(normalization.affine(y.astype(x.dtype), scale, bias))


@onnx_op("GroupNormalization")
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    site: Site,
) -> Value:
    require(num_groups > 0, f"it has {num_groups} groups")
    y = channels_last(stashed(ranked(x, "the input", 2, MAX_RANK), stash_type))
    depth = y.shape[-1] // num_groups
    grouped = y.reshape((*y.shape[:-1], num_groups, depth))
    y = normalization.layer_norm(grouped, [*range(1, x.rank - 1), -1], epsilon).reshape(y.shape)
    if site.opset < 21 and scale.shape == (num_groups,):
        scale, bias = resize.repeat(scale, 0, depth), resize.repeat(bias, 0, depth)
    return channels_first(normalization.affine(y.astype(x.dtype), scale, bias))


@onnx_op("LayerNormalization", is_extension=True)
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    site: Site,
) -> Sequence[Value]:
    axes, wide = range(x.axis(axis), x.rank), stashed(x, stash_type)
    y = normalization.affine(
        normalization.layer_norm(wide, axes, epsilon).astype(x.dtype), scale, bias
    )
    if site.outputs == 1:
        return [y]
    mean, variance = normalization.moments(wide, axes)
    statistics = (mean, normalization.rsqrt(variance + epsilon))
    return [y, *(statistic.astype(element_type(stash_type)) for statistic in statistics)]


@onnx_op("RMSNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    y = normalization.rms_norm(stashed(x, stash_type), range(x.axis(axis), x.rank), epsilon)
    return y.astype(scale.dtype) * scale


@onnx_op("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    wide = widened(x)
    norm = lp_norm(wide, p, partial(tensor.reduce, "add", axes=[axis], keep=True))
    return tensor.where(tensor.equal(norm, 0), 0, wide / norm).astype(x.dtype)


@onnx_op("LRN")
def lrn(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    require(size > 0, f"its size is {size}")
    reach = ((size - 1) // 2, size // 2)
    wide = channels_last(widened(x))
    y = normalization.local_response_norm(wide, -1, reach, alpha / size, beta, bias)
    return channels_first(y).astype(x.dtype)
