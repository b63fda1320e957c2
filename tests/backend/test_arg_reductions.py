"""Arg-max and arg-min give NumPy's position: the first of equals, or of the first NaN."""

import itertools

import numpy as np
import pytest
from backend import harness

from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I8, I64

SHAPES = [((3, 1003), 1), ((2, 21, 37), 1), ((40, 5), 1), ((70, 3), 0)]


def positions(*inputs):
    axes = itertools.cycle(axis for _, axis in SHAPES)
    return [
        tensor.argreduce(function, x, axis)
        for x, axis in zip(inputs, axes, strict=False)
        for function in ("min", "max")
    ]


@pytest.mark.parametrize("target", ["generic", "avx2", "avx512", harness.SSE2])
def test_ties_and_extremes(target):
    random = np.random.default_rng(0)
    pools = [
        (range(-99, 99), range(-128, 128)),
        ([0.0, -0.0, 1, 1, 1, 1, np.inf, -np.inf, np.nan], [0, 1]),
        ([-np.inf], [-128]),
        ([np.inf], [127]),
    ]
    runs = [
        [
            random.choice(pool, shape).astype(dtype)
            for pool, dtype in zip(pair, (F32, I8), strict=True)
            for shape, _ in SHAPES
        ]
        for pair in pools
    ]
    found = harness.executed(harness.compiled(harness.model_of(positions, *runs[0]), target), runs)
    for inputs, outputs in zip(runs, found, strict=True):
        expected = [
            function(x, axis).astype(I64)
            for x, (_, axis) in zip(inputs, SHAPES * 2, strict=True)
            for function in (np.argmin, np.argmax)
        ]
        assert [y.tolist() for y in outputs.values()] == [y.tolist() for y in expected]


def test_a_length_that_varies():
    model = harness.model_of(
        lambda x: [tensor.argreduce("max", x, 0)], (F32, ("n",)), dims={"n": (1, 300)}
    )
    runs = [[np.arange(n, dtype=F32) - 500] for n in (1, 7, 8, 33, 300)]
    found = harness.executed(harness.compiled(model, "avx2"), runs, harness.SANITIZED)
    assert [int(outputs["0"]) for outputs in found] == [0, 6, 7, 32, 299]
