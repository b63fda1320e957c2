"""Constant and unread channels go, and no bit of a result changes."""

import numpy as np
import pytest
from backend import harness
from passes.cases import AVX2, conv, framed, largest

from nnkiln.driver import pipeline
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, I8, I32
from nnkiln.ir.values import apply, constant, matmul

WIDTH = 32


def pruned(random, *shape):
    """Weights with about half of their filters, and a few of their channels, at zero."""
    w = random.integers(-128, 128, shape) * (random.random(shape[-1]) < 0.5)
    return constant(w * (random.random((shape[-2], 1)) < 0.9), I8)


def activated(random, sums):
    bias = constant(random.integers(-9000, 3000, sums.shape[-1]), I32)
    return tensor.clip((sums + bias) >> 7, 0, 127).astype(I8)


def network(random, x):
    def dense(x, window=1):
        return conv(x, pruned(random, window, window, x.shape[-1], WIDTH), dtype=I32)

    def depthwise(x):
        op = ops.Conv((1, 1), (1, 1), WIDTH, I32)
        return apply(op, framed(x, random.choice((0, 5))), pruned(random, 3, 3, 1, WIDTH))

    layers = (
        dense,
        lambda x: dense(framed(x), 3),
        lambda x: dense(activated(random, depthwise(x))),
        lambda x: dense(largest(framed(x))),
        lambda x: dense(x) + dense(x),
        lambda x: dense(x) + x.astype(I32),
    )
    x = activated(random, dense(x))
    for at in random.integers(len(layers), size=3):
        x = activated(random, layers[at](x))
    totals = (tensor.reduce("add", x.astype(I32), [1, 2]) >> 5).astype(I8)
    return [matmul(totals, pruned(random, WIDTH, 10), I32)]


def macs(model):
    return sum(node.macs for node in model.graph.nodes)


@pytest.mark.parametrize("seed", range(12))
def test_pruned_networks(seed):
    random = np.random.default_rng(seed)
    runs = [[random.integers(-128, 128, (2, 5, 6, 4)).astype(I8)] for _ in range(2)]
    model = harness.model_of(lambda x: network(random, x), *runs[0])
    stages = {}
    pipeline.optimized(model, AVX2, lambda name, graph: stages.update({name: graph}))
    narrowed = model.with_graph(stages["channels"])
    assert macs(narrowed) < macs(model)
    found, expected = (harness.interpreted(x, runs) for x in (narrowed, model))
    assert harness.differences(found, expected) == {}


def test_float_channels_stay_since_zero_times_nan_is_nan():
    first, second = (constant(np.eye(WIDTH) * (np.arange(WIDTH) < 8), F32) for _ in range(2))
    model = harness.model_of(lambda x: [(x @ first) @ second], (F32, (4, WIDTH)))
    assert macs(pipeline.optimized(model, AVX2)) == macs(model)
