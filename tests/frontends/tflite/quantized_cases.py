"""Quantised operators with random shapes, scales and zero points.

Each group takes the activations' type, and whether the net is for tflite-micro, which has fewer
forms of some operators.
"""

from itertools import product

import numpy as np
from frontends.tflite.nets import BOOL, F32, I8, I16, I32, I64, U8, options
from frontends.tflite.plain_cases import (
    BROADCASTS,
    COMPARISONS,
    RESIZINGS,
    image,
    pooling,
    transposed_shape,
    window,
)


def encoding(net, dtype, span=None):
    """For real numbers about `span` wide. Some scales are powers of two, where ties are common."""
    scale = (span or 10 ** net.rng.uniform(0, 1.5)) * net.rng.uniform(0.5, 1) / 256**dtype.itemsize
    scale = 2 ** np.round(np.log2(scale)) if net.rng.random() < 0.3 else scale
    zero_point = 0 if dtype == I16 else int(net.random((), dtype))
    return {"dtype": dtype, "scale": float(np.float32(scale)), "zero_point": zero_point}


def activations(net, shape, dtype, span=None):
    return net.input(shape, **encoding(net, dtype, span))


def every_value(net, dtype, span=None, positive=False):
    coding, info = encoding(net, dtype, span), np.iinfo(dtype)
    values = np.arange(coding["zero_point"] if positive else info.min, info.max + 1)
    values = values if dtype != I16 else np.r_[values[::13], 0, 1, info.max]
    return net.input(values.shape, data=values, **coding)


def weights(net, shape, dtype=I8, axis=None):
    """Per channel if there is an axis. Only uint8 has a zero point."""
    if dtype == U8:
        return net.constant(
            net.random(shape, U8), scale=encoding(net, U8, 2)["scale"], zero_point=net.pick(128, 97)
        )
    scales = [encoding(net, I8, 2)["scale"] for _ in range(1 if axis is None else shape[axis])]
    return net.constant(net.random(shape, I8, -127, 127), scale=np.array(scales), axis=axis or 0)


def layer(net, x, shape, axis, narrow_bias=True):
    """Weights, a bias, and an output encoding in whose range most results lie."""
    w = weights(net, shape, x.dtype, net.pick(None, axis) if x.dtype != U8 else None)
    reach = 4000 * 256 ** (x.dtype.itemsize - 1)
    data = net.random((shape[axis],), I32 if narrow_bias or x.dtype != I16 else I64, -reach, reach)
    span = x.scale * 256**x.dtype.itemsize * np.sqrt(np.prod(shape) / shape[axis])
    out = encoding(net, x.dtype, span)
    return w, net.constant(data, scale=x.scale * w.scale), out


def convolutions(net, dtype, micro):
    for _ in range(8):
        (depth, filters), taps, times = net.sizes(2, 12), net.sizes(2, 3), net.pick(1, 1, 2)
        x = activations(net, image(net, depth), dtype)
        w, bias, out = layer(
            net, x, (filters, *taps, depth), 0, not micro and net.pick(False, True)
        )
        net.op("CONV_2D", [x, w, bias], window(net, "Conv2D"), **out)
        table = window(net, "TransposeConv", dilated=False)
        net.op(
            "TRANSPOSE_CONV",
            [transposed_shape(table, x.shape, taps, filters), w, x, bias],
            table,
            **out,
        )
        w, bias, out = layer(net, x, (1, *taps, depth * times), 3, narrow_bias=False)
        net.op(
            "DEPTHWISE_CONV_2D",
            [x, w, bias],
            window(net, "DepthwiseConv2D", depthMultiplier=times),
            **out,
        )


