"""Layers that rescale by statistics."""

from __future__ import annotations

from nnkiln.frontends.caffe.fillers import ONES, ZEROS, Filler
from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.frontends.caffe.rules.blobs import at_axis, channels
from nnkiln.frontends.caffe.weights import Weights
from nnkiln.ir import tensor
from nnkiln.ir.values import Value, elementwise
from nnkiln.nn import activations, normalization, windows
from nnkiln.support.errors import require


@caffe_layer("BatchNorm", "batch_norm_param")
def batch_norm(
    x: Value,
    *,
    weights: Weights,
    use_global_stats: bool = True,
    eps: float = 1e-5,
    scale_bias: bool = False,
) -> Value:
    def per_channel(filler: Filler | None = None) -> Value:
        return at_axis(weights.take(channels(x), filler=filler), x)

    unused = None if use_global_stats else ZEROS  # statistics that are used have to be stored
    mean, variance, count = per_channel(unused), per_channel(unused), weights.take(filler=unused)
    if not use_global_stats:
        mean, variance = normalization.moments(x, [at for at in range(x.rank) if at != 1])
    elif not scale_bias:
        # Caffe stores sums over `count` batches; the fork that has `scale_bias` stores averages.
        share = tensor.where(tensor.equal(count, 0), 0, 1 / count)
        mean, variance = mean * share, variance * share
    scale, bias = (per_channel(), per_channel()) if scale_bias else (None, None)
    return normalization.batch_norm(x, mean, variance, eps, scale, bias)


@caffe_layer("BN", "bn_param", "from SegNet and DeconvNet; needs the prototxt")
def bn(x: Value, *, weights: Weights, bn_mode: str = "LEARN") -> Value:
    """INFERENCE has the statistics folded into the weights, and LEARN uses the batch's own."""
    scale, bias = (at_axis(weights.take(channels(x), filler=None), x) for _ in range(2))
    if bn_mode == "INFERENCE":
        return x * scale + bias
    mean, variance = normalization.moments(x, [at for at in range(x.rank) if at != 1])
    return normalization.batch_norm(x, mean, variance, 1e-9, scale, bias)


@caffe_layer("LRN", "lrn_param")
def lrn(
    x: Value,
    *,
    local_size: int = 5,
    alpha: float = 1.0,
    beta: float = 0.75,
    norm_region: str = "ACROSS_CHANNELS",
    k: float = 1.0,
) -> Value:
    require(local_size % 2, f"local_size is {local_size}, but has to be odd")
    require(x.rank == 4, f"{x.type} is not a batch of images")
    reach = (local_size // 2, local_size // 2)
    if norm_region == "ACROSS_CHANNELS":
        return normalization.local_response_norm(x, 1, reach, alpha / local_size, beta, k)
    # Within a channel, Caffe adds 1 whatever `k` is.
    x = windows.channels_last(x)
    sums = windows.sum_pool(x * x, [local_size] * 2, [1, 1], [1, 1], [reach] * 2)
    return windows.channels_first(x * elementwise("pow", 1 + alpha / local_size**2 * sums, -beta))


@caffe_layer("MVN", "mvn_param")
def mvn(
    x: Value, *, normalize_variance: bool = True, across_channels: bool = False, eps: float = 1e-9
) -> Value:
    mean, variance = normalization.moments(x, range(1 if across_channels else 2, x.rank))
    return (x - mean) / (elementwise("sqrt", variance) + eps) if normalize_variance else x - mean


@caffe_layer("Normalize", "norm_param", "from the SSD fork")
def normalize(
    x: Value,
    *,
    weights: Weights,
    across_spatial: bool = True,
    channel_shared: bool = True,
    eps: float = 1e-10,
    scale_filler: Filler = ONES,
) -> Value:
    squares = tensor.reduce("add", x * x, range(1, x.rank) if across_spatial else [1], keep=True)
    scale = weights.take(1 if channel_shared else channels(x), filler=scale_filler)
    return x * normalization.rsqrt(squares + eps) * at_axis(scale, x)


@caffe_layer("Softmax", "softmax_param")
def softmax(x: Value, *, axis: int = 1) -> Value:
    return activations.softmax(x, axis)
