"""Ranges that a few freak samples cannot ruin, and figures that such samples cannot hide."""

import numpy as np
import pytest
from frontends.onnx.models import reference
from quantization.support import integrator, noise, quantized, relative_error, session, with_weights

from nnkiln.quantization.calibration.data import Sample
from nnkiln.quantization.calibration.deviation import Deviation
from nnkiln.quantization.calibration.outliers import without


def perceptron(first="Identity"):
    body = f"i = {first}(x) a = MatMul(i, w) b = Relu(a) y = MatMul(b, w)"
    return with_weights(f"g (float[1,16] x) => (float[1,16] y) {{ {body} }}", w=(16, 16))


def errors(proto, outcome, samples):
    """Of each sample, in onnxruntime."""
    run = session(outcome.written.proto).run
    pairs = ((*run(None, {"x": x}), reference(proto, {"x": x})["y"]) for x in samples)
    return np.array([relative_error(*pair) for pair in pairs])


@pytest.mark.parametrize(
    ("count", "spikes", "dtype"),
    [
        (50, {0: 3000}, np.int8),
        (50, {7: -40}, np.int8),
        (50, {3: 1e9, 20: 1e4, 49: 50}, np.int8),
        (4, {2: 3000}, np.int8),
        (50, {9: 1e9}, np.int16),
    ],
    ids=str,
)
def test_a_few_outliers_change_nothing_for_the_rest(count, spikes, dtype):
    samples = noise(count, 1, 16)
    clean = quantized(perceptron(), {"x": np.delete(samples, list(spikes), 0)}, dtype)
    samples[list(spikes), 0, 0] = list(spikes.values())
    outcome = quantized(perceptron(), {"x": samples}, dtype)
    assert outcome.outliers == list(spikes)
    assert outcome.written.proto == clean.written.proto
    (output,), real = outcome.outputs, errors(perceptron(), outcome, samples)
    assert (output.typical, output.worst) == pytest.approx((np.median(real), real.max()), 0.05)
    assert output.worst_sample in spikes


def test_an_outlier_that_arises_inside_the_model():
    samples = 1 + abs(noise(30, 1, 16))
    samples[11, 0, 3] = 1e-5
    outcome = quantized(perceptron("Reciprocal"), {"x": samples})
    assert outcome.outliers == [11]
    assert np.median(errors(perceptron("Reciprocal"), outcome, samples)) < 0.03


def test_an_outlier_does_not_linger_in_the_state():
    frames = noise(40, 1, 4)
    frames[0] = 1e5
    assert quantized(integrator(), {"x": frames}, state={"h": "sum"}).outliers == [0]


def large_channel(x):
    x[:, 0, 0] *= 60


def events_in_noise(x):
    x[::16] *= 100


def events_in_silence(x):
    x[2:] = 0


def heavy_tails(x):
    x *= np.exp(noise(len(x), 1, 1))


@pytest.mark.parametrize("change", [large_channel, events_in_noise, events_in_silence, heavy_tails])
def test_large_values_that_belong_to_the_data_keep_their_range(change):
    samples = noise(80, 1, 16)
    change(samples)
    outcome = quantized(perceptron(), {"x": samples})
    loudest = samples[np.argsort(abs(samples).max((1, 2)))[-2:]]
    assert not outcome.outliers
    assert errors(perceptron(), outcome, loudest).max() < 0.05


def test_one_loud_frame_among_a_handful_is_an_event():
    samples = noise(4, 1, 16)
    samples[3] *= 50
    assert not quantized(perceptron(), {"x": samples}).outliers


def test_an_outlier_that_does_no_harm_is_covered():
    samples = noise(50, 1, 16)
    samples[0] *= 30
    assert not quantized(perceptron("Tanh"), {"x": samples}).outliers
    samples[0] /= 3
    assert not quantized(perceptron(), {"x": samples}, np.int16).outliers
    assert quantized(perceptron(), {"x": samples}).outliers == [0]


def test_a_sequence_starts_even_if_its_first_frame_goes():
    data = [Sample((np.array(at),), {}, at % 3 == 0) for at in range(6)]
    kept = [(int(*each.inputs), each.starts_sequence) for each in without(data, [1, 3])]
    assert kept == [(0, True), (2, False), (4, True), (5, False)]


def test_each_sample_is_judged_by_its_own_size():
    deviation = Deviation("y")
    for exact, found in ((1e6, 1e6), (1, 1.5), (np.nan, 0), (1, 1.1), (0, 0.02), (1, np.nan)):
        deviation.add(np.array([exact]), np.array([found]))
    assert list(deviation.errors) == pytest.approx([0, 0.5, np.nan, 0.1, 0.2, np.inf], nan_ok=True)
    assert (deviation.typical, deviation.worst_sample) == (pytest.approx(0.2), 5)


def test_nothing_to_compare_is_not_a_small_error():
    deviation = Deviation("y")
    deviation.add(np.zeros(0), np.zeros(0))
    deviation.add(np.array([np.inf]), np.array([1.0]))
    assert not deviation.is_measured
    deviation.add(np.zeros(0), np.ones(1))
    assert deviation.typical == 1
