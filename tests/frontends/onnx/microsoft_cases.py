"""Families of nodes in the domain `com.microsoft`, over the options that its CPU kernels take."""

import numpy as np
from frontends.onnx.models import Const, Node, grid, scalar

FAMILIES = {}
"""By name, a function from a source of random data to nodes."""

BYTES = np.uint8, np.int8


def family(nodes):
    FAMILIES[nodes.__name__] = nodes
    return nodes


def ms(op, *operands, **attributes):
    return Node(f"com.microsoft.{op}", *operands, **attributes)


def codes(data, dtype, *shape):
    return data.between(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def weights(data, dtype, *shape):
    """Signed ones have 7 bits, since onnxruntime's sums saturate on processors without VNNI."""
    return codes(data, dtype, *shape) // dtype(2 if dtype == np.int8 else 1)


def steps(data, dtype, scale, *shape):
    """Scales of about `scale`, and zero points near the middle of the type."""
    middle = (int(np.iinfo(dtype).min) + int(np.iinfo(dtype).max)) // 2
    scales = np.asarray(scale * data.random.uniform(0.8, 1.2, shape), np.float32)
    return Const(scales), Const(data.between(middle - 20, middle + 20, *shape, dtype=dtype))


def quantized(data, dtype, *shape, scale=0.02):
    return codes(data, dtype, *shape), *steps(data, dtype, scale)


def int32(*values):
    return np.array(values, np.int32)


@family
def fused_convolutions(data):
    parameters = {"LeakyRelu": [0.2], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}
    operands = data(2, 4, 5, 6), data.weight(6, 2, 3, 3), data.weight(6)
    window = {"group": 2, "pads": [1, 0, 1, 2], "strides": [2, 1]}
    for name in None, "Relu", "Tanh", "Sigmoid", "HardSwish", *parameters:
        activation = {"activation": name, "activation_params": parameters.get(name)}
        for z in None, data(2, 6, 3, 6):
            yield ms("FusedConv", *operands, z, **window, **activation)
    yield ms("FusedConv", data(1, 2, 9), data.weight(3, 2, 2), auto_pad="SAME_LOWER")


@family
def fused_products(data):
    alpha, both = {"activation_alpha": 0.7}, {"activation_alpha": 0.7, "activation_beta": 0.4}
    activations = {
        **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")},
        **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), alpha),
        **dict.fromkeys(("HardSigmoid", "ScaledTanh", "ParametricSoftplus"), both),
        "Selu": {**alpha, "activation_gamma": 1.3},
    }
    for name, parameters in activations.items():
        operands = data(4, 3), data.weight(5, 4), data.weight(5)
        options = {"alpha": 0.5, "beta": 2.0, "transA": 1, "transB": 1}
        yield ms("FusedGemm", *operands, activation=name, **parameters, **options)
    for options in grid(transA=[0, 1], transB=[0, 1], transBatchA=[0, 1], transBatchB=[0, 1]):
        a, b = data(2, 3, 4, 5), data(2, 3, 5, 6)
        a, b = (x.mT if options[f"trans{name}"] else x for name, x in (("A", a), ("B", b)))
        a = np.moveaxis(a, 2, 0) if options["transBatchA"] else a
        b = np.moveaxis(b, 2, 0) if options["transBatchB"] else b
        yield ms("FusedMatMul", a.copy(), b.copy(), alpha=0.3, **options)
    yield ms("FusedMatMul", data(4), data(2, 3, 4), transA=1, transB=1)
    yield ms("FusedMatMul", data(2, 3, 4), data(4), transB=1)
    yield ms("TransposeMatMul", data(2, 4, 3), data.weight(4, 5), transA=1, alpha=2.0)


