"""The cache of builds, and the choice of a C compiler."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from frontends.caffe import nets
from numpy.testing import assert_allclose
from runtime import models

import nnkiln
from nnkiln import NnkilnError
from nnkiln.toolchain import cache

X = np.ones((2, 4), np.float32)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NNKILN_CACHE_DIR", str(tmp_path / "a cach\u00e9"))


def entries():
    return sorted(cache.folder().iterdir())


def check(model, seed=0, x=X, **options):
    runner = nnkiln.compile(model, target="generic", **options)
    assert_allclose(runner.run({"x": x})["y"], models.dense_result(x, seed), 1e-5)


def test_a_cached_build_imports_no_frontend_and_no_back_end(tmp_path):
    onnx.save(models.dense(), path := tmp_path / "model.onnx")
    check(path)
    script = (
        "import sys, nnkiln; nnkiln.compile(sys.argv[1], target='generic');"
        "slow = {'onnx', 'jinja2', 'nnkiln.backend.plan', 'nnkiln.passes.order'};"
        "print(slow & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "set()\n"
    assert len(entries()) == 1


def test_whatever_a_build_depends_on_is_in_the_key(tmp_path, monkeypatch):
    path, files = tmp_path / "model.onnx", set()
    for seed in (0, 1):
        (tmp_path / "weights").unlink(missing_ok=True)
        external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
        onnx.save(models.dense(seed), path, **external)
        files.add(path.read_bytes())
        check(path, seed)
    assert len(files) == 1
    check(models.dense(2), 2)
    check(models.dense(2), 2, X[:1], input_shapes={"x": (1, 4)})
    monkeypatch.setenv("CC", "cc -g")
    check(models.dense(2), 2)
    assert len(entries()) == 5


def test_a_prototxt_that_appears_later_is_noticed(tmp_path):
    text = nets.input_layer("x", (1, 2)) + nets.layer("y", "ReLU", "x", "y")
    path, x = nets.save(tmp_path, text, prototxt=False), {"x": [[-1, 2]]}
    assert nnkiln.compile(path, target="generic").run(x)["y"].tolist() == [[0, 2]]
    path.with_suffix(".prototxt").write_text(text.replace("ReLU", "AbsVal"))
    assert nnkiln.compile(path, target="generic").run(x)["y"].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("file", "left"), [("net.so", 5000), ("net.params", 99), ("net.params", 0)]
)
def test_a_damaged_entry_is_built_again(file, left):
    check(models.dense())
    path = entries()[0] / file
    whole = path.read_bytes()
    path.unlink()  # The file is still mapped, so it may not change in place.
    path.write_bytes(whole[:left])
    check(models.dense())
    assert path.stat().st_size == len(whole)


def test_concurrent_builds_leave_one_entry():
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, [models.dense()] * 3))
    assert len(entries()) == 1


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NNKILN_CACHE_DIR", str(tmp_path / "file"))
    check(models.dense())


def test_the_entries_used_longest_ago_are_evicted(monkeypatch):
    monkeypatch.setenv("NNKILN_CACHE_MB", "1")

    def fetch(key, size=400_000):
        def build(folder):
            (folder / "data").write_bytes(bytes(size))

        def opened(folder):
            return (folder / "data").stat().st_size

        assert (cache.find(key, opened) or cache.add(key, build, opened)) == size

    fetch("a")
    fetch("b")
    for name in ("killed.unfinished", "not ours"):
        (cache.folder() / name).mkdir()
    for age, path in enumerate(entries()):
        os.utime(path, (age, age))
    fetch("a")
    fetch("c")
    with pytest.warns(nnkiln.NnkilnWarning, match="takes 2 MB.*NNKILN_CACHE_MB"):
        fetch("too large", 2_000_000)
    assert [path.name for path in entries()] == ["a.build", "c.build", "not ours"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-compiler", "cannot run the C compiler `no-such-compiler`"),
        ("cc -include no-such-header.h", r"(?s)failed with status.*no-such-header\.h"),
        ("true", "wrote no library"),
        ("cc '", "CC is not a command"),
    ],
)
def test_a_failing_compiler_is_reported_and_leaves_nothing(command, message, monkeypatch):
    monkeypatch.setenv("CC", command)
    with pytest.raises(NnkilnError, match=message):
        check(models.dense())
    assert not list(cache.folder().glob("*"))


@pytest.fixture
def no_system_compiler(monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(shutil, "which", lambda _: None)


def test_ziglang_stands_in_for_a_system_compiler(no_system_compiler):
    pytest.importorskip("ziglang")
    runner = nnkiln.compile(models.dense())
    assert_allclose(runner.run({"x": X})["y"], models.dense_result(X), 1e-5)


def test_with_no_compiler_it_says_what_to_install(no_system_compiler, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(NnkilnError, match="pip install ziglang"):
        check(models.dense())
