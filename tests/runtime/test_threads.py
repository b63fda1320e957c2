"""Compiled runners with more than one thread."""

import gc
import multiprocessing
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from runtime import handmade, models

import nnkiln
from nnkiln.driver import pipeline

TASKS = Path("/proc/self/task")


@pytest.fixture
def squaring(monkeypatch):
    monkeypatch.setattr(pipeline, "compile_program", lambda *_: handmade.threaded_program())
    return lambda: nnkiln.compile(models.from_text("() => () {}"), threads=3)


def check_squares(runner):
    assert runner.run({"x": [1, 2, 3]})["y"].tolist() == [1, 4, 9]


def eventually(holds):
    return any(holds() or time.sleep(0.01) for _ in range(3000))


@pytest.mark.skipif(not TASKS.exists(), reason="needs Linux's /proc")
def test_workers_sleep_when_idle_and_end_with_their_runner(squaring):
    squaring()  # Whatever threads a first build starts are not the runner's.
    before = set(TASKS.iterdir())
    runner = squaring()
    workers = set(TASKS.iterdir()) - before
    assert len(workers) == 2
    check_squares(runner)
    assert eventually(lambda: all(") S " in (task / "stat").read_text() for task in workers))
    del runner
    gc.collect()
    assert eventually(lambda: not any(task.exists() for task in workers))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_runner_survives_a_fork(squaring):
    runner = squaring()
    check_squares(runner)
    child = multiprocessing.get_context("fork").Process(target=check_squares, args=[runner])
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    check_squares(runner)


def test_results_do_not_depend_on_the_number_of_threads():
    x, w = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
    model = models.from_text("(float[256,256] x) => (float[256,256] y) { y = MatMul(x, w) }", w=w)
    one, three = (nnkiln.compile(model, threads=n).run({"x": x})["y"] for n in (1, 3))
    assert_array_equal(one, three)
    assert np.allclose(one, x @ w, atol=1e-3)