@family
def gelus(data):
    x, bias = 2 * data(2, 3, 8), data.weight(8)
    yield from (ms(op, x) for op in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (ms(op, x, bias) for op in ("BiasGelu", "FastGelu"))
    yield ms("QuickGelu", x, alpha=1.0)


@family
def norms(data):
    x, (gamma, beta, bias) = data(2, 3, 8), (data.weight(8) for _ in range(3))
    for skip in data(2, 3, 8), data(1, 3, 8), data(3, 8):
        yield ms("SkipLayerNormalization", x, skip, gamma, beta, bias, outputs=4, epsilon=0.1)
        yield ms("SkipSimplifiedLayerNormalization", x, skip, gamma, bias, outputs=4, epsilon=0.1)
    for op in "SkipLayerNormalization", "SkipSimplifiedLayerNormalization":
        yield ms(op, data(3, 8) / 1e4, data(3, 8) / 1e4, gamma)
        half = (data(*shape, dtype=np.float16) for shape in ((2, 3, 8), (2, 3, 8), (8,)))
        yield ms(op, *half)
    yield Node("SimplifiedLayerNormalization", x / 100, gamma)
    yield Node("SimplifiedLayerNormalization", x, data.weight(3, 8), axis=1, epsilon=0.1, outputs=2)


@family
def embeddings(data):
    ids, kinds = (data.between(0, count, 2, 5, dtype=np.int32) for count in (11, 2))
    mask, shapes = int32([1, 1, 1, 0, 0], [0, 1, 2, 1, 1]), [(11, 8), (7, 8), (2, 8), (8,), (8,)]
    words, places, segments, *affine = (data.weight(*shape) for shape in shapes)
    op = "EmbedLayerNormalization"
    for positions in None, *(data.between(0, 7, rows, 5, dtype=np.int32) for rows in (1, 2)):
        yield ms(op, ids, kinds, words, places, segments, *affine, mask, positions, outputs=3)
    yield ms(op, ids, None, words, places, None, *affine, outputs=2, epsilon=0.1)
    yield ms(op, ids, None, words, places, None, *affine, mask_index_type=0)
    for dtype in BYTES:
        tables = [Const(weights(data, dtype, *shape)) for shape in shapes]
        scales, zeros = zip(*(steps(data, dtype, 0.01) for _ in shapes), strict=True)
        operands = [ids, kinds, *tables, mask, *scales, *zeros]
        yield ms(f"Q{op}", *operands, outputs=2)
        operands = [None if at in (1, 4, 7, 10, 15) else x for at, x in enumerate(operands)]
        yield ms(f"Q{op}", *operands, outputs=2, epsilon=0.1)


def masks(data, tokens, keys, has_starts=True):
    """Each form of mask for a batch of 2. In some, the first queries can see only padding."""
    yield None
    yield int32(keys - 2, keys + 1)
    if has_starts:
        yield int32(keys - 1, keys, 0, keys - 1)
    yield int32(keys - 2, keys, 0, tokens, 2 * tokens, 0, keys, 2 * keys)
    yield (np.arange(keys) >= int32([0], [keys - 2])).astype(np.int32)
    yield data.between(-1, 3, 2, tokens, keys, dtype=np.int32)


@family
def attention(data):
    x, w, bias = data(2, 4, 6), data.weight(6, 24), data.weight(24)
    for options in grid(unidirectional=[0, 1], num_heads=[2], mask_filter_value=[-3.0]):
        for mask in masks(data, 4, 4):
            yield ms("Attention", x, w, bias, mask, **options)
        for mask in masks(data, 4, 7):
            yield ms("Attention", x, w, bias, mask, data(2, 2, 2, 3, 4), outputs=2, **options)
    yield ms("Attention", x, w, bias, int32(2, 3), num_heads=4, scale=0.9, outputs=2)
    yield ms("Attention", x, w, bias, int32([0], [1]), num_heads=2)
    yield ms("Attention", x, w, bias, num_heads=2, qkv_hidden_sizes=[6, 6, 12])
    lowest = {"mask_filter_value": float(np.finfo(np.float32).min), "unidirectional": 1}
    yield ms("Attention", x, w, bias, int32(4, 4, 0, 2), num_heads=2, **lowest)
    for shape in (2, 2, 4, 4), (1, 2, 4, 4), (2, 1, 4, 4):
        yield ms("Attention", x, w, bias, int32(2, 3), None, data(*shape), num_heads=2)


@family
def quantized_attention(data):
    for dtype in BYTES:
        x, x_scale, x_zero = quantized(data, np.uint8, 2, 4, 6, scale=0.01)
        operands = x, Const(weights(data, dtype, 6, 24)), data.weight(24), x_scale
        for shape in (), (24,):
            scale, zero = steps(data, dtype, 0.005, *shape)
            rest = scale, int32(5, 7), x_zero, zero, data(2, 2, 2, 3, 4)
            yield ms("QAttention", *operands, *rest, num_heads=2, unidirectional=1, outputs=2)
        yield ms("QAttention", *operands, scalar(1e-3), num_heads=4, scale=0.2)


@family
def multi_head_attention(data):
    op, q, bias = "MultiHeadAttention", data(2, 4, 8), data.weight(22)
    options = {"num_heads": 2, "mask_filter_value": -3.0}
    for mask in masks(data, 4, 5, has_starts=False):
        yield ms(op, q, data(2, 5, 8), data(2, 5, 6), bias, mask, **options)
    past = data(2, 2, 3, 4), data(2, 2, 3, 4)
    for mask in masks(data, 4, 7, has_starts=False):
        operands = q, data(2, 4, 8), data(2, 4, 8), None, mask, data(1, 2, 4, 7), *past
        yield ms(op, *operands, unidirectional=1, outputs=3, **options)
    step = (data(2, 1, 8) for _ in range(3))
    yield ms(op, *step, data.weight(24), None, None, *past, unidirectional=1, outputs=3, **options)
    yield ms(op, q, data(2, 5, 8), data(2, 5, 8), num_heads=4, scale=0.9, outputs=3)
    for own in None, data.weight(24):
        yield ms(op, q, *past, own, num_heads=2)


@family
def dynamic_products(data):
    for options in grid(dtype=BYTES, shape=[(), (5,)]):
        dtype, shape = options.values()
        b, (scale, zero) = Const(weights(data, dtype, 8, 5)), steps(data, dtype, 0.01, *shape)
        yield ms("DynamicQuantizeMatMul", data(2, 3, 8), b, scale, zero, data.weight(5))
        yield ms("DynamicQuantizeMatMul", data(8) + 4, b, scale)
        a, a_scale, a_zero = quantized(data, np.uint8, 2, 3, 8)
        yield ms("MatMulIntegerToFloat", a, b, a_scale.data, scale, a_zero.data, zero, data(5))
    yield ms("DynamicQuantizeMatMul", np.zeros((2, 8), np.float32), b, scale, zero, data(5))
    yield ms("MatMulIntegerToFloat", a, b, scale, a_scale)
    yield ms("MatMulIntegerToFloat", a, codes(data, np.uint8, 2, 8, 4), a_scale, scalar(0.01))


def quantized_lstm(data, dtype, directions, per_column, *rest, **attributes):
    """Over 3 steps of a batch of 2, from 6 features to 5 units. `rest` starts at the bias."""
    matrices = [Const(weights(data, dtype, directions, rows, 20)) for rows in (6, 5)]
    shape, parameters = (directions, 20) if per_column else (directions,), []
    for _ in matrices:
        scale, zero = steps(data, dtype, 0.005, *shape)
        if per_column:  # the kernel wants them equal, and 0 if they are signed
            zero.data[...] = 120 if dtype == np.uint8 else 0
        parameters += scale, zero
    operands = data(3, 2, 6), *matrices, *rest, *[None] * (5 - len(rest)), *parameters
    return ms("DynamicQuantizeLSTM", *operands, hidden_size=5, outputs=3, **attributes)


@family
def dynamic_lstms(data):
    for options in grid(dtype=BYTES, per_column=[False, True]):
        dtype, per_column = options.values()
        rest = data.weight(2, 40), None, data(2, 2, 5), data(2, 2, 5), data.weight(2, 15)
        yield quantized_lstm(data, dtype, 2, per_column, *rest, direction="bidirectional")
    yield quantized_lstm(data, np.int8, 1, False, direction="reverse", input_forget=1, clip=0.8)
    named = {"activations": ["HardSigmoid", "Relu", "Tanh"], "activation_alpha": [0.3]}
    yield quantized_lstm(data, np.int8, 1, True, **named, activation_beta=[0.4])


@family
def qlinear_elementwise(data):
    for dtype in BYTES:
        a, b = quantized(data, dtype, 2, 3, 20), quantized(data, dtype, 3, 1)
        y = steps(data, dtype, 0.02)
        for op in "QLinearAdd", "QLinearMul":
            yield ms(op, *a, *b, *y)
            yield ms(op, *b, *a, *steps(data, dtype, 0.07))
        yield ms("QLinearSigmoid", *a, *steps(data, dtype, 0.006))
        yield ms("QLinearSigmoid", *a[:2], None, scalar(0.007), None)
        yield ms("QLinearLeakyRelu", *a, *y, alpha=0.3)
        yield ms("QLinearLeakyRelu", *a[:2], None, y[0], None)
        yield ms("QLinearWhere", data(20) > 0, *a, *b, *y)
        yield ms("QLinearConcat", *y, *a, codes(data, dtype, 2, 1, 20), *y, axis=-2)
    for dtype in np.uint8, np.int8, np.uint16, np.int16:
        for shape, axis in ((), None), ((3,), None), ((4,), -1):
            parameters = steps(data, dtype, 0.01, *shape)
            yield ms("QuantizeLinear", data(2, 3, 4), *parameters, axis=axis)
            yield ms("DequantizeLinear", codes(data, dtype, 2, 3, 4), *parameters, axis=axis)


@family
def qlinear_softmaxes(data):
    for dtype in BYTES:
        x, zero = quantized(data, dtype, 2, 3, 9), scalar(np.iinfo(dtype).min, dtype)
        for options in grid(opset=[11, 13], axis=[None, 1]):
            yield ms("QLinearSoftmax", *x, scalar(1 / 256), zero, **options)
        yield ms("QLinearSoftmax", *x, scalar(1 / 100.9), zero, opset=13)


@family
def qlinear_pools(data):
    for options in grid(dtype=BYTES, channels_last=[0, 1]):
        dtype = options.pop("dtype")
        x, y = quantized(data, dtype, 2, 5, 6, 7), steps(data, dtype, 0.01)
        yield ms("QLinearGlobalAveragePool", *x, *y, **options)
        window = {"kernel_shape": [3, 2], "strides": [2, 2], **options}
        for more in grid(count_include_pad=[0, 1], ceil_mode=[0, 1]):
            yield ms("QLinearAveragePool", *x, *y, pads=[1, 0, 0, 1], **window, **more)
        yield ms("QLinearAveragePool", *x, *y, auto_pad="SAME_UPPER", **window)
        ties = scalar(0.25), scalar(3, dtype)
        yield ms("QLinearAveragePool", x[0], *ties, *ties, kernel_shape=[2, 2], **options)
        for shape in (40, 2, 2), (40, 2, 2, 2):
            whole = [2] * (len(shape) - 2)
            image = codes(data, dtype, *shape)
            yield ms("QLinearAveragePool", image, *ties, *ties, kernel_shape=whole, **options)
    for dtype in BYTES:
        x = codes(data, dtype, 2, 6, 7, 3)
        yield ms("NhwcMaxPool", x, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1)
        yield ms("NhwcMaxPool", x, kernel_shape=[2, 2], dilations=[2, 1], pads=[1, 0, 1, 1])


@family
def qlinear_products(data):
    for options in grid(types=[BYTES, (np.uint8,) * 2, (np.int8,) * 2], shape=[(), (6,)]):
        (dtype, weight_type), shape = options.values()
        parameters, y = steps(data, weight_type, 0.01, *shape), steps(data, dtype, 0.05)
        bias = Const(data.between(-9999, 9999, 6, dtype=np.int32))
        a, b = quantized(data, dtype, 4, 8), weights(data, weight_type, 8, 6)
        yield ms("QGemm", *a, Const(b), *parameters, bias, *y, alpha=0.7)
        yield ms("QGemm", *a, Const(b.T.copy()), *parameters, bias, transB=1, alpha=0.7)
        yield ms("QGemm", a[0].T.copy(), *a[1:], b, *parameters, None, *y, transA=1)
        x, w = quantized(data, dtype, 2, 4, 5, 4), Const(weights(data, weight_type, 6, 2, 2, 3))
        operands = *x, w, parameters[0], steps(data, weight_type, 1)[1], *y, bias
        for last in 0, 1:
            yield ms("QLinearConv", *operands, group=2, pads=[1, 0, 0, 1], channels_last=last)
