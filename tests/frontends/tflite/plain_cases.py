"""Operators on floats and plain integers, over their options."""

from itertools import product

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType
from frontends.tflite.nets import BOOL, F32, I8, I16, I32, I64, SAME, U8, VALID, options

BROADCASTS = [((2, 3, 4), (2, 3, 4)), ((2, 1, 4), (3, 1)), ((), (5,)), ((2, 1, 2, 1, 3), (2, 3))]
COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


def unary(net):
    names = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1"
    x = net.input((3, 11), low=-8, high=8)
    for name in f"{names} RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH ZEROS_LIKE".split():
        net.op(name, [x])
    for name in ("LOG", "SQRT", "RSQRT"):
        net.op(name, [net.input((9,), low=0.01, high=9)])
    for name in ("ABS", "NEG", "SIGN"):
        net.op(name, [net.input((9,), I32)])
    net.op("ROUND", [net.input((4,), data=[-1.5, -0.5, 0.5, 2.5])])
    net.op("LOGICAL_NOT", [net.input((9,), BOOL)])
    for alpha in (0.2, -0.5, 1.5):
        net.op("LEAKY_RELU", [x], options("LeakyRelu", alpha=alpha))
    for approximate in (False, True):
        net.op("GELU", [x], options("Gelu", approximate=approximate))
    for low, high, bits in ((-1, 3, 8), (0.5, 4, 4), (-6, -1, 6)):
        net.op("FAKE_QUANT", [x], options("FakeQuant", min=low, max=high, numBits=bits))
    for source in (x, net.input((20,), I32, -4, 4)):
        net.op("BUCKETIZE", [source], options("Bucketize", boundaries=[-2.5, 0, 3]), dtype=I32)
    for source, target in product((F32, I32, I64, U8, BOOL), repeat=2):
        net.op("CAST", [net.input((7,), source, 0, 100)], dtype=target)
    for source, shape, target in ((F32, (5,), I32), (I32, (5,), U8), (I16, (3, 2), I32)):
        net.op("BITCAST", [net.input(shape, source)], dtype=target)
    net.op("DEQUANTIZE", [net.random((3, 4), np.dtype("f2"))], dtype=F32)


def binary(net):
    for a, b in BROADCASTS:
        for name, dtype in product(("Add", "Sub", "Mul", "Div"), (F32, I32)):
            table = options(name, fusedActivationFunction=net.pick(0, 1, 2, 3))
            net.op(name.upper(), [net.input(a, dtype), net.input(b, dtype, 1, 9)], table)
        for name in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"):
            net.op(name, [net.input(a), net.input(b)])
    for a, b in BROADCASTS[:3]:
        for name, dtype in product(COMPARISONS, (F32, I32)):
            net.op(name, [net.input(a, dtype, 0, 3), net.input(b, dtype, 0, 3)], dtype=BOOL)
        for name in ("LOGICAL_AND", "LOGICAL_OR"):
            net.op(name, [net.input(a, BOOL), net.input(b, BOOL)])
        for name, dtype, (low, high) in product(
            ("FLOOR_DIV", "FLOOR_MOD"), (F32, I32), ((1, 5), (-5, -1))
        ):
            net.op(name, [net.input(a, dtype, -20, 20), net.input(b, dtype, low, high)])
        net.op("POW", [net.input(a, low=0.1, high=3), net.input(b)])
        net.op("POW", [net.input(a, I32, -4, 4), net.input(b, I32, 0, 5)])
        net.op("BITWISE_XOR", [net.input(a, I16), net.input(b, I16)])
        net.op("RIGHT_SHIFT", [net.input(a, I8), net.input(b, I8, -2, 10)])
        net.op("SELECT_V2", [net.input(b, BOOL), net.input(a), net.input(b)], dtype=F32)
    for condition in ((3, 3), (3,), ()):
        net.op(
            "SELECT", [net.input(condition, BOOL), net.input((3, 3)), net.input((3, 3))], dtype=F32
        )
    net.op("ATAN2", [net.input((9,)), net.input((9,))])
    net.op("PRELU", [net.input((1, 3, 3, 4)), net.weights(1, 1, 4)])
    net.op("ADD_N", [net.input((2, 3)) for _ in range(3)])


