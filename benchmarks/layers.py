"""The layers of the sweep, in ONNX's text syntax. A comment names a model that has each shape."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nnkiln.ir.types import Array


@dataclass(frozen=True)
class Data:
    """An input: normal numbers, or uniform ones if it has `bounds`."""

    shape: tuple[int, ...]
    bounds: tuple[float, float] | None = None
    dtype: str = "float32"

    def drawn(self, random: np.random.Generator) -> Array:
        x = (
            random.uniform(*self.bounds, self.shape)
            if self.bounds
            else random.normal(0, 1, self.shape)
        )
        return x.astype(self.dtype)


@dataclass(frozen=True)
class Weights:
    shape: tuple[int, ...]
    dtype: str = "float32"

    def drawn(self, random: np.random.Generator) -> Array:
        if self.dtype == "int8":
            return random.normal(0, 30, self.shape).clip(-127, 127).astype(np.int8)
        scale = math.sqrt(max(self.shape) / math.prod(self.shape))
        return random.normal(0, scale / 2, self.shape).astype(self.dtype)


class Layer:
    """The outputs of its last node are the model's. A tensor that is no input is a constant."""

    def __init__(self, name: str, nodes: str, **tensors: object) -> None:
        self.name, self.nodes, self.tensors = name, nodes, tensors


def data(*shape: int) -> Data:
    return Data(shape)


def weights(*shape: int) -> Weights:
    return Weights(shape)


