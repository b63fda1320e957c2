"""Families of nodes, over the options and the opsets that the standard's own tests leave out."""

from functools import partial

import numpy as np
from frontends.onnx.models import Const, Node, floats, grid, ints, scalar

FAMILIES = {}
"""By name: the opset, and a function from a source of random data to nodes."""

LAST = 2**63 - 1


def family(*opsets):
    def register(nodes):
        for opset in opsets:
            FAMILIES[f"{nodes.__name__}-{opset}"] = opset, partial(nodes, opset=opset)

    return register


def nodes_of(name):
    """A family's opset and its nodes."""
    opset, nodes = FAMILIES[name]
    return opset, list(nodes(Data()))


class Data:
    def __init__(self):
        self.random = np.random.default_rng(0)

    def __call__(self, *shape, dtype=np.float32):
        return np.asarray(self.random.standard_normal(shape), dtype)

    def weight(self, *shape):
        return Const(self(*shape) / 2)

    def between(self, low, high, *shape, dtype=np.int64):
        return np.asarray(self.random.integers(low, high, shape), dtype)


@family(7, 22)
def convolutions(data, opset):
    paddings = [{"pads": [0, 1, 2, 1]}, {"auto_pad": "VALID"}, {}]
    for options in grid(strides=[[1, 1], [2, 3]], dilations=[[1, 1], [2, 1]], group=[1, 2, 4]):
        same = [{"auto_pad": f"SAME_{side}"} for side in ("UPPER", "LOWER")]
        for padding in paddings + (same if options["dilations"] == [1, 1] else []):
            w = data.weight(8, 4 // options["group"], 3, 2)
            yield Node("Conv", data(2, 4, 7, 8), w, data.weight(8), **options, **padding)
    yield Node("Conv", data(1, 3, 9), data(2, 3, 4), pads=[3, 0], kernel_shape=[4])
    yield Node("Conv", data(1, 2, 4, 5, 4), data.weight(3, 2, 2, 3, 1), strides=[1, 2, 1])


@family(11, 22)
def transposed_convolutions(data, opset):
    crops = [{"pads": [0, 1, 2, 1]}, {"output_padding": [1, 0]}, {"output_shape": [8, 9]}]
    crops += [{"auto_pad": mode} for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")]
    crops += [{"auto_pad": "SAME_UPPER", "output_shape": [8, 9]}]
    for options in grid(strides=[[2, 2], [3, 2]], dilations=[[1, 1], [2, 1]], group=[1, 2, 4]):
        for crop in crops:
            w, b = data.weight(4, 3, 3, 4), data.weight(3 * options["group"])
            yield Node("ConvTranspose", data(2, 4, 4, 4), w, b, **options, **crop)
    yield Node("ConvTranspose", data(1, 2, 5), data(2, 1, 1), strides=[3], auto_pad="SAME_UPPER")
    yield Node("ConvTranspose", data(1, 2, 2, 3, 2), data.weight(2, 3, 2, 1, 2))


@family(19)
def pools(data, opset):
    for options in grid(
        kernel_shape=[[3, 2], [2, 3]],
        strides=[[1, 1], [2, 3]],
        ceil_mode=[0, 1],
        pads=[None, [1, 0, 1, 1], [0, 1, 0, 0]],
    ):
        x = data(2, 3, 7, 8) - 3
        yield Node("MaxPool", x, **options)
        yield Node("MaxPool", x.round(), outputs=2, dilations=[2, 1], **options)
        yield Node("MaxPool", x, outputs=2, storage_order=1, **options)
        yield Node("AveragePool", x, dilations=[1, 2], **options)
        yield Node("AveragePool", x, count_include_pad=1, **options)
        yield Node("LpPool", x, p=3, **options)
    for options in grid(auto_pad=["VALID", "SAME_UPPER", "SAME_LOWER"], strides=[[1], [2], [3]]):
        yield Node("MaxPool", data(1, 2, 9), kernel_shape=[4], **options)
        yield Node("AveragePool", data(1, 2, 9), kernel_shape=[4], count_include_pad=1, **options)
        yield Node("AveragePool", data(1, 2, 9), kernel_shape=[4], ceil_mode=1, **options)
    negative = data.between(-128, 0, 1, 2, 4, 4, dtype=np.int8)
    yield Node("MaxPool", negative, kernel_shape=[3, 3], pads=[1] * 4)
    for op in ("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"):
        yield Node(op, data(2, 3, 4, 2, 3))


@family(19)
def resizes(data, opset):
    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"]
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    modes = [{"nearest_mode": rounding} for rounding in roundings] + [{"mode": "linear"}]
    modes += grid(mode=["cubic"], exclude_outside=[0, 1], cubic_coeff_a=[-0.5, -0.75])
    for mode in modes:
        for transform in [*transforms, "align_corners"]:
            options = {"coordinate_transformation_mode": transform, **mode}
            for scales in [(2, 2), (0.5, 3), (0.7, 1.3)]:
                yield Node("Resize", data(1, 2, 10, 6), None, floats(1, 1, *scales), **options)
            yield Node("Resize", data(1, 2, 5, 6), None, None, ints(1, 2, 8, 4), **options)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    roi = np.array([0, 0, 0.2, -0.3, 1, 1, 1.3, 0.8], np.float32)
    for mode in ("nearest", "linear", "cubic"):
        yield Node("Resize", data(1, 2, 5, 6), roi, None, ints(1, 2, 4, 7), mode=mode, **crop)
    for mode in ("linear", "cubic"):
        options = {"mode": mode, "antialias": 1, "exclude_outside": 1}
        yield Node("Resize", data(1, 2, 12, 9), None, None, ints(1, 2, 5, 4), **options)


@family(7, 9, 10)
def old_resizes(data, opset):
    for mode in ("nearest", "linear"):
        for scales in [(1, 1, 2, 3), (1, 1, 1.5, 2.5)] + [(1, 1, 0.6, 0.4)] * (opset == 10):
            x = data(1, 2, 5, 7)
            if opset == 7:
                yield Node("Upsample", x, mode=mode, scales=[float(s) for s in scales])
            else:
                yield Node("Upsample" if opset == 9 else "Resize", x, floats(*scales), mode=mode)


@family(7, 14)
def recurrences(data, opset):
    custom = {
        "RNN": (["LeakyRelu"], [0.2], []),
        "GRU": (["HardSigmoid", "Softsign"], [0.3], [0.4]),
        "LSTM": (["Sigmoid", "ScaledTanh", "Elu"], [0.9, 0.7], [1.1]),
    }
    own = {"RNN": [{}], "GRU": grid(linear_before_reset=[0, 1]), "LSTM": grid(input_forget=[0, 1])}
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for direction, n in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
            for options in own[op]:
                shared = {"hidden_size": 5, "direction": direction, **options}
                shared["outputs"] = 3 if op == "LSTM" else 2
                needed = data(4, 3, 2), data.weight(n, gates * 5, 2), data.weight(n, gates * 5, 5)
                yield Node(op, *needed, **shared)
                rest = [data.weight(n, gates * 10), np.array([4, 1, 3], np.int32), data(n, 3, 5)]
                rest += [data(n, 3, 5), data.weight(n, 15)] if op == "LSTM" else []
                yield Node(op, *needed, *rest, clip=0.8, **shared)
                rest[1] = np.array([0, 4, 2], np.int32)
                names, alphas, betas = (entries * n or None for entries in custom[op])
                functions = {"activation_alpha": alphas, "activation_beta": betas}
                yield Node(op, *needed, *rest, activations=names, **functions, **shared)


@family(7, 9)
def attribute_forms(data, opset):
    x = data(2, 3, 4)
    yield Node("Clip", x, min=-0.5)
    yield Node("Clip", x, min=-0.5, max=0.25)
    yield Node("Slice", x, starts=[1, -3], ends=[LAST, -1], axes=[0, 2])
    yield Node("Slice", x, starts=[1, 2], ends=[1, 9])
    yield Node("Split", x, axis=2, split=[1, 3], outputs=2)
    yield Node("Split", x, axis=1, outputs=3)
    yield Node("Squeeze", data(1, 3, 1), axes=[2])
    yield Node("Squeeze", data(1, 3, 1))
    yield Node("Unsqueeze", x, axes=[0, 3])
    yield Node("TopK", x, k=2, axis=1, outputs=2)
    yield Node("Dropout", x, ratio=0.3)
    yield Node("Gemm", data(3, 2), data(4, 3), data(4), transA=1, transB=1, alpha=0.5, beta=2.0)
    yield Node("PRelu", x, data.weight(3, 1))
    for mode in ("constant", "reflect", "edge"):
        yield Node("Pad", x, pads=[0, 1, 2, 1, 0, 3], mode=mode, value=1.5)
    for op in ("Elu", "Selu", "Softplus", "Softsign", "HardSigmoid", "LeakyRelu"):
        yield Node(op, x)
    for op in ("Sum", "Mean", "Max", "Min"):
        yield Node(op, x, data(2, 3, 4), data(2, 3, 4))
    shape, spatial = ((3, 4), 0) if opset == 7 else ((3,), None)
    parameters = [data.weight(*shape) for _ in range(3)] + [Const(data(*shape) ** 2)]
    yield Node("BatchNormalization", x, *parameters, spatial=spatial)


@family(7, 11, 13)
def reductions(data, opset):
    for op in ("Softmax", "LogSoftmax", "Hardmax"):
        for axis in (None, 0, 1, 2):
            yield Node(op, data(2, 3, 4), axis=axis)
    kinds = ["Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare"]
    for kind in kinds + ["Sum"] * (opset < 13):
        for options in grid(axes=[None, [0, 2]], keepdims=[0, 1]):
            yield Node(f"Reduce{kind}", np.abs(data(2, 3, 4)), **options)
    for kind in ("Mean", "Max", "L1", "L2"):
        yield Node(f"Reduce{kind}", data.between(-9, 9, 3, 4, dtype=np.int32), axes=[1])
    yield Node("ArgMax", data(3, 5).round(), axis=1)


@family(19)
def slices_and_pads(data, opset):
    for options in grid(start=[-9, -2, 0, 3, 9], end=[-LAST, -9, -1, 2, 7], step=[1, 2, -1, -3]):
        start, end, step = (ints(n) for n in options.values())
        yield Node("Slice", data(2, 5), start, end, ints(-1), step)
        yield Node("Slice", data(2, 5), start.data, end.data, ints(-1), step)
    for mode in ("constant", "reflect", "edge", "wrap"):
        for pads in ((1, 2, 2, 0), (0, -1, -1, 2), (0, 0, 0, 0)):
            yield Node("Pad", data(4, 5), ints(*pads), mode=mode)
    yield Node("Pad", data(2, 3), ints(4, 7), None, ints(-1), mode="wrap")
    yield Node("Pad", data(2, 3), ints(1, 2), data(), ints(0))


@family(18)
def indices(data, opset):
    x = data(3, 4, 5)
    for axis in (0, 1, -1):
        yield Node("Gather", x, data.between(-3, 3, 2, 2), axis=axis)
        yield Node("Gather", x, scalar(-1, np.int32), axis=axis)
        yield Node("GatherElements", x, data.between(-3, 3, 2, 3, 2), axis=axis)
        yield Node("TopK", x.round(), ints(2), axis=axis, largest=0, outputs=2)
        yield Node("TopK", x.round(), np.array([3]), axis=axis, outputs=2)
        yield Node("Compress", x, np.array([False, True, True]), axis=axis)
        yield Node("Unique", (x[:, :2, :2] > 0).astype(np.float32), axis=axis, sorted=0, outputs=4)
        yield Node("CumSum", x, scalar(axis, np.int64), exclusive=1, reverse=1)
        yield Node("OneHot", data.between(-5, 6, 2, 3), ints(4), floats(-1, 2), axis=axis)
    for reduction in ("add", "mul", "min", "max"):
        rows = data.between(-3, 3, 4, 2, 2)
        yield Node("ScatterND", x, rows, data(4, 2, 5), reduction=reduction)
        yield Node("ScatterElements", x, rows[:3], data(3, 2, 2), axis=1, reduction=reduction)
    yield Node("GatherND", x, data.between(-4, 4, 3, 2, 1), batch_dims=1)
    yield Node("NonZero", x > 0.5)
    yield Node("NonZero", x > 99)
    yield Node("ReverseSequence", x, np.array([4, 1, 2]), batch_axis=0, time_axis=1)


@family(18)
def products(data, opset):
    for equation, *shapes in [
        ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ij,...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
        ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
        ("iij,j->i", (3, 3, 2), (2,)),
        ("i,j->ji", (3,), (4,)),
        ("ba", (2, 3)),
        ("ab,cd->", (2, 3), (2, 2)),
        (",i->i", (), (3,)),
    ]:
        yield Node("Einsum", *(data(*shape) for shape in shapes), equation=equation)
    for a, b in [((3,), (3,)), ((2, 1, 2, 3), (4, 3, 5)), ((3,), (2, 3, 4)), ((2, 0), (0, 3))]:
        yield Node("MatMul", data(*a), data(*b))
    yield Node("MatMul", data.between(-9, 9, 2, 3), data.between(-9, 9, 3, 4))
    yield Node("Det", data(2, 3, 5, 5))
    yield Node("Det", np.array([[0, 1, 2], [0, 3, 4], [0, 5, 7]], np.float32))


@family(21)
def normalizations(data, opset):
    x, each = data(2, 6, 3, 4) + 10, [data.weight(6), data.weight(6)]
    yield Node("InstanceNormalization", x, *each)
    yield Node("GroupNormalization", x, *each, num_groups=3)
    yield Node("LayerNormalization", x, data.weight(3, 4), axis=2, outputs=3)
    yield Node("BatchNormalization", data(4, 6), *each, data.weight(6), Const(data(6) ** 2))
    yield Node("LRN", x, size=5, alpha=0.1)
    yield Node("LpNormalization", x, p=1, axis=1)
    yield Node("MeanVarianceNormalization", x - 10)


@family(20)
def samplers(data, opset):
    for options in grid(
        mode=["nearest", "linear", "cubic"],
        padding_mode=["zeros", "border", "reflection"],
        align_corners=[0, 1],
    ):
        yield Node("GridSample", data(2, 3, 4, 5), data(2, 3, 6, 2), **options)
        if options["mode"] != "cubic":
            yield Node("GridSample", data(1, 2, 3, 4, 2), data(1, 2, 3, 2, 3), **options)
    boxes = np.array([[1, 2, 9, 7], [-3, -2, 5, 20], [4, 4, 4.5, 4.25]], np.float32)
    for options in grid(
        mode=["avg", "max"],
        sampling_ratio=[0, 2],
        coordinate_transformation_mode=["half_pixel", "output_half_pixel"],
    ):
        shape = {"output_height": 2, "output_width": 3, "spatial_scale": 0.75}
        yield Node("RoiAlign", data(2, 3, 8, 9), boxes, np.array([1, 0, 1]), **shape, **options)
    rois = np.insert(boxes, 0, [1, 0, 1], axis=1)
    yield Node("MaxRoiPool", data(2, 3, 8, 9), rois, pooled_shape=[2, 3], spatial_scale=0.75)
    operands = data(2, 4, 5, 6), data.weight(6, 2, 2, 3), data(2, 24, 3, 4), data.weight(6)
    options = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 0]}
    yield Node("DeformConv", *operands, data(2, 12, 3, 4), **options)
    for centred in (0, 1):
        operands = np.abs(data(2, 30, 4)), data(2, 3, 30)
        options = {"center_point_box": centred}
        yield Node("NonMaxSuppression", *operands, ints(5), floats(0.3), floats(0.1), **options)
        yield Node("NonMaxSuppression", *operands, np.array([40]), floats(0.1), **options)