def reductions(net):
    x, flags = net.input((2, 3, 4, 5)), net.input((2, 3, 4, 2), BOOL)
    for axes, keep in product((1, [1, 2], [-1, 0, 3], []), (False, True)):
        for name in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
            net.op(name, [x, axes], options("Reducer", keepDims=keep))
        for name in ("REDUCE_ANY", "REDUCE_ALL"):
            net.op(name, [flags, axes], options("Reducer", keepDims=keep))
    net.op("MEAN", [net.input((3, 7), I32), 1], options("Reducer"))
    ties = net.input((3, 4, 5), I32, 0, 2)
    for name, axis, dtype in product(("Max", "Min"), (0, -1), (I32, I64)):
        table = options(f"Arg{name}", outputType=getattr(TensorType, dtype.name.upper()))
        net.op(f"ARG_{name.upper()}", [net.pick(x, ties), axis], table, dtype=dtype)
    for axis, exclusive, reverse in product((1, -1), (False, True), (False, True)):
        net.op("CUMSUM", [x, axis], options("Cumsum", exclusive=exclusive, reverse=reverse))
    for beta in (1.0, 0.3, 30.0):
        net.op("SOFTMAX", [x], options("Softmax", beta=beta))
    net.op("LOG_SOFTMAX", [x])
    for source in (x, net.input((1, 3), data=[[0, 0, 0]])):
        net.op("L2_NORMALIZATION", [source], options("L2Norm"))
    for radius in (5, 9):  # a narrower window is tested apart
        table = options("LocalResponseNormalization", radius=radius, bias=2, alpha=0.3, beta=0.75)
        net.op("LOCAL_RESPONSE_NORMALIZATION", [x], table)
    for source, k in ((x, 2), (ties, 5)):
        net.op("TOPK_V2", [source, k], outputs=[net.tensor(dtype=t) for t in (source.dtype, I32)])


def movement(net):
    x = net.input((2, 1, 4, 6))
    net.op("RESHAPE", [x, [4, -1]])
    net.op("RESHAPE", [x], options("Reshape", newShape=[-1, 3, 2]))
    net.op("RESHAPE", [net.input((1, 1))], options("Reshape", newShape=[0]))
    shape = net.op("SHAPE", [x], options("Shape", outType=TensorType.INT32), dtype=I32)
    net.op("RESHAPE", [x, net.op("REVERSE_V2", [shape, [0]])])
    net.op("FILL", [shape, net.input(())], dtype=F32)
    net.op("BROADCAST_ARGS", [shape, [5, 1, 1]])
    net.op("RANK", [x], dtype=I32)
    for axes in ([], [1], [-3]):
        net.op("SQUEEZE", [x], options("Squeeze", squeezeDims=axes))
    for axis in (0, 2, -1):
        net.op("EXPAND_DIMS", [x, axis])
        net.op("CONCATENATION", [x, net.input(x.shape), x], options("Concatenation", axis=axis))
        net.op("PACK", [x, net.input(x.shape)], options("Pack", valuesCount=2, axis=axis))
        parts = [net.tensor() for _ in range(x.shape[axis])]
        net.op("UNPACK", [x], options("Unpack", num=len(parts), axis=axis), outputs=parts)
        net.op(
            "SPLIT", [axis, x], options("Split", numSplits=2), outputs=[net.tensor(), net.tensor()]
        )
    net.op(
        "SPLIT_V",
        [x, [1, -1, 2], 3],
        options("SplitV", numSplits=3),
        outputs=[net.tensor() for _ in range(3)],
    )
    for ends in ((2, 11, 3), (5, -2, -2), (0.5, 2.0, 0.4)):
        net.op("RANGE", ends)
    net.op("TRANSPOSE", [x, [3, 0, -2, 1]])
    net.op("BROADCAST_TO", [x, [2, 2, 3, 4, 6]])
    net.op("TILE", [x, [1, 3, 2, 1]])
    net.op("REVERSE_V2", [x, [2, 3]])
    amounts = [[1, 0], [0, 0], [2, 3], [0, 1]]
    net.op("PAD", [x, amounts])
    net.op("PADV2", [x, amounts, net.input(())])
    for mode in (0, 1):
        net.op("MIRROR_PAD", [x, amounts], options("MirrorPad", mode=mode))
    net.op("SPACE_TO_DEPTH", [net.input((2, 4, 6, 3))], options("SpaceToDepth", blockSize=2))
    net.op("DEPTH_TO_SPACE", [net.input((2, 2, 3, 18))], options("DepthToSpace", blockSize=3))
    for shape, block, sides in (
        ((2, 5, 4, 3), [2, 3], [[1, 0], [0, 2]]),
        ((2, 5, 3), [4], [[1, 2]]),
    ):
        net.op(
            "BATCH_TO_SPACE_ND",
            [net.op("SPACE_TO_BATCH_ND", [net.input(shape), block, sides]), block, sides],
        )


