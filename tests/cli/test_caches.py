"""The commands make up inputs that a model with caches can take."""

import subprocess

import numpy as np
import onnx
import pytest
from runtime import decoders

FLAGS = "--state past.*=present.* --dim seq=1..8 --dim past=0..15 --target generic"


@pytest.fixture(autouse=True)
def files(nnkiln):
    onnx.save(decoders.decoder(), "decoder.onnx")
    onnx.save(decoders.merged_decoder(), "merged.onnx")


@pytest.mark.parametrize("model", ["decoder.onnx", "merged.onnx --dim frames=5"])
@pytest.mark.parametrize("more", ["", "--last-position logits"])
def test_verify(nnkiln, model, more):
    report = nnkiln(f"verify {model} {FLAGS} {more}")
    assert "onnxruntime" in report
    assert "cannot run" not in report


def test_bench_and_inspect(nnkiln):
    assert "mat_mul" in nnkiln(f"bench decoder.onnx {FLAGS} --seconds 0 --json")
    assert "float32[1, 2, 16, 16]" in nnkiln(f"inspect decoder.onnx {FLAGS}")


def test_the_self_test_of_the_cpp_class(nnkiln):
    nnkiln(f"compile decoder.onnx {FLAGS} -o out --embed --self-test --lang c++")
    build = "g++ -Wall -Wextra -Werror out/net.cpp out/net_self_test.cpp -o test"
    subprocess.run(build.split(), check=True)
    subprocess.run(["./test"], check=True)


def test_quantize_gives_the_way_out(nnkiln):
    np.savez("data.npz", **decoders.tokens(2, 0))
    flags = FLAGS.removesuffix("--target generic")
    error = nnkiln(f"quantize decoder.onnx {flags} --calibration data.npz -o q.onnx", fails=True)
    assert "leave out --state" in error
