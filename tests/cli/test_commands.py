"""The `nnkiln` command, as a user calls it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from runtime import models

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_help_loads_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "nnkiln", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("compile", "run", "inspect"))
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "onnx", "h5py", "rich", "jinja2"}


def test_compile_then_inspect_the_parameters(nnkiln):
    out = nnkiln(
        "compile dense.onnx -o 'new/sortie \u00e9' --name dense --target generic --threads 1"
    )
    assert out.count("wrote") == 3
    assert names_in("new/sortie \u00e9") == ["dense.c", "dense.h", "dense.params"]
    params = next(Path("new").glob("*/dense.params"))
    report = json.loads(nnkiln(f"inspect '{params}' --json"))
    assert report == json.loads(nnkiln("inspect dense.onnx --json --target generic"))
    assert (report["input_bytes"], report["output_bytes"], report["macs"]) == (32, 24, 24)
    assert report["params_bytes"] == params.stat().st_size
    assert f"DENSE_ARENA_BYTES {report['arena_bytes']} " in params.with_suffix(".h").read_text()

    params.write_bytes(params.read_bytes()[:-1])
    assert "but should have" in nnkiln(f"inspect '{params}'", fails=True)


@pytest.mark.parametrize(
    ("flags", "folder"),
    [("-o=a=b", "a=b"), ("-qo=out", "out"), ("-oa=b", "a=b"), ("-o =a", "=a"), ("-o -o=a", "-o=a")],
)
def test_a_short_option_takes_its_value_after_an_equals_sign(nnkiln, flags, folder):
    nnkiln(f"compile dense.onnx --target generic {flags}")
    assert "net.h" in names_in(folder)


def test_inspect_as_text(nnkiln):
    words = " ".join(nnkiln("inspect accumulator.onnx --state h=h_next").split())
    assert "input x float32[3] 12 bytes output y float32[3] 12 bytes state h float32[3]" in words
    assert "product" in nnkiln("inspect dense.onnx")
    onnx.save(models.negations(["\x1b[2J"]), "escape.onnx")
    assert "\x1b" not in nnkiln("inspect escape.onnx")


def test_embed_and_dump_ir(nnkiln):
    nnkiln("compile dense.onnx -o out --embed --dump-ir ir")
    assert names_in("out") == ["net.c", "net.h"]
    texts, graphs = (sorted(Path("ir").glob(f"*.{suffix}")) for suffix in ("txt", "dot"))
    assert len(texts) - 3 == len(graphs) > 1
    assert [path.stem[3:] for path in texts[-3:]] == ["plan", "lowered", "kernels"]
    assert "tile: " in texts[-3].read_text()
    assert "function run_steps(weights: *const byte" in texts[-1].read_text()
    assert "matmul" in texts[0].read_text().replace("_", "")
    if shutil.which("dot"):
        assert b"<svg" in subprocess.check_output(["dot", "-Tsvg", *graphs])


@pytest.mark.parametrize("engine", ["c", "interpreter"])
def test_run_takes_dat_and_gives_hdf5(nnkiln, engine):
    Path("in").mkdir()
    X.tofile("in/x.dat")
    nnkiln(f"run dense.onnx --input-dir in --output-dir out --engine {engine}")
    with h5py.File("out/y.hdf5") as file:
        assert list(file) == ["y"]
        assert_allclose(file["y"][()], models.dense_result(X), 1e-5, strict=True)


def test_tensor_names_stay_inside_the_folder_and_apart(nnkiln):
    stems = {"a/b": "a_b_1", "../up": ".._up", "/root": "_root", ".": "_", "x" * 300: "x" * 240}
    stems = {"a_b": "a_b"} | stems
    onnx.save(models.negations(list(stems)), "names.onnx")
    for number, stem in enumerate(stems.values()):
        np.full(2, number, np.float32).tofile(f"{stem}.dat")
    for format in ("hdf5", "dat", "npz"):
        nnkiln(f"run names.onnx -o {format} --format {format} --engine interpreter")
    outputs = ["a_b_neg", "a_b_neg_1", ".._up_neg", "_root_neg", "._neg", "x" * 240]
    assert names_in("hdf5") == sorted(f"{stem}.hdf5" for stem in outputs)
    with np.load("npz/outputs.npz") as archive:
        for number, stem in enumerate(outputs):
            with h5py.File(f"hdf5/{stem}.hdf5") as file:
                found = file[stem][()], np.fromfile(f"dat/{stem}.dat", np.float32), archive[stem]
            assert_array_equal(found, np.full((3, 2), -number))


def test_model_options(nnkiln):
    X.tofile("a.dat")
    np.save("b.npy", np.asfortranarray(X.reshape(4, 2)))
    common = "--engine interpreter --format dat -o ."
    for options in (
        "--dim n=1..8",
        "--dim n=4",
        "--input-shape a=rows,2 --input-shape b=rows,2 --dim rows=2..4",
        "--input-shape a=4,2 --constant b=b.npy",
        "--dim n=4 --constant b=[[0,1],[2,3],[4,5],[6,7]]",
    ):
        nnkiln(f"run varying.onnx {common} {options}")
        assert_array_equal(np.fromfile("sum.dat", np.float32), 2 * X.ravel())
        Path("sum.dat").unlink()


def test_bench(nnkiln):
    report = json.loads(nnkiln("bench dense.onnx --target generic --seconds 0 --json"))
    latencies = list(report["latency_seconds"].values())
    assert report["runs"] >= 10
    assert latencies == sorted(latencies)
    assert sum(step["macs"] for step in report["steps"]) == 24
    assert all(step["seconds"] >= 0 for step in report["steps"])
    X.tofile("x.dat")
    text = nnkiln("bench dense.onnx --target generic --seconds 0 --input-dir .")
    assert all(word in text for word in ("p99", "GMAC/s", "MatMul 'product'"))
    assert [layer["operator"] for layer in report["layers"]] == ["MatMul", "Relu"]


def test_wrong_input_files(nnkiln):
    line = "run dense.onnx -o out --engine interpreter"
    assert "there is no file for it" in nnkiln(line, fails=True)
    X[:1].tofile("x.dat")
    error = nnkiln(line, fails=True)
    assert "has 16 bytes" in error
    assert "takes 32 bytes" in error
    np.save("x.npy", X)
    assert "remove one" in nnkiln(line, fails=True)
    Path("x.dat").unlink()
    whole = Path("x.npy").read_bytes()
    for size in (0, 5, 20, len(whole) - 1):
        Path("x.npy").write_bytes(whole[:size])
        assert "not a whole .npy file" in nnkiln(line, fails=True)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile missing.onnx -o out", "cannot read missing.onnx"),
        ("compile dense.onnx", "--output-dir"),
        ("compile dense.onnx -o varying.onnx", "is a file, not a folder"),
        ("compile dense.onnx -o varying.onnx/out", "cannot write to"),
        ("compile dense.onnx -o out --target z80", "there is no target 'z80'"),
        ("compile dense.onnx -o out --input-shape 2,4", "write it like x=1,3,224,224"),
        ("compile dense.onnx -o out --input-shape x=2x4", "write it like x=1,3,224,224"),
        ("compile dense.onnx -o out --input-shape z=2,4", "its inputs: 'x'"),
        ("compile dense.onnx -o out --constant x=abc", "write it like sr=16000"),
        ("compile varying.onnx -o out", "--dim n=1..512"),
        ("compile varying.onnx -o out --dim n=1-8", "write it like seq=128"),
        ("compile varying.onnx -o out --dim n=1 --dim n=2", "given twice"),
        ("compile dense.onnx -o out --threads 0", "threads is 0"),
        ("inspect dense.onnx --no-winograd --weights int3", "choose float32 or float16"),
        ("run dense.onnx --format csv", "'csv' is not one of"),
        ("melt dense.onnx", "No such command"),
    ],
)
def test_a_mistake_is_a_short_error_and_writes_nothing(nnkiln, line, message):
    before = names_in(".")
    assert message in nnkiln(line, fails=True)
    assert names_in(".") == before
