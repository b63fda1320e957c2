"""Large files are mapped, and never resident all at once. `make large` takes these past 4 GB."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from driver.shell import HERE, need, sh
from frontends.tflite.nets import I32, Net, options
from onnx import TensorProto
from runtime import models

import nnkiln
from nnkiln.backend.package.bundle import Bundle
from nnkiln.driver import pipeline
from nnkiln.support.files import mappings

MEGABYTES = int(os.environ.get("NNKILN_TESTS_LARGE_MB", "160"))
TABLES, WIDTH = 10, 256
ROWS = MEGABYTES * 2**20 // (4 * TABLES * WIDTH)
TABLE_BYTES = 4 * ROWS * WIDTH
LAST_ROWS = np.random.default_rng(0).integers(-99, 99, (TABLES, WIDTH)).astype(np.float32)

GROWTH = """
import re, sys, nnkiln, nnkiln.driver.generate, nnkiln.frontends.onnx, nnkiln.frontends.tflite
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
model, before = sys.argv[1], peak()
%s
print((peak() - before) // 1024)
"""


def megabytes_for(statement, model):
    """By how much a statement raises the peak of a new process, mapped pages included."""
    return int(subprocess.check_output([sys.executable, "-c", GROWTH % statement, model]))


def write_tables(file, start):
    """All but the last row of each are holes in the file, which read as zeros."""
    for number, row in enumerate(LAST_ROWS, 1):
        file.seek(start + number * TABLE_BYTES - row.nbytes)
        file.write(row)


def external_onnx(folder):
    """Looks one row up in each table, and adds them."""
    rows = " ".join(f"r{at} = Gather(t{at}, row)" for at in range(TABLES))
    total = ", ".join(f"r{at}" for at in range(TABLES))
    model = models.from_text(f"(int32[1] row) => (float[1,{WIDTH}] y) {{{rows} y = Sum({total})}}")
    for at in range(TABLES):
        table = model.graph.initializer.add(name=f"t{at}", dims=(ROWS, WIDTH))
        table.data_type, table.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
        table.external_data.add(key="location", value="tables")
        table.external_data.add(key="offset", value=str(1 + at * TABLE_BYTES))  # not aligned
        table.external_data.add(key="length", value=str(TABLE_BYTES))
    with (folder / "tables").open("wb") as file:
        write_tables(file, 1)
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def inline_onnx(folder):
    if MEGABYTES >= 2048:
        pytest.skip("protobuf does not write messages of 2 GB")
    onnx.save(onnx.load(path := external_onnx(folder)), path)
    return path


def tflite(folder):
    net, start, total = Net(), 1 << 14, None
    row = net.input((1,), I32, name="row")
    for at in range(TABLES):
        table = net.weights(1, WIDTH)
        table.table.shape, buffer = [ROWS, WIDTH], net.model.buffers[table.table.buffer]
        buffer.data, buffer.offset, buffer.size = None, start + at * TABLE_BYTES, TABLE_BYTES
        found = net.op("GATHER", [table, row], options("Gather"), shown=False)
        total = net.op("ADD", [total, found], shown=at == TABLES - 1) if total else found
    with (path := folder / "model.tflite").open("wb") as file:
        file.write(net.bytes())
        write_tables(file, start)
    return path


@pytest.fixture
def folder(compile, tmp_path, monkeypatch):
    """Emptied afterwards, since pytest would keep the large files."""
    monkeypatch.setenv("NNKILN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NNKILN_CACHE_MB", str(2 * MEGABYTES))
    yield tmp_path
    sh("rm -r ./*", tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("saved", [external_onnx, inline_onnx, tflite])
def test_a_large_model_compiles_in_little_memory_and_runs_mapped(saved, folder):
    need("cc")
    generate = "nnkiln.generate(model, '.', target='generic')"
    assert megabytes_for(generate, saved(folder)) < MEGABYTES * 2 / 3
    printed = sh(f"cc -I. '{HERE}/mapped.c' net.c -lm && ./a.out net.params {ROWS - 1}")
    assert list(map(float, printed.split())) == LAST_ROWS.sum(0).tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_large_build_is_loaded_from_the_cache_in_little_memory(folder):
    runner = nnkiln.compile(path := external_onnx(folder), target="generic")
    found = runner.run({"row": np.int32([ROWS - 1])})["y"]
    assert found.ravel().tolist() == LAST_ROWS.sum(0).tolist()
    assert megabytes_for("nnkiln.compile(model, target='generic')", path) < MEGABYTES / 2


@pytest.mark.skipif(MEGABYTES < 2048, reason="only sizes beyond 31 bits are at stake")
def test_checksums_and_reports_beyond_two_gigabytes(folder, compile):
    path, row = external_onnx(folder), {"row": np.int32([ROWS - 1])}
    assert "without --embed" in compile("model.onnx -o . --embed", fails=True)
    nnkiln.generate(path, ".", target="generic", self_test=row)
    assert "passed" in sh("cc -O2 net_self_test.c net.c -lm && ./a.out")
    report = sh(f"'{sys.executable}' -m nnkiln inspect net.params")
    assert f"{(folder / 'net.params').stat().st_size:,}" in report
    with (folder / "net.params").open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"?")
    assert "damaged" in sh("./a.out", status=1)


@pytest.fixture
def small_but_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(mappings, "MIN_MAPPED_BYTES", 1)
    monkeypatch.setenv("NNKILN_CACHE_DIR", str(tmp_path / "cache"))
    text = "(float[1,128] x) => (float[1,128] y) { y = MatMul(x, w) }"
    onnx.save(models.from_text(text, w=np.eye(128, dtype=np.float32)), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(1000)
        file.write(b"?" * 1000)
    os.utime(path, (0, 0))  # the file system's clock may not have ticked yet


@pytest.mark.parametrize("engine", [nnkiln.interpret, nnkiln.compile])
def test_a_runner_does_not_depend_on_its_file(engine, small_but_mapped):
    runner, x = engine(small_but_mapped), np.ones((1, 128), np.float32)
    for change in (overwrite, lambda path: os.truncate(path, 0)):
        change(small_but_mapped)
        assert runner.run({"x": x})["y"].tolist() == x.tolist()


@pytest.mark.parametrize("step", [(pipeline, "plan"), (Bundle, "write")])
def test_nothing_is_kept_of_a_file_that_changes_meanwhile(step, small_but_mapped, monkeypatch):
    path, original = small_but_mapped, getattr(*step)
    whole = path.read_bytes()

    def then_overwritten(*arguments):
        result = original(*arguments)
        overwrite(path)
        return result

    monkeypatch.setattr(*step, then_overwritten)
    for work in (nnkiln.compile, lambda *model, **given: nnkiln.generate(*model, path.parent)):
        path.write_bytes(whole)
        with pytest.raises(nnkiln.NnkilnError, match=r"model\.onnx changed while"):
            work(path, target="generic")
    assert [file for file in path.parent.rglob("*") if file.is_file()] == [path]


def test_a_mapped_file_gives_the_same_bytes_as_a_pipe(small_but_mapped):
    path = small_but_mapped
    *_, mapped = nnkiln.generate(path, path.parent / "mapped", target="generic")
    command = f"'{sys.executable}' -m nnkiln compile /dev/stdin -o . --target generic"
    sh(f"cat model.onnx | {command}", path.parent)
    assert mapped.read_bytes() == path.with_name("net.params").read_bytes()
