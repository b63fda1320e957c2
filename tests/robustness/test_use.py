"""Whatever names and indices a user gives, and however long a model runs."""

import subprocess
import tracemalloc

import h5py
import numpy as np
import pytest
from runtime import models

import nnkiln
from nnkiln.cli import tensor_files

NAMES = [
    *(
        '"quoted"',
        "it's",
        "*/ x /*",
        "// x",
        "two\nlines",
        "cr\r",
        "back\\",
        "??/",
        "%s%n",
        "$hole",
    ),
    *("../up", "/root", ".", "..", "<script>", "-flag", " ", "\0", "\u202e", "x" * 300, "x" * 301),
    *(
        "int",
        "class",
        "NULL",
        "m",
        "arena",
        "NET_OK",
        "__LINE__",
        "1st",
        "\u7f51",
        "\u7edc",
        "\xe9",
    ),
    *("a/b", "a_b", "a.b", "a_b_1", "a_b_2", "a\\b"),
]
INPUTS = {name: np.float32([at, 1]) for at, name in enumerate(NAMES)}
NEGATED = [(-x).tolist() for x in INPUTS.values()]


def test_names_reach_their_own_tensors():
    outputs = nnkiln.compile(models.negations(NAMES), target="generic").run(INPUTS)
    assert list(outputs) == [f"{name}/neg" for name in NAMES]
    assert [y.tolist() for y in outputs.values()] == NEGATED


@pytest.mark.parametrize("lang, compiler", [("c", "cc -std=c99"), ("c++", "c++ -std=c++17")])
def test_names_stay_text_in_code(lang, compiler, tmp_path):
    model = models.negations(NAMES)
    paths = nnkiln.generate(model, tmp_path, target="generic", lang=lang, self_test=True)
    assert sorted(paths) == sorted(tmp_path.iterdir())
    sources = [path for path in paths if path.suffix in (".c", ".cpp")]
    strict = ("-fsyntax-only", "-Wall", "-Wextra", "-Werror")
    subprocess.run([*compiler.split(), *strict, *sources], check=True)


def test_names_give_files_and_datasets_of_their_own(tmp_path):
    paths = tensor_files.write_outputs(INPUTS, tmp_path / "out", "hdf5")
    assert sorted(tmp_path.rglob("*")) == sorted([tmp_path / "out", *paths])
    for path, x in zip(paths, INPUTS.values(), strict=True):
        with h5py.File(path) as file:
            (dataset,) = file.values()
            assert dataset[()].tolist() == x.tolist()


INDEXING = """(float[4] x, int64[1] a, int64[1] b, int64[1,1] c, int64[1] d, int64[1,1] e)
    => (float[] ya, float[] yb, float[] yc, float[] yd, float[] ye) {
    ya = Gather(x, a)
    yb = GatherElements(x, b)
    yc = GatherND(x, c)
    yd = ScatterElements(x, d, one)
    ye = ScatterND(x, e, one)
}"""


@pytest.mark.parametrize("engine", [nnkiln.interpret, nnkiln.compile])
def test_an_index_out_of_range_is_an_error_and_the_runner_goes_on(engine):
    runner = engine(models.from_text(INDEXING, one=np.float32([1])))
    good = {info.name: np.full(info.shape, 3, info.dtype) for info in runner.inputs}
    for name in "abcde":
        for index in (4, -5, 2**31, 2**32, 2**63 - 1, -(2**63)):
            with pytest.raises(nnkiln.NnkilnError, match="out of range"):
                runner.run(good | {name: np.full_like(good[name], index)})
        assert runner.run(good | {name: good[name] - 7})["ya"].tolist() == [3]


@pytest.mark.parametrize("engine, frames", [(nnkiln.compile, 10**6), (nnkiln.interpret, 2000)])
def test_a_stream_of_frames_takes_no_more_memory(engine, frames):
    runner = engine(models.accumulator(), state={"h": "h_next"})
    frame = {"x": np.ones(3, np.float32)}
    runner.run(frame)
    tracemalloc.start()  # It sees NumPy's arrays too, and the generated C has no heap.
    try:
        for _ in range(frames):
            runner.run(frame)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 20_000
    assert runner.run(frame)["y"].tolist() == [2 * (frames + 2)] * 3
