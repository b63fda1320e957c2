"""Each composite's decomposition against its own NumPy meaning."""

from functools import partial

import numpy as np
import pytest
from ir.graphs import argument, evaluated, traced
from numpy.testing import assert_allclose, assert_array_equal

from nnkiln.ir.composites import ConvTranspose, Softmax
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import F32, I8, I32
from nnkiln.ir.values import apply


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 1, 1), (2, 0, 3)])
def test_softmax(axis, shape):
    x = (np.random.default_rng(0).standard_normal(shape) + 500).astype(F32)
    x[:1, :1, :1], x[1:, 1:2, 1:2] = -np.inf, np.nan
    whole = evaluated(partial(apply, Softmax(axis)), x)
    assert_allclose(evaluated(Softmax(axis).decompose, x), whole, rtol=1e-5, strict=True)


@pytest.mark.parametrize("seed", range(60))
def test_conv_transpose(seed):
    rng = np.random.default_rng(seed)
    rank, groups, depth, filters = rng.integers(1, 4, 4).tolist()
    space, window, strides, dilations = map(tuple, rng.integers(1, 4, (4, rank)).tolist())
    dtype, sums = (I8, I32) if seed % 2 else (F32, None)
    x = rng.integers(-100, 100, (2, *space, groups * depth)).astype(dtype)
    w = rng.integers(-100, 100, (*window, depth, groups * filters)).astype(dtype)
    op = ConvTranspose(strides, dilations, groups, sums)

    n = Symbol("n", 1, 3)
    shape = (2, n.size, *x.shape[2:]) if seed % 3 else x.shape
    arguments = argument(*shape, dtype=dtype), argument(*w.shape, dtype=dtype)
    graph = traced(lambda *both: [apply(op, *both), op.decompose(*both)], *arguments)
    assert graph.outputs[0].type == graph.outputs[1].type
    assert_array_equal(*graph.run([x, w], {n: space[0]}), strict=True)


def test_conv_transpose_adds_a_scaled_window_for_each_element():
    x, w = np.float32([1, 10]).reshape(1, 2, 1), np.float32([1, 2, 3]).reshape(3, 1, 1)
    got = evaluated(partial(apply, ConvTranspose((2,), (1,))), x, w)
    assert got.ravel().tolist() == [1, 2, 13, 20, 30]
