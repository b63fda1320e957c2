"""Quantised ONNX runs in integers, with the same bits everywhere and onnxruntime's but for ties."""

import os
import re
import subprocess

import numpy as np
import pytest
from backend import harness
from frontends.onnx.models import reference
from needs import need
from onnx import numpy_helper
from passes.integer.random_expressions import sketch
from quantization.support import imported, noise, residual, with_weights
from targets import emulated

import nnkiln
from nnkiln import targets
from nnkiln.analysis.floats import float_layers
from nnkiln.backend.plan.fusion import fuse
from nnkiln.driver import pipeline
from nnkiln.ir import ops
from nnkiln.ir.types import I8, I32, I64
from nnkiln.passes.integer.requantize import in_integers
from nnkiln.passes.options import CodeOptions

SEEDS = range(int(os.environ.get("NNKILN_TESTS_EXPRESSIONS", "40")))
M0, FOR_SPEED = targets.find("cortex-m0"), CodeOptions(optimize="speed")
NEAR_TIE = 2e-3
RANDOM = np.random.default_rng(0)
FEEDS = {name: RANDOM.integers(-128, 128, (1, 8, 12, 16), I8) for name in "pq"}
WEIGHTS = "k = DequantizeLinear<axis=0>(w, scales)"
POOL = "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]"

LAYERS = {
    "requantise": "r = Identity(a)",
    "conv": f"{WEIGHTS} c = Conv<pads=[1,1,1,1]>(a, k, bias) r = Relu(c)",
    "conv and add": f"{WEIGHTS} c = Conv<pads=[1,1,1,1]>(a, k) r = Add(c, b)",
    "matmul": "t = Transpose<perm=[0,1,3,2]>(b) r = MatMul(a, t)",
    "add": "s = Add(a, b) r = Clip(s, zero, six)",
    "sub": "r = Sub(a, b)",
    "mul": "r = Mul(a, b)",
    "gate": "m = GlobalAveragePool(b) g = Identity(m) r = Mul(a, g)",
    "sigmoid gate": "g = Sigmoid(b) r = Mul(a, g)",
    "batch norm": "r = BatchNormalization(a, bias, bias, bias, scales)",
    "concat": "r = Concat<axis=1>(a, b)",
    "max pool": f"r = MaxPool<{POOL}>(a)",
    "max pool of an activation": f"h = HardSwish(a) r = MaxPool<{POOL}>(h)",
    "average pool": f"r = AveragePool<{POOL}>(a)",
    "mean": "r = ReduceMean(a, axes)",
    "mean of hard swish": "h = HardSwish(a) r = ReduceMean(h, axes)",
    "hard swish": "r = HardSwish(a)",
    "tanh": "t = Transpose(a) r = Tanh(t)",
    "gelu": "r = Gelu(a)",
    "leaky relu": "r = LeakyRelu<alpha=0.1>(a)",
    "prelu": "r = PRelu(a, slopes)",
    "softmax": "r = Softmax<axis=1>(a)",
    "long softmax": "f = Flatten(a) r = Softmax(f)",
    "log softmax": "r = LogSoftmax(a)",
    "resize": 'r = Resize<mode="linear">(a, , twice)',
}


def between(body, scale=1.0, zero_point=0, size=16):
    """`body` makes the real tensor r of a and b, and may name the tensors below."""
    model = with_weights(
        f"""g (int8[1,8,12,{size}] p, int8[1,8,12,{size}] q) => (int8[] y, float[] r) {{
            a = DequantizeLinear(p, p_scale, p_zero)
            b = DequantizeLinear(q, q_scale, q_zero)
            {body}
            y = QuantizeLinear(r, y_scale, y_zero)
        }}""",
        p_scale=0.0371,
        q_scale=0.0523,
        y_scale=scale,
        scales=abs(noise(8)) / 500 + 1e-3,
        bias=(8,),
        slopes=(8, 1, 1),
        twice=[1, 1, 2, 2],
        zero=0,
        six=6,
    )
    w = (noise(8, 8, 3, 3) * 40).clip(-127, 127)
    integers = {"p_zero": -20, "q_zero": 7, "y_zero": zero_point, "w": w}
    arrays = {name: np.array(x, I8) for name, x in integers.items()} | {
        "axes": np.array([2, 3], I64)
    }
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


def calibrated(body, feeds=FEEDS, size=16):
    """The model with only the output y, onnxruntime's y, and what that was rounded from."""
    real = reference(between(body, size=size), feeds)["r"]
    low, high = min(real.min(), 0), max(real.max(), 0)
    scale = np.float32((high - low) / 255)
    proto = between(body, scale, round(-128 - low / scale), size)
    wanted = reference(proto, feeds)["y"]
    del proto.graph.output[1:]
    return proto, wanted, real / scale


