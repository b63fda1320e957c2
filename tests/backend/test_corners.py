"""Graphs that are too rare, or too large, for the generator to be relied on for them."""

import itertools

import numpy as np
import pytest
from backend import harness

from nnkiln.ir import ops, tensor
from nnkiln.ir.composites import Softmax
from nnkiln.ir.control import branch, loop
from nnkiln.ir.scalars import FUNCTIONS, REDUCTIONS
from nnkiln.ir.types import BOOL, F16, F32, F64, I8, I32, I64, U16, limits
from nnkiln.ir.values import apply, constant, elementwise, matmul


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(F32)


def assert_agrees(model, runs, target="avx2", compiler=harness.PLAIN):
    found = harness.executed(harness.compiled(model, target), runs, compiler)
    assert harness.differences(found, harness.interpreted(model, runs)) == {}


@pytest.mark.parametrize("target", ["generic", "avx2", "avx512"])
def test_one_extreme_element_decides_a_reduction_wherever_it_is(target):
    def reductions(*inputs):
        return {
            f"{at} {name} {axis}": tensor.reduce(name, x, [axis])
            for (at, x), name, axis in itertools.product(enumerate(inputs), REDUCTIONS[:4], (0, 1))
            if x.dtype in FUNCTIONS[name].dtypes
        }

    def diagonal(dtype, usual, extreme):
        x = np.where(np.eye(21, dtype=bool), dtype.type(extreme), dtype.type(usual))
        x[0, 0] = usual
        return x

    dtypes = (BOOL, I8, U16, I32, I64, F16, F32, F64)
    runs = [[diagonal(dtype, 1 - end, limits(dtype)[end]) for dtype in dtypes] for end in (0, 1)]
    runs.append([diagonal(dtype, 1, np.nan if dtype.kind == "f" else 3) for dtype in dtypes])
    assert_agrees(harness.model_of(reductions, *runs[0]), runs, target)


@pytest.mark.parametrize("target", ["generic", "avx2", "avx512"])
def test_softmax_of_extremes(target):
    x = floats(21, 21) * 1000
    x[1, 1:], x[2], x[3, 20], x[4, 4], x[5] = -np.inf, -np.inf, np.nan, np.inf, -3e38
    model = harness.model_of(lambda x, y: [apply(Softmax(1), x), apply(Softmax(0), y)], x, x)
    assert_agrees(model, [[x, x.T.copy()]], target)


def test_banded_attention_at_every_kind_of_length():
    def attention(x):
        return [apply(Softmax(2), x @ x.mT) @ x]

    model = harness.model_of(attention, (F32, (2, "n", 4)), dims={"n": (0, 300)})
    assert_agrees(model, [[floats(2, n, 4)] for n in (0, 1, 95, 96, 97, 108, 109, 216, 299, 300)])


def test_a_product_that_reads_its_rows_from_inside_a_padding():
    """No part of their addresses is known before the sum, so no pointer may be left unused."""

    def product(x):
        padded = tensor.pad(x, (0, 0, 1, 0), (0, 1, 1, 0), -7)
        conv = ops.Conv((2, 1), (1, 1), 1, I32)
        return [
            matmul(x.reshape((9, -1)), constant(floats(196, 35) * 30, I8), I32),
            apply(conv, padded, constant(floats(1, 3, 7, 35) * 30, I8)),
        ]

    x = (floats(2, 9, 14, 7) * 30).astype(I8)
    assert_agrees(harness.model_of(product, x), [[x]])


