"""`--output-tensor`, for each format."""

from functools import partial

import numpy as np
import pytest
from formats import gnam_networks
from frontends.caffe import nets
from frontends.tflite.nets import Net, litert, options
from numpy.testing import assert_allclose, assert_array_equal
from runtime import models

import nnkiln

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3


@pytest.fixture(params=["c", "interpreter"])
def engine(request):
    return partial(nnkiln.compile, target="generic") if request.param == "c" else nnkiln.interpret


def branching():
    text = """(float[2,4] x) => (float[2,4] y) {
        two = Constant<value = float {2}>()
        a = Mul(x, two)  b = Neg(a)  y = Relu(b)  unused = Abs(a)
    }"""
    return models.from_text(text)


def test_onnx(engine):
    outputs = engine(branching(), output_tensors=["unused", "y", "a", "a"]).run({"x": X})
    assert list(outputs) == ["y", "unused", "a"]
    assert_array_equal(list(outputs.values()), [np.maximum(-2 * X, 0), abs(2 * X), 2 * X])


def test_a_star_is_every_tensor_that_the_outputs_need():
    runner = nnkiln.interpret(branching(), output_tensors=["*"])
    assert [output.name for output in runner.outputs] == ["y", "a", "b"]


def test_an_output_that_feeds_state_can_be_shown(engine):
    runner = engine(models.accumulator(), state={"h": "h_next"}, output_tensors=["h_next"])
    runner.run({"x": X[0, :3]})
    assert_array_equal(runner.run({"x": X[0, :3]})["h_next"], 2 * X[0, :3])


def test_tflite_tensors_keep_their_quantization(engine, tmp_path):
    def net(shown):
        net = Net()
        x = net.input((2, 9), np.dtype(np.int8), scale=0.5, zero_point=3)
        total = net.op("ADD", [x, x], options("Add"), shown=shown, scale=0.75, zero_point=-5)
        total.table.name = "total"
        net.op("RELU", [total])
        return net

    (path := tmp_path / "net.tflite").write_bytes(net(shown=False).bytes())
    runner = engine(path, output_tensors=["total"])
    assert (runner.outputs[1].scale, runner.outputs[1].zero_point) == (0.75, -5)
    total, result = litert(shown := net(shown=True))[0]
    outputs = runner.run({"t0": shown.runs()[0][0]})
    assert_array_equal(list(outputs.values()), [result, total])


def test_a_caffe_blob_is_what_the_last_layer_left_in_it(engine, tmp_path):
    text = nets.input_layer("x", X.shape) + nets.layer("tanh", "TanH", "x", "a")
    text += nets.layer("relu", "ReLU", "a", "a") + nets.layer("last", "Sigmoid", "a", "y")
    outputs = engine(nets.save(tmp_path, text), output_tensors=["a"]).run({"x": X})
    assert_allclose(outputs["a"], np.maximum(np.tanh(X), 0), atol=1e-6)


def test_a_gnam_layer_gives_the_integers_that_it_writes(engine, tmp_path):
    b = gnam_networks.Builder()
    first = b.affine(b.input(8), 8, bits=6, activation=b.segments(bits=20))
    b.exact_output(first)
    b.output(b.affine(first, 4))
    [inputs] = gnam_networks.frames(b.network(), 1)
    outputs = engine(b.save(tmp_path / "net.gna"), output_tensors=["affine0"]).run(inputs)
    wanted = gnam_networks.Machine(b.network()).run(inputs)[0] * b.outputs[0].scale
    assert outputs["affine0"].dtype == np.int16
    assert_array_equal(outputs["affine0"].ravel(), wanted.ravel().round())


def test_in_the_c_header(compile):
    header = compile("dense.onnx --stdout header --output-tensor p")
    assert "float *out_y, float *out_p)" in header


@pytest.mark.parametrize(
    ("names", "message"),
    [(["aa"], "names 'aa', but .*\n  it has 'a'"), ([3], "write it like")],
)
def test_mistakes(names, message):
    with pytest.raises(nnkiln.NnkilnError, match=message):
        nnkiln.interpret(branching(), output_tensors=names)