def _conv(
    name: str,
    shape: tuple[int, ...],
    filters: int,
    window: int | tuple[int, ...],
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
) -> Layer:
    rank = len(shape) - 2
    taps = [window] * rank if isinstance(window, int) else list(window)
    pads = [(k - 1) * dilation // 2 * (k != stride) for k in taps] * 2
    about = f"kernel_shape={taps}, pads={pads}, strides={[stride] * rank}, group={groups}"
    nodes = f"c = Conv<{about}, dilations={[dilation] * rank}>(x, w, b) y = Relu(c)"
    w = weights(filters, shape[1] // groups, *taps)
    return Layer(name, nodes, x=Data(shape), w=w, b=weights(filters))


def _transposed(name: str, shape: tuple[int, ...], filters: int, window: int, stride: int) -> Layer:
    rank = len(shape) - 2
    about = f"kernel_shape={[window] * rank}, strides={[stride] * rank}"
    nodes = f"y = ConvTranspose<{about}, pads={[(window - stride) // 2] * 2 * rank}>(x, w, b)"
    w = weights(shape[1], filters, *[window] * rank)
    return Layer(name, nodes, x=Data(shape), w=w, b=weights(filters))


def _convolutions() -> Iterator[Layer]:
    yield _conv("conv_stem_7x7", (1, 3, 224, 224), 64, 7, stride=2)  # ResNet
    yield _conv("conv_3x3_64", (1, 64, 56, 56), 64, 3)
    yield _conv("conv_3x3_512", (1, 512, 7, 7), 512, 3)
    yield _conv("conv_3x3_stride2", (1, 128, 56, 56), 128, 3, stride=2)
    yield _conv("conv_1x1", (1, 256, 28, 28), 128, 1)
    yield _conv("conv_3x3_batch8", (8, 32, 32, 32), 32, 3)  # CIFAR
    yield _conv("conv_5x5", (1, 32, 64, 64), 32, 5)  # SRCNN
    yield _conv("conv_1x7", (1, 128, 17, 17), 128, (1, 7))  # Inception
    yield _conv("conv_3x3_to_rgb", (1, 64, 128, 128), 3, 3)  # a generator's last layer
    yield _conv("conv_patches", (1, 3, 224, 224), 192, 16, stride=16)  # ViT
    yield _conv("conv_grouped", (1, 128, 56, 56), 128, 3, groups=32)  # ResNeXt
    yield _conv("conv_grouped_16", (1, 208, 14, 14), 208, 3, groups=13)  # RegNet
    yield _conv("conv_dilated_2", (1, 128, 32, 32), 128, 3, dilation=2)  # DeepLab
    yield _conv("conv_dilated_18", (1, 256, 33, 33), 256, 3, dilation=18)
    yield _conv("depthwise_3x3", (1, 144, 56, 56), 144, 3, groups=144)  # MobileNet
    yield _conv("depthwise_5x5_stride2", (1, 240, 28, 28), 240, 5, stride=2, groups=240)
    yield _conv("depthwise_7x7", (1, 96, 56, 56), 96, 7, groups=96)  # ConvNeXt
    yield _conv("depthwise_31x31", (1, 128, 28, 28), 128, 31, groups=128)  # RepLKNet
    yield _conv("conv1d_3", (1, 256, 500), 256, 3)  # Whisper
    yield _conv("conv1d_7_dilated", (1, 64, 4096), 64, 7, dilation=3)  # HiFi-GAN
    yield _conv("conv1d_waveform", (1, 1, 16000), 512, 10, stride=5)  # wav2vec
    yield _conv("conv1d_depthwise_31", (1, 256, 250), 256, 31, groups=256)  # Conformer
    yield _conv("conv3d_3", (1, 32, 16, 28, 28), 32, 3)  # 3D U-Net
    yield _conv("conv3d_depthwise", (1, 54, 8, 28, 28), 54, 3, groups=54)  # X3D
    yield _transposed("transposed_2x2", (1, 128, 32, 32), 64, 2, 2)  # U-Net
    yield _transposed("transposed_4x4", (1, 128, 32, 32), 64, 4, 2)  # DCGAN
    yield _transposed("transposed_1d", (1, 256, 200), 128, 16, 8)  # HiFi-GAN
    yield Layer(  # MobileNetV2
        "inverted_residual",
        """a = Conv<kernel_shape=[1, 1]>(x, w1, b1) b = Clip(a, zero, six)
        c = Conv<kernel_shape=[3, 3], pads=[1, 1, 1, 1], group=144>(b, w2, b2)
        d = Clip(c, zero, six) e = Conv<kernel_shape=[1, 1]>(d, w3, b3) y = Add(e, x)""",
        x=data(1, 24, 56, 56),
        w1=weights(144, 24, 1, 1),
        w2=weights(144, 1, 3, 3),
        w3=weights(24, 144, 1, 1),
        b1=weights(144),
        b2=weights(144),
        b3=weights(24),
        zero=0.0,
        six=6.0,
    )


def _attention(name: str, heads: int, queries: int, keys: int, is_causal: bool = False) -> Layer:
    mask = {"mask": np.triu(np.full((queries, keys), -np.inf), 1)} if is_causal else {}
    nodes = f"""t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) m = Mul(s, scale)
        {"n = Add(m, mask) p = Softmax(n)" if is_causal else "p = Softmax(m)"} y = MatMul(p, v)"""
    q, k = data(1, heads, queries, 64), data(1, heads, keys, 64)
    return Layer(name, nodes, q=q, k=k, v=k, scale=0.125, **mask)


def _products() -> Iterator[Layer]:
    for rows, depth, columns in (
        (1, 1024, 1000),  # a classifier
        (1, 2048, 5632),  # TinyLlama
        (4, 768, 3072),  # beam search
        (16, 768, 768),
        (128, 768, 3072),  # BERT
        (1500, 384, 384),  # Whisper
        (4096, 64, 64),  # NeRF
        (4096, 128, 3),
    ):
        nodes, w = "m = MatMul(x, w) y = Add(m, b)", weights(depth, columns)
        name = f"dense_{rows}x{depth}x{columns}"
        yield Layer(name, nodes, x=data(1, rows, depth), w=w, b=weights(columns))
    yield Layer("matmul_512", "y = MatMul(a, b)", a=data(1, 512, 512), b=data(1, 512, 512))
    yield Layer("matmul_windows", "y = MatMul(a, b)", a=data(192, 49, 32), b=data(192, 32, 49))
    gram = "t = Transpose<perm=[0, 2, 1]>(x) y = MatMul(x, t)"
    yield Layer("matmul_gram", gram, x=data(1, 128, 4096))  # style transfer
    yield _attention("attention_197", 6, 197, 197)  # ViT
    yield _attention("attention_causal_512", 8, 512, 512, is_causal=True)  # GPT-2
    yield _attention("attention_one_query", 12, 1, 1024)


def _norms() -> Iterator[Layer]:
    for name, op, shape, channels in (
        ("layer_norm", "LayerNormalization", (1, 128, 768), 768),
        ("layer_norm_narrow", "LayerNormalization", (1, 3136, 96), 96),
        ("instance_norm", "InstanceNormalization", (1, 64, 64, 64), 64),
    ):
        w = weights(channels)
        yield Layer(name, f"y = {op}(x, g, b)", x=Data(shape), g=w, b=w)
    yield Layer(  # Stable Diffusion, as PyTorch exports it
        "group_norm_silu",
        """r = Reshape(x, groups) n = InstanceNormalization(r, ones, zeros) s = Reshape(n, shape)
        m = Mul(s, g) a = Add(m, b) t = Sigmoid(a) y = Mul(a, t)""",
        x=data(1, 320, 32, 32),
        groups=[1, 32, -1],
        shape=[1, 320, 32, 32],
        ones=[1.0] * 32,
        zeros=[0.0] * 32,
        g=weights(320, 1, 1),
        b=weights(320, 1, 1),
    )
    rms = """p = Mul(x, x) m = ReduceMean(p, axes) a = Add(m, tiny) s = Sqrt(a)
        d = Div(x, s) y = Mul(d, g)"""
    yield Layer("rms_norm", rms, x=data(1, 128, 2048), axes=[-1], tiny=1e-6, g=weights(2048))
    l2 = "n = ReduceL2(x, axes) y = Div(x, n)"
    yield Layer("l2_norm_channels", l2, x=data(1, 256, 60, 80), axes=[1])  # SuperPoint
    yield Layer("lrn", "y = LRN<size=5>(x)", x=data(1, 96, 55, 55))  # AlexNet
    for op in ("Softmax", "ArgMax"):
        for name, axis, x in (
            ("vocabulary", -1, data(1, 50257)),
            ("rows", -1, data(1, 12, 128, 128)),
            ("channels", 1, data(1, 21, 128, 128)),
            ("short_rows", -1, data(1, 4420, 2)),
            ("middle", 2, data(1, 4, 16, 8400)),  # YOLOv8
        ):
            yield Layer(f"{op.lower()}_{name}", f"y = {op}<axis={axis}>(x)", x=x)
    yield Layer("log_softmax", "y = LogSoftmax(x)", x=data(1, 250, 1024))  # CTC
    yield Layer("mean_channels", "y = ReduceMean(x, axes)", x=data(1, 64, 56, 56), axes=[1])
    yield Layer("max_points", "y = ReduceMax(x, axes)", x=data(1, 1024, 1024), axes=[2])  # PointNet


def _pool(name: str, op: str, shape: tuple[int, ...], window: int, stride: int) -> Layer:
    about = f"kernel_shape={[window] * 2}, strides={[stride] * 2}, pads={[(window - 1) // 2] * 4}"
    return Layer(name, f"y = {op}<{about}>(x)", x=Data(shape))


def _images() -> Iterator[Layer]:
    yield _pool("max_pool_2", "MaxPool", (1, 64, 112, 112), 2, 2)
    yield _pool("max_pool_3", "MaxPool", (1, 64, 112, 112), 3, 2)
    yield _pool("max_pool_13", "MaxPool", (1, 512, 20, 20), 13, 1)  # YOLO's SPP
    yield _pool("max_pool_9_heatmap", "MaxPool", (1, 1, 480, 640), 9, 1)  # SuperPoint
    yield _pool("average_pool_3", "AveragePool", (1, 192, 35, 35), 3, 1)  # Inception
    yield Layer("global_pool", "y = GlobalAveragePool(x)", x=data(1, 2048, 7, 7))
    for name, mode, shape, scale in (
        ("nearest", "nearest", (1, 128, 40, 40), 2.0),
        ("linear", "linear", (1, 64, 64, 64), 2.0),
        ("linear_8", "linear", (1, 21, 33, 33), 8.0),
        ("linear_down", "linear", (1, 3, 720, 1280), 0.3),
        ("cubic", "cubic", (1, 3, 128, 128), 4.0),
    ):
        nodes, scales = f'y = Resize<mode="{mode}">(x, , scales)', [1, 1, scale, scale]
        yield Layer(f"resize_{name}", nodes, x=Data(shape), scales=scales)
    for name, shape, size in (("features", (1, 64, 64, 64), 64), ("rgb", (1, 3, 256, 256), 256)):
        grid = Data((1, size, size, 2), (-1.05, 1.05))
        yield Layer(f"grid_sample_{name}", "y = GridSample(x, grid)", x=Data(shape), grid=grid)
    shuffle = 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'
    yield Layer("pixel_shuffle", shuffle, x=data(1, 64, 64, 64))
    reflect = 'y = Pad<mode="reflect">(x, pads)'
    yield Layer("pad_reflect", reflect, x=data(1, 32, 128, 128), pads=[0, 0, 3, 3] * 2)


def _movement() -> Iterator[Layer]:
    for name, perm, shape in (
        ("to_channels_last", [0, 2, 3, 1], (1, 64, 56, 56)),
        ("rgb_to_planes", [0, 3, 1, 2], (1, 224, 224, 3)),
        ("heads", [0, 2, 1, 3], (1, 128, 12, 64)),
        ("matrix", [0, 2, 1], (1, 1024, 1024)),
    ):
        yield Layer(f"transpose_{name}", f"y = Transpose<perm={perm}>(x)", x=Data(shape))
    tokens = Data((1, 128), (0, 30000), "int64")
    yield Layer("gather_rows", "y = Gather(w, i)", i=tokens, w=weights(30000, 384))
    columns = Data((256,), (0, 1024), "int64")
    yield Layer("gather_columns", "y = Gather<axis=2>(x, i)", x=data(1, 256, 1024), i=columns)
    picks = Data((1, 64, 512), (0, 1024), "int64")
    yield Layer("gather_elements", "y = GatherElements<axis=2>(x, i)", x=data(1, 64, 1024), i=picks)
    yield Layer("concat", "y = Concat<axis=1>(a, b)", a=data(1, 64, 40, 40), b=data(1, 64, 40, 40))
    for name, x, k in (
        ("top_k_vocabulary", data(1, 50257), 50),
        ("top_k_boxes", data(1, 8400), 300),
        ("top_k_neighbours", data(1, 1024, 1024), 20),
        ("top_k_experts", data(1, 512, 8), 2),
        ("sort", data(1, 4096), 4096),
    ):
        yield Layer(name, "y, i = TopK(x, k)", x=x, k=[k])
    yield Layer("cumsum_rows", "y = CumSum(x, axis)", x=data(1, 64, 4096), axis=2)
    yield Layer("cumsum_columns", "y = CumSum(x, axis)", x=data(1, 512, 256), axis=1)


def _functions() -> Iterator[Layer]:
    shape = (1, 64, 1024)
    for op in ("Exp", "Tanh", "Sigmoid", "Erf", "Softplus", "Mish", "Elu", "Atan", "Sinh", "Asinh"):
        yield Layer(op.lower(), f"y = {op}(x)", x=Data(shape))
    for op, bounds in {
        "Sin": (-100, 100),
        "Cos": (-100, 100),
        "Tan": (-1.5, 1.5),
        "Log": (0.01, 100),
        "Acos": (-1, 1),
        "Atanh": (-0.99, 0.99),
    }.items():
        yield Layer(op.lower(), f"y = {op}(x)", x=Data(shape, bounds))
    yield Layer("pow", "y = Pow(x, power)", x=Data(shape, (0.01, 10)), power=0.3)
    gelu = "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"
    yield Layer("gelu", gelu, x=Data(shape), root=math.sqrt(2), one=1.0, half=0.5)


def _recurrent(op: str, steps: int, batch: int, size: int, directions: int = 1) -> Layer:
    gates = {"LSTM": 4, "GRU": 3}[op] * size
    about = f"hidden_size={size}" + ', direction="bidirectional"' * (directions - 1)
    about += ", linear_before_reset=1" * (op == "GRU")
    w = Weights((directions, gates, size))
    name, b = f"{op.lower()}_{size}_batch{batch}", weights(directions, 2 * gates)
    return Layer(name, f"y = {op}<{about}>(x, w, r, b)", x=data(steps, batch, size), w=w, r=w, b=b)


def _signals() -> Iterator[Layer]:
    yield Layer("fft_512", "y = DFT<axis=1, onesided=1>(x)", x=data(64, 512, 1))
    yield Layer("fft_4096", "y = DFT<axis=1>(x)", x=data(1, 4096, 2))
    stft = "y = STFT(x, hop, window)"
    yield Layer("stft_400", stft, x=data(1, 16000, 1), hop=160, window=np.hanning(400))  # Whisper
    yield _recurrent("LSTM", 100, 1, 128, directions=2)
    yield _recurrent("LSTM", 50, 8, 256)
    yield _recurrent("LSTM", 20, 64, 256)
    yield _recurrent("GRU", 100, 1, 256)
    yield _recurrent("GRU", 50, 32, 64)


def _quantized(name: str, node: str, **operands: Data | Weights) -> Layer:
    """`node` in the QDQ form. It takes the operands' names with `f` appended, and gives `r`."""
    nodes = [
        f"{key}f = DequantizeLinear({key}, fine, zero)"
        if isinstance(x, Weights)
        else f"{key}q = QuantizeLinear({key}, step, mid) "
        f"{key}f = DequantizeLinear({key}q, step, mid)"
        for key, x in operands.items()
    ]
    nodes += [node, "q = QuantizeLinear(r, coarse, mid) y = DequantizeLinear(q, coarse, mid)"]
    grids = {"fine": 0.004, "step": 0.03, "coarse": 0.25, "zero": np.int8(0), "mid": np.uint8(128)}
    used = {key: x for key, x in grids.items() if key in " ".join(nodes)}
    return Layer(name, " ".join(nodes), **operands, **used)


def _integers() -> Iterator[Layer]:
    x, up = data(1, 128, 32, 32), "kernel_shape=[4, 4], strides=[2, 2], pads=[1, 1, 1, 1]"
    same = "kernel_shape=[3, 3], pads=[1, 1, 1, 1]"
    w = Weights((128, 128, 3, 3), "int8")
    yield _quantized("int8_conv", f"r = Conv<{same}>(xf, wf)", x=x, w=w)
    w = Weights((128, 64, 4, 4), "int8")
    yield _quantized("int8_transposed", f"r = ConvTranspose<{up}>(xf, wf)", x=x, w=w)
    a, b = data(1, 12, 128, 64), data(1, 12, 64, 128)
    yield _quantized("int8_matmul", "r = MatMul(af, bf)", a=a, b=b)
    yield Layer(  # a transformer after onnxruntime's dynamic quantisation
        "int8_dynamic_dense",
        """q, step, mid = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, mid, zero)
        f = Cast<to=1>(m) s = Mul(step, fine) y = Mul(f, s)""",
        x=data(1, 128, 384),
        w=Weights((384, 1536), "int8"),
        zero=np.int8(0),
        fine=0.004,
    )


_KINDS = (_convolutions, _products, _norms, _images, _movement, _functions, _signals, _integers)
LAYERS = tuple(layer for kind in _KINDS for layer in kind())
