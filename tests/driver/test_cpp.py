"""`--lang c++`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from driver.shell import HERE, STRICT, names_in, need, sh
from frontends.tflite.nets import Net
from numpy.testing import assert_allclose
from runtime import models

import nnkiln


def test_the_classes_of_several_models_in_one_program(compile):
    need("g++", "clang++")
    net = Net()
    net.op("RELU", [net.input((2,), np.dtype(np.int8), scale=0.5, zero_point=3)])
    Path("quantised.tflite").write_bytes(net.bytes())
    onnx.save(models.negations(["conv1/Relu:0", "conv1.Relu.0", "café", '*/"\\\n?']), "n.onnx")
    for line in (
        "dense.onnx --name dense --output-tensor p",
        "accumulator.onnx --name summing --state h=h_next --embed --threads 2",
        "varying.onnx --name varying --dim n=1..8",
        "n.onnx --name named --embed",
        "quantised.tflite --name quantised --embed",
    ):
        compile(f"{line} -o . --lang c++ --target generic")
    good = Path("dense.params").read_bytes()
    Path("empty.params").touch()
    Path("cut.params").write_bytes(good[:-1])
    Path("flipped.params").write_bytes(good[:-1] + bytes([good[-1] ^ 1]))

    sh(f"clang++ -std=c++20 {STRICT} -fsyntax-only summing.cpp varying.cpp")
    flags = f"-std=c++11 -fsanitize=address,undefined {STRICT} -I. -pthread"
    out = sh(f"g++ {flags} '{HERE}/class_surface.cpp' *.cpp && ./a.out")
    assert "missing.params: cannot read the parameter file" in out
    assert "varying.params: the data belongs to another model" in out
    assert "the input of set_x is not set" in out
    printed = next(line for line in out.splitlines() if line.startswith("p ")).split()[1:]
    wanted = np.arange(8).reshape(2, 4) @ models.dense_weights()
    assert_allclose(np.array(printed, float), wanted.ravel(), atol=1e-5)


def test_the_files_and_the_c_interface_in_them(tmp_path):
    need("cc")
    written = nnkiln.generate(models.dense(), tmp_path, lang="c++")
    assert [path.name for path in written] == ["net.h", "net.cpp", "net.params"]
    sh("echo '#include \"net.h\"\nnet_model m;' | cc -fsyntax-only -I. -x c -", tmp_path)


def test_what_cpp_cannot_hold_is_refused(compile):
    onnx.save(models.negations(["x"], (1,) * 9), "deep.onnx")
    assert "Shape has 8 axes" in compile("deep.onnx -o out --lang c++", fails=True)
    assert "namespace" in compile("dense.onnx -o out --lang c++ --name class", fails=True)
    with pytest.raises(nnkiln.NnkilnError, match="lang is 'go'"):
        nnkiln.generate("dense.onnx", "out", lang="go")
    assert "out" not in names_in(".")
