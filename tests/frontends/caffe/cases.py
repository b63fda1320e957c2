"""Each type of layer over its options. A case with an oracle says why OpenCV cannot judge it."""

import itertools
from functools import partial

import numpy as np
from frontends.caffe import oracles
from frontends.caffe.nets import IMAGE, Case, random

POSITIVE = (np.abs(random(IMAGE)) + 0.5,)
TIED = (np.round(random(IMAGE)),)
STATISTICS = ((6,), np.abs(random(6)) + 0.1, np.array([3.0]))
GOES_ON = np.array([[0, 0], [1, 1], [1, 0], [1, 1]])
CHANNELS = (slice(None), None, None)

ELEMENTWISE = [
    *(Case(type) for type in ("ReLU", "ELU", "Sigmoid", "TanH", "BNLL", "AbsVal", "Dropout")),
    Case("ReLU6", bottoms=(random(IMAGE) * 5,)),
    Case("ReLU", "negative_slope: 0.1 engine: CUDNN"),
    Case("ELU", "alpha: 0.3"),
    Case("Dropout", "dropout_ratio: 0.25 scale_train: false"),
    Case("Power", "scale: 2 shift: -1"),
    Case("Power", "power: 2 shift: 0.5"),
    Case("Power", "power: -0.5 scale: 3", POSITIVE),
    Case("Exp"),
    Case("Exp", "base: 2 scale: 0.5 shift: 1"),
    Case("Eltwise", "", (IMAGE,) * 3),
    Case("Eltwise", "coeff: 1 coeff: -0.5", (IMAGE,) * 2),
    Case("Eltwise", "operation: PROD", (IMAGE,) * 3),
    Case("Eltwise", "operation: MAX", (IMAGE,) * 2),
    Case("Eltwise", "operation: PROD", (IMAGE, (2, 6, 1, 1))),
    Case("Log", "", POSITIVE),
    # OpenCV scales the other bottom of an Axpy, ignores the fields of Log and Swish, and has no
    # Clip or Threshold.
    Case("Axpy", "", ((2, 6, 1, 1), IMAGE, IMAGE), oracle=lambda a, x, y: a * x + y),
    Case("Log", "base: 10 scale: 2 shift: 1", POSITIVE, oracle=lambda x: np.log10(2 * x + 1)),
    Case("Swish", "beta: 1.5", oracle=lambda x: x * oracles.sigmoid(1.5 * x)),
    Case("Clip", "min: -0.5 max: 1", oracle=lambda x: x.clip(-0.5, 1)),
    Case("Threshold", "threshold: 1", TIED, oracle=lambda x: x > 1),
]

LEARNED = [
    Case("InnerProduct", "num_output: 5", blobs=((5, 336), (5,))),
    Case("InnerProduct", "num_output: 5 bias_term: false axis: 2", blobs=((5, 56),)),
    Case("InnerProduct", "num_output: 5 axis: -1", blobs=((5, 8), (5,))),
    Case("PReLU", blobs=((6,),)),
    Case("PReLU", "channel_shared: false", ((3, 6),), ((6,),)),
    Case("PReLU", "channel_shared: true", blobs=((1,),)),
    Case("Scale", blobs=((6,),)),
    Case("Scale", "bias_term: true", blobs=((6,), (6,))),
    Case("Scale", "axis: 2 num_axes: 2 bias_term: true", blobs=((7, 8), (7, 8))),
    Case("Scale", "axis: 1 num_axes: -1", blobs=((6, 7, 8),)),
    Case("Scale", "axis: 0", (IMAGE, (2, 6))),
    # OpenCV ignores `transpose`, mistakes the one blob of a Scale with two bottoms, and has no
    # Bias, Embed or Parameter.
    Case(
        "InnerProduct",
        "num_output: 4 transpose: true",
        ((3, 4),),
        ((4, 4), (4,)),
        oracle=lambda x, w, b: x @ w + b,
    ),
    Case(
        "Scale",
        "bias_term: true",
        (IMAGE, (6,)),
        ((6,),),
        oracle=lambda x, s, b: x * s[CHANNELS] + b[CHANNELS],
    ),
    Case("Scale", "axis: 0", (IMAGE, (2, 6, 1, 1)), oracle=np.multiply),
    Case("Scale", "num_axes: 0", blobs=((),), oracle=np.multiply),
    Case("Bias", blobs=((6,),), oracle=lambda x, b: x + b[CHANNELS]),
    Case("Bias", "axis: -2 num_axes: -1", blobs=((7, 8),), oracle=np.add),
    Case("Bias", "axis: 0", (IMAGE, (2, 6)), oracle=lambda x, b: x + b[..., None, None]),
    Case(
        "Embed",
        "num_output: 3 input_dim: 5",
        (np.array([[4, 0, 2], [1, 1, 3]]),),
        ((5, 3), (3,)),
        oracle=lambda x, w, b: w[x.astype(int)] + b,
    ),
    Case(
        "Embed",
        "num_output: 3 input_dim: 5 bias_term: false",
        (np.array([4, 0]),),
        ((5, 3),),
        oracle=lambda x, w: w[x.astype(int)],
    ),
    Case("Parameter", "shape { dim: 2 dim: 3 }", (), ((2, 3),), oracle=lambda w: w),
]

