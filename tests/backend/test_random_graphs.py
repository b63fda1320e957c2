"""A few seeds on every target. `tools/random_graphs.py` runs as many as one likes."""

import pytest
from backend import generator, harness

EACH = 8


def sketches(seeds):
    return [generator.sketch(seed) for seed in seeds]


def test_the_interpreter_agrees_with_onnxruntime():
    assert generator.faults_by_onnxruntime(sketches(range(60))) == {}


@pytest.mark.parametrize("target", harness.TARGETS)
def test_sanitized_c_agrees_with_the_interpreter(target):
    first = 20 * harness.TARGETS.index(target)
    chosen = sketches(range(first, first + EACH))
    assert generator.faults_in_c(chosen, target, harness.SANITIZED) == {}


def test_work_that_is_split_among_threads():
    chosen = sketches([80, 85, 87, 89, 94])
    assert generator.faults_in_c(chosen, "avx2", harness.PLAIN, threads=3) == {}


def test_chains_that_run_a_few_rows_at_a_time():
    chosen = sketches([10, 15, 30, 35, 50, 55])
    assert generator.faults_in_c(chosen, "generic", harness.SANITIZED, optimize="memory") == {}
