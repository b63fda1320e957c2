"""`nnkiln quantize`, as a user calls it."""

from functools import partial
from pathlib import Path

import commands
import numpy as np
import onnx
import pytest
from quantization.support import integrator, noise, residual

from nnkiln.cli.main import main

COMMAND = "quantize model.onnx --calibration data.npz -o out.onnx"


@pytest.fixture
def nnkiln(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with a model and its data. Gives the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    onnx.save(residual(), "model.onnx")
    np.savez("data.npz", noise(3, 1, 3, 12, 12))
    return partial(commands.status_and_output, main, capture=capsys)


def test_report(nnkiln):
    status, out, err = nnkiln(f"{COMMAND} --bits 16 --keep-float norm")
    rows = [line.split() for line in out.splitlines() if line.count("%")][:-1]
    assert (status, err) == (0, "")
    assert rows == sorted(rows, reverse=True)
    assert {row[3] for row in rows} == {"depthwise", "pointwise", "average", "y"}
    assert f"wrote out.onnx ({Path('out.onnx').stat().st_size:,} bytes)" in out


def test_an_outlier_is_named_and_keeping_it_shows_in_the_report(nnkiln):
    samples = noise(12, 1, 3, 12, 12)
    samples[5, 0, 0, 0, 0] = 1e4
    np.savez("data.npz", samples)
    out = nnkiln(COMMAND)[1]
    assert "as outliers: sample 5\n" in out
    assert "y (worst in sample 5)" in out
    assert "typical sample is large" not in out
    out = nnkiln(f"{COMMAND} --keep-outliers")[1]
    assert "as outliers" not in out
    assert "warning: the error of a typical sample is large" in out


def test_progress_shows_on_a_terminal(nnkiln, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    status, _, err = nnkiln(COMMAND)
    assert status == 0 and "calibrating" in err and "measuring" in err


def test_the_flags_that_it_prints_work(nnkiln):
    onnx.save(integrator(), "model.onnx")
    np.savez("data.npz", x=noise(9, 1, 4))
    flags = nnkiln(f"{COMMAND} --state h=sum")[1].partition("use it with ")[2]
    assert flags == "--state h=sum\n"
    assert nnkiln(f"compile out.onnx -o c {flags}")[0] == 0


@pytest.mark.parametrize(
    "more, message",
    [
        ("--calibration none.npz", "cannot read none.npz"),
        ("--calibration nan.npz", "nan.npz: the data for input 'x': sample 0 holds NaN"),
        ("--calibration last.npz", "the model takes channels first"),
        ("--keep-float depthwize", "no such layer\n  the nearest: 'depthwise'"),
        ("--bits 4", "'4' is not one of '8', '16'"),
        ("-o model.onnx", "would overwrite model.onnx"),
        ("-o .", "it is a folder"),
        ("-o data.npz/out.onnx", "data.npz is a file"),
    ],
)
def test_a_mistake_changes_no_file(nnkiln, more, message):
    np.savez("nan.npz", np.full((1, 1, 3, 12, 12), np.nan))
    np.savez("last.npz", noise(2, 1, 12, 12, 3))
    Path("out.onnx").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = nnkiln(f"{COMMAND} {more}")
    assert status and not out and err.startswith("error: ") and message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("bits", [8, 16])
def test_a_quantized_model_is_refused(nnkiln, bits):
    nnkiln(f"{COMMAND} --bits {bits}")
    err = nnkiln("quantize out.onnx --calibration data.npz -o again.onnx")[2]
    assert "out.onnx: the model is quantised already" in err


def test_integer_io_leaves_no_float_and_compile_says_so(nnkiln):
    for flag, floats in (("--integer-io", "none\n"), ("", "still used by\n  a/QuantizeLinear (")):
        assert nnkiln(f"{COMMAND} {flag}")[0] == 0
        assert f"floats: {floats}" in nnkiln("compile out.onnx -o c --target cortex-m4")[1]
