"""`nnkiln verify` says that code agrees only if wrong code would not have."""

import sys

import numpy as np
import onnx
import pytest
from runtime import models
from verification.test_verify import plant

W = np.random.default_rng(0).standard_normal(64, np.float32)
MASK = np.where(np.arange(64) % 4, -1e9, 0).astype(np.float32)


@pytest.fixture(autouse=True)
def no_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


def model(body, outputs="float[?] y", w=W):
    """`p` is the product that the planted fault changes."""
    text = f"(float[64] x) => ({outputs}) {{ p = Mul(x, w) {body} }}"
    numbers = {"zero": 0, "five": 5, "tiny": 1e-9, "huge": 1e30}
    constants = {name: np.array(number, np.float32) for name, number in numbers.items()}
    return models.from_text(text, w=w, mask=MASK, **constants)


@pytest.mark.parametrize(
    "body",
    [
        "l = Log(x) s = ReduceMean(l) y = Add(p, s)",
        "k = Greater(x, five) y = Compress(p, k)",
        "d = Sub(x, five) r = Relu(d) y = Mul(p, r)",
        "y = Add(p, mask)",
        "y = Mul(p, tiny)",
        "n = Neg(p) y = Greater(n, huge)",
    ],
    ids=["NaN", "empty", "zeros", "huge", "tiny", "always false"],
)
def test_right_code_agrees_and_wrong_code_does_not(body, nnkiln, monkeypatch):
    outputs = "bool[64] y" if "huge" in body else "float[?] y"
    onnx.save(model(body, outputs), "m.onnx")
    assert "the interpreter: agrees" in nnkiln("verify m.onnx --target generic")
    plant(monkeypatch, lambda _: model(body, outputs, 1.5 * W))
    assert "the first layer that differs is 'p'" in nnkiln("verify m.onnx", fails=True)


def test_outputs_that_need_different_ranges_each_get_one(nnkiln, monkeypatch):
    body = "a = ReduceMin(x) y = Log(a) b = ReduceMax(x) n = Neg(b) z = Log(n)"
    onnx.save(both := model(body, "float[1] y, float[1] z"), "m.onnx")
    plant(monkeypatch, lambda _: both)
    assert "6 seeded samples, with inputs in 0..1 and -1..0" in nnkiln("verify m.onnx")


@pytest.mark.parametrize(
    ("body", "flaw"),
    [
        ("a = Abs(p) n = Neg(a) y = Log(n)", "holds only NaN or infinity"),
        ("y = Div(p, zero)", "holds only NaN or infinity"),
        ("k = Greater(x, huge) y = Compress(p, k)", "is always empty"),
        ("a = Mul(p, zero) b = Relu(a) y = Tanh(b)", "is always 0"),
        ("a = Mul(p, zero) b = Add(a, w) y = Tanh(b)", "is the same for every sample"),
    ],
)
def test_it_fails_if_no_samples_show_anything(body, flaw, nnkiln, monkeypatch):
    onnx.save(model(body, "float[?] y, float[64] p"), "m.onnx")
    plant(monkeypatch, lambda _: "m.onnx")
    error = nnkiln("verify m.onnx", fails=True)
    assert "the code is not verified" in error
    assert f"output 'y' {flaw}" in error
    assert "--input-dir" in error


def test_given_data_that_leaves_next_to_nothing(nnkiln):
    onnx.save(model("y = Sqrt(x)"), "m.onnx")
    np.save("x.npy", np.arange(64.0) - 61.5)
    error = nnkiln("verify m.onnx -i x.npy --target generic", fails=True)
    assert "output 'y' is NaN in 62 of 64 elements" in error


def test_terms_that_cancel_are_no_fault(nnkiln, monkeypatch):
    onnx.save(model("a = Add(p, x) b = Sub(a, p) y = Sub(b, x)"), "m.onnx")
    plant(monkeypatch, lambda _: model("a = Add(p, x) b = Sub(a, x) y = Sub(b, p)"))
    assert "the interpreter: agrees" in nnkiln("verify m.onnx")


@pytest.mark.parametrize("tolerance", ["1", "inf"])
def test_a_tolerance_that_passes_anything_is_refused(tolerance, nnkiln):
    assert "as large as the values" in nnkiln(
        f"verify dense.onnx --tolerance {tolerance}", fails=True
    )
