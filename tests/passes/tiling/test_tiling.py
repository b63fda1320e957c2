"""With a tiny cache, small models get all that large ones do: streams, bands, groups, prefetch."""

import numpy as np
import pytest
from backend import harness

from nnkiln import targets
from nnkiln.driver import pipeline
from nnkiln.ir import tensor
from nnkiln.ir.control import Loop
from nnkiln.ir.types import F16, F32
from nnkiln.ir.values import constant, elementwise
from nnkiln.nn import activations, windows

TINY_CACHE = targets.find("avx2").with_machine(cache_bytes=4096)


def weights(rng, *shape):
    return constant(rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1])), F32)


def random_layer(rng, x):
    channels, kind = x.shape[-1], rng.integers(6)
    window, stride = int(rng.integers(1, 4)), 1 + int(kind < 2 and x.shape[1] > 30)
    dilation = 1 + int(rng.random() < 0.2)
    steps = ((stride, 1), (dilation, 1))
    pads = windows.same_pads(x, (window, window), *steps, odd_first=bool(rng.integers(2)))
    if kind == 0:
        return windows.max_pool(x, (window, window), *steps, pads)
    groups = channels if kind % 2 else 1
    w = weights(rng, window, window, channels // groups, channels)
    y = activations.hard_swish(windows.conv(x, w, *steps, pads, groups) + weights(rng, channels))
    if kind == 5:
        return tensor.concat([x, y], -1) if channels < 8 else y
    return x + y if kind > 2 else y


def random_chain(rng, x):
    for _ in range(rng.integers(2, 7)):
        x = random_layer(rng, x)
    return x


def optimized(model, **choices):
    return harness.compiled(model, TINY_CACHE, **choices)


def loops(program):
    return [node.op for node in program.model.graph.nodes if isinstance(node.op, Loop)]


def chain_model(seed, count):
    rng = np.random.default_rng(seed)
    inputs = [rng.normal(size=(1, rng.integers(40, 70), 14, 5)).astype(F32) for _ in range(count)]
    return harness.model_of(lambda *xs: [random_chain(rng, x) for x in xs], *inputs), [inputs]


def test_streamed_chains_mean_the_same():
    model, runs = chain_model(0, 30)
    streamed = pipeline.optimized(model, TINY_CACHE)
    assert sum(isinstance(node.op, Loop) for node in streamed.graph.nodes) >= 10
    found, expected = (harness.interpreted(m, runs) for m in (streamed, model))
    assert harness.differences(found, expected, 1e-5) == {}


def test_streamed_chains_in_c():
    model, runs = chain_model(1, 2)
    program = optimized(model)
    assert any(loop.carried for loop in loops(program))
    found = harness.executed(program, runs)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-5) == {}


def test_streaming_takes_less_memory_than_two_layers_do():
    rng = np.random.default_rng(2)

    def layers(x):
        for filters in (16, 16, 16, 1):
            w = weights(rng, 3, 3, x.shape[-1], filters)
            x = activations.relu(windows.conv(x, w, (1, 1), (1, 1), [(1, 1)] * 2))
        return [x]

    model = harness.model_of(layers, (F32, (1, 64, 32, 1)))
    assert harness.compiled(model, "generic", optimize="memory").arena_bytes < 64 * 32 * 16 * 4 / 3


@pytest.mark.parametrize("threads", [1, 3])
def test_a_transformer_block_in_bands(threads):
    rng = np.random.default_rng(3)

    def block(x):
        centred = x - tensor.mean(x, [-1], keep=True)
        x = centred / elementwise("sqrt", tensor.mean(centred * centred, [-1], keep=True) + 1e-5)
        q, k, v = (
            (x @ weights(rng, 80, 80)).reshape((-1, 4, 20)).transpose((1, 0, 2)) for _ in range(3)
        )
        mixed = activations.softmax(q @ k.mT, -1) @ v
        return [
            activations.gelu(mixed.transpose((1, 0, 2)).reshape(x.shape) @ weights(rng, 80, 150))
        ]

    runs = [[rng.normal(size=(201, 80)).astype(F32)]]
    model = harness.model_of(block, *runs[0])
    program = optimized(model, threads=threads)
    assert len(loops(program)) == 2
    assert program.arena_bytes < 4 * 201 * 201 * 4
    found = harness.executed(program, runs)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-5) == {}


@pytest.mark.parametrize("target", ["generic", "avx2"])
def test_float16_weights_are_half_the_size_and_only_rounded(target):
    rng = np.random.default_rng(4)
    kernel, table = rng.normal(size=(3, 3, 24, 37)), rng.normal(size=(37, 50))

    def layers_with(dtype):
        def layers(x):
            w, dense = (constant(data.astype(dtype), F32) for data in (kernel, table))
            return [windows.conv(x, w, (2, 2), (1, 1), [(1, 1)] * 2) @ dense]

        return harness.model_of(layers, *runs[0])

    runs = [[rng.normal(size=(1, 9, 9, 24)).astype(F32)]]
    whole = harness.compiled(layers_with(F32), target)
    half = harness.compiled(layers_with(F32), target, weights="float16")
    assert half.weights_bytes <= whole.weights_bytes / 2 + 128
    expected = harness.interpreted(layers_with(F16), runs)
    assert harness.differences(harness.executed(half, runs), expected, 1e-6) == {}
