"""Formulas of sizes and signature names, in the commands that do more than run a model."""

import numpy as np
import onnx
from commands import output
from frontends.onnx.models import parsed
from frontends.tflite.test_inputs import accumulator

import nnkiln
from nnkiln.cli.main import main


def test_verify_and_quantize_follow_formulas(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = parsed("""
        g (float["2*n + 1", 2] x, float["n//2*2", 2] z) => (float[] y)
        <float[2, 2] w = {1, 2, 3, 4}> {
            both = Concat<axis=0>(x, z)
            y = MatMul(both, w)
        }""")
    onnx.save(model, "m.onnx")
    output(main, "verify m.onnx --dim n=2..5 --samples 3", capsys)
    random = np.random.default_rng(0)
    data = {name: random.random((8, n, 2), np.float32) for name, n in (("x", 7), ("z", 2))}
    np.savez("data.npz", **data)
    output(main, "quantize m.onnx --calibration data.npz -o q.onnx --dim n=2..5", capsys)
    sample = {name: x[0] for name, x in data.items()}
    runners = (nnkiln.interpret(name, dims={"n": (2, 5)}) for name in ("q.onnx", "m.onnx"))
    np.testing.assert_allclose(*(runner.run(sample)["y"] for runner in runners), atol=0.1)


def test_verify_takes_signature_names(tmp_path, capsys):
    line = f"verify {accumulator().save(tmp_path)} --state h=h --constant x=2"
    printed = output(main, line, capsys)
    assert "LiteRT" in printed
    assert "cannot run" not in printed
