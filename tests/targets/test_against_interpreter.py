"""The back end's own checks, with its programs cross-built and run in emulators."""

import itertools

import numpy as np
import pytest
from backend import generator, harness, test_integers, test_scalars
from targets import emulated

from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.types import BOOL, F16, F32, I8, I16, I32, U8, U16, short_name

WITH_VECTORS = ["neon", "wasm", "x86-64", "cortex-m55"]
TINY = np.finfo(F32).tiny


def is_denormal(x):
    return (x != 0) & (np.abs(x) < TINY)


@pytest.fixture(autouse=True)
def in_emulators(monkeypatch):
    monkeypatch.setattr(harness, "executed", emulated.executed)


@pytest.mark.parametrize("target", WITH_VECTORS)
def test_primitives_at_the_edges(target):
    operands = {short_name(dtype): test_scalars.operands(dtype) for dtype in (F32, I32)}
    lane_types = (F32, F16, I32, I16, U16, I8, U8, BOOL)
    limits = [np.resize(x, len(x) + 32 | 1) for x in map(test_scalars.around_limits, lane_types)]
    if flushes := target == "cortex-m55":  # Helium takes denormal numbers as zero.
        for x in (*operands["f32"][:3], limits[0]):
            x[is_denormal(x)] = 0

    def everything(*inputs):
        results = test_scalars.every_function(*inputs[:8])
        for x, dtype in itertools.product(inputs[8:], lane_types):
            if {x.dtype, dtype} & {F32, I32}:
                results[f"cast {short_name(x.dtype)} {short_name(dtype)}"] = x.astype(dtype)
        return results

    def excused(name):
        """Where the table of functions allows more than one answer."""
        a, b, c, _ = operands["f32"]
        with np.errstate(all="ignore"):
            cancels = ~(np.abs(a * b + c) > np.abs(a * b) / 4)
            if flushes and name == "mul f32":
                return is_denormal(a * b)
        return {"fma f32": cancels, "greatest f32": np.isnan(a) | np.isnan(b)}.get(name, False)

    def is_exact(name):
        function = name.split()[0]
        return function in test_scalars.EXACT or function not in FUNCTIONS

    inputs = [*itertools.chain(*operands.values()), *limits]
    model = harness.model_of(everything, *inputs)
    assert test_scalars.faults(model, inputs, target, excused, is_exact) == []


@pytest.mark.parametrize(("first", "target"), list(enumerate(["neon", "neon-dot", "wasm"])))
def test_integer_products_are_exact(first, target):
    assert test_integers.faults(range(100 + 8 * first, 108 + 8 * first), target) == {}


@pytest.mark.parametrize(("first", "target"), list(enumerate(["neon-dot", "wasm"])))
def test_random_graphs(first, target):
    sketches = [generator.sketch(seed) for seed in range(200 + 4 * first, 204 + 4 * first)]
    assert generator.faults_in_c(sketches, target, None) == {}
