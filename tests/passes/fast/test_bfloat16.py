"""`--precision bfloat16` rounds the operands of large products, and nothing else."""

import ml_dtypes
import numpy as np
import pytest
from backend import harness
from passes.cases import conv, framed, weights

from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.types import F32, U16, U32
from nnkiln.ir.values import constant

CASES = {
    "dense": (lambda x, w: x @ w, (50, 129), (129, 70)),
    "one row": (lambda x, w: x @ w, (1, 300), (300, 200)),
    "convolution": (lambda x, w: conv(framed(x, 0.5), w, (2, 2)), (1, 20, 20, 33), (3, 3, 33, 40)),
    "zero padding": (lambda x, w: conv(framed(x), w, (2, 2)), (1, 20, 20, 34), (3, 3, 34, 24)),
}


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(F32)


def floats(shape):
    return np.random.default_rng(shape).normal(size=shape).astype(F32)


def test_rounding_is_that_of_ml_dtypes():
    x = np.random.default_rng(0).integers(0, 2**32, 100_000, U32)
    x[::2] = x[::2] & 0xFFFF8000  # ties, infinities and NaN too
    with np.errstate(invalid="ignore"):
        found = FUNCTIONS["widen_bf16"].evaluate(FUNCTIONS["round_bf16"].evaluate(x.view(F32)))
        np.testing.assert_array_equal(found, rounded(x.view(F32)))


def assert_rounds(function, exact, inputs, target="avx512-vnni"):
    """`exact` computes the same in float32, from operands that are rounded already."""
    program = harness.compiled(harness.model_of(function, *inputs), target, precision="bfloat16")
    assert any(step.operands[0].dtype == U16 and step.macs for step in program.steps)
    expected = harness.interpreted(harness.model_of(exact, *inputs), [list(map(rounded, inputs))])
    assert harness.differences(harness.interpreted(program.model, [inputs]), expected, 1e-5) == {}
    assert harness.differences(harness.executed(program, [inputs]), expected, 1e-5) == {}


@pytest.mark.parametrize("name", CASES)
def test_products_with_weights(name):
    product, shape, filters = CASES[name]
    x, w = floats(shape), floats(filters)
    if name != "one row":  # whose results would all be NaN
        x.flat[7] = np.nan
    assert_rounds(
        lambda x: [product(x, constant(w))],
        lambda x: [product(x, constant(rounded(w)))],
        [x],
    )


def test_a_product_of_two_activations():
    def product(a, b):
        return [a @ b.mT]

    assert_rounds(product, product, [floats((2, 200, 129)), floats((2, 150, 129))], "zen4")


@pytest.mark.parametrize(("target", "depth"), [("avx2", 128), ("zen4", 16)])
def test_not_without_the_instruction_nor_for_short_sums(target, depth):
    model = harness.model_of(lambda x: [x @ weights(depth, 64)], (F32, (100, depth)))
    assert "bf16" not in harness.compiled(model, target, precision="bfloat16").code


def test_x86_64_gains_a_variant():
    runs = [[floats((100, 128))]]
    model = harness.model_of(lambda x: [x @ weights(128, 64)], *runs[0])
    program = harness.with_variants(model, precision="bfloat16")
    assert [x.name for x in program.variants] == ["avx512-vnni-bf16", "avx512", "avx2", "sse2"]
    found = harness.executed(program, runs)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-2) == {}
