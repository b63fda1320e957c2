import numpy as np
import pytest
from frontends.onnx.models import parsed
from onnx import helper

import nnkiln
from nnkiln import onnx_backend

RESHAPE = parsed("""
    g (float[n] x, int64[2] shape) => (float[] y) { r = Reshape(x, shape) y = Relu(r) }""")


def test_only_inputs_that_decide_a_shape_are_pinned(monkeypatch):
    builds = []

    def recording(model, **options):
        builds.append(list(options["constants"]))
        return nnkiln.interpret(model, **options)

    monkeypatch.setattr("nnkiln.api.compile", recording)
    prepared = onnx_backend.prepare(RESHAPE)
    for size, shape, sign in [(6, [2, 3], 1), (6, [2, 3], -1), (6, [3, 2], 1), (4, [2, 2], 1)]:
        x = sign * np.arange(size, dtype=np.float32)
        outputs = prepared.run([x, np.array(shape)])
        np.testing.assert_array_equal(outputs["y"], np.maximum(x, 0).reshape(shape), strict=True)
    assert builds == [[], ["shape"], ["shape"], ["shape"]]


def test_run_model_and_run_node():
    x = np.float32([-1, 2, -3, 4])
    (y,) = onnx_backend.run_model(RESHAPE, {"x": x, "shape": np.array([2, 2])})
    assert y.tolist() == [[0, 2], [0, 4]]
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert onnx_backend.run_node(node, [x, np.float32(3)]).y.tolist() == [-1, 2, -3, 3]


def test_refusals():
    custom = parsed("g (float[2] x) => (float[2] y) { y = local.Mine(x) }")
    assert onnx_backend.supports_device("CPU")
    assert onnx_backend.is_compatible(RESHAPE)
    assert not onnx_backend.is_compatible(RESHAPE, "CUDA:0")
    assert not onnx_backend.is_compatible(custom)
    with pytest.raises(nnkiln.NnkilnError, match="has 2 inputs, but got 1"):
        onnx_backend.run_model(RESHAPE, np.zeros(4, np.float32))