@family(17, 20)
def transforms(data, opset):
    for length in (1, 7, 16, 400):
        for parts, options in [(1, {"onesided": 1}), (2, {}), (2, {"inverse": 1})]:
            yield Node("DFT", data(2, length, parts) / length, **options)
    for length in (5, 12):
        yield Node("DFT", data(2, 8, 1), scalar(length, np.int64))
    step = scalar(48, np.int64)
    yield Node("STFT", data(2, 300, 1) / 8, step, data.weight(128))
    yield Node("STFT", data(1, 100, 1), step, None, scalar(16, np.int64), onesided=0)


@family(13, 21)
def quantization(data, opset):
    for dtype in (np.uint8, np.int8):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max

        def codes(*shape, low=low, high=high, dtype=dtype):
            return data.between(low, high + 1, *shape, dtype=dtype)

        scale, zero, scales = scalar(0.5), scalar(low + 101, dtype), floats(0.25, 0.5, 0.125)
        ties = np.arange(-400, 400, dtype=np.float32) / 4
        yield Node("QuantizeLinear", ties, scale, zero)
        yield Node("QuantizeLinear", data(3, 4) * 20, scales, Const(codes(3)), axis=0)
        yield Node("DequantizeLinear", codes(2, 3, 4), scales, codes(3))
        yield Node("DequantizeLinear", codes(5), scale)
        yield Node("MatMulInteger", codes(2, 4, 5), Const(codes(5, 3)), codes(), Const(codes(3)))
        x, w = (codes(1, 4, 5, 5), scale, zero), Const(codes(3, 4, 3, 3))
        bias = Const(data.between(-999, 999, 3, dtype=np.int32))
        output = scalar(128), zero
        yield Node("QLinearConv", *x, w, scales, scalar(0, dtype), *output, bias, pads=[1] * 4)
        yield Node("QLinearMatMul", *x, Const(codes(5, 3)), scale, zero, *output)
        yield Node("ConvInteger", x[0], w, zero, zero, pads=[1, 0, 2, 1], strides=[2, 1])
    yield Node("DynamicQuantizeLinear", data(4, 5), outputs=3)
    yield Node("DynamicQuantizeLinear", np.zeros(3, np.float32), outputs=3)


