"""What `run` and the commands with one output file do to the files that are there."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from runtime import models

from nnkiln.formats.kaldi import write_archive
from nnkiln.formats.tensor_formats import ENCODERS

RUN = "run dense.onnx --engine interpreter"
X, Y = np.ones((2, 4), np.float32), np.zeros((2, 3), np.float32)
NAMES = {"hdf5": "y.hdf5", "npz": "outputs.npz", "ark": "y.ark", "dat": "y.dat"}


def hdf5(mode, **arrays):
    with h5py.File("y.hdf5", mode) as file:
        file.update(arrays)


def is_refused(nnkiln, line, name):
    before = Path(name).read_bytes()
    error = nnkiln(line, fails=True)
    return f"{name} exists" in error and Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("format", "save"),
    [
        ("hdf5", lambda: hdf5("w", ground_truth=Y)),
        ("hdf5", lambda: hdf5("w", y=Y)),
        ("hdf5", lambda: Path("y.hdf5").write_text("notes")),
        ("npz", lambda: np.savez("outputs.npz", y=Y, more=Y)),
        ("npz", lambda: np.savez("outputs.npz", y=Y.astype(int))),
        ("npz", lambda: np.savez("outputs.npz", y=Y.T)),
        ("npz", lambda: np.savez_compressed("outputs.npz", y=Y)),
        ("ark", lambda: Path("y.ark").write_text("y [ 0 0 0 ]")),
        ("ark", lambda: Path("y.ark").write_bytes(write_archive({"other": Y}))),
        ("ark", lambda: Path("y.ark").write_bytes(write_archive({"y": X}))),
        ("dat", lambda: Y.tofile("y.dat")),
    ],
)
def test_the_users_files_are_replaced_only_by_force(nnkiln, format, save):
    np.save("x.npy", X)
    save()
    assert is_refused(nnkiln, f"{RUN} --format {format}", NAMES[format])
    assert f"wrote {NAMES[format]}" in nnkiln(f"{RUN} --format {format} --force")


@pytest.mark.parametrize("format", ["hdf5", "npz", "ark"])
def test_running_twice_works_and_so_do_files_without_a_seal(nnkiln, format):
    Path(NAMES[format]).write_bytes(old := ENCODERS[format]({"y": Y}))
    for x in (X, np.stack([X] * 5), X):
        np.savez("data.npz", x=x)  # so that the search for it looks into the outputs too
        nnkiln(f"{RUN} --format {format}")
    assert Path(NAMES[format]).read_bytes() != old


def test_archives_of_empty_and_of_scalar_outputs_are_ours(nnkiln):
    text = """(float[4] x) => (int64[1,n] found, float sum) {
        found = NonZero(x)  sum = ReduceSum<keepdims = 0>(x)
    }"""
    onnx.save(models.from_text(text), "m.onnx")
    for x in (np.zeros((5, 4)), np.ones(4), np.ones(4)):
        np.save("x.npy", x)
        assert nnkiln("run m.onnx --engine interpreter --format ark").count("wrote") == 2


@pytest.mark.parametrize("format", ["hdf5", "npz"])
def test_another_models_output_is_ours_until_it_is_changed(nnkiln, format):
    np.save("x.npy", X)
    np.save("three.npy", np.ones(3))
    nnkiln(f"run accumulator.onnx -i three.npy --engine interpreter --format {format}")
    nnkiln(f"{RUN} --format {format}")
    if format == "hdf5":
        with h5py.File("y.hdf5", "a") as file:
            assert_allclose(file["y"], models.dense_result(X), atol=1e-6)
            file.attrs["verdict"] = "good"
    else:
        data = Path("outputs.npz").read_bytes()
        Path("outputs.npz").write_bytes(data.replace(b"<f4", b"<i4"))
    assert is_refused(nnkiln, f"{RUN} --format {format}", NAMES[format])


def test_raw_files_and_other_utterances_are_replaced_in_a_folder_that_is_named(nnkiln):
    Path("x.ark").write_bytes(write_archive({"first": X}))
    nnkiln(RUN)
    nnkiln(RUN)
    Path("x.ark").write_bytes(write_archive({"second": X}))
    assert is_refused(nnkiln, RUN, "y.ark")
    nnkiln(f"{RUN} -o .")
    assert Path("y.ark").read_bytes().startswith(b"second ")
    Path("y.dat").write_text("old")
    nnkiln(f"{RUN} -o . --format dat")
    assert Path("y.dat").stat().st_size == Y.nbytes


def test_inputs_stay_whatever_the_user_says(nnkiln):
    model = models.dense()
    onnx.save(model, "m.onnx", save_as_external_data=True, location="y.dat", size_threshold=0)
    np.save("x.npy", X)
    np.save("h.npy", np.ones(3, np.float32))
    np.savez("outputs.npz", x=X)
    np.savez("data.npz", x=np.ones((2, 3)))
    nnkiln("run m.onnx --target generic -i x.npy -o cached")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    pinned = "accumulator.onnx --constant h=h.npy"
    for line in (
        "run m.onnx --target generic -i x.npy --format dat -o .",
        f"{RUN} -i outputs.npz --format npz --force",
        "inspect m.onnx --html y.dat",
        f"inspect {pinned} --html h.npy",
        f"quantize {pinned} --calibration data.npz -o h.npy",
        f"quantize {pinned} --calibration data.npz -o data.npz",
        f"export {pinned} --calibration data.npz -o h.npy",
    ):
        assert "which is an input" in nnkiln(line, fails=True), line
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_a_file_on_standard_output_is_appended_and_has_no_report_in_it(nnkiln):
    nnkiln("inspect dense.onnx --html page.html")
    Path("log").write_bytes(b"before\n")
    line = [sys.executable, "-m", "nnkiln", "inspect", "dense.onnx", "--html", "/dev/stdout"]
    with Path("log").open("ab") as log:
        done = subprocess.run(line, stdout=log, stderr=subprocess.PIPE, check=True)
    assert Path("log").read_bytes() == b"before\n" + Path("page.html").read_bytes()
    assert done.stderr == b"wrote /dev/stdout\n"
