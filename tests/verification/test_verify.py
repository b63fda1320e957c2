"""`nnkiln verify`."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from frontends.caffe import nets, samples
from frontends.tflite.nets import I8, Net, options
from frontends.tflite.test_custom import detector
from runtime import models

from nnkiln.driver import engines
from nnkiln.driver.options import Options
from nnkiln.formats.kaldi import write_archive
from nnkiln.verification.differences import Tolerance, difference, gaps

CHAIN = """(float[1,64] x) => (float[1,64] y) {
    [flip] a = Neg(x) [cut] b = Relu(a) [product] c = MatMul(b, w) [bend] d = Tanh(c)
    [last] y = Neg(d) }"""
W = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8


@pytest.fixture
def no_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


def plant(monkeypatch, model_for):
    """Has the compiled code compute `model_for(the inner tensors that are outputs)`."""

    def faulty(options):
        model = Options.of(model_for(options.output_tensors), {}).model
        return engines.interpreted(dataclasses.replace(options, model=model))

    monkeypatch.setattr(engines, "anywhere", faulty)


def test_state_constants_and_sizes_reach_every_engine(nnkiln):
    text = """(float[n,3] x, float[1,3] h, float[1] gain) => (float[n,3] y, float[1,3] next) {
        scaled = Mul(x, gain)
        y = Add(scaled, h)
        next = ReduceMax<axes=[0]>(y) }"""
    onnx.save(models.from_text(text), "m.onnx")
    out = nnkiln("verify m.onnx --dim n=1..5 --state h=next --constant gain=3 --target generic")
    assert "C for generic, on 3 seeded samples" in out
    assert "the interpreter: agrees" in out
    assert "onnxruntime: agrees" in out


def test_a_model_that_draws_is_compared_on_the_other_runtimes_numbers(nnkiln):
    text = CHAIN.replace("[flip] a = Neg(x)", "n = RandomNormalLike(x) a = Add(x, n)")
    onnx.save(models.from_text(text, w=W), "m.onnx")
    out = nnkiln("verify m.onnx --target generic")
    assert "the interpreter: agrees" in out
    assert "onnxruntime: agrees\n  outputs: not compared, since it draws" in out
    assert "5 of 5 tensors agree" in out


def test_what_litert_leaves_unwritten_is_no_mismatch(nnkiln):
    net = Net()
    detector(net, nms_score_threshold=0.97)
    assert "LiteRT: agrees" in nnkiln(f"verify {net.save(Path())} --target generic")


def test_a_mismatch_names_the_first_layer_that_differs(nnkiln):
    onnx.save(models.from_text(CHAIN, w=W), "m.onnx")
    error = nnkiln("verify m.onnx --weights float16 --tolerance 1e-6 --target generic", fails=True)
    assert "from the interpreter, in output 'y': sample" in error
    assert "from onnxruntime" in error
    assert error.count("the first layer that differs is 'product' (MatMul)") == 2


def test_a_fault_that_needs_fusion_is_found_too(nnkiln, monkeypatch, no_onnxruntime):
    plant(monkeypatch, lambda exposed: models.from_text(CHAIN, w=W + ("*" not in exposed)))
    onnx.save(models.from_text(CHAIN, w=W), "m.onnx")
    assert "differs is 'product'" in nnkiln("verify m.onnx", fails=True)


def test_given_data_and_a_runtime_that_is_missing(nnkiln, no_onnxruntime):
    np.save("data.npy", np.ones((5, 2, 4)))
    out = nnkiln("verify dense.onnx -i data.npy --target generic")
    assert "on 5 given samples" in out
    assert "not compared, since it is not installed; `pip install onnxruntime`" in out


def test_utterances_serve_as_data(nnkiln, no_onnxruntime):
    Path("x.ark").write_bytes(
        write_archive({"a": np.ones((5, 4), np.float32), "b": np.ones((2, 4), np.float32)})
    )
    assert "on 4 given samples" in nnkiln("verify dense.onnx --input-dir . --target generic")


def test_data_that_the_model_does_not_take(nnkiln):
    text = "(int64[16] at) => (float[16] y) { y = Gather(table, at) }"
    onnx.save(models.from_text(text, table=np.ones(1, np.float32)), "m.onnx")
    error = nnkiln("verify m.onnx", fails=True)
    assert "the interpreter fails on sample 0" in error
    assert "--input-dir" in error


def test_a_runtime_that_refuses_the_model_is_no_failure(nnkiln):
    model = models.dense()
    model.ir_version = 99
    onnx.save(model, "m.onnx")
    assert "not compared, since it cannot run this" in nnkiln("verify m.onnx --target generic")


def test_integers_are_exact_in_an_emulator_and_in_litert(nnkiln):
    pytest.importorskip("wasmtime")
    net = Net()
    x, y = (net.input((3, 20), I8, scale=scale, zero_point=3) for scale in (0.1, 0.07))
    net.op("ADD", [x, y], options("Add"), dtype=I8, scale=0.13, zero_point=-5)
    out = nnkiln(f"verify {net.save(Path())} --target wasm")
    assert "in an emulator" in out
    assert "LiteRT: agrees" in out
    assert out.count("exact") == 2


def test_a_tflite_signature(nnkiln):
    first = Net()
    first.op("NEG", [first.input((3,))])
    second = first.subgraph()
    second.op("SQUARE", [second.input((3,))])
    ends = (second.graph.inputs, second.graph.outputs)
    inputs, outputs = ([schema.TensorMapT("key", at) for at in side] for side in ends)
    first.model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "square", second.number)]
    out = nnkiln(f"verify {first.save(Path())} --signature square --target generic")
    assert "LiteRT: agrees" in out


def test_caffe_is_checked_against_opencv(nnkiln):
    path = nets.save(Path(), samples.NET, samples.WEIGHTS)
    out = nnkiln(f"verify {path} --target generic --output-tensor conv")
    assert "conv" in out.partition("OpenCV: agrees")[2]


@pytest.mark.parametrize(
    ("found", "right", "agree"),
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1.00001], True),
        ([np.nan], [1.0], False),
        ([1.0], [np.nan], False),
        ([np.inf], [-np.inf], False),
        ([2, np.inf], [1, np.inf], False),
        ([2**62], [2**62 + 1], False),
        ([True], [False], False),
        ([[1.0, 1.0]], [1.0, 1.0], True),
        ([1.0], [1.0, 1.0], False),
        (1.0, 1.001, False),
        ([], [], True),
        ([1e9, 1.1, 2], [1e9, 1, 2], False),
        ([1e9, 1.00001, 2], [1e9, 1, 2], True),
        ([-3e38] * 9 + [1.1], [-3e38] * 9 + [1], False),
        ([2e-9, 1e-9], [1e-9, 1e-9], False),
        ([1.0, 0.0], [1.0, 1e-7], True),
    ],
)
def test_what_counts_as_a_difference(found, right, agree):
    gap = gaps([{"y": np.array(found)}], [{"y": np.array(right)}])["y"]
    assert difference(gap, Tolerance(1e-4)).is_small == agree


def quantized(gain=1.0, shift=0.0):
    """Six QDQ layers. The fourth has `gain` on its weights and `shift` on its result."""
    random, lines, weights = np.random.default_rng(1), [], {}
    for n in range(6):
        lines.append(f"""
            q{n} = QuantizeLinear(x{n}, step, zero)
            d{n} = DequantizeLinear(q{n}, step, zero)
            w{n} = DequantizeLinear(whole{n}, scale{n}, zero)
            [product{n}] p{n} = MatMul(d{n}, w{n})
            [bias{n}] x{n + 1} = Add(p{n}, b{n})""")
        weights[f"whole{n}"] = random.integers(-127, 128, (64, 64), np.int8)
        weights[f"scale{n}"] = np.array(0.0017 * (gain if n == 3 else 1), np.float32)
        weights[f"b{n}"] = np.full(64, shift if n == 3 else 0, np.float32)
    text = f"(float[256,64] x0) => (float[256,64] x6) {{ {''.join(lines)} }}"
    constants = {"step": np.array(0.02, np.float32), "zero": np.array(0, np.int8)}
    return models.from_text(text, **weights, **constants)


def test_near_ties_may_go_either_way_in_a_quantized_model(nnkiln):
    onnx.save(quantized(), "m.onnx")
    out = nnkiln("verify m.onnx --target generic")
    assert out.count(": agrees") == 2
    assert "24 of 24 tensors agree" in out


@pytest.mark.parametrize(
    ("fault", "layer"), [({"gain": 1.002}, "'product3'"), ({"shift": 0.002}, "'bias3'")]
)
def test_a_fault_of_a_tenth_of_a_step_is_caught(nnkiln, monkeypatch, no_onnxruntime, fault, layer):
    plant(monkeypatch, lambda _: quantized(**fault))
    onnx.save(quantized(), "m.onnx")
    assert f"the first layer that differs is {layer}" in nnkiln("verify m.onnx", fails=True)


def test_a_quantized_fault_that_needs_fusion_is_caught(nnkiln, monkeypatch, no_onnxruntime):
    plant(monkeypatch, lambda exposed: quantized(gain=1 if exposed else 1.05))
    onnx.save(quantized(), "m.onnx")
    assert "in output 'x6'" in nnkiln("verify m.onnx --samples 1", fails=True)


def test_it_says_so_when_layers_cannot_be_compared(nnkiln, monkeypatch, no_onnxruntime):
    plant(monkeypatch, lambda exposed: "missing.onnx" if exposed else quantized(shift=1e-4))
    onnx.save(quantized(), "m.onnx")
    assert "layer by layer: not compared" in nnkiln("verify m.onnx")


def hybrid(folder, gain=1.0):
    random, net = np.random.default_rng(2), Net()
    x = net.input((2048, 64))
    for n in range(4):
        scale = 0.0017 * (gain if n == 2 else 1)
        w = net.constant(random.integers(-127, 128, (64, 64), np.int8), scale=scale)
        x = net.op("FULLY_CONNECTED", [x, w], options("FullyConnected"), shown=n == 3)
    folder.mkdir()
    return net.save(folder)


def test_a_hybrid_model_passes_until_a_scale_is_slightly_wrong(nnkiln, monkeypatch):
    right, wrong = hybrid(Path("right")), hybrid(Path("wrong"), 1.002)
    assert nnkiln(f"verify {right} --target generic").count(": agrees") == 2
    plant(monkeypatch, lambda _: wrong)
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert "its tensor 't6 " in nnkiln(f"verify {right}", fails=True)
