"""Line buffers and overlapping buffers save RAM, and change no bit."""

import numpy as np
import pytest
from backend import harness
from driver.search import random_nets

from nnkiln import targets
from nnkiln.backend.plan.estimate import estimator
from nnkiln.backend.plan.plan import arena_bytes
from nnkiln.driver import pipeline
from nnkiln.driver.search.arena import ArenaSearch
from nnkiln.ir import tensor
from nnkiln.ir.control import Loop
from nnkiln.ir.types import I8, I32
from nnkiln.nn import windows
from nnkiln.passes.options import CodeOptions
from nnkiln.passes.order import optimize

M4 = targets.find("cortex-m4")
SIDE, CHANNELS = 32, 8
TENSOR_BYTES = SIDE * SIDE * CHANNELS
SAME = ((1, 1), (1, 1), [(1, 1)] * 2)


def loops(model):
    return sum(isinstance(node.op, Loop) for node in model.graph.nodes)


def assert_exact(program, model, runs, compiler=harness.SANITIZED):
    found = harness.executed(program, runs, compiler)
    assert harness.differences(found, harness.interpreted(model, runs), 0) == {}


def of_image(function, channels=CHANNELS):
    rng = np.random.default_rng(0)
    images = rng.integers(-128, 128, (2, 1, SIDE, SIDE, channels)).astype(I8)
    return harness.model_of(lambda x: [function(rng, x)], images[0]), [[x] for x in images]


def layer(rng, x, filters=CHANNELS, groups=1):
    return random_nets.conv(rng, x, (3, 3), *SAME, filters, groups)


def whole(x):
    """No chain runs through a view that regroups the rows."""
    return x.reshape((1, x.shape[1] * 2, -1, x.shape[3]))


def test_random_chains_mean_the_same_within_any_budget():
    chains = 0
    for seed in range(9):
        model, runs = random_nets.model_and_runs(seed)
        budget = [0, None, 4000][seed % 3]
        streamed = pipeline.optimized(model, M4, options=CodeOptions(max_ram=budget))
        found, expected = (harness.interpreted(x, runs[:1]) for x in (streamed, model))
        assert harness.differences(found, expected) == {}, seed
        chains += loops(streamed)
    assert chains >= 6


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_random_chains_in_c(seed):
    """`tools/random_chains.py` runs as many as one likes."""
    assert random_nets.faults_in_c(seed) == {}


def test_a_depthwise_layer_runs_in_place():
    def network(rng, x):
        x = layer(rng, whole(layer(rng, x)), groups=CHANNELS)
        return layer(rng, whole(x), 1)

    model, runs = of_image(network, 1)
    program = harness.compiled(model, M4, max_ram=0)
    assert TENSOR_BYTES < program.arena_bytes < 1.4 * TENSOR_BYTES
    assert_exact(program, model, runs)


def test_a_result_takes_the_place_of_the_input_rows_that_are_consumed():
    model, runs = of_image(lambda rng, x: layer(rng, whole(layer(rng, x)), 1))
    program = harness.compiled(model, M4, max_ram=0, inputs_in_arena=True)
    assert TENSOR_BYTES < program.arena_bytes < 1.4 * TENSOR_BYTES
    assert_exact(program, model, runs)


@pytest.mark.parametrize(
    "reduced",
    [
        lambda x: tensor.reduce("add", x.astype(I32), (1, 2)),
        lambda x: windows.max_pool(x, (SIDE, SIDE), (1, 1), (1, 1), [(0, 0)] * 2),
    ],
    ids=["sum", "max"],
)
def test_a_global_pool_needs_no_whole_tensor(reduced):
    model, runs = of_image(lambda rng, x: reduced(layer(rng, layer(rng, x))), 1)
    program = harness.compiled(model, M4)
    assert program.arena_bytes < TENSOR_BYTES / 2
    assert_exact(program, model, runs, harness.PLAIN)


def test_more_ram_buys_fewer_line_buffers():
    def network(rng, x):
        return layer(rng, layer(rng, layer(rng, layer(rng, x, 4), 16), 4), 1)

    model, _ = of_image(network, 1)
    arenas = []
    for budget in (0, 2 * TENSOR_BYTES, 10 * TENSOR_BYTES):
        options = CodeOptions(max_ram=budget + 2 * SIDE * SIDE)
        arenas.append(arena_bytes(pipeline.optimized(model, M4, options=options), M4, options))
    assert arenas[0] < arenas[1] <= 2 * TENSOR_BYTES < arenas[2] <= 10 * TENSOR_BYTES


def test_the_least_arena_is_the_least_as_planned_and_not_as_estimated():
    options = CodeOptions(inputs_in_arena=True)
    model = optimize(random_nets.model_and_runs(89)[0], M4, estimator(M4), options=options)
    search = ArenaSearch(model, M4, options)
    least = search.within(0).arena
    assert least < min(search.leanest.arena, search.balanced().arena)
    assert ArenaSearch(model, M4, options).within(least).arena == least