MOVEMENT = [
    Case("Split", tops=2),
    Case("ShuffleChannel", "group: 2"),
    Case("Concat", "", (IMAGE, (2, 1, 7, 8), IMAGE)),
    Case("Concat", "axis: -1", (IMAGE, (2, 6, 7, 3))),
    Case("Slice", tops=3),
    Case("Slice", "axis: 2 slice_point: 1 slice_point: 5", tops=3),
    Case("Flatten"),
    Case("Flatten", "axis: 1 end_axis: 2"),
    Case("Flatten", "axis: -2"),
    Case("Reshape", "shape { dim: 0 dim: -1 dim: 4 }"),
    Case("Reshape", "shape { dim: 2 dim: 3 } axis: 1 num_axes: 1"),
    Case("Reshape", "shape { dim: 0 dim: 2 dim: -1 } axis: 2"),
    Case("Permute", "order: 0 order: 2 order: 3 order: 1"),
    Case("Crop", "", (IMAGE, (2, 1, 4, 5))),
    Case("Crop", "axis: 1 offset: 2", (IMAGE, (2, 3, 4, 5))),
    Case("Crop", "offset: 3 offset: 1", (IMAGE, (2, 6, 4, 5))),
    # OpenCV ignores the old names of `axis`, and refuses the other three.
    Case("Concat", "concat_dim: 2", (IMAGE, IMAGE), oracle=lambda *x: np.concatenate(x, 2)),
    Case("Slice", "slice_dim: 3", tops=2, oracle=lambda x: np.split(x, 2, 3)),
    Case("Reshape", "shape { dim: 1 } axis: -1", oracle=lambda x: x[..., None]),
    Case("Permute", "order: 2", oracle=lambda x: x.transpose(2, 0, 1, 3)),
    Case("Tile", "axis: 2 tiles: 3", oracle=lambda x: np.tile(x, (3, 1))),
]


def standardized(x, axes, inside=0.0, outside=0.0):
    deviation = np.sqrt(x.var(axes, keepdims=True) + inside) + outside
    return (x - x.mean(axes, keepdims=True)) / deviation


NORMALIZATION = [
    Case("BatchNorm", blobs=STATISTICS),
    Case("BatchNorm", "eps: 0.1 use_global_stats: true", ((3, 6),), STATISTICS),
    Case("BatchNorm", "eps: 0.5", blobs=(*STATISTICS[:2], np.zeros(1))),
    Case("BatchNorm", "scale_bias: true", blobs=(*STATISTICS, (6,), (6,))),
    Case("LRN", "alpha: 1"),
    Case("LRN", "local_size: 3 alpha: 0.2 beta: 0.6"),
    Case("LRN", "local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL"),
    Case("MVN"),
    Case("MVN", "across_channels: true"),
    Case("MVN", "normalize_variance: false"),
    Case("Normalize", blobs=((1,),)),
    Case("Normalize", "across_spatial: false channel_shared: false eps: 0.1", blobs=((6,),)),
    Case("Softmax"),
    Case("Softmax", "axis: -1"),
    Case("Softmax", "axis: 2", ((2, 3, 4),)),
    # OpenCV refuses a batch's own statistics and this Normalize, ignores `k`, and puts MVN's
    # `eps` elsewhere.
    Case(
        "BatchNorm",
        "use_global_stats: false",
        blobs=STATISTICS,
        oracle=lambda x, *_: standardized(x, (0, 2, 3), inside=1e-5),
    ),
    Case(
        "LRN",
        "local_size: 11 k: 2",
        oracle=lambda x: x / (2 + (x * x).sum(1, keepdims=True) / 11) ** 0.75,
    ),
    Case(
        "Normalize",
        "channel_shared: false",
        blobs=((6,),),
        oracle=lambda x, s: x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True)) * s[CHANNELS],
    ),
    Case("MVN", "eps: 0.5", oracle=lambda x: standardized(x, (2, 3), outside=0.5)),
]

