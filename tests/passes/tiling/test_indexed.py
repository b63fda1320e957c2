"""Sampling and running sums give the same results in bands."""

import numpy as np
import pytest
from backend import harness
from passes import cases

from nnkiln.ir import tensor
from nnkiln.ir.control import Loop
from nnkiln.ir.types import F32

TINY_CACHE = cases.AVX2.with_machine(cache_bytes=4096)


def running_sum(x):
    return tensor.cumulate("add", x, -1)


@pytest.mark.parametrize(
    ("function", "shape", "is_banded"),
    [
        (cases.sampled, (101, 4, 9), True),
        (cases.sampled, (11, 4, 9), False),
        (running_sum, (2, 19, 27), True),
        (running_sum, (7, 300), False),
    ],
)
def test_bands(function, shape, is_banded):
    runs = [[np.random.default_rng(0).normal(size=shape).astype(F32)]]
    model = harness.model_of(lambda x: [function(x)], *runs[0])
    program = harness.compiled(model, TINY_CACHE)
    assert any(isinstance(node.op, Loop) for node in program.model.graph.nodes) == is_banded
    found = harness.executed(program, runs, harness.SANITIZED)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-5) == {}
