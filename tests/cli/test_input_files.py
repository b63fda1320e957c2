"""Inputs as people have them."""

from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from runtime import models

X = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
FOLDER = "mes donn\u00e9es"


def npy(path, x):
    with Path(path).open("wb") as file:
        np.save(file, x)


def npz(key):
    def save(path, x):
        with Path(path).open("wb") as file:
            np.savez(file, **{key: x})

    return save


def hdf5(path, x):
    with h5py.File(path, "w") as file:
        file["x"] = x


def protobuf(path, x):
    Path(path).write_bytes(numpy_helper.from_array(x).SerializeToString())


@pytest.fixture
def run(nnkiln):
    """Gives the output of a model that negates, or the error."""
    onnx.save(models.negations(["x"], X.shape), "MOD\u00c8LE 1.ONNX")
    Path(FOLDER).mkdir()

    def run(more="", model="'MOD\u00c8LE 1.ONNX'", fails=False):
        line = f"run {model} --input-dir '{FOLDER}' -o out --format npz --engine interpreter {more}"
        said = nnkiln(line, fails=fails)
        if fails:
            assert not Path("out").exists()
            return said
        with np.load("out/outputs.npz") as outputs:
            return outputs[outputs.files[0]]

    return run


@pytest.mark.parametrize(
    ("name", "save", "x"),
    [
        ("x.NPY", npy, X.astype(np.float64)),
        ("x.npy", npy, np.asfortranarray(X.astype(">f4"))),
        ("x.npy", npy, X[0].astype(np.uint8)),
        ("x.npz", npz("arr_0"), X),
        ("x.NPZ", npz("x"), X),
        ("batch.npz", npz("x"), X),
        ("x.hdf5", hdf5, X.astype(">f8")),
        ("all.H5", hdf5, X),
        ("x.pb", protobuf, X),
        ("input_0.pb", protobuf, X),
        ("x.DAT", lambda path, x: x.tofile(path), X),
    ],
)
def test_each_form_gives_the_same_result(run, name, save, x):
    save(f"{FOLDER}/{name}", x)
    assert_array_equal(run(), -X, strict=True)


@pytest.mark.parametrize("join", [np.stack, np.concatenate])
def test_many_samples_come_back_as_they_were_given(run, join):
    npy("a=b.npy", many := join([X, 2 * X, 3 * X]))
    assert_array_equal(run("-i a=b.npy"), -many, strict=True)


def test_run_says_that_it_carries_state_and_can_reset_it(nnkiln):
    np.save("x.npy", np.ones((4, 3)))
    line = "run accumulator.onnx --state h=h_next --engine interpreter --format npz"
    assert "state was carried" in nnkiln(line)
    assert "each from the initial state" in nnkiln(f"{line} --reset-state")
    assert_array_equal(np.load("outputs.npz")["y"], np.full((4, 3), 2))
    np.save("x.npy", np.ones((5, 2, 4)))
    assert "ran 5 samples\n" in nnkiln("run dense.onnx --engine interpreter")


def test_state_runs_through_the_samples_and_one_input_serves_all(run):
    npy("steps.npy", np.ones((4, 3)))
    npy("start.npy", np.ones(3))
    assert_array_equal(run("-i steps.npy --state h=h_next", "accumulator.onnx")[:, 0], [2, 4, 6, 8])
    assert_array_equal(run("-i x=steps.npy -i h=start.npy", "accumulator.onnx"), np.full((4, 3), 4))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.moveaxis(X, 1, -1), "channels first: use np.moveaxis(x, -1, 1)"),
        (np.moveaxis(X[0], 0, -1), "channels first"),
        (np.moveaxis(np.concatenate([X] * 5), 1, -1), "channels first"),
        (X.astype(np.float64) * 1e300, "lossy: 1e+300 at [0, 0, 0, 1]"),
        (X.astype(np.int64) + 2**24, "lossy: 16777217"),
        (X.astype(complex), "holds complex128"),
        (X[:0], "no samples"),
        (np.float32(1), "4 axes"),
        (np.array([{}]), "not a whole .npy file of numbers"),
    ],
)
def test_what_does_not_fit_is_named(run, x, message):
    npy(f"{FOLDER}/x.npy", x)
    assert message in run(fails=True).partition("x.npy: ")[2]


def test_integer_inputs_take_only_what_fits(run):
    onnx.save(models.from_text("(uint8[2] x) => (uint8[2] y) { y = Identity(x) }"), "bytes.onnx")
    for x in ([0.5, 1], [-1, 0], [256, 0], [np.nan, 0]):
        npy("x.npy", x)
        assert "lossy" in run("-i x.npy", "bytes.onnx", fails=True)
    npy("x.npy", [255.0, 3.0])
    assert_array_equal(run("-i x.npy", "bytes.onnx"), np.uint8([255, 3]), strict=True)


@pytest.mark.parametrize(("suffix", "save"), {"npz": npz("x"), "h5": hdf5, "pb": protobuf}.items())
def test_files_that_are_not_what_they_should_be(run, suffix, save):
    save(path := Path(FOLDER, f"x.{suffix}"), X)
    whole = path.read_bytes()
    for content, message in (
        (b"", "not a whole"),
        (whole[: len(whole) // 2], "not a whole"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "a web page"),
    ):
        path.write_bytes(content)
        assert message in run(fails=True)


def test_mistakes_with_files(run, nnkiln):
    npy("three.npy", np.ones((3, 3)))
    npy("four.npy", np.ones((4, 3)))
    error = run("-i x=three.npy -i h=four.npy", "accumulator.onnx", fails=True)
    assert "'x' has 3, 'h' has 4" in error
    assert "cannot read z.npy" in run("-i z.npy", fails=True)
    assert "names no kind of tensor file" in run("-i dense.onnx", fails=True)
    assert "not a model but a NumPy array" in run(model="three.npy", fails=True)
    X.astype(np.float64).tofile("x.dat")
    assert "float64" in run("-i x.dat", fails=True)
    hdf5("y.hdf5", np.ones((2, 4)))
    assert "would overwrite" in nnkiln("run dense.onnx -i y.hdf5 --engine interpreter", fails=True)


def test_the_only_array_of_an_npz_may_have_any_name(nnkiln):
    x = np.ones((5, 2, 4), np.float32)
    np.savez("data.npz", images=x)
    nnkiln("run dense.onnx -i data.npz --format npz --engine interpreter")
    np.testing.assert_allclose(np.load("outputs.npz")["y"], models.dense_result(x), atol=1e-6)


def test_a_misspelt_input_is_not_taken_for_a_file(nnkiln):
    np.save("a=b.npy", np.ones((2, 4)))
    nnkiln("run dense.onnx -i a=b.npy --engine interpreter")
    error = nnkiln("run dense.onnx -i z=a=b.npy --engine interpreter", fails=True)
    assert "--input names 'z', but there is no such input" in error


def test_calibration_data_that_was_never_fetched(nnkiln):
    Path("data.npz").write_text("version https://git-lfs.github.com/spec/v1\n")
    error = nnkiln("quantize dense.onnx --calibration data.npz -o out.onnx", fails=True)
    assert "git lfs pull" in error


def test_a_name_cannot_control_the_terminal_through_the_report_of_quantize(nnkiln):
    model = models.dense()
    model.graph.node[0].name = "a\x1b[2J"
    onnx.save(model, "m.onnx")
    np.savez("data.npz", np.ones((3, 2, 4)))
    assert "a\\x1b[2J" in nnkiln("quantize m.onnx --calibration data.npz -o out.onnx")
