"""The promises about the C itself, as opposed to what it computes."""

import re
import shutil
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from backend import generator, harness
from needs import need

from nnkiln.ir import ops, tensor
from nnkiln.ir.composites import Softmax
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32
from nnkiln.ir.values import apply, constant

SEEDS = range(1, 5)
MAX_STACK = 4096
LANGUAGES = {"c99": harness.C99, "c++17": ("-xc++", "-std=c++17", *harness.WARNINGS)}
BUILDS = [
    ("gcc", "c99", "-O2"),
    ("gcc", "c++17", "-O3"),
    ("clang", "c99", "-O3"),
    ("clang", "c++17", "-O0"),
]


@cache
def varied(target):
    return harness.compiled(generator.imported([generator.sketch(s) for s in SEEDS])[0], target)


@pytest.mark.parametrize(("compiler", "language", "level"), BUILDS)
@pytest.mark.parametrize("target", ["generic", "avx2", "avx512-vnni", harness.SSE2])
def test_builds_cleanly_and_needs_little(target, compiler, language, level, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    harness.write(varied(target), tmp_path)
    flags = (level, *LANGUAGES[language], "-fPIC", "-fstack-usage")
    flags += ("-Wcast-align=strict" if compiler == "gcc" else "-Wcast-align",)
    harness.output_of(compiler, *flags, "-c", "net.c", cwd=tmp_path)

    symbols = re.findall(r"(\S) (\S+)\n", harness.output_of("nm", tmp_path / "net.o").decode())
    assert [name for kind, name in symbols if kind in "bBdDC"] == []
    assert all(name.startswith("net_") for kind, name in symbols if kind in "TR")
    only_libc = ("-shared", "-nostdlib", "-Wl,-z,defs", "net.o", "-lm", "-lc")
    harness.output_of(compiler, *only_libc, cwd=tmp_path)

    frames = [line.split("\t") for line in (tmp_path / "net.su").read_text().splitlines()]
    assert all(kind != "dynamic" for _, _, kind in frames)
    assert level == "-O0" or max(int(size) for _, size, _ in frames) <= MAX_STACK


def test_the_same_model_gives_the_same_bytes(tmp_path):
    tool = Path(__file__).parents[3] / "tools" / "random_graphs.py"
    for seed in "12":
        command = (tool, "0", "4", "--target", "avx2", "--save", tmp_path / seed)
        harness.output_of(sys.executable, *command, env={"PYTHONHASHSEED": seed})
    for name in ("net.h", "net.c", "net.params"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


def layers(fill, depth=3, names=()):
    """Equal convolutions with a batch norm each, and then a classifier."""

    def net(x):
        for number in range(depth):
            with origin(*names[number : number + 1]):
                padded = tensor.pad(x, (0, 1, 1, 0), (0, 1, 1, 0))
                x = apply(ops.Conv((1, 1), (1, 1)), padded, constant(fill((3, 3, 16, 16)), F32))
                x = tensor.maximum(x * constant(fill(16), F32) + constant(fill(16), F32), 0)
        logits = tensor.mean(x, [1, 2]) @ constant(fill((16, 10)), F32)
        return [apply(Softmax(1), logits * constant(fill(()), F32) + constant(fill(1), F32))]

    return harness.model_of(net, (F32, (1, 12, 12, 16)))


def trained(shape):
    return np.random.default_rng(0).normal(0, 0.2, shape)


@pytest.mark.parametrize("target", ["generic", "avx2"])
@pytest.mark.parametrize("retrained", [np.zeros, np.ones])
def test_retrained_weights_change_only_the_parameter_file(target, retrained, tmp_path):
    def files(fill, folder):
        harness.write(harness.compiled(layers(fill), target), folder)
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    old, new = files(trained, tmp_path / "old"), files(retrained, tmp_path / "new")
    assert [name for name in old if old[name] != new[name]] == ["net.params"]


@pytest.mark.parametrize("target", ["generic", "avx2"])
def test_more_equal_layers_need_no_more_code_or_memory(target):
    few, many = (harness.compiled(layers(trained, depth), target) for depth in (4, 12))
    assert len(many.steps) > len(few.steps)
    assert len({step.kernel for step in many.steps}) == len({step.kernel for step in few.steps})
    assert many.arena_bytes == few.arena_bytes


def test_layer_names_stay_comments():
    names = ["*/ #error out", "/* /*/ **/ *\\\n/", "??/\n#error out", "\r\0\u202e\\", "f32x8_erf"]
    model, runs = layers(trained, len(names), names), [[trained((1, 12, 12, 16)).astype(F32)]]
    program = harness.compiled(model, "avx2")
    plain = harness.compiled(layers(trained, len(names)), "avx2")

    def words(code):
        return re.sub(r"(?s)/\*.*?\*/", "", code).split()

    assert "#error out" in program.code
    assert program.code.isascii()
    assert words(program.code) == words(plain.code)
    assert (
        harness.differences(harness.executed(program, runs), harness.interpreted(model, runs)) == {}
    )


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_an_integer_model_needs_no_hosted_header_and_no_libm(compiler, tmp_path):
    need(programs=[compiler])
    model = harness.model_of(lambda x: [x + x], np.zeros(3, np.int8))
    model = replace(model, inputs=(replace(model.inputs[0], scale=0.5, zero_point=1),))
    harness.write(harness.compiled(model, "generic"), tmp_path)
    included = {*re.findall(r"#include <(.*)>", (tmp_path / "net.c").read_text())}
    assert included <= {"stddef.h", "stdint.h"}
    harness.output_of(compiler, "-O2", *harness.C99, "-c", "net.c", cwd=tmp_path)
    assert b"net_quantize_input0" in harness.output_of("nm", tmp_path / "net.o")
    needed = harness.output_of("nm", "-uj", tmp_path / "net.o").decode().split()
    assert set(needed) <= {"memcpy", "memset", "memcmp"}