@family(20)
def extremes(data, opset):
    x = np.array([-np.inf, -1e30, -200, -2.5, -0.0, 0.5, 1.5, 200, 1e30, np.inf], np.float32)
    for op in (
        "Sigmoid",
        "Tanh",
        "Softplus",
        "Erf",
        "Exp",
        "Round",
        "Sign",
        "Relu",
        "Elu",
        "IsInf",
    ):
        yield Node(op, x)
    yield Node("Softmax", x[:-1])
    yield Node("LogSoftmax", x[1:-1])
    yield Node("Add", x, scalar(np.nan))
    yield Node("Max", x, scalar(-np.inf))
    yield Node("Clip", x[1:], None, scalar(6))
    yield Node("Pow", data(5), scalar(3, np.int64))
    yield Node("Cast", x, to=9)
    whole = np.array([-7, -6, 0, 5, 7], np.int32)
    for divisor in (scalar(3, np.int32), scalar(-3, np.int32)):
        yield Node("Div", whole, divisor)
        yield Node("Mod", whole, divisor)
    yield Node("Mul", data(), data())
    yield Node("Gather", data(3), np.array(1))
    yield Node("Reshape", data(1, 1), ints())
    yield Node("Concat", data(2, 0), data(2, 3), axis=1)
    yield Node("Add", data(0, 3), data(3))
    yield Node("ReduceSum", data(0, 3), ints(0))
    yield Node("Tile", data(2, 3), ints(0, 2))
    yield Node("Expand", data(3, 1), ints(2, 1, 1))
    yield Node("ReduceMean", np.full((2, 300), 999, np.float16), ints(1))