def test_carried_values_that_read_each_other():
    """Each update may be made in place only if nothing needs the old value any more."""
    updates = [
        lambda a, b: [b, a],
        lambda a, b: [a + b, a - b],
        lambda a, b: [a.mT + 1, a],
        lambda a, b: [
            tensor.flip(a, 1),
            tensor.concat([tensor.narrow(b, 0, 1, 8), tensor.narrow(a, 0, 0, 1)], 0),
        ],
        lambda a, b: [elementwise("tanh", a @ b)] * 2,
        lambda a, b: [a - tensor.narrow(a, 0, 0, 1), b - tensor.mean(b, [1], keep=True)],
        lambda a, b: branch(tensor.reduce("add", a) < 0, lambda: [b + 1, a], lambda: [a - 1, b.mT]),
        lambda a, b: [
            tensor.cumulate("max", b, 1),
            tensor.take(a, constant([8, 0, 1] * 3, I64), 0),
        ],
    ]

    def loops(a, b):
        found = (loop(3, [a, b], lambda _, old, f=f: (f(*old), []))[0] for f in updates)
        return list(itertools.chain(*found))

    inputs = list(floats(2, 9, 9))
    assert_agrees(harness.model_of(loops, *inputs), [inputs])


@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_a_bad_index_stops_the_run_before_it_is_used(index):
    def lookups(x, at):
        first = tensor.take(x, tensor.checked_indices(at, 5), 0)
        return [tensor.take(x, tensor.checked_indices(first, 5), 0)]

    inputs = [np.full(5, index), np.array([0, 1])]
    program = harness.compiled(harness.model_of(lookups, *inputs), "generic")
    with pytest.raises(AssertionError, match=r"ended with 1\n.*index"):
        harness.executed(program, [inputs])


CHAINS = {
    "elementwise": (300, lambda x: tensor.maximum(x, -0.5) * 1.001),
    "views": (30, lambda x: tensor.flip(x, 0).reshape((3, 12)).mT.reshape((6, 6))),
    "diamonds": (30, lambda x: x * 0.5 + x.mT * 0.25),
    "casts": (100, lambda x: (x.astype(F64) + 1).astype(F32)),
    "gathers": (100, lambda x: tensor.take(x, constant([3, 0, 1, 5, 2, 4], I64), 0)),
    "shifts": (40, lambda x: tensor.narrow(tensor.pad(x, (1, 0), (0, 0)), 0, 0, 6) + x),
}


@pytest.mark.parametrize("name", CHAINS)
def test_long_chains(name):
    """None may exhaust Python's stack, or grow exponentially."""
    length, link = CHAINS[name]

    def chain(x):
        for _ in range(length):
            x = link(x)
        return [x]

    assert_agrees(harness.model_of(chain, floats(6, 6)), [[floats(6, 6)]], "generic")


@pytest.mark.parametrize("target", ["generic", "avx2", "avx512"])
def test_sorts_and_top_k_are_stable_and_put_nan_last(target):
    def sorts(*inputs):
        return {
            f"{at} {descending} {count}": tensor.narrow(order, 1, 0, min(count, x.shape[1]))
            for (at, x), descending in itertools.product(enumerate(inputs), (False, True))
            for count in (1, 7, 999)
            for order in [tensor.argsort(x, 1, descending)]
        }

    random, special = np.random.default_rng(0), [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-42]
    values = np.concatenate([special, random.integers(-9, 9, 9) / 3])
    inputs = [
        random.choice(values, (3, n)).astype(t) for t, n in ((F32, 201), (F32, 11), (F64, 50))
    ]
    inputs.append(random.choice([*limits(I64), -1, 0, 1, 2**32, 2**31], (2, 40)).astype(I64))
    assert_agrees(harness.model_of(sorts, *inputs), [inputs], target, harness.SANITIZED)


@pytest.mark.parametrize("target", ["avx2", "avx512", harness.SSE2])
def test_transposes_and_strides_at_every_kind_of_edge(target):
    shapes = [(rows, columns) for rows in (2, 3, 4, 7, 33) for columns in (2, 3, 5, 16, 37)]

    def moved(*inputs):
        transposed = [x.mT for x in inputs]
        products = [(x @ constant(floats(x.shape[1], 21))).mT for x in inputs[::4]]
        spaced = [tensor.slice_axis(inputs[-1], 1, 1, None, step) for step in (2, 3, 4, 5)]
        return [*transposed, *products, *spaced]

    inputs = [floats(*shape) for shape in shapes]
    assert_agrees(harness.model_of(moved, *inputs), [inputs], target, harness.SANITIZED)
