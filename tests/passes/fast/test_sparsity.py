"""Sums that leave out some of their terms."""

import numpy as np
import pytest
from backend import harness

from nnkiln.ir import tensor
from nnkiln.ir.types import F32
from nnkiln.ir.values import constant


@pytest.mark.parametrize("choices", [{"threads": 2}, {"weights": "float16"}])
def test_the_weights_of_zeros_are_skipped(choices):
    rng = np.random.default_rng(0)
    first, second = (rng.integers(-8, 9, shape) / 8 for shape in ((400, 257), (257, 131)))

    def layers(x):
        hidden = tensor.maximum(x, 0) @ constant(first, F32)
        return [tensor.clip(hidden, 0, 6) @ constant(second, F32)]

    x = rng.normal(size=(1, 400)).astype(F32)
    runs = [[x], [abs(x)], [-abs(x)], [np.where(x > 2, np.nan, x).astype(F32)]]
    model = harness.model_of(layers, x)
    program = harness.compiled(model, "avx512", **choices)
    assert [step.operation for step in program.steps].count("sparse_mat_mul") == 2
    assert program.code.count("uint8_t steps0") >= 2
    found = harness.executed(program, runs, harness.SANITIZED)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-5) == {}


def test_a_zero_does_not_hide_a_weight_that_is_not_finite():
    rng = np.random.default_rng(2)
    w, x = rng.normal(size=(100, 130)).astype(F32), rng.normal(size=(1, 100)).astype(F32)
    w[3, 7], w[40, 9] = np.nan, np.inf
    model = harness.model_of(lambda x: [tensor.maximum(x, 0) @ constant(w)], x)
    program = harness.compiled(model, "avx512")
    assert "sparse_mat_mul" in [step.operation for step in program.steps]
    zeros, positive = (
        outputs["0"][0] for outputs in harness.executed(program, [[-abs(x)], [abs(x)]])
    )
    assert np.flatnonzero(zeros).tolist() == np.flatnonzero(np.isnan(zeros)).tolist() == [7, 9]
    assert np.isnan(positive[7])
    assert positive[9] == np.inf


def test_a_masked_sum_of_any_length():
    rng = np.random.default_rng(1)

    def masked(x, keys):
        return [tensor.reduce("add", tensor.where(keys > 0, x, 0), [0, 1])]

    runs = [
        [rng.normal(size=(2, n, width)).astype(F32) for width in (37, 1)] for n in (1, 256, 300)
    ]
    shapes = ((F32, (2, "n", width)) for width in (37, 1))
    model = harness.model_of(masked, *shapes, dims={"n": (1, 300)})
    found = harness.executed(harness.compiled(model, "avx2"), runs, harness.SANITIZED)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-5) == {}
