"""Fast algorithms keep a model's meaning on data that is not ordinary."""

import numpy as np
import pytest
from backend import harness

from nnkiln import targets
from nnkiln.driver import pipeline
from nnkiln.ir import graph, tensor
from nnkiln.ir.types import F32, F64
from nnkiln.ir.values import constant, elementwise
from nnkiln.nn import activations, windows
from nnkiln.passes.fast.winograd import FallbackConv
from nnkiln.passes.fast.winograd_inner_product import balanced

CHANNELS, SIDE = 32, 22
RANDOM = np.random.default_rng(0)
WEIGHTS = (RANDOM.normal(size=(3, 3, CHANNELS, CHANNELS)) / 17).astype(F32)
BIAS = (RANDOM.normal(size=CHANNELS) / 4).astype(F32)
IMAGE = RANDOM.normal(size=(1, SIDE, SIDE, CHANNELS)).astype(F32)


def layer(w=WEIGHTS, bias=None, pad=1):
    def conv(x):
        y = windows.conv(x, constant(w), (1, 1), (1, 1), [(pad, pad)] * 2)
        return [y if bias is None else y + constant(bias)]

    return harness.model_of(conv, IMAGE)


def with_value(value, where, image=IMAGE):
    changed = image.copy()
    changed[0][where] = value
    return changed


def assert_right_at_each_pixel(model, images):
    """Each pixel is judged by its own size, not by that of the outlier."""
    program, runs = harness.compiled(model, "avx2"), [[image] for image in images]
    assert "winograd_input" in [step.operation for step in program.steps]
    results = zip(harness.executed(program, runs), harness.interpreted(model, runs), strict=True)
    for number, (found, expected) in enumerate(results):
        got, want = found["0"].astype(F64), expected["0"].astype(F64)
        sizes = np.abs(np.where(np.isfinite(want), want, 0)).max(-1, keepdims=True)
        assert np.isclose(got, want, 0, 2e-4 * sizes, equal_nan=True).all(), number


@pytest.mark.parametrize("bias", [None, BIAS], ids=["plain", "biased"])
def test_no_data_stays_in_the_windows_that_hold_it(bias):
    places = [np.s_[9, 9], np.s_[0, 21, 5], np.s_[:, 3:], np.s_[::5], np.s_[21]]
    values = (np.nan, np.inf, -3.4e38 / 64, 1e9, -9999)
    images = [with_value(value, place) for value in values for place in places]
    assert_right_at_each_pixel(
        layer(bias=bias), [IMAGE, *images, with_value(1e9, (5, 5), 0 * IMAGE)]
    )


def test_an_outlier_is_measured_against_its_neighbours_at_any_scale():
    images = [with_value(1e5 * scale, (9, 9), IMAGE * F32.type(scale)) for scale in (1e-20, 1e20)]
    assert_right_at_each_pixel(layer(), [*images, IMAGE * F32.type(2e37)])


def test_a_channel_of_large_numbers_and_small_weights_hides_no_outlier():
    units = np.where(np.arange(CHANNELS) == 0, 1e6, 1).astype(F32)
    assert_right_at_each_pixel(
        layer(WEIGHTS / units[:, None]), [with_value(1e6, (9, 9, 4), IMAGE * units)]
    )


def test_an_infinite_weight_gives_infinities():
    w = WEIGHTS.copy()
    w[1, 1, 3, 5] = np.inf
    assert_right_at_each_pixel(layer(w), [IMAGE])


