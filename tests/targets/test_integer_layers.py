"""Seeded random integer layers on the microcontrollers, bit for bit against the interpreter.

Their shapes are odd on purpose, so that every remainder of a tile and of a dot product occurs.
"""

import os

import numpy as np
import pytest
from backend import harness
from targets import emulated

from nnkiln.ir import ops, tensor
from nnkiln.ir.types import I8, I16, I32, U8
from nnkiln.ir.values import apply, constant, elementwise

SEEDS = range(*map(int, os.environ.get("NNKILN_TESTS_SEEDS", "0 1").split()))
LAYERS = 14


def filled(random, dtype, shape):
    """A third of the elements are at the ends of their type."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    data = np.where(random.random(shape) < 0.33, random.choice([low, high], shape), 0)
    return np.where(data, data, random.integers(low, high + 1, shape)).astype(dtype)


def centred(random, x):
    return x.astype(I32) - int(random.integers(0, 256) if x.dtype == U8 else random.choice([0, -7]))


def weights(random, shape):
    w = constant(filled(random, random.choice([I8, I8, U8]), shape))
    if w.dtype == U8:
        return centred(random, w)
    return tensor.maximum(w, int(random.choice([-128, -127, -127]))).astype(I32)


def convolution(random):
    rank = random.integers(1, 3)
    channels, filters = (int(random.choice([1, 2, 3, 5, 8, 17, 33])) for _ in range(2))
    groups, channels, filters = [(1, channels, filters), (filters, 1, 1), (2, channels, 3)][
        random.choice([0, 0, 1, 2])
    ]
    window = random.choice([1, 2, 3, 3, 4, 5, 9], rank).tolist()
    strides, dilations = (tuple(random.choice([1, 1, 2], rank).tolist()) for _ in range(2))
    space = [w * d + int(random.integers(14)) for w, d in zip(window, dilations, strict=True)]
    pad = (0, *random.integers(0, 3, rank).tolist(), 0)

    def sums(x):
        w = weights(random, (*window, channels, groups * filters))
        padded = tensor.pad(centred(random, x), pad, pad, 0)
        return apply(ops.Conv(strides, dilations, groups, I32), padded, w)

    return (1, *space, groups * channels), sums


def product(random):
    rows, depth, columns = (int(random.choice([1, 2, 7, 19, 64, 131])) for _ in range(3))
    return (rows, depth), lambda x: centred(random, x) @ weights(random, (depth, columns))


def product_of_data(random):
    rows, depth = (int(random.choice([5, 16, 19, 33])) for _ in range(2))
    return (rows, depth), lambda x: centred(random, x) @ centred(random, x).mT


def rescaled(random, sums):
    """As TFLite rounds, twice, or once; or not at all. Small factors make ties common."""
    count = random.choice([1, sums.shape[-1]])
    sums += constant(random.integers(-9999, 9999, sums.shape[-1]), I32)
    mantissas = random.integers(2**30, 2**31, count) >> (cut := random.choice([0, 27])) << cut
    m, n = constant(mantissas, I32), random.integers(0, 3, count) + random.choice([0, 1, 8, 11])
    match random.integers(3):
        case 0:
            return sums
        case 1:
            y = elementwise("shr_round", elementwise("mul_high", sums, m), constant(n, I32))
        case _:
            y = elementwise("mul_shr", sums, m, constant(n + 31, I32))
    dtype, zero = random.choice([I8, U8, I16]), int(random.choice([0, 3, -128]))
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return tensor.clip(y + zero, max(low, zero) if random.integers(2) else low, high).astype(dtype)


def layers(seed):
    random = np.random.default_rng(seed)
    kinds = random.choice([convolution, product, product_of_data], LAYERS, p=[0.65, 0.25, 0.1])
    drawn = [kind(random) for kind in kinds]
    inputs = [filled(random, random.choice([I8, I8, U8, I16]), shape) for shape, _ in drawn]

    def model(*xs):
        return [rescaled(random, sums(x)) for x, (_, sums) in zip(xs, drawn, strict=True)]

    return harness.model_of(model, *inputs), [inputs]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_on_the_core(target, seed):
    model, runs = layers(seed)
    found = emulated.executed(harness.compiled(model, target), runs)
    assert harness.differences(found, harness.interpreted(model, runs)) == {}


@pytest.mark.parametrize("seed", SEEDS)
def test_no_load_leaves_its_tensor(seed):
    model, runs = layers(seed + 10**6)
    found = harness.executed(harness.compiled(model, "cortex-m4"), runs, harness.SANITIZED)
    assert harness.differences(found, harness.interpreted(model, runs)) == {}


@pytest.mark.parametrize(
    ("depth", "weight", "is_overlaid"), [(516, -127, True), (517, -127, False), (64, -128, False)]
)
def test_two_columns_share_a_halfword_only_where_every_sum_has_room(depth, weight, is_overlaid):
    x, w = np.full((32, depth), -128, I8), constant(np.full((depth, 8), weight), I32)
    model = harness.model_of(lambda x: [x.astype(I32) @ w], x)
    program = harness.compiled(model, "cortex-m4", optimize="speed")
    dots = [nest.tiling.dot for kernel in program.schedules[0].kernels for nest in kernel.nests]
    assert any(dot and dot.needs_headroom for dot in dots) == is_overlaid
    assert (harness.executed(program, [[x]])[0]["0"] == depth * weight * -128).all()