def slices(net):
    x = net.input((4, 5, 6))
    net.op("SLICE", [x, [1, 0, 2], [2, -1, 3]])
    net.op("SLICE", [x, net.input((3,), I32, 0, 2), [2, 1, 3]])
    for _ in range(40):
        begin, end, strides = (
            net.sizes(3, 7, -7),
            net.sizes(3, 7, -7),
            [net.pick(1, 2, -1, -3) for _ in range(3)],
        )
        table = options("StridedSlice", beginMask=net.pick(*range(8)), endMask=net.pick(*range(8)))
        net.op("STRIDED_SLICE", [x, begin, end, strides], table)
    for masks in (
        {"shrinkAxisMask": 1},
        {"shrinkAxisMask": 6},
        {"ellipsisMask": 1},
        {"ellipsisMask": 2, "shrinkAxisMask": 4},
        {"newAxisMask": 2},
        {"newAxisMask": 4, "ellipsisMask": 1},
        {"newAxisMask": 5, "shrinkAxisMask": 2},
    ):
        net.op(
            "STRIDED_SLICE", [x, [1, -2, 2], [3, 4, 5], [1, 1, 1]], options("StridedSlice", **masks)
        )
    net.op("STRIDED_SLICE", [x, [1], [3], [1]], options("StridedSlice"))
    net.op(
        "STRIDED_SLICE", [x, [1, 2, 3], [2, 2, 3], [1, 1, 2]], options("StridedSlice", offset=True)
    )
    begin = net.op("PACK", [net.input((), I32, -4, 3), 1], options("Pack", valuesCount=2))
    net.op("STRIDED_SLICE", [x, begin, [0, 4], [1, 1]], options("StridedSlice", shrinkAxisMask=1))
    for shape in ((1, 5, 6), (2, 3, 1), (4, 5, 6)):
        net.op("DYNAMIC_UPDATE_SLICE", [x, net.input(shape), net.input((3,), I32, -1, 5)])


def indexing(net):
    x = net.input((3, 4, 5, 6))
    for axis, batched, shape in (
        (0, 0, ()),
        (2, 0, (2, 3)),
        (-1, 0, (7,)),
        (1, 1, (3, 2)),
        (3, 1, (3,)),
        (3, -1, (3, 4, 2)),
    ):
        net.op(
            "GATHER",
            [x, net.input(shape, net.pick(I32, I64), 0, 2)],
            options("Gather", axis=axis, batchDims=batched),
        )
    net.op("GATHER", [x, 2], options("Gather", axis=1))
    for shape in ((2,), (5, 1), (2, 3, 4)):
        net.op("GATHER_ND", [x, net.input(shape, I32, 0, 2)])
    net.op("EMBEDDING_LOOKUP", [net.input((5,), I32, 0, 6), net.weights(7, 3)], dtype=F32)
    for steps, batch in ((1, 0), (2, 3)):
        lengths = net.input((x.shape[batch],), I32, 0, 4)
        net.op(
            "REVERSE_SEQUENCE",
            [x, lengths],
            options("ReverseSequence", seqDim=steps, batchDim=batch),
        )
    for shape in ((7,), (2, 3, 4)):
        net.op("WHERE", [net.input(shape, BOOL)], dtype=I64)
    net.op(
        "SCATTER_ND", [net.input((2, 4, 2), I32, 0, 2), net.input((2, 4, 5)), [3, 3, 5]], dtype=F32
    )
    for indices, shape, values in (
        ([[0, 1], [2, 2]], [3, 4], (2,)),
        ([1, 3], [5], ()),
        (2, [4], ()),
    ):
        net.op(
            "SPARSE_TO_DENSE",
            [indices, shape, net.input(values), net.input(())],
            options("SparseToDense"),
            dtype=F32,
        )
    for name in ("SUM", "PROD", "MAX", "MIN"):
        net.op(f"UNSORTED_SEGMENT_{name}", [x, net.input((3, 4), I32, -1, 3), 6])
    net.op("SEGMENT_SUM", [x, [0, 0, 1]])
    for axis in (-1, 0, 1):
        net.op(
            "ONE_HOT",
            [net.input((2, 3), I32, -1, 4), 4, 2.5, -1.0],
            options("OneHot", axis=axis),
            dtype=F32,
        )
    net.op("MATRIX_DIAG", [net.input((2, 3))])
    for shape in ((2, 3, 4), (2, 4, 3)):
        net.op("MATRIX_SET_DIAG", [net.input(shape), net.input((2, 3))])


def window(net, kind, axes="HW", dilated=True, **fields):
    """Random options of an operator that slides a window."""
    fields |= {f"stride{axis}": net.pick(1, 1, 2, 3) for axis in axes}
    fields |= {f"dilation{axis}Factor": net.pick(1, 1, 2) for axis in axes if dilated}
    activation, padding = net.pick(0, 0, 1, 2, 3), net.pick(SAME, VALID)
    return options(kind, padding=padding, fusedActivationFunction=activation, **fields)


def pooling(net):
    height, width = net.sizes(2, 4)
    return window(net, "Pool2D", dilated=False, filterHeight=height, filterWidth=width)


def image(net, channels):
    return (net.pick(1, 2), *net.sizes(2, 10, 5), channels)