def results(model, target, inputs):
    return pipeline.optimized(model, targets.find(target)).graph.run(inputs, {})[0]


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    proto, wanted, steps = calibrated(LAYERS[name])
    found, model = nnkiln.interpret(proto).run(FEEDS)["y"], imported(proto)
    assert abs(found.astype(I32) - wanted).max() <= 1
    assert (abs(steps % 1 - 0.5)[found != wanted] < NEAR_TIE).all()
    small = pipeline.optimized(model, targets.find("cortex-m0"))
    assert float_layers(small) == {}
    np.testing.assert_array_equal(small.graph.run(list(FEEDS.values()), {})[0], found)
    np.testing.assert_array_equal(results(model, "avx2", list(FEEDS.values())), found)


@pytest.mark.parametrize("body", ["r = Identity(a)", "r = Add(a, a)", f"r = MaxPool<{POOL}>(a)"])
def test_exact_ties_go_to_even(body):
    proto = between(body, np.float32(0.0371) * 4, 3)
    found = nnkiln.interpret(proto).run(FEEDS)
    steps = np.rint(found["r"] / np.float32(0.0371)) / 4
    assert (steps % 1 == 0.5).any()
    np.testing.assert_array_equal(found["y"], np.rint(steps) + 3)


def test_the_mean_over_a_size_that_varies():
    proto, wanted, steps = calibrated(LAYERS["mean"], size="n")
    found = nnkiln.interpret(proto, dims={"n": (1, 20)}).run(FEEDS)["y"]
    assert (abs(steps % 1 - 0.5)[found != wanted] < 1e-2).all()
    assert float_layers(in_integers(imported(proto, dims={"n": (1, 20)}))) == {}


def test_what_has_no_integer_form_stays_in_float_and_is_named():
    proto, wanted, _ = calibrated("e = Exp(b) s = Add(e, six) r = Div(a, s)")
    np.testing.assert_array_equal(nnkiln.interpret(proto).run(FEEDS)["y"], wanted)
    assert float_layers(in_integers(imported(proto)))["r"] == "Div"


def test_a_models_own_rounding_is_no_quantisation():
    """Only a quantisation may round a near tie either way."""
    proto = with_weights(
        """g (int8[256] p) => (int8[256] y) {
            a = Cast<to=1>(p) r = Div(a, six) n = Round(r) y = Cast<to=3>(n)
        }""",
        six=6,
    )
    feeds = {"p": np.arange(-128, 128, dtype=I8)}
    found = results(imported(proto), "cortex-m0", [feeds["p"]])
    np.testing.assert_array_equal(found, reference(proto, feeds)["y"])


@pytest.mark.parametrize(("target", "tables"), [("avx2", 0), ("cortex-m4", 1)])
def test_only_vectors_compute_an_activation_in_floats(target, tables):
    model = imported(calibrated(LAYERS["hard swish"])[0])
    nodes = pipeline.optimized(model, targets.find(target)).graph.nodes
    assert sum(isinstance(node.op, ops.Gather) for node in nodes) == tables


@pytest.mark.parametrize("bits", [8, 16])
def test_vectors_rescale_by_one_fused_multiply_add(bits):
    text = "g (float[1,16,4,4] x) => (float[1,8,2,2] y) { y = Conv(x, w) }"
    proto = nnkiln.quantize(with_weights(text, w=(8, 16, 3, 3)), noise(2, 1, 16, 4, 4), bits=bits)
    nodes = pipeline.optimized(imported(proto.model), targets.find("avx2")).graph.nodes
    assert sum(node.op == ops.Map("mul_nearest") for node in nodes) == 1


def test_a_transposed_activation_is_copied_for_a_product_in_floats():
    graph = pipeline.optimized(
        imported(calibrated(LAYERS["matmul"])[0]), targets.find("avx2")
    ).graph
    (product,) = (node for node in graph.nodes if isinstance(node.op, ops.MatMul))
    assert product.args[1].type.is_float and product.args[1] in fuse(graph).stored


def test_float_inputs_and_outputs_need_no_libm(tmp_path):
    proto = nnkiln.quantize(residual(), noise(2, 1, 3, 12, 12)).model
    nnkiln.generate(proto, tmp_path, target="cortex-m4")
    assert "rintf" not in (tmp_path / "net.c").read_text()


def test_vectors_compute_an_unrounded_activation_too():
    model = imported(calibrated(LAYERS["mean of hard swish"])[0])
    nodes = pipeline.optimized(model, targets.find("avx2")).graph.nodes
    assert not any(isinstance(node.op, ops.Gather) for node in nodes)