def matrices(net, dtype, micro):
    for depth in (1, 2, 3, 7, 16, 33, 64, 1500) * 2:
        x = activations(net, (*net.sizes(2, 4), depth), dtype)
        w, bias, out = layer(net, x, (net.pick(1, 5, 40), depth), 0, net.pick(False, True))
        table = options(
            "FullyConnected",
            keepNumDims=net.pick(False, True),
            fusedActivationFunction=net.pick(0, 0, 1, 3),
        )
        net.op("FULLY_CONNECTED", [x, w, net.pick(bias, bias, None)], table, **out)
    for left, right in product((False, True), repeat=2) if dtype != U8 else ():
        a = activations(net, (2, 1, *(7, 9)[:: -1 if left else 1]), dtype, 4)
        b = activations(net, (3, *(9, 8)[:: -1 if right else 1]), dtype, 4)
        net.op(
            "BATCH_MATMUL",
            [a, b],
            options("BatchMatMul", adjX=left, adjY=right),
            **encoding(net, dtype, 40),
        )


def binary(net, dtype, micro):
    for a, b in [((500,), (500,)), ((30, 1), (20,)), *BROADCASTS[1:3]] * 2:
        x, y = activations(net, a, dtype), activations(net, b, dtype)
        for name in ("Add", "Sub", "Mul"):
            table = options(name, fusedActivationFunction=net.pick(0, 0, 1, 2, 3))
            table.potScaleInt16 = False
            net.op(name.upper(), [x, y], table, **encoding(net, dtype, 60))
        if dtype == I8:
            net.op("SQUARED_DIFFERENCE", [x, y], **encoding(net, dtype, 300))
        if dtype != I16:
            net.op("PRELU", [x, activations(net, a[-1:], dtype, 2)], **encoding(net, dtype))
        for name in COMPARISONS if dtype != I16 else ():
            net.op(name, [x, y], dtype=BOOL, scale=None)
        net.op(net.pick("MAXIMUM", "MINIMUM"), [x, net.input(b, **x.encoding)])
        if not (micro and dtype == I16):
            divide(net, dtype, a, b)
    for name in ("Add", "Sub") if dtype == I16 else ():
        x, y = (net.input((99,), I16, scale=scale) for scale in (2**-12, 2**-15))
        net.op(name.upper(), [x, y], options(name, potScaleInt16=True))


def divide(net, dtype, a, b):
    """The runtimes' results are undefined for a quotient below half a step, so there is none."""
    x, y, out = (encoding(net, dtype, span) | {"zero_point": 0} for span in (200, 8, 8))
    unit, sign = 256 ** (dtype.itemsize - 1), 1 if dtype == U8 else net.pick(1, -1)
    dividends = net.input(a, data=sign * net.random(a, dtype, 20 * unit, 127 * unit), **x)
    divisors = net.input(
        b, data=net.random(b, dtype, 40 * unit, 127 * unit) * sign ** net.pick(0, 1), **y
    )
    net.op("DIV", [dividends, divisors], options("Div"), **out | {"scale": out["scale"] * 8})


