"""With integer inputs and outputs, a quantised model is integers from end to end."""

import numpy as np
import pytest
from frontends.onnx.models import reference
from quantization.support import imported, noise, relative_error, residual, with_weights

import nnkiln
from nnkiln.analysis.floats import float_layers
from nnkiln.passes.integer.requantize import in_integers

SAMPLES = noise(8, 1, 4, 6, 6)
LAYERS = {
    "hard swish and a mean": "a = Conv(x, w) h = HardSwish(a) y = GlobalAveragePool(h)",
    "squeeze and excite": """a = Conv(x, w) s = Sigmoid(a) h = Mul(a, s) m = GlobalAveragePool(h)
        e = Conv(m, w) g = HardSigmoid(e) y = Mul(h, g)""",
    "normalised input": "d = Sub(x, c) n = Div(d, two) a = Conv(n, w) y = Add(a, x)",
    "activation of a product": "a = MatMul(x, v) t = Tanh(a) b = MatMul(t, v) y = Softmax(b)",
    "prelu and log softmax": "a = Conv(x, w) p = PRelu(a, c) y = LogSoftmax<axis=1>(p)",
    "by channel, then curved": "a = Conv(x, w) r = Relu(a) n = Mul(r, c) y = Sigmoid(n)",
    "maximum": "a = Conv(x, w) b = Sub(a, x) y = GlobalMaxPool(b)",
}


def model_of(text, outputs="float[?,?,?,?] y"):
    shapes = {"w": (4, 4, 1, 1), "v": (6, 6), "c": (4, 1, 1)}
    return with_weights(f"g (float[1,4,6,6] x) => ({outputs}) {{ {text} }}", two=2, **shapes)


def as_integers(x, port):
    limits = np.iinfo(port.dtype)
    steps = np.rint(x / port.scale) + port.zero_point
    return steps.clip(limits.min, limits.max).astype(port.dtype)


def as_reals(y, port):
    return (y.astype(np.float32) - port.zero_point) * port.scale


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    proto = model_of(LAYERS[name])
    result = nnkiln.quantize(proto, SAMPLES, integer_io=True)
    runner = nnkiln.interpret(result.model)
    (takes,), (gives,) = runner.inputs, runner.outputs
    assert (takes.dtype, gives.dtype, result.float_layers) == (np.int8, np.int8, [])
    assert float_layers(in_integers(imported(result.model))) == {}
    errors = []
    for x in SAMPLES:
        feeds = {"x": as_integers(x, takes)}
        found = runner.run(feeds)["y"]
        assert np.mean(found != reference(result.model, feeds)["y"]) < 0.02
        errors.append(relative_error(as_reals(found, gives), reference(proto, {"x": x})["y"]))
    assert np.median(errors) == pytest.approx(result.outputs[0].median, 0.1)
    assert np.median(errors) < 0.05


def test_sixteen_bits():
    samples = noise(4, 1, 3, 12, 12)
    runner = nnkiln.interpret(nnkiln.quantize(residual(), samples, bits=16, integer_io=True).model)
    found = runner.run({"x": as_integers(samples[0], runner.inputs[0])})["y"]
    wanted = reference(residual(), {"x": samples[0]})["y"]
    assert found.dtype == np.int16
    assert relative_error(as_reals(found, runner.outputs[0]), wanted) < 0.01


def test_other_outputs_keep_their_types_and_an_input_may_be_one():
    text = "a = Conv(x, w) y = ArgMax<axis=1>(a) same = Identity(x)"
    proto = model_of(text, "int64[?,?,?,?] y, float[?,?,?,?] same")
    result = nnkiln.quantize(proto, SAMPLES, integer_io=True)
    runner = nnkiln.interpret(result.model)
    x = as_integers(SAMPLES[0], runner.inputs[0])
    found = runner.run({"x": x})
    assert np.mean(found["y"] == reference(proto, {"x": SAMPLES[0]})["y"]) > 0.9
    assert relative_error(as_reals(found["same"], runner.outputs[1]), SAMPLES[0]) < 0.02
    assert result.float_layers == []


def test_state_is_integers_too():
    proto = with_weights(
        """g (float[1,4] x, float[1,4] h) => (float[1,4] y, float[1,4] next) {
            a = MatMul(x, w) b = MatMul(h, w) s = Add(a, b) next = Tanh(s) y = MatMul(next, w)
        }""",
        w=(4, 4),
    )
    frames, state = noise(30, 1, 4), {"h": "next"}
    result = nnkiln.quantize(proto, frames, integer_io=True, state=state)
    assert (result.float_layers, result.options["state"]) == ([], state)
    runner, exact = (
        nnkiln.interpret(result.model, state=state),
        nnkiln.interpret(proto, state=state),
    )
    history = nnkiln.interpret(result.model)
    assert history.inputs[1].zero_point == 0
    assert history.inputs[1].scale == history.outputs[1].scale
    found = [runner.run({"x": as_integers(x, runner.inputs[0])})["y"] for x in frames]
    wanted = [exact.run({"x": x})["y"] for x in frames]
    assert relative_error(as_reals(np.array(found), runner.outputs[0]), np.array(wanted)) < 0.04


def test_what_stays_float_is_named():
    proto = model_of("a = Conv(x, w) norm = LpNormalization<axis=1>(a) y = Conv(norm, w)")
    with pytest.warns(nnkiln.NnkilnWarning, match="still compute in float: 'norm'$"):
        assert nnkiln.quantize(proto, SAMPLES, integer_io=True).float_layers == ["norm"]


def test_an_output_that_is_not_finite_is_refused():
    with pytest.raises(nnkiln.NnkilnError, match="layer 'y' gives NaN or infinity"):
        nnkiln.quantize(model_of("a = Conv(x, w) y = Sqrt(a)"), SAMPLES, integer_io=True)
