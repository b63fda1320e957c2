"""A rescaling is the exact product, rounded once, in each of the ways to compute it."""

from fractions import Fraction

import numpy as np
import pytest
from backend import harness
from passes.cases import VNNI

from nnkiln.ir.rescale import Rescale
from nnkiln.ir.types import F32, I32
from nnkiln.ir.values import apply, constant
from nnkiln.passes.quantized.rescaling import rescale_in_floats
from nnkiln.passes.rewriting import rewrite
from nnkiln.passes.simplify.legalize import decompose

FACTORS = {
    "usual": [0.0012345, 0.0031, 0.00077],
    "far apart": [0.0012345, 1.1e-7, 0.21],
    "ties": [0.5, 0.25, 3 / 64],
    "ties in one channel": [0.0012345, 5 / 1024, 0.0031],
    "large": [1.0, 7.3, 1e9],
    "tiny, zero and negative": [1e-12, 0.0, -0.013],
}


@pytest.mark.parametrize("reach", [300, 2**21, 2**31 - 1])
@pytest.mark.parametrize("bounds", [(-3, -128, 127), (7, 7, 200), (100, -32768, 32767)])
@pytest.mark.parametrize("name", FACTORS)
def test_every_form_gives_the_exact_result(name, bounds, reach):
    factors, (zero, low, high) = np.array([FACTORS[name]], F32), bounds
    halves = np.arange(-130, 130, 3)[:, None] + 0.5
    near = np.rint(halves / np.where(factors, factors, 1))
    ends = np.repeat([[-reach], [reach], [0]], 3, 1)
    x = np.concatenate([near - 1, near, near + 1, ends]).clip(-reach, reach).astype(I32)
    exact = np.vectorize(lambda a, b: round(int(a) * Fraction(float(b))), [object])(x, factors)
    op = Rescale(zero, low, high, reach)
    graph = harness.model_of(lambda x: [apply(op, x, constant(factors))], x).graph
    for rules in ([], [decompose], [rescale_in_floats(VNNI), decompose]):
        (found,) = rewrite(graph, rules).run([x], {})
        np.testing.assert_array_equal(found, (exact + zero).clip(low, high).astype(I32))