def unary(net, dtype, micro):
    low, steps = np.iinfo(dtype).min, 256**dtype.itemsize
    names = {
        (
            I8,
            False,
        ): "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH ABS ELU EXP LOG GELU RSQRT SQRT",
        (U8, False): "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH GELU",
        (I16, False): "RELU RELU6 ABS EXP LOG RSQRT SQRT",
        (I8, True): "RELU RELU6 HARD_SWISH ABS ELU RSQRT",
        (I16, True): "RELU RELU6 ABS RSQRT",
    }[dtype, micro]
    for _ in range(3):
        x, positive = every_value(net, dtype), every_value(net, dtype, positive=True)
        for name in names.split():
            table = options("Gelu", approximate=net.pick(False, True)) if name == "GELU" else None
            net.op(name, [positive if "SQRT" in name else x], table, **encoding(net, dtype))
        net.op(
            "LEAKY_RELU",
            [x],
            options("LeakyRelu", alpha=net.pick(0.1, 0.3, 1.7)),
            **encoding(net, dtype),
        )
        wide = dtype == I16
        net.op("LOGISTIC", [x], scale=(1 + wide) / steps, zero_point=0 if wide else low)
        net.op("TANH", [x], scale=2 / steps, zero_point=low + steps // 2)


def conversions(net, dtype, micro):
    for _ in range(3):
        x = every_value(net, dtype)
        real = net.op("DEQUANTIZE", [x], dtype=F32, scale=None)
        net.op("QUANTIZE", [real], **x.encoding | {"scale": 2 * x.scale})
        net.op("QUANTIZE", [net.input((300,), low=-20, high=20)], **encoding(net, dtype))
        for target in (I8, I16, I32) if dtype == I16 else (I8, U8, I16):
            net.op(
                "QUANTIZE",
                [x],
                **encoding(net, I16 if target == I32 else target) | {"dtype": target},
            )
        other = {I8: U8, U8: I8}.get(dtype)
        if other:
            net.op(
                "QUANTIZE",
                [x],
                dtype=other,
                zero_point=x.zero_point + (128 if other == U8 else -128),
            )
    if dtype == I8 and not micro:
        scales = net.rng.uniform(0.01, 0.1, 4)
        y = net.op("QUANTIZE", [net.input((2, 4, 9))], dtype=I8, scale=scales, axis=1)
        net.op("DEQUANTIZE", [y], dtype=F32, scale=None)


def reductions(net, dtype, micro):
    low, wide = np.iinfo(dtype).min, dtype == I16
    for axes, keep in product(([1, 2], [-1], [0, 2]), (False, True)):
        x, table = activations(net, image(net, 9), dtype, 8), options("Reducer", keepDims=keep)
        net.op("MEAN", [x, axes], table)
        net.op("MEAN", [x, axes], table, **encoding(net, dtype, 8))
        net.op("SUM", [x, axes], table, **encoding(net, dtype, 200))
        if not (micro and wide):
            net.op("REDUCE_MAX", [x, axes], table)
    for depth in (1, 2, 10, 37, 400):
        x, table = activations(net, (6, depth), dtype), options("Softmax", beta=net.pick(1.0, 0.6))
        net.op(
            "SOFTMAX", [x], table, scale=2**-15 if wide else 2**-8, zero_point=0 if wide else low
        )
        if dtype == I8:
            net.op("SOFTMAX", [x], table, dtype=I16, scale=2**-16, zero_point=-32768)
        if not wide:
            net.op("L2_NORMALIZATION", [x], options("L2Norm"), scale=2**-7, zero_point=low + 128)
            net.op("LOG_SOFTMAX", [x], scale=2**-4, zero_point=low + 255)
            net.op("ARG_MAX", [x, 1], options("ArgMax", outputType=2), dtype=I32, scale=None)


def images(net, dtype, micro):
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D") * 6:
        net.op(name, [activations(net, image(net, 5), dtype)], pooling(net))
    for mode, size in product(RESIZINGS, ((10, 12), (3, 1), (7, 17))):
        x = activations(net, (2, 5, 6, 3), dtype)
        if not (micro and dtype == I16):
            net.op("RESIZE_BILINEAR", [x, size], options("ResizeBilinear", **mode))
        net.op("RESIZE_NEAREST_NEIGHBOR", [x, size], options("ResizeNearestNeighbor", **mode))


def movement(net, dtype, micro):
    x = activations(net, (2, 3, 4, 5), dtype)
    amounts = [[0, 0], [1, 2], [2, 0], [0, 1]]
    net.op("PAD", [x, amounts])
    net.op("PADV2", [x, amounts, net.input((1,), **x.encoding)])
    net.op("TRANSPOSE", [x, [0, 3, 1, 2]])
    if not micro:
        net.op("SPACE_TO_BATCH_ND", [x, [2, 2], [[1, 0], [0, 2]]])
        net.op("GATHER", [x, net.input((3,), I32, 0, 3)], options("Gather", axis=2))
    other = activations(net, x.shape, dtype) if dtype == U8 else net.input(x.shape, **x.encoding)
    net.op("CONCATENATION", [x, other], options("Concatenation", axis=1))


def ties(net, dtype, micro):
    """Ratios of scales that are a power of two in float32, but not quite in float64.

    Many results are then next to a tie, and show which precision the runtime uses.
    """

    def coding(dtype, scale=None):
        scale = np.float32(scale or net.rng.uniform(0.01, 0.1))
        return {"dtype": dtype, "scale": scale, "zero_point": 128 * (dtype == U8)}

    def factors(shape, dtype):
        return net.constant(np.full(shape, 128 * (dtype == U8) + 3, dtype), **coding(dtype))

    def after(w):
        return coding(dtype, x.scale * w.scale * net.pick(2, 4))

    ramp, unit = np.arange(-32, 32) + 128 * (dtype == U8), {"strideH": 1, "strideW": 1}
    for _ in range(6):
        x = net.input((1, 8, 8, 1), data=ramp.reshape(1, 8, 8, 1), **coding(dtype))
        w, y = factors((1, 1, 1, 1), U8 if dtype == U8 else I8), factors((1, 1), dtype)
        bias = net.constant(np.zeros(1, I64 if dtype == I16 else I32), scale=x.scale * w.scale)
        net.op("CONV_2D", [x, w, bias], options("Conv2D", **unit), **after(w))
        table = options("DepthwiseConv2D", depthMultiplier=1, **unit)
        net.op("DEPTHWISE_CONV_2D", [x, w, bias], table, **after(w))
        net.op("TRANSPOSE_CONV", [x.shape, w, x], options("TransposeConv", **unit), **after(w))
        w = factors((1, 1), w.dtype)
        net.op("FULLY_CONNECTED", [x, w, None], options("FullyConnected"), **after(w))
        net.op("MUL", [x, y], options("Mul"), **after(y))
        if dtype != U8:
            net.op("BATCH_MATMUL", [x, y], options("BatchMatMul"), **after(y))
        if dtype != I16:
            net.op("PRELU", [x, y], **after(y))


GROUPS = [ties, convolutions, matrices, binary, unary, conversions, reductions, images, movement]


def hybrid(net):
    for _ in range(6):
        (depth, filters), taps, axis = net.sizes(2, 8, 2), net.sizes(2, 3), net.pick(None, 0)
        x, w, bias = (
            net.input(image(net, depth)),
            weights(net, (filters, *taps, depth), axis=axis),
            net.weights(filters),
        )
        net.op("CONV_2D", [x, w, bias], window(net, "Conv2D"))
        table, w = (
            window(net, "TransposeConv", dilated=False),
            weights(net, (filters, *taps, depth), axis=0),
        )
        net.op(
            "TRANSPOSE_CONV",
            [transposed_shape(table, x.shape, taps, filters), w, x, bias],
            table,
            dtype=F32,
        )
        w, table = (
            weights(net, (1, *taps, depth), axis=3),
            window(net, "DepthwiseConv2D", depthMultiplier=1),
        )
        net.op("DEPTHWISE_CONV_2D", [x, w, net.weights(depth)], table)
    for asymmetric, axis in product((False, True), (None, 0)):
        table = options("FullyConnected", asymmetricQuantizeInputs=asymmetric)
        for x in (net.input((3, 20)), net.input((2, 20), data=[[0] * 20, [1, -1] * 10])):
            net.op("FULLY_CONNECTED", [x, weights(net, (7, 20), axis=axis), net.weights(7)], table)
        table = options("BatchMatMul", asymmetricQuantizeInputs=asymmetric, adjY=axis is None)
        net.op("BATCH_MATMUL", [net.input((2, 3, 8)), weights(net, (8, 8))], table)
        net.op(
            "EMBEDDING_LOOKUP",
            [net.input((5,), I32, 0, 6), weights(net, (7, 3), axis=axis)],
            dtype=F32,
        )
