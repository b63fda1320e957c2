"""Runs the graphs of `cases.py` in the interpreter, before and after a rewrite."""

import inspect

import numpy as np
from backend import harness

from nnkiln.ir.types import limits
from nnkiln.ir.values import Value


def sample(dtype, shape, random):
    if dtype.kind == "f":
        return random.normal(size=shape).astype(dtype)
    low, high = limits(dtype)
    x = random.integers(low, high, shape, dtype, endpoint=True)
    x.flat[:2] = low, high
    return x


def model_and_runs(graph):
    def outputs(*inputs):
        found = graph(*inputs)
        return [found] if isinstance(found, Value) else found

    random = np.random.default_rng(0)
    defaults = (parameter.default for parameter in inspect.signature(graph).parameters.values())
    inputs = [sample(*default, random) for default in defaults if isinstance(default, tuple)]
    return harness.model_of(outputs, *inputs), [inputs]


def assert_same_meaning(before, after, runs):
    found, expected = (harness.interpreted(model, runs) for model in (after, before))
    assert harness.differences(found, expected, tolerance=1e-5) == {}
