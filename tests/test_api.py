"""`nnkiln.quantize` and `nnkiln.verify`, as a program calls them."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from quantization.support import noise, residual, with_weights
from verification.test_verify import plant

import nnkiln

SAMPLES = noise(8, 1, 3, 12, 12)
X = noise(2, 4)


def dense(gain=1):
    text = "g (float[2,4] x) => (float[2,3] y) { y = MatMul(x, w) }"
    return with_weights(text, w=gain * noise(4, 3))


def test_calibration_may_be_a_file_a_dict_or_an_array(tmp_path):
    np.savez(tmp_path / "data.npz", x=SAMPLES)
    result = nnkiln.quantize(residual(), tmp_path / "data.npz", str(tmp_path / "int8.onnx"))
    assert onnx.load(tmp_path / "int8.onnx") == result.model
    for data in ({"x": SAMPLES}, list(SAMPLES)):
        assert nnkiln.quantize(residual(), data).model == result.model
    assert 0 < result.outputs[0].median <= result.outputs[0].worst < 0.1
    kept = nnkiln.quantize(residual(), SAMPLES, keep_float="pointwise")
    assert "pointwise" in {x.name for x in result.layers} - {x.name for x in kept.layers}


def test_an_outlier_is_a_warning():
    samples = SAMPLES.copy()
    samples[5, 0, 0, 0, 0] = 1e4
    with pytest.warns(nnkiln.NnkilnWarning, match="as outliers: sample 5"):
        assert nnkiln.quantize(residual(), samples).outliers == [5]


def test_quantize_keeps_its_model(tmp_path):
    onnx.save(residual(), path := tmp_path / "model.onnx")
    with pytest.raises(nnkiln.NnkilnError, match="which is an input"):
        nnkiln.quantize(path, SAMPLES, path)
    assert onnx.load(path) == residual()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nnkiln.quantize(dense(), [X], bits=4), "bits is 4"),
        (lambda: nnkiln.quantize(dense(), [X, X[0]]), "calibration data is no array"),
        (lambda: nnkiln.quantize(dense(), None), "its shape is"),
        (lambda: nnkiln.quantize(dense(), [X], target="avx2"), "no option 'target'"),
        (lambda: nnkiln.quantize(dense(), [X], stream="time"), "no option 'stream'"),
        (lambda: nnkiln.verify(dense(), []), "inputs holds no samples"),
        (lambda: nnkiln.verify(dense(), [{"x": X}, {"z": X}]), "sample 1: .*'z'"),
        (lambda: nnkiln.verify(dense(), samples=0), "samples is 0"),
        (lambda: nnkiln.verify(dense(), tolerance=-1), "tolerance is -1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(nnkiln.NnkilnError, match=message):
        call()


def test_verify_gives_the_errors_or_raises(monkeypatch):
    found = nnkiln.verify(dense(), {"x": X})
    assert [(x.reference, x.skipped) for x in found] == [
        ("the interpreter", None),
        ("onnxruntime", None),
    ]
    assert all(x.errors["y"] < 1e-5 for x in found)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    plant(monkeypatch, lambda _: dense(1.01))
    with pytest.raises(nnkiln.NnkilnError, match="the compiled code differs"):
        nnkiln.verify(dense())


def test_a_script_that_verifies_runs_once(tmp_path):
    onnx.save(dense(), tmp_path / "m.onnx")
    (script := tmp_path / "check.py").write_text(
        "import nnkiln\nprint('start', flush=True)\nprint(nnkiln.verify('m.onnx')[1].skipped)"
    )
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path) == b"start\nNone\n"
