"""A slice of a result can be computed from the slices of the operands that the analysis names."""

import numpy as np
import pytest
from ir.graphs import argument, counting, evaluated
from passes.cases import largest, weights

from nnkiln.analysis.axis_dependence import is_row_wise, reaches_of, span_read
from nnkiln.ir import ops, tensor
from nnkiln.ir.values import apply

SHAPE = (2, 11, 9, 4)
OPS = {
    "elementwise": (lambda x: x * weights(1, 11, 1, 4), [0, 1, 2, 3]),
    "product": (lambda x: x @ weights(4, 5), [0, 1, 2, 3]),
    "convolution": (lambda x: apply(ops.Conv((2, 1), (1, 2)), x, weights(3, 2, 4, 5)), [0, 1, 2]),
    "pool": (largest, [0, 1, 2, 3]),
    "reduction": (lambda x: tensor.reduce("add", x, [1], keep=True), [0, 2, 3]),
    "cumulative sum": (lambda x: tensor.cumulate("add", x, 1), [0, 2, 3]),
}


def last_two(y, axis):
    return tensor.narrow(y, axis, y.shape[axis] - 2, 2)


def last_two_from_slices(y, axis):
    args = (
        tensor.narrow(x, reach.axis, *span_read(reach, y.shape[axis] - 2, 2)) if reach else x
        for x, reach in zip(y.args, reaches_of(y, axis), strict=True)
    )
    return y.with_args(*args)


@pytest.mark.parametrize("name", OPS)
def test_the_axes_that_can_be_sliced(name):
    function, axes = OPS[name]
    assert [axis for axis in range(4) if reaches_of(function(argument(*SHAPE)), axis)] == axes


@pytest.mark.parametrize(("name", "axis"), [(name, axis) for name in OPS for axis in OPS[name][1]])
def test_a_slice_needs_only_what_it_reaches(name, axis):
    function, data = OPS[name][0], np.sin(counting(*SHAPE))
    found = evaluated(lambda x: last_two_from_slices(function(x), axis), data)
    wanted = evaluated(lambda x: last_two(function(x), axis), data)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_row_wise_ops():
    x = argument(4, 4)
    assert is_row_wise(-x, x)
    assert is_row_wise(tensor.reduce("add", x, [1], keep=True), x)
    assert not is_row_wise(tensor.reduce("add", x, [0], keep=True), x)
    assert not is_row_wise(x.mT, x)