@pytest.mark.parametrize(("bias", "pad"), [(None, 0), (None, 1), (None, 2), (BIAS, 1)])
def test_ordinary_data_takes_the_fast_way(bias, pad, monkeypatch):
    optimized = pipeline.optimized(layer(bias=bias, pad=pad), targets.find("avx2"))
    ran, run_node = [], graph.run_node
    monkeypatch.setattr(graph, "run_node", lambda n, *x: ran.append(type(n.op)) or run_node(n, *x))
    masked = with_value(0, np.s_[:, 8:])
    ordinary = (
        IMAGE,
        np.maximum(IMAGE, 0),
        255 * abs(IMAGE[..., :1]) + 30 + IMAGE,
        masked,
        0 * IMAGE,
    )
    harness.interpreted(optimized, [[x] for x in ordinary[:: 1 if pad < 2 else 3]])
    assert FallbackConv not in ran
    harness.interpreted(optimized, [[with_value(1e4, (3, 3))]])
    assert FallbackConv in ran


def paired_product(w, x):
    target = targets.find("avx2").with_machine(spare_adders=True)
    program = harness.compiled(harness.model_of(lambda x: [x @ constant(w)], x), target)
    assert "paired_product" in [step.operation for step in program.steps]
    return harness.executed(program, [[x]])[0]["0"]


def test_paired_rows_may_be_infinite_huge_or_tiny():
    w = (RANDOM.normal(size=(256, 150)) / 25).astype(F32)
    x = RANDOM.normal(size=(61, 256)).astype(F32)
    x[0, 0], x[1, 0], x[2, 5], x[3, 9], x[4] = np.inf, 1e21, 3e38, np.nan, 0
    x[5:8] *= np.array([[1e-24], [1e-35], [1e30]], F32)
    with np.errstate(invalid="ignore"):
        want, size = x.astype(F64) @ w, np.nan_to_num(abs(x.astype(F64)) @ abs(w), posinf=0)
    assert np.isclose(paired_product(w, x), want, 0, 2e-6 * size, equal_nan=True).all()


def test_a_column_is_not_paired_with_data_that_it_ignores():
    w, x = (RANDOM.normal(size=shape).astype(F32) for shape in ((256, 150), (61, 256)))
    w[7, 11], x[:, 7] = 0, 1e9
    assert np.allclose(paired_product(w, x)[:, 11], x.astype(F64) @ w[:, 11], 0, 1e-3)


@pytest.mark.parametrize("target", ["generic", "avx2", "avx512"])
def test_denormal_numbers_are_numbers(target):
    def guarded(x, tiny):
        return {
            "log": elementwise("log", x + 1e-40),
            "quotient": x / (x + tiny),
            "scaled": tiny * 1e38,
            "is positive": tiny > 0,
            "log of exp": elementwise("log", elementwise("exp", x - 92)),
            "log of softmax": elementwise(
                "log", activations.softmax(tensor.pad(x - 92, [1], [0]), 0)
            ),
        }

    runs = [[np.zeros(19, F32), np.full(19, 1e-40, F32)]]
    model = harness.model_of(guarded, *runs[0])
    found = harness.executed(harness.compiled(model, target), runs)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-5) == {}


@pytest.mark.parametrize(
    ("window", "stride", "dilation"), [(3, 2, 1), (2, 3, 1), (3, 2, 2), (4, 3, 2)]
)
@pytest.mark.parametrize("filters", [2, 9])
def test_a_transposed_convolution_keeps_nan_in_its_window(window, stride, dilation, filters):
    w = constant(RANDOM.normal(size=(window, window, 4, filters)), F32)
    x = with_value(np.nan, (2, 3), IMAGE[:, :5, :6, :4])

    def upsampled(x):
        return [windows.conv_transpose(x, w, (stride,) * 2, (dilation,) * 2, [(0, 0)] * 2)]

    model = harness.model_of(upsampled, x)
    runs = [[x], [np.nan_to_num(x)]]
    found = harness.executed(harness.compiled(model, "avx2"), runs)
    assert np.isnan(found[0]["0"]).sum() == window * window * filters
    assert harness.differences(found, harness.interpreted(model, runs)) == {}


def test_a_stray_zero_leaves_the_weights_paired():
    w = RANDOM.normal(size=(256, 150)).astype(F32)
    w[7, 11] = 0
    assert balanced(w).can_pair
    assert not balanced(np.where(np.abs(w) < 0.1, 0, w)).can_pair