# OpenCV has neither Caffe's Reduction nor its ArgMax.
REDUCTIONS = [
    Case("Reduction", oracle=np.sum),
    Case("Reduction", "operation: ASUM axis: 1", oracle=lambda x: abs(x).sum((1, 2, 3))),
    Case("Reduction", "operation: SUMSQ axis: -1 coeff: 2", oracle=lambda x: 2 * (x * x).sum(-1)),
    Case("Reduction", "operation: MEAN axis: 2", oracle=lambda x: x.mean((2, 3))),
    Case("ArgMax", "axis: 1", TIED, oracle=lambda x: oracles.ranked(x, 1, 1)[0]),
    Case("ArgMax", "axis: -1 top_k: 3", TIED, oracle=lambda x: oracles.ranked(x, 3, 3)[0]),
    Case(
        "ArgMax",
        "axis: 2 top_k: 2 out_max_val: true",
        oracle=lambda x: oracles.ranked(x, 2, 2)[1],
    ),
    Case("ArgMax", "", ((3, 9),), oracle=lambda x: x.argmax(1).reshape(3, 1, 1)),
    Case(
        "ArgMax",
        "top_k: 4 out_max_val: true",
        oracle=lambda x: np.stack(oracles.ranked(x.reshape(2, -1), 1, 4), 1)[..., None],
    ),
]

CONVOLUTION = [
    Case("Convolution", "num_output: 4 kernel_size: 3", blobs=((4, 6, 3, 3), (4,))),
    Case(
        "Convolution",
        "num_output: 4 kernel_size: 3 stride: 2 pad: 2 dilation: 2 group: 2 bias_term: false",
        blobs=((4, 3, 3, 3),),
    ),
    Case(
        "Convolution",
        "num_output: 5 kernel_h: 1 kernel_w: 3 pad_h: 0 pad_w: 1 stride_h: 2 stride_w: 1",
        blobs=((5, 6, 1, 3), (5,)),
    ),
    Case(
        "Convolution",
        "num_output: 12 group: 6 kernel_size: 2 kernel_size: 3 stride: 1 stride: 2",
        blobs=((12, 1, 2, 3), (12,)),
    ),
    Case(
        "Convolution",
        "num_output: 2 kernel_size: [2, 2, 2] stride: [1, 1, 1] pad: [1, 0, 1] dilation: [1, 1, 1]",
        ((1, 3, 4, 4, 5),),
        ((2, 3, 2, 2, 2), (2,)),
    ),
    Case(
        "ConvolutionDepthwise",
        "num_output: 6 group: 6 kernel_size: 3 pad: 1",
        blobs=((6, 1, 3, 3), (6,)),
    ),
    Case(
        "Deconvolution", "num_output: 4 kernel_size: 4 stride: 2 pad: 1", blobs=((6, 4, 4, 4), (4,))
    ),
    Case(
        "Deconvolution",
        "num_output: 6 group: 6 kernel_h: 3 kernel_w: 2 stride_h: 2 stride_w: 3 bias_term: false",
        blobs=((6, 1, 3, 2),),
    ),
    Case("Interp", "height: 10 width: 5"),
    Case("Interp", "zoom_factor: 3"),
    # OpenCV ignores a Deconvolution's dilation and a Convolution's axis, and does not know
    # the other two.
    Case(
        "Deconvolution",
        "num_output: 4 group: 2 kernel_size: 3 stride: 2 pad: 1 dilation: 3 bias_term: false",
        blobs=((6, 2, 3, 3),),
        oracle=partial(oracles.deconvolution, stride=2, pad=1, dilation=3, groups=2),
    ),
    Case(
        "Convolution",
        "num_output: 3 kernel_size: 1 axis: 2 bias_term: false",
        (IMAGE, IMAGE),
        ((3, 7, 1),),
        tops=2,
        oracle=lambda a, b, w: [w[..., 0] @ a, w[..., 0] @ b],
    ),
    Case(
        "DepthwiseConvolution",
        "num_output: 6 group: 6 kernel_size: 1 bias_term: false",
        blobs=((6, 1, 1, 1),),
        oracle=lambda x, w: x * w[:, 0],
    ),
    Case("Upsample", "scale: 2", oracle=lambda x: x.repeat(2, 2).repeat(2, 3)),
    # OpenCV's Interp neither shrinks nor takes a second bottom.
    Case(
        "Interp", "shrink_factor: 2 pad_end: -1", ((1, 2, 6, 8),), oracle=lambda x: x[..., ::2, ::2]
    ),
    Case("Interp", "", ((1, 2, 5, 7), (1, 1, 3, 3)), oracle=lambda x, _: x[..., ::2, ::3]),
]

