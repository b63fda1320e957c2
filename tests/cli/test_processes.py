"""Runners in other processes."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from runtime import models

import nnkiln

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_runner_goes_to_another_process_with_its_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.accumulator(), "model.onnx")
    runner = nnkiln.compile("model.onnx", state={"h": "h_next"}, target="generic")
    ones = {"x": np.ones(3, np.float32)}
    runner.run(ones)
    monkeypatch.chdir(tmp_path.parent)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [each["y"][0] for each in pool.map(runner.run, [ones, ones])] == [4, 4]
        with pytest.raises(nnkiln.NnkilnError, match="input 'x' is missing"):
            pool.submit(runner.run, {}).result()


def test_the_dask_example(tmp_path):
    pytest.importorskip("distributed")
    model, images = (
        EXAMPLES / "digits/digits.onnx",
        np.random.default_rng(0).random((600, 8, 8), "f4"),
    )
    np.save(tmp_path / "images.npy", images)
    command = [sys.executable, EXAMPLES / "dask/score.py", model, "images.npy", "labels.npy"]
    subprocess.run(command, cwd=tmp_path, check=True)
    runner = nnkiln.compile(model)
    labels = [runner.run({"pixels": x[np.newaxis]})["probabilities"].argmax() for x in images]
    assert len(set(labels)) > 1
    assert_array_equal(np.load(tmp_path / "labels.npy"), labels)
