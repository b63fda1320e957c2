"""The package on the system that runs the tests, with whatever compiler it finds there.

These tests need no shell and no emulator, so the hosted CI runs them on Windows and macOS too.
"""

import ctypes
import subprocess
import sys

import numpy as np
import onnx
import pytest
from needs import need
from numpy.testing import assert_allclose
from runtime import models

import nnkiln
from nnkiln.backend.package import embedding
from nnkiln.toolchain import cache

X = np.ones((2, 4), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Every path has a space, and letters that no one code page has."""
    (folder := tmp_path / "my \u00e9 \u6a21\u578b").mkdir()
    monkeypatch.setenv("NNKILN_CACHE_DIR", str(folder / "cache"))
    (folder / "model.onnx").write_bytes(models.dense().SerializeToString())
    return folder


def output_of(*command):
    done = subprocess.run(command, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_loaded_build_is_cached_and_survives_clearing(folder):
    first, second = (nnkiln.compile(folder / "model.onnx", threads=2) for _ in range(2))
    assert [path.suffix for path in cache.folder().iterdir()] == [".build"]
    cache.clear()
    for runner in (first, second, nnkiln.compile(folder / "model.onnx", threads=2)):
        assert_allclose(runner.run({"x": X})["y"], models.dense_result(X), 1e-5)


def test_a_shared_library_loads(folder):
    for _ in range(2):
        paths = nnkiln.generate(folder / "model.onnx", folder, target="generic", library="shared")
    name = {"win32": "net.dll", "darwin": "libnet.dylib"}.get(sys.platform, "libnet.so")
    assert folder / name in paths
    assert ctypes.CDLL(str(folder / name)).net_check_params(None, ctypes.c_size_t(0)) == 1


def test_external_data_is_found(folder):
    model = models.dense()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w \u00e9.bin")
    (folder / "w \u00e9.bin").write_bytes(model.graph.initializer[0].raw_data)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "split.onnx").write_bytes(model.SerializeToString())
    found = nnkiln.interpret(folder / "split.onnx").run({"x": X})["y"]
    assert_allclose(found, models.dense_result(X), 1e-5)


def test_the_commands_take_and_print_any_path(folder):
    def command(*arguments):
        return output_of(sys.executable, "-m", "nnkiln", *arguments, folder / "model.onnx")

    np.save(folder / "x.npy", X)
    command(
        "run",
        "--target",
        "generic",
        "-i",
        folder / "x.npy",
        "-o",
        folder / "out",
        "--format",
        "dat",
    )
    assert_allclose(
        np.fromfile(folder / "out" / "y.dat", "f"), models.dense_result(X).ravel(), 1e-5
    )
    assert "net.params" in command("compile", "--self-test", "-o", folder / "out")
    assert "product" in command("inspect")


@pytest.mark.parametrize(("lang", "is_large"), [("c", False), ("c++", True)])
def test_cmakes_compiler_builds_it(tmp_path, monkeypatch, lang, is_large):
    """On Windows that is MSVC. On macOS, CMAKE_OSX_ARCHITECTURES makes it a universal binary."""
    need(programs=["cmake", "ctest"])
    if is_large:
        monkeypatch.setattr(embedding, "MAX_ARRAY_BYTES", 0)
    options = {"embed": True, "threads": 2, "cmake": True, "self_test": True}
    nnkiln.generate(models.dense(), tmp_path, target="desktop", lang=lang, **options)
    build = tmp_path / "build"
    output_of("cmake", "-S", tmp_path, "-B", build)
    output_of("cmake", "--build", build, "--config", "Release")
    assert "100% tests passed" in output_of("ctest", "--test-dir", build, "-C", "Release")