POOLING = [
    *(
        Case("Pooling", f"pool: {method} {fields}")
        for method, fields in itertools.product(
            ("MAX", "AVE"),
            (
                "kernel_size: 2 stride: 2",
                "kernel_size: 3 stride: 2 pad: 1",
                "kernel_size: 2 stride: 2 pad: 1",
                "kernel_h: 3 kernel_w: 2 stride_h: 1 stride_w: 3 pad_h: 2 pad_w: 1",
                "kernel_size: 3 stride: 2 ceil_mode: false",
                "global_pooling: true",
            ),
        )
    ),
    # OpenCV has no `round_mode`, and differs where a window lies wholly outside the data.
    Case(
        "Pooling",
        "kernel_size: 1 stride: 3 round_mode: FLOOR",
        oracle=lambda x: x[..., ::3, ::3],
    ),
    Case(
        "Pooling",
        "kernel_size: 1 stride: 2",
        oracle=partial(oracles.pooling, method="MAX", window=(1, 1), strides=(2, 2), pads=(0, 0)),
    ),
]

# OpenCV's LSTM and RNN take other bottoms and blobs than Caffe's.
_ZEROS = np.zeros((1, 2, 3))
RECURRENT = [
    Case(
        "LSTM",
        "num_output: 3",
        ((4, 2, 5, 2), GOES_ON),
        ((12, 10), (12,), (12, 3)),
        oracle=lambda x, on, *w: oracles.lstm(x, on, _ZEROS, _ZEROS, *w)[0],
    ),
    Case(
        "LSTM",
        "num_output: 3 expose_hidden: true",
        ((4, 2, 5), 1 - GOES_ON, (2, 6), (1, 2, 3), (1, 2, 3)),
        ((12, 5), (12,), (12, 6), (12, 3)),
        tops=3,
        oracle=lambda x, on, s, h, c, w, b, w_s, w_h: oracles.lstm(
            x, on, h, c, w, b, w_h, s @ w_s.T
        ),
    ),
    Case(
        "RNN",
        "num_output: 3",
        ((4, 2, 5), GOES_ON),
        ((3, 5), (3,), (3, 3), (3, 3), (3,)),
        oracle=lambda x, on, *w: oracles.rnn(x, on, _ZEROS, *w)[0],
    ),
    Case(
        "RNN",
        "num_output: 3 expose_hidden: true",
        ((4, 2, 5), 1 - GOES_ON, (1, 2, 3)),
        ((3, 5), (3,), (3, 3), (3, 3), (3,)),
        tops=2,
        oracle=oracles.rnn,
    ),
]

_FEATURES = ((1, 2, 3, 4), (1, 3, 30, 50))
PRIORS = [
    Case("PriorBox", "min_size: 8 flip: true clip: true variance: 0.1", _FEATURES),
    Case(
        "PriorBox",
        "min_size: [8, 12] max_size: [14, 30] aspect_ratio: [2, 3] flip: true clip: false "
        "variance: [0.1, 0.1, 0.2, 0.2] step: 9 offset: 0.25",
        _FEATURES,
    ),
    Case(
        "PriorBox",
        "min_size: 8 aspect_ratio: [1, 2] flip: false clip: false variance: 1 step_h: 7 step_w: 5",
        _FEATURES,
    ),
    # OpenCV has no default for the variance.
    Case(
        "PriorBox",
        "min_size: 12.9 img_size: 10",
        ((1, 1, 1, 1), (1, 1, 4, 4)),
        oracle=lambda *_: np.array([[[-0.1, -0.1, 1.1, 1.1], [0.1] * 4]]),
    ),
]

GROUPS = {
    "elementwise": ELEMENTWISE,
    "learned": LEARNED,
    "movement": MOVEMENT,
    "normalization": NORMALIZATION,
    "reductions": REDUCTIONS,
    "convolution": CONVOLUTION,
    "pooling": POOLING,
    "recurrent": RECURRENT,
    "priors": PRIORS,
}
