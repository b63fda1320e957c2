"""Calibration files as people have them, whole and damaged."""

import contextlib
import pickle

import numpy as np
import pytest
from frontends.onnx.models import parsed
from numpy.testing import assert_allclose, assert_array_equal
from quantization.support import imported, noise

from nnkiln import NnkilnError
from nnkiln.formats.kaldi import write_archive
from nnkiln.quantization.calibration.data import from_arrays, read_data
from nnkiln.quantization.calibration.observers import observe_ranges

FRAMES = imported(parsed("g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }"))
PAIR = imported(
    parsed("""g (float[1,n] x, int64[1,n] ids) => (float[1,n] y) {
        y = GatherElements<axis=1>(x, ids)
    }"""),
    dims={"n": (1, 4)},
)
X, IDS = noise(5, 1, 3), np.zeros((5, 1, 3), np.int64)


def spoiled(value):
    x = X.astype(np.float64)
    x[3, 0, 1] = value
    return x


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "u1"])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, np.save])
def test_one_array_of_any_name_and_type(tmp_path, save, dtype):
    x = np.asfortranarray(np.arange(24).reshape(4, 2, 3).astype(dtype))
    with (tmp_path / "data").open("wb") as file:
        save(file, x)
    data = read_data(tmp_path / "data", FRAMES)
    assert_array_equal([sample.inputs[0] for sample in data], x.astype(np.float32), strict=True)


def test_arrays_by_name_give_the_sizes_that_vary():
    data = from_arrays({"labels": np.arange(5), "ids": IDS.astype(np.int32), "x": X}, PAIR)
    assert [list(sample.sizes.values()) for sample in data] == [[3]] * 5
    assert observe_ranges(PAIR, data)[PAIR.graph.outputs[0]] == (X[..., 0].min(), X[..., 0].max())


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({}, "no array for input 'x'"),
        ({"x": X, "id": IDS}, "no array for input 'ids'\n.*'x', 'id'"),
        ({"x": X[:0], "ids": IDS[:0]}, "input 'x': it has no samples"),
        ({"x": spoiled(np.nan), "ids": IDS}, "input 'x': sample 3 holds NaN"),
        ({"x": spoiled(1e60), "ids": IDS}, "input 'x': sample 3 holds 1e\\+60"),
        ({"x": X, "ids": IDS + 0.5}, "input 'ids': sample 0 holds 0.5"),
        ({"x": X.astype(str), "ids": IDS}, "input 'x': it holds .*, not real numbers"),
        (
            {"x": X[:, 0], "ids": IDS},
            r"'x': its shape is \[5, 3\].*\[samples, 1, n\]\n.*batch axis",
        ),
        ({"x": X[None], "ids": IDS}, "input 'x': its shape"),
        ({"x": noise(5, 1, 9), "ids": IDS}, "input 'x': it makes 'n' 9, which is outside 1..4"),
        ({"x": X, "ids": IDS[..., :2]}, "input 'ids': it makes 'n' 2, which is already 3"),
        ({"x": X, "ids": IDS[:4]}, r"'x' has \[5\], 'ids' has \[4\]"),
        ({"x": X, "ids": IDS + 7}, "calibration sample 0: .*out of range"),
    ],
)
def test_bad_arrays_are_refused_by_name(arrays, message):
    with pytest.raises(NnkilnError, match=message):
        observe_ranges(PAIR, from_arrays(arrays, PAIR))


def test_utterances_are_sequences_of_grouped_frames(tmp_path):
    first, second = noise(3, 3), noise(2, 3)
    (tmp_path / "a.ark").write_bytes(write_archive({"first": first, "second": second}))
    data = read_data(tmp_path / "a.ark", FRAMES)
    assert [sample.starts_sequence for sample in data] == [True, False, True]
    assert_allclose([x for (x,), *_ in data], [first[:2], first[[2, 2]], second])


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "the calibration file is empty"),
        (b"0.5, 0.25\n", "neither an .npz file nor a Kaldi archive"),
        (b"key cat feats.ark |\n", "neither"),
        (b"key PKL" + pickle.dumps(X), "neither"),
        (b"a [\n1.0 2 3 ]\nb PKL" + pickle.dumps(X), "at byte 14 is not a key and a matrix"),
        (b"a [\n1.0 2 ]\n", "utterance 'a': its frames have 2 values, but input 'x'"),
        (b"a [\n1.0 2 3\n1 nan 3 ]\n", "utterance 'a': frame 1 holds NaN"),
        (b"a [ ]\n", "utterance 'a' is empty"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(NnkilnError, match=message):
        read_data(tmp_path / "data", FRAMES)


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], object))
    with pytest.raises(NnkilnError, match=r"not a whole \.npz file of numbers"):
        read_data(tmp_path / "a.npz", FRAMES)


@pytest.mark.parametrize("name", ["a.npz", "a.ark"])
def test_damage_gives_data_or_an_error(tmp_path, name):
    np.savez_compressed(tmp_path / "a.npz", x=noise(2, 2, 3))
    (tmp_path / "a.ark").write_bytes(write_archive({"key": noise(4, 3)}))
    path, random = tmp_path / name, np.random.default_rng(0)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(NnkilnError):
            read_data(path, FRAMES)
        path.write_bytes(whole[:at] + random.bytes(1) + whole[at + 1 :])
        with contextlib.suppress(NnkilnError):
            assert all(np.isfinite(sample.inputs).all() for sample in read_data(path, FRAMES))