def test_a_table_is_part_of_an_epilogue_and_only_bytes_are_stored():
    body = f"""{WEIGHTS} c = Conv<pads=[1,1,1,1]>(a, k, bias)
        c8 = QuantizeLinear(c, q_scale, q_zero) d = DequantizeLinear(c8, q_scale, q_zero)
        h = HardSwish(d)"""

    def fused(rest):
        model = imported(calibrated(f"{body} {rest}")[0])
        graph = pipeline.optimized(model, M0, options=FOR_SPEED).graph
        return fuse(graph), graph.outputs[0]

    fusion, output = fused("r = Identity(h)")
    assert isinstance(fusion.anchors[output][0].op, ops.Conv)
    fusion, _ = fused("m = GlobalAveragePool(h) r = Sub(h, m)")
    assert {x.dtype.itemsize for x in fusion.stored if x.type.size >= FEEDS["p"].size} == {1}


def test_an_entry_near_a_tie_is_not_left_to_floats():
    """sigmoid(0) lies on a tie here, and the C's exponential need not be exact."""
    proto = between("r = Sigmoid(a)", 1 / 255, -128)
    del proto.graph.output[1:]
    nodes = pipeline.optimized(imported(proto), targets.find("avx2")).graph.nodes
    assert [node.args[1].op.value for node in nodes if node.op == ops.Map("eq")] == [-20]


def test_a_stream_keeps_integers_as_its_history():
    proto = with_weights(
        """g (float[1,4,time] x) => (float[1,4,?] y) {
            a = Conv<pads=[2,0]>(x, w) t = Tanh(a) b = Conv<pads=[1,1]>(t, w) s = Add(b, t)
            y = AveragePool<kernel_shape=[3], pads=[2,0], count_include_pad=1>(s)
        }""",
        w=(4, 4, 3),
    )
    whole = nnkiln.quantize(proto, noise(4, 1, 4, 32), integer_io=True, dims={"time": (4, 32)})
    x, options = FEEDS["p"].reshape(1, 4, -1)[..., :32], {"stream": "time", "dims": {"time": 8}}
    assert float_layers(imported(whole.model, **options)) == {}
    runner = nnkiln.interpret(whole.model, **options)
    found = np.concatenate([runner.run({"x": block})["y"] for block in np.split(x, 4, -1)], -1)
    wanted = nnkiln.interpret(whole.model, **whole.options).run({"x": x})["y"]
    np.testing.assert_array_equal(found[..., 1:], wanted[..., :-1])


def test_random_expressions():
    in_float = []
    for seed in SEEDS:
        model, inputs, steps = sketch(seed)
        integer = in_integers(model)
        (found,) = integer.graph.run(inputs, {})
        assert abs(found - steps).max() < (0.51 if found.itemsize == 1 else 0.6), seed
        if any(x.type.is_float and not x.node.is_static for x in integer.graph.uses):
            in_float.append(seed)
        else:
            target = ("avx2", "cortex-m4")[seed % 2]
            np.testing.assert_array_equal(results(model, target, inputs), found, str(seed))
    assert len(in_float) < 0.4 * len(SEEDS)


def test_the_c_has_the_interpreters_bits_and_links_no_float(tmp_path):
    body = f"""{WEIGHTS} c = Conv<pads=[1,1,1,1]>(a, k, bias)
        c8 = QuantizeLinear(c, q_scale, q_zero) d = DequantizeLinear(c8, q_scale, q_zero)
        h = HardSwish(d) h8 = QuantizeLinear(h, p_scale, p_zero)
        e = DequantizeLinear(h8, p_scale, p_zero) s = Add(e, b) m = AveragePool<{POOL}>(s)
        m8 = QuantizeLinear(m, q_scale, q_zero) f = DequantizeLinear(m8, q_scale, q_zero)
        r = Softmax<axis=1>(f)"""
    proto = calibrated(body)[0]
    wanted = nnkiln.interpret(proto).run(FEEDS)["y"]
    np.testing.assert_array_equal(nnkiln.compile(proto).run(FEEDS)["y"], wanted)
    for target in ("cortex-m0", "cortex-m4", "cortex-m55"):
        runner = emulated.runner_for(harness.compiled(imported(proto), target))
        np.testing.assert_array_equal(runner.run(FEEDS)["y"], wanted, target)
    need(programs=["arm-none-eabi-gcc"])
    nnkiln.generate(proto, tmp_path, target="cortex-m0", embed=True)
    link = "-nostartfiles -Wl,--gc-sections,-e,net_run,-u,net_init,-Map=map net.c"
    flags = "arm-none-eabi-gcc -mcpu=cortex-m0 -mthumb -O1 -ffunction-sections"
    subprocess.run(f"{flags} {link}".split(), cwd=tmp_path, check=True)
    symbols = subprocess.check_output(["arm-none-eabi-nm", "a.out"], cwd=tmp_path, text=True)
    assert "net_run" in symbols and not re.findall(r"__aeabi_(?:[fd]\w+|\w+2[fd])", symbols)
