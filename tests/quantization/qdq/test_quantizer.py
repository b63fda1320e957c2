"""Quantised models stay close to float, in each engine and in onnxruntime, and say how close."""

import numpy as np
import onnx
import pytest
from frontends.onnx.models import ENGINES, reference
from onnx import numpy_helper
from quantization.support import (
    integrator,
    noise,
    operators_in,
    quantized,
    relative_error,
    residual,
    session,
    with_weights,
)

import nnkiln

IMAGES = noise(12, 1, 3, 12, 12)


def outputs_of(run, samples):
    return np.array([next(iter(run({"x": x}))) for x in samples])


def errors(proto, outcome, samples, engines=("interpreter",), **options):
    """Of the first output of the median sample, in the engines and in onnxruntime."""
    exact = outputs_of(lambda feeds: reference(proto, feeds).values(), samples)
    written = outcome.written.proto
    runners, oracle = [ENGINES[engine](written, **options) for engine in engines], session(written)
    runs = [lambda feeds, runner=runner: runner.run(feeds).values() for runner in runners]
    runs.append(lambda feeds: oracle.run(None, feeds))
    return [np.median(list(map(relative_error, outputs_of(run, samples), exact))) for run in runs]


def dequantized(proto):
    """The constant inputs of each DequantizeLinear."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    nodes = (node for node in proto.graph.node if node.op_type == "DequantizeLinear")
    return [[stored.get(name) for name in node.input] for node in nodes]


@pytest.mark.parametrize("dtype, most", [(np.int8, 0.03), (np.int16, 0.01)])
def test_the_reported_error_is_the_real_one(dtype, most):
    outcome = quantized(residual(), {"x": IMAGES}, dtype)
    (output,) = outcome.outputs
    assert 0 < output.typical < most
    assert errors(residual(), outcome, IMAGES, ENGINES) == pytest.approx([output.typical] * 3, 0.1)
    found = dequantized(outcome.written.proto)
    assert {zero.dtype for data, _, zero in found if data is None} == {np.dtype(dtype)}
    stored = [(data.dtype, len(scale)) for data, scale, _ in found if data is not None]
    assert stored == [(kind, filters) for filters in (8, 8, 6, 5) for kind in (np.int8, np.int32)]


def test_onnxruntime_fuses_every_layer(tmp_path):
    proto = quantized(residual(), {"x": IMAGES}).written.proto
    session(proto, tmp_path / "fused.onnx", qdqisint8allowed=1)
    fused = operators_in(onnx.load(tmp_path / "fused.onnx").graph)
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (3, 1, 1)
    assert (fused["QuantizeLinear"], fused["DequantizeLinear"]) == (1, 0)
    assert not {"Relu", "Clip", "Transpose", "Pad"} & set(operators_in(proto.graph))


def test_the_same_model_gives_the_same_bytes():
    first, second = (quantized(residual(), {"x": IMAGES[:2]}).written.proto for _ in range(2))
    assert first.SerializeToString() == second.SerializeToString()


LAYERS = {
    "transposed": (
        "y = ConvTranspose<strides=[2,2], pads=[1,0,1,1], group=2>(x, w, b)",
        {"w": (4, 3, 3, 3), "b": (6,)},
    ),
    "transposed in place": (
        "y = ConvTranspose<dilations=[2,1], pads=[1,3,0,1], group=4>(x, w, b)",
        {"w": (4, 1, 3, 3), "b": (4,)},
    ),
    "shuffled": ("a = Conv(x, w) y = Transpose<perm=[0,2,1,3]>(a)", {"w": (4, 4, 1, 1)}),
    "dilated": ("y = Conv<dilations=[2,1], pads=[2,0,1,1], group=2>(x, w)", {"w": (4, 2, 3, 2)}),
    "rows": (
        "p = MatMul(x, w) s = Add(b, p) r = Relu(s) y = MatMul(r, w)",
        {"w": (6, 6), "b": (6,)},
    ),
    "weights first": ("y = MatMul(w, x)", {"w": (3, 6)}),
    "batched weights": ("y = MatMul(x, w)", {"w": (4, 6, 2)}),
    "attention": ("s = MatMul(x, x) p = Softmax(s) y = MatMul(p, x)", {}),
    "joined": (
        """a = Conv(x, w) b = Conv(x, v) both = Concat<axis=1>(a, b)
        p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(both)
        q = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(p) y = Conv(q, w)""",
        {"w": (2, 4, 1, 1), "v": (2, 4, 1, 1)},
    ),
    "clamp without zero": (
        "a = Conv(x, w) y = Clip(a, c, d)",
        {"w": (2, 4, 1, 1), "c": 0.5, "d": 1},
    ),
    "huge bias": (
        "y = Conv(x, w, b)",
        {"w": noise(3, 4, 1, 1) * np.reshape([1, 1e-12, 0], (3, 1, 1, 1)), "b": [0, 3, -3]},
    ),
    "dead": (
        "a = Conv(x, w, b) r = Relu(a) y = Conv(r, w, c)",
        {"w": (4, 4, 1, 1), "b": [-99] * 4, "c": (4,)},
    ),
}


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, dtype):
    text, weights = LAYERS[name]
    proto = with_weights(f"g (float[1,4,6,6] x) => (float[?,?,?,?] y) {{ {text} }}", **weights)
    samples = noise(6, 1, 4, 6, 6)
    outcome = quantized(proto, {"x": samples}, dtype)
    assert outcome.layers
    assert max(errors(proto, outcome, samples)) < 0.04


def test_the_bias_takes_back_the_mean_error_of_the_weights():
    w = np.full((64, 1), 0.49 / 127)  # each rounds to 0
    w[0] = 1
    proto = with_weights("g (float[1,64] x) => (float[1,1] y) { y = MatMul(x, w) }", w=w)
    samples = 1 + noise(40, 1, 64) / 10
    assert max(errors(proto, quantized(proto, {"x": samples[:20]}), samples[20:])) < 0.01


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_recurrence_over_a_length_that_varies(dtype):
    proto = with_weights(
        "g (float[n,1,4] x) => (float[n,1,1,5] y) { y = LSTM<hidden_size=5>(x, w, r, b) }",
        w=(1, 20, 4),
        r=(1, 20, 5),
        b=(1, 40),
    )
    samples, dims = noise(6, 8, 1, 4), {"n": (1, 9)}
    outcome = quantized(proto, {"x": samples}, dtype, dims=dims)
    assert operators_in(outcome.written.proto.graph)["QuantizeLinear"] == 2
    assert max(errors(proto, outcome, samples[:, :5], ENGINES, dims=dims)) < 0.03


@pytest.mark.parametrize("leading, highest", [((20,), 20), ((4, 5), 5)])
def test_state_is_carried_through_each_sequence(leading, highest):
    frames = np.ones((*leading, 1, 4))
    proto, state = quantized(integrator(), {"x": frames}, state={"h": "sum"}).written
    assert state == {"h": "sum"}
    assert dequantized(proto)[0][1] == pytest.approx(highest / 255)


def test_the_worst_layer_comes_first_and_can_stay_in_float():
    proto = with_weights(
        """g (float[1,4] x) => (float[1,4] y) {
            fine = MatMul(x, w)
            wide = PRelu(fine, up)
            coarse = MatMul(wide, down)
            y = MatMul(coarse, w)
        }""",
        w=np.eye(4),
        up=[500, 1, 1, 1],
        down=np.diag([0.002, 1, 1, 1]),
    )
    samples = noise(30, 1, 4)
    before = quantized(proto, {"x": samples})
    assert [layer.typical > 0.3 for layer in before.layers] == [True, False, False]
    assert before.layers[0].name == "coarse"
    for pattern in ("coarse", "co*"):
        after = quantized(proto, {"x": samples}, keep_float=[pattern])
        assert {layer.name for layer in after.layers} == {"fine", "y"}
        assert max(errors(proto, after, samples)) < 0.03 < before.outputs[0].typical


def test_a_layer_in_float_keeps_its_weights_in_onnxruntime_too(tmp_path):
    proto = quantized(
        residual(), {"x": IMAGES}, keep_float=["pointwise", "depthwise"]
    ).written.proto
    session(proto, tmp_path / "fused.onnx", qdqisint8allowed=1)
    assert operators_in(onnx.load(tmp_path / "fused.onnx").graph)["QLinearConv"] == 1


def test_a_branch_that_the_data_never_takes_stays_in_float():
    proto = with_weights(
        """g (float[1,4] x, bool flag) => (float[1,4] y) {
            y = If(flag) <
                then_branch = a () => (float[1,4] taken) { taken = MatMul(x, w) },
                else_branch = b () => (float[1,4] missed) { missed = MatMul(x, v) }>
        }""",
        w=(4, 4),
        v=(4, 4),
    )
    samples = noise(5, 1, 4)
    outcome = quantized(proto, {"x": samples, "flag": np.ones(5, bool)})
    assert ([layer.name for layer in outcome.layers], outcome.unreached) == (["taken"], ["missed"])
    runner = nnkiln.interpret(outcome.written.proto)
    for flag, most in ((True, 0.03), (False, 1e-6)):
        feeds = {"x": samples[0], "flag": np.array(flag)}
        assert relative_error(runner.run(feeds)["y"], reference(proto, feeds)["y"]) < most


@pytest.mark.parametrize(
    "text, message",
    [
        ("y = Relu(x)", "no float32 convolution or matrix product"),
        ("root = Sqrt(x) y = MatMul(root, w)", "layer 'y' gives NaN or infinity"),
    ],
)
def test_refusals(text, message):
    proto = with_weights(f"g (float[1,4] x) => (float[1,4] y) {{ {text} }}", w=(4, 4))
    with pytest.raises(nnkiln.NnkilnError, match=message):
        quantized(proto, {"x": noise(5, 1, 4)})
