"""Every algorithm gives the layer's result in C, and the estimate picks the one that pays."""

import numpy as np
import pytest
from backend import harness
from passes.cases import weights

from nnkiln import targets
from nnkiln.backend.emit import emit
from nnkiln.backend.plan.plan import plan
from nnkiln.driver import pipeline
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32
from nnkiln.ir.values import constant
from nnkiln.nn import activations, windows
from nnkiln.passes.fast.im2col import pack_windows
from nnkiln.passes.fast.padding import skip_padding
from nnkiln.passes.fast.planes import on_planes
from nnkiln.passes.fast.winograd import winograd
from nnkiln.passes.order import simplify
from nnkiln.passes.rewriting import rewrite
from nnkiln.passes.selection import Layer
from nnkiln.passes.simplify.movement import merge_views
from nnkiln.passes.tiling.products import block_product
from nnkiln.passes.tiling.tile_and_fuse import run_ending_at

SMALL_CACHE = targets.find("avx2").with_machine(cache_bytes=32 * 1024)


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(F32)


def conv(window, filters, stride=1, dilation=1, groups=1):
    def layer(x):
        w, rank = weights(*window, x.shape[-1] // groups, filters), len(window)
        pads = [((taps - 1) * dilation // 2,) * 2 for taps in window]
        y = windows.conv(x, w, (stride,) * rank, (dilation,) * rank, pads, groups)
        return activations.relu(y + weights(filters))

    return layer


def pool(function, window, stride):
    return lambda x: function(x, (window,) * 2, (stride,) * 2, (1, 1), [(window // 2,) * 2] * 2)


def planar(layer):
    return lambda x: windows.channels_first(layer(windows.channels_last(x)))


def assert_right(algorithm, choice, layer, *shapes, dims=None, runs=None):
    """`choice` is the number of the alternative to take, whatever it costs."""

    def forced(value, uses):
        anchors, epilogue = run_ending_at(value, uses, lambda x: isinstance(x.op, ops.Anchor))
        for anchor in anchors:
            found = Layer(value, anchor, epilogue, [user.op for user in uses.users if user])
            return list(algorithm(found, SMALL_CACHE))[choice].build()
        return None

    model = harness.model_of(lambda *xs: [layer(*xs)], *((F32, x) for x in shapes), dims=dims)
    before = simplify(model)
    after = before.with_graph(rewrite(before.graph, [merge_views], once=[forced]))
    assert after.graph.outputs != before.graph.outputs
    runs = [[floats(*shape) for shape in run] for run in runs or [shapes]]
    expected = harness.interpreted(model, runs)
    assert harness.differences(harness.interpreted(after, runs), expected, 2e-5) == {}
    found = harness.executed(emit(plan(lambda _: after, SMALL_CACHE)), runs, harness.SANITIZED)
    assert harness.differences(found, expected, 2e-5) == {}


@pytest.mark.parametrize(
    ("layer", "shape", "choice"),
    [
        pytest.param(conv((3, 3), 63), (2, 13, 15, 33), -1, id="8x8 points"),
        pytest.param(conv((5, 5), 8), (1, 9, 11, 8), 0, id="5x5"),
        pytest.param(conv((2, 2), 8), (5, 7, 8, 3), 0, id="2x2, in a batch"),
        pytest.param(conv((1, 7), 8), (1, 5, 17, 8), 0, id="1x7"),
        pytest.param(conv((3, 3), 8, dilation=3), (1, 13, 16, 8), 0, id="dilated"),
        pytest.param(conv((3,), 20), (1, 301, 12), 1, id="1-D"),
        pytest.param(conv((7,), 8, dilation=5), (1, 99, 8), 0, id="1-D dilated"),
        pytest.param(conv((3, 3, 3), 8), (1, 9, 6, 7, 8), 0, id="3-D"),
    ],
)
def test_winograd(layer, shape, choice):
    assert_right(winograd(), choice, layer, shape)


def test_winograd_at_sizes_that_vary_down_to_less_than_a_tile():
    dims = {"n": (1, 3), "h": (1, 40), "w": (1, 30)}
    runs = [
        [(n, h, w, 8)] for n, h, w in ((1, 1, 1), (3, 4, 4), (2, 3, 30), (1, 39, 5), (3, 40, 30))
    ]
    assert_right(winograd(), 1, conv((3, 3), 8), ("n", "h", "w", 8), dims=dims, runs=runs)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        pytest.param(conv((3, 3), 19, dilation=7), (1, 11, 13, 5), id="dilated"),
        pytest.param(conv((3, 3), 8, dilation=9), (2, 4, 5, 16), id="only the centre"),
        pytest.param(conv((7, 7), 8, stride=2), (1, 9, 8, 3), id="strided"),
        pytest.param(conv((17, 17), 12, groups=12), (1, 14, 15, 12), id="depthwise"),
    ],
)
def test_skipping_padding(layer, shape):
    assert_right(skip_padding, 0, layer, shape)


def test_skipping_padding_at_sizes_that_vary():
    runs, layer = [[(1, n, 8)] for n in (1, 7, 20)], conv((3,), 8, dilation=6)
    assert_right(skip_padding, 0, layer, (1, "n", 8), dims={"n": (1, 20)}, runs=runs)


@pytest.mark.parametrize(
    ("layer", "shape", "choice"),
    [
        pytest.param(pool(windows.max_pool, 5, 2), (2, 9, 11, 3), 0, id="separated"),
        pytest.param(planar(pool(windows.max_pool, 3, 2)), (2, 3, 19, 21), 1, id="pool"),
        pytest.param(planar(pool(windows.sum_pool, 5, 1)), (1, 3, 9, 21), 2, id="both"),
        pytest.param(planar(conv((5, 5), 6, groups=6)), (2, 6, 11, 19), 0, id="depthwise"),
        pytest.param(planar(conv((31, 3), 2, groups=2)), (1, 2, 40, 19), 0, id="long window"),
        pytest.param(planar(conv((3,), 11)), (1, 6, 37), 0, id="dense"),
        pytest.param(conv((3, 3), 3), (1, 7, 19, 9), 0, id="few filters"),
        pytest.param(conv((1, 1), 2), (1, 7, 19, 9), 0, id="few filters and no pad"),
    ],
)
def test_planes(layer, shape, choice):
    assert_right(on_planes, choice, layer, shape)


@pytest.mark.parametrize("layer", [conv((1, 1), 11), conv((3, 3), 30, stride=2)])
def test_packed_windows(layer):
    assert_right(pack_windows, 0, planar(layer), (2, 3, 13, 21))


@pytest.mark.parametrize("choice", [0, 1, 2], ids=["in parts", "packed", "both"])
def test_blocked_products(choice):
    assert_right(block_product, choice, lambda a, b: a @ b.mT, (2, 17, 75), (2, 150, 75))


def chosen(layer, *shapes, target="avx512"):
    model = harness.model_of(lambda *xs: [layer(*xs)], *((F32, shape) for shape in shapes))
    planned = plan(lambda x: pipeline.optimized(model, x), targets.find(target))
    return [step.operation for step in planned.steps]


@pytest.mark.parametrize(
    ("layer", "shape", "wanted"),
    [
        (conv((3, 3), 64), (1, 56, 56, 64), "winograd_input"),
        (conv((3,), 256), (1, 500, 256), "winograd_input"),
        (conv((3, 3), 256, dilation=18), (1, 33, 33, 256), "clipped_conv"),
    ],
)
def test_a_large_convolution_multiplies_less(layer, shape, wanted):
    assert wanted in chosen(layer, shape)


def test_few_channels_are_convolved_directly():
    assert "winograd_input" not in chosen(conv((3, 3), 16), (1, 56, 56, 1))


def test_padding_is_multiplied_by_weights_that_are_not_finite():
    w = constant(np.full((3, 256, 256), np.inf), F32)
    assert "clipped_conv" not in chosen(
        lambda x: windows.conv(x, w, [1], [18], [(18, 18)]), (1, 33, 256)
    )


def test_a_large_pool_is_separated():
    assert chosen(pool(windows.max_pool, 13, 1), (1, 20, 20, 512)).count("pool_max") == 2


def test_wide_data_is_packed_and_deep_data_is_summed_in_parts():
    assert chosen(lambda a, b: a @ b, (512, 512), (512, 512)) == ["copy", "mat_mul"]
    assert chosen(lambda a, b: a @ b, (128, 4096), (4096, 128)).count("mat_mul") > 1


def test_each_of_two_convolutions_in_one_sum_gets_its_algorithm():
    def both(x):
        first, second = (
            windows.conv(x, weights(n, n, 32, 32), (1, 1), (1, 1), [(n // 2,) * 2] * 2)
            for n in (3, 5)
        )
        return tensor.maximum(first + second, 0)

    assert chosen(both, (1, 32, 32, 32)).count("winograd_input") == 2
    model, runs = (
        harness.model_of(lambda x: [both(x)], floats(1, 32, 32, 32)),
        [[floats(1, 32, 32, 32)]],
    )
    found = harness.interpreted(pipeline.optimized(model, targets.find("avx512")), runs)
    assert harness.differences(found, harness.interpreted(model, runs), 2e-5) == {}


def test_a_layer_whose_epilogue_forks_is_chosen_for_once():
    def forked(x):
        y = conv((3,), 256, dilation=18)(x)
        return -y * (y + 1)

    assert chosen(forked, (1, 33, 256)).count("clipped_conv") == 1
