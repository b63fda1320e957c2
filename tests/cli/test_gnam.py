"""`export`, `inspect` and `run` over utterances, as a user calls them."""

import json
from functools import partial
from pathlib import Path

import commands
import h5py
import numpy as np
import pytest
from formats.gnam_networks import OLD, Builder, Machine, speech
from numpy.testing import assert_allclose, assert_array_equal
from quantization.gnam import float_models

from nnkiln import interpret
from nnkiln.cli.main import main
from nnkiln.formats.gnam import file
from nnkiln.formats.gnam.records import Transpose
from nnkiln.formats.kaldi import read_archive, write_archive

INTERPRET = "--input-dir . -o out --engine interpreter"


@pytest.fixture
def nnkiln(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Gives stdout, or stderr if it is to fail."""
    monkeypatch.chdir(tmp_path)
    return partial(commands.output, main, capture=capsys)


def utterances(width, **lengths):
    rng = np.random.default_rng(0)
    return {key: rng.standard_normal((n, width)).astype("f4") for key, n in lengths.items()}


def load_ark(path):
    return dict(read_archive(Path(path).read_bytes()))


def save(build, batch=1):
    net = float_models.Net()
    net.save("model.onnx", build(net, batch))
    return " ".join(["model.onnx", *(f"--state {a}={b}" for a, b in net.state.items())])


def running_total(n, batch):
    n.state["total"] = n.Add(n.input(batch, 3), n.input(batch, 3, name="total"))
    return n.Identity(n.state["total"])


def test_export_a_stream_and_score_utterances_with_it(nnkiln):
    model, features = save(float_models.lstm), utterances(10, b=30, a=17)
    Path("x.ark").write_bytes(write_archive(features))
    out = nnkiln(f"export {model} --calibration x.ark -o 'new/mod\u00e8le 1.gna'")
    assert "over 47 of 47 samples" in out
    scale = float(out.split("scale factor ")[1].split()[0])
    assert scale == pytest.approx(16384 / max(np.abs(x).max() for x in features.values()))

    nnkiln(f"run {model} --input-dir . -o float --engine interpreter")
    nnkiln("run 'new/mod\u00e8le 1.gna' --input-dir . -o fixed --engine interpreter")
    expected, found = (load_ark(*Path(d).iterdir()) for d in ("float", "fixed"))
    assert list(found) == ["b", "a"]
    misses = np.concatenate([found[key] - expected[key] for key in features])
    reported = float(out.split("RMS ")[1].split()[0])
    assert reported == pytest.approx(np.sqrt(np.mean(misses**2)), rel=1e-2)
    assert reported < 1e-3


def test_export_options(nnkiln):
    np.savez("data.npz", x=utterances(39, x=40)["x"].reshape(10, 4, 39))
    flags = "--gnam-version 1.1 --weight-bits 8 --input-scale x=16384"
    out = nnkiln(
        f"export {save(float_models.perceptron, 4)} --calibration data.npz -o m.gna {flags}"
    )
    assert "it clips" in out
    about = json.loads(nnkiln("inspect m.gna --json"))
    assert about["arena_bytes"] > 0
    about = about["gnam"]
    assert (about["version"], about["grouping"], about["inputs"][0]["scale"]) == ("1.1", 4, 16384)
    assert about["layers"][0]["weights"]["type"] == "int8[50, 40]"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o old.gna", "needs calibration data"),
        ("-o old.gna --calibration missing.npz", "No such file"),
        ("-o old.gna --calibration wrong.npz", "input 'x'"),
        ("-o old.gna --calibration data.npz --input-scale 0", "above 0"),
        ("-o old.gna --calibration data.npz --input-scale nan", "above 0"),
        ("-o old.gna --calibration data.npz --input-scale y=2", "no such input"),
        ("-o old.gna --calibration data.npz --gnam-version 2.9", "2.9"),
        ("-o model.onnx --calibration data.npz", "would overwrite"),
        ("-o . --calibration data.npz", "it is a folder"),
    ],
)
def test_a_failed_export_changes_no_file(flags, message, nnkiln):
    model = save(float_models.perceptron)
    np.savez("data.npz", x=np.ones((2, 1, 39)))
    np.savez("wrong.npz", x=np.ones((2, 1, 40)))
    Path("old.gna").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in nnkiln(f"export {model} {flags}", fails=True)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_export_converts_between_versions(nnkiln):
    b = speech()
    b.save(Path("old.gna"), OLD)
    nnkiln("export old.gna -o new.gna")
    assert file.read_header(Path("new.gna").read_bytes()).version == (2, 7)
    x = {"input0": utterances(96, x=1)["x"]}
    assert_array_equal(interpret("new.gna").run(x)["output0"], *Machine(b.network()).run(x))
    assert "only its version" in nnkiln("export old.gna -o new.gna --weight-bits 8", fails=True)
    b.layers.append(Transpose(b.layers[-1].input, b.random((1, 8), np.dtype("i2"))))
    b.save(Path("new.gna"))
    error = nnkiln("export new.gna -o old.gna --gnam-version 1.1", fails=True)
    assert "cannot hold layer 4 (transpose)" in error


def test_inspect(nnkiln, capsys):
    data = speech().save(Path("model.gna")).read_bytes()
    out = " ".join(nnkiln("inspect model.gna").split())
    for fact in (
        *("GNAM 2.7 image 4,096 bytes layers 4 grouping 1", "scale 8000, rotation 8 x 12"),
        *("state h 16 bytes", "stride 8, max of 2 every 2, 6 segments", "arena"),
    ):
        assert fact in out
    Path("model.gna").write_bytes(data[:400])
    status, out, err = commands.status_and_output(main, "inspect model.gna", capsys)
    assert status == 1
    assert "rotation 8 x 12" in out
    assert err.startswith("error: model.gna: layer 0: the file ends at byte 400")


def test_inspect_labels_what_is_unverified(nnkiln):
    data = speech().save(Path("model.gna")).read_bytes()
    Path("model.gna").write_bytes(data[:10] + b"\x08" + data[11:])
    assert "GNAM 2.8 (unverified" in nnkiln("inspect model.gna")


@pytest.mark.parametrize("kind", ["ark", "npz"])
def test_frames_go_in_groups(kind, nnkiln):
    b, features = Builder(), utterances(8, short=3, whole=8, uneven=9)
    b.output(b.affine(b.input(8, 4), 5))
    b.save(Path("model.gna"))
    if kind == "ark":
        Path("x0.ark").write_bytes(write_archive(features))
    else:
        np.savez("x0.npz", **features)
    nnkiln("run model.gna --input-dir . -o out")
    scores = load_ark("out/y0.ark") if kind == "ark" else np.load("out/y0.npz")
    assert list(scores) == (list if kind == "ark" else sorted)(features)
    for key, frames in features.items():
        rows = [Machine(b.network()).run({"x": np.tile(x, (4, 1))})[0][0] for x in frames]
        assert_array_equal(scores[key], np.array(rows), strict=True)


def test_state_starts_anew_with_each_utterance(nnkiln):
    features = utterances(3, a=4, **{"a/b": 2})
    Path("x.ark").write_bytes(write_archive(features))
    nnkiln(f"run {save(running_total)} {INTERPRET} --format hdf5")
    with h5py.File("out/identity1.hdf5") as scores:
        for name, frames in zip(("a", "a_b"), features.values(), strict=True):
            assert_allclose(scores[name], frames.cumsum(axis=0), rtol=1e-5)


def test_a_short_group_shortens_an_axis_that_varies(nnkiln):
    model = save(lambda n, _: n.Softmax(n.input(1, "time", 3), axis=1))
    np.savez("x.npz", a=np.zeros((6, 3)))
    nnkiln(f"run {model} --dim time=1..4 {INTERPRET}")
    assert_array_equal(np.load("out/softmax0.npz")["a"][:, 0], [0.25] * 4 + [0.5] * 2)


def test_bad_utterances(nnkiln):
    line, good = f"run {save(running_total)} {INTERPRET}", utterances(3, a=2)
    Path("x.ark").write_bytes(write_archive(good))
    data = Path("x.ark").read_bytes()
    for content, message in (
        (b"", "no utterances"),
        (data[:-1], "'a': it is cut short"),
        (data * 2, "two utterances 'a'"),
    ):
        Path("x.ark").write_bytes(content)
        assert message in nnkiln(line, fails=True)
    np.savez("x.npz", **good)
    assert "both x.ark and x.npz" in nnkiln(line, fails=True)
    Path("x.ark").unlink()
    for arrays, message in (
        (good | utterances(4, b=2), "utterance 'b': its frames have 4 values"),
        (good | {"b": np.zeros(3)}, "not frames of numbers"),
        ({"a b": good["a"]}, "cannot be a key"),
    ):
        np.savez("x.npz", **arrays)
        assert message in nnkiln(f"{line} --format ark", fails=True)
    assert "has utterances for 1" in nnkiln(f"run model.onnx {INTERPRET}", fails=True)
    assert not list(Path().glob("out/*"))