def transposed_shape(table, shape, taps, filters, axes="HW"):
    """An output for which `shape` is what the forward convolution gives."""
    space = []
    for axis, n, k in zip(axes, shape[1:], taps, strict=False):
        stride, dilation = (
            getattr(table, f"stride{axis}"),
            getattr(table, f"dilation{axis}Factor", 1),
        )
        space.append(
            (n - 1) * stride + 1 + n % stride + (k - 1) * dilation * (table.padding == VALID)
        )
    return [shape[0], *space, filters]


RESIZINGS = [{}, {"alignCorners": True}, {"halfPixelCenters": True}]


def images(net):
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D") * 6:
        net.op(name, [net.input(image(net, 3))], pooling(net))
    for mode, size in product(RESIZINGS, ((10, 12), (3, 1), (7, 17))):
        x = net.input((2, 5, 6, 3))
        net.op("RESIZE_BILINEAR", [x, size], options("ResizeBilinear", **mode))
        net.op("RESIZE_NEAREST_NEIGHBOR", [x, size], options("ResizeNearestNeighbor", **mode))


def convolutions(net):
    for _ in range(10):
        (depth, filters), taps, groups = net.sizes(2, 5), net.sizes(2, 3), net.pick(1, 1, 2)
        x, bias = net.input(image(net, depth * groups)), net.weights(filters * groups)
        net.op(
            "CONV_2D", [x, net.weights(filters * groups, *taps, depth), bias], window(net, "Conv2D")
        )
        x, table = (
            net.input(image(net, depth)),
            window(net, "DepthwiseConv2D", depthMultiplier=groups),
        )
        net.op(
            "DEPTHWISE_CONV_2D",
            [x, net.weights(1, *taps, depth * groups), net.weights(depth * groups)],
            table,
        )
        table, w = window(net, "TransposeConv", dilated=False), net.weights(filters, *taps, depth)
        shape = transposed_shape(table, x.shape, taps, filters)
        net.op(
            "TRANSPOSE_CONV",
            [shape, w, x, *[net.weights(filters)] * net.pick(0, 1)],
            table,
            dtype=F32,
        )
    for _ in range(4):
        x, taps, table = net.input((1, 5, 6, 5, 2)), net.sizes(3, 3), window(net, "Conv3D", "DHW")
        net.op("CONV_3D", [x, net.weights(*taps, 2, 3), net.weights(3)], table)
        shape = transposed_shape(table, x.shape, taps, 3, "DHW")
        net.op(
            "CONV_3D_TRANSPOSE",
            [shape, net.weights(*taps, 3, 2), x, net.weights(3)],
            table,
            dtype=F32,
        )


def matrices(net):
    for shape, keep, biased in product(((1, 6), (2, 3, 6)), (False, True), (False, True)):
        table = options(
            "FullyConnected", keepNumDims=keep, fusedActivationFunction=net.pick(0, 1, 3)
        )
        net.op(
            "FULLY_CONNECTED",
            [net.input(shape), net.weights(5, 6), net.weights(5) if biased else None],
            table,
        )
    net.op("FULLY_CONNECTED", [net.input((2, 2, 3)), net.input((4, 6))], options("FullyConnected"))
    for left, right, (first, second) in product(
        (False, True), (False, True), (((), ()), ((2, 1), (3,)))
    ):
        a, b = (*first, *(3, 4)[:: -1 if left else 1]), (*second, *(4, 5)[:: -1 if right else 1])
        net.op(
            "BATCH_MATMUL",
            [net.input(a), net.input(b)],
            options("BatchMatMul", adjX=left, adjY=right),
        )


def boxes(net):
    corners, scores = net.input((30, 4), low=0, high=1), net.input((30,), low=0, high=1)
    for most, overlap, lowest in ((5, 0.3, 0.0), (40, 0.2, 0.5), (3, 0.5, 2.0)):
        inputs = [corners, scores, most, overlap, lowest]
        net.op("NON_MAX_SUPPRESSION_V4", inputs, outputs=[net.tensor(dtype=I32) for _ in range(2)])
        outputs = [net.tensor(dtype=dtype) for dtype in (I32, F32, I32)]
        net.op("NON_MAX_SUPPRESSION_V5", [*inputs, 0.0], outputs=outputs)


def spectra(net):
    for shape, lengths in (((3, 1, 100), [1, 128]), ((2, 5, 7), [4, 8])):
        y = net.op("RFFT2D", [net.input(shape), lengths], dtype=np.dtype("complex64"), shown=False)
        y = net.op("RESHAPE", [y, [-1, lengths[1] // 2 + 1]], shown=False)
        for name in ("REAL", "IMAG", "COMPLEX_ABS"):
            net.op(name, [y], dtype=F32)


GROUPS = [
    spectra,
    boxes,
    unary,
    binary,
    reductions,
    movement,
    slices,
    indexing,
    images,
    convolutions,
    matrices,
]
