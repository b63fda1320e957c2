"""Which values get a kernel of their own, and which are computed where they are read."""

from functools import reduce

import pytest
from ir.graphs import argument, traced
from passes.cases import conv, weights

from nnkiln.backend.plan.fusion import fuse
from nnkiln.ir import tensor
from nnkiln.ir.control import loop
from nnkiln.ir.types import F32, I8, I32, I64
from nnkiln.ir.values import elementwise, matmul


def kernels(function, *arguments):
    """The last op of each kernel, in order."""
    graph = traced(function, *(arguments or [argument(16, 16)]))
    stored = fuse(graph).stored
    nodes = (node for node in graph.nodes if node.args and node.results[0] in stored)
    return [getattr(node.op, "function", node.op.name) for node in nodes]


def exp(x):
    return elementwise("exp", x)


def product(x):
    return x @ weights(16, 16)


def sums(x, axis=0):
    return tensor.reduce("add", x, [axis], keep=True)


def twice(y, first, second):
    return [first(y), second(y)]


def repeated(x):
    return loop(2, [-x], lambda trip, carried: ([carried[0] + x], []))[0]


CASES = {
    "elementwise chain": (lambda x: exp(-x) * x, ["mul"]),
    "diamond": (lambda x: elementwise("add", *twice(-x, exp, exp)), ["add"]),
    "two kernels share a value": (lambda x: twice(-x, exp, sums), ["neg", "exp", "add"]),
    "a broadcast would recompute": (lambda x: exp(tensor.narrow(x, 0, 0, 1)) * x, ["exp", "mul"]),
    "views are free": (lambda x: twice(tensor.flip(x.mT, 0), exp, sums), ["exp", "add"]),
    "prologue of a reduction": (lambda x: sums(exp(x)), ["add"]),
    "a product would recompute": (lambda x: product(exp(x)), ["exp", "mat_mul"]),
    "epilogue": (lambda x: tensor.maximum(product(x) + x, 0), ["max"]),
    "epilogue through a transpose": (lambda x: exp(product(x).mT), ["exp"]),
    "one anchor to a kernel": (lambda x: product(x) * product(x), ["mat_mul", "mul"]),
    "epilogue before a reduction": (lambda x: sums(exp(product(x))), ["exp", "add"]),
    "transpose before a reduction": (lambda x: sums(product(x).mT), ["transpose", "add"]),
    "an anchor is not sliced": (lambda x: -tensor.narrow(product(x), 0, 0, 8), ["mat_mul", "neg"]),
    "reused transposed weights": (lambda x: x @ x.mT, ["transpose", "mat_mul"]),
    "weights that a product has transposed": (
        lambda x: x @ tensor.narrow(product(x).mT, 1, 0, 8),
        ["transpose", "mat_mul"],
    ),
    "transposed weights read once": (lambda x: tensor.narrow(x, 0, 0, 1) @ x.mT, ["mat_mul"]),
    "transposed rows": (lambda x: product(tensor.flip(x, 0)), ["mat_mul"]),
    "a loop reads a slice": (lambda x: repeated(tensor.flip(x, 0)), ["neg", "loop"]),
    "a loop reads a transpose": (lambda x: repeated(x.mT), ["transpose", "neg", "loop"]),
    "a formula": (lambda x: tensor.concat([x, tensor.full((1, 16), 0, F32)], 0), ["concat"]),
}


@pytest.mark.parametrize("name", CASES)
def test_kernels(name):
    function, wanted = CASES[name]
    assert kernels(function) == wanted


def test_a_source_with_a_formula_is_repeated_by_each_reader():
    def ramps(x):
        ramp = tensor.iota(16)
        return [x + ramp, x * ramp]

    graph = traced(ramps, argument(16, dtype=I64))
    assert fuse(graph).stored == {*graph.inputs, *graph.outputs}


def test_reused_weights_are_copied_even_if_their_last_axis_stays():
    found = kernels(lambda x: x @ x.transpose((1, 0, 2)), argument(16, 16, 16))
    assert found == ["transpose", "mat_mul"]


def test_a_widening_cast_is_repeated_by_each_reader():
    found = kernels(lambda x: twice(x.astype(F32), exp, sums), argument(16, 16, dtype=I8))
    assert found == ["exp", "add"]


def test_the_rows_of_a_product_are_widened_beforehand():
    found = kernels(lambda x: product(x.astype(F32)), argument(16, 16, dtype=I8))
    assert found == ["cast", "mat_mul"]


def test_of_two_products_that_meet_one_is_stored_as_bytes():
    def layer(x):
        return (matmul(x, weights(16, 16, dtype=I8), I32) >> 8).astype(I8)

    found = kernels(lambda x: layer(x) + layer(x), argument(16, 16, dtype=I8))
    assert found == ["cast", "add"]


@pytest.mark.parametrize(("channels", "wanted"), [(3, ["conv"]), (8, ["transpose", "conv"])])
def test_a_convolution_reads_only_a_few_planes_where_they_are(channels, wanted):
    def layer(x):
        return conv(x.transpose((0, 2, 3, 1)), weights(3, 3, channels, 8))

    assert kernels(layer, argument(1, channels, 9, 9)) == wanted


def test_a_long_chain_is_cut():
    assert len(kernels(lambda x: reduce(lambda y, _: -y, range(120), x))) == 3


def test_a_chain_of_regrouping_reshapes_is_cut():
    def shuffled(x, _):
        return x.reshape((8, 32)).mT.reshape((16, 16))

    assert len(kernels(lambda x: -reduce(shuffled, range(4), x))) > 1


def test_the_centering_of_a_norm_is_computed_again_by_each_reader():
    def normalized(x):
        centered = x - sums(x, 1)
        return [centered * sums(centered * centered, 1)]

    assert kernels(normalized) == ["add", "add", "mul"]
