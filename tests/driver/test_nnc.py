"""The `nnc` command, as build scripts call it."""

import platform
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver.shell import HERE, STRICT, names_in, need, sh
from frontends.caffe import nets
from numpy.testing import assert_allclose
from runtime import models

X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.mark.parametrize("target", ["x86-c++", "arm-c++"])
def test_a_program_for_nnc_works_unchanged(nnc, target):
    need("g++")
    if target == "x86-c++" and platform.machine() != "x86_64":
        pytest.skip("the code is for x86-64")
    nnc(f"--onnx --nnmodel dense.onnx --target={target} -O --output my-net.v1 --output-dir=out")
    assert names_in("out") == ["my-net.v1.cpp", "my-net.v1.h", "my-net.v1.params"]
    sh(f"g++ -std=c++11 {STRICT} -Iout '{HERE}/for_nnc.cpp' out/my-net.v1.cpp")
    inner, output = np.loadtxt(sh("./a.out out/my-net.v1.params").splitlines())
    assert_allclose(inner, (X @ models.dense_weights()).ravel(), atol=1e-5)
    assert_allclose(output, models.dense_result(X).ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "base"),
    [
        ("--onnx -m=dense.onnx -d=a=b -o=model", "a=b/model"),
        ("--onnx true --tflite 0 -m dense.onnx -O False -D false -d -1", "-1/nnmodel"),
        ("-d --onnx -m dense.onnx -o '' --output-dir= -O '' --output", "nnmodel"),
    ],
)
def test_flags_mean_what_they_mean_to_nnc(nnc, flags, base):
    before = set(Path().rglob("*.*"))
    nnc(f"--target=arm-c++ {flags}")
    assert set(Path().rglob("*.*")) - before == {Path(base + x) for x in (".h", ".cpp", ".params")}


def test_default_names_dumps_and_fewer_getters(nnc):
    nnc("--onnx -m dense.onnx --target arm-c++ -D --outputs-only")
    assert {"nnmodel.h", "nnmodel.cpp", "nnmodel.params", "00-import.dot"} <= {*names_in(".")}
    header = Path("nnmodel.h").read_text()
    assert "get_y()" in header
    assert "get_p()" not in header


def test_get_output_is_for_one_output_or_the_last_caffe_layer(nnc, tmp_path):
    nnc("--onnx -m accumulator.onnx --target arm-c++")
    assert "getOutput" not in Path("nnmodel.h").read_text()
    text = nets.input_layer("x", (1, 2)) + nets.layer("a", "TanH", "x", "a")
    nets.save(tmp_path, text + nets.layer("b", "Sigmoid", "x", "b"), prototxt=False)
    nnc("--caffe -m net.caffemodel --target arm-c++")
    assert "getOutput() const\n{\n    return get_b();" in Path("nnmodel.cpp").read_text()


def test_the_interpreter_reads_dat_and_writes_hdf5(nnc):
    Path("in").mkdir()
    X.tofile("in/x.dat")
    line = "--onnx -m dense.onnx --target interpreter --input-data-dir in -d out"
    nnc(line)
    assert names_in("out") == ["y.hdf5"]
    with h5py.File("out/y.hdf5") as file:
        assert_allclose(file["y"][()], models.dense_result(X), atol=1e-5)
    X[0].tofile("in/x.dat")
    assert "has 16 bytes" in nnc(line, fails=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--caffe2 -m p.pb --init-net i.pb --input-shape 1 3 8 8 --target x86-c++", "give --onnx"),
        ("--onnx -m dense.onnx --target arm-gpu-c++", "use --target arm-c++"),
        ("--onnx -m dense.onnx --target avx2", "not one of x86-c++"),
        ("--onnx -m dense.onnx", "--target"),
        ("-m dense.onnx --target x86-c++", "exactly one of"),
        ("--onnx --caffe -m dense.onnx --target x86-c++", "exactly one of"),
        ("--tflite -m dense.onnx --target x86-c++", "give --onnx"),
        ("--onnx -m missing.onnx --target x86-c++", "cannot read missing.onnx"),
        ("--onnx -m dense.onnx --target x86-c++ -o 'a\"b'", "cannot name a header"),
        ("--onnx -m dense.onnx --target x86-c++ -o ..", "cannot name a header"),
        ("--onnx -m dense.onnx --target x86-c++ -o features", "hide the system's header"),
        ("--onnx -m dense.onnx --target x86-c++ -O fast", "true, false or nothing"),
        ("--onnx -m dense.onnx --target x86-c++ -d:out", "-d=out"),
    ],
)
def test_refusals(nnc, line, message):
    before = names_in(".")
    assert message in nnc(line, fails=True)
    assert names_in(".") == before
