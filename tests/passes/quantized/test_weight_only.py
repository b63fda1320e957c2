"""Narrow weights stay narrow in the parameter file, and mean what they do to onnxruntime."""

import numpy as np
import pytest
from backend import harness
from backend.plan import buffered
from frontends.onnx.models import IR_VERSION, reference
from frontends.tflite.nets import Net, differences, options
from onnx import TensorProto, helper, numpy_helper
from passes.cases import weights
from quantization.support import imported

from nnkiln import targets
from nnkiln.backend.plan.loop_nest import normalized
from nnkiln.backend.plan.tile_search import choose_tiling
from nnkiln.ir.elements import Apply, walk
from nnkiln.ir.ops import Map
from nnkiln.ir.types import F16, F32, I8, I64, U8

READERS = {
    "MatMul": ((3, 256), (256, 128), 1, {}),
    "MatMul left": ((256, 1), (128, 256), 0, {}),
    "Gemm": ((1, 256), (128, 256), 0, {"transB": 1}),
    "Conv": ((1, 64, 5, 5), (64, 64, 3, 3), 0, {}),
    "Conv depthwise": ((1, 256, 8, 8), (256, 1, 7, 7), 0, {"group": 256}),
    "ConvTranspose": ((1, 64, 3, 3), (64, 32, 4, 4), 1, {"strides": [2, 2]}),
    "Gather left": ((5,), (128, 256), 0, {}),
}
"""The shapes of the data and the weights, the weights' axis of channels, and the attributes."""
STORAGE = ("tensor", "channel", "channel zero", "block", "block zero", "ragged block", "half")


def stored_weights(storage, shape, axis, rng):
    """The node that makes `w`, and its constants."""
    if storage == "half":
        codes = rng.normal(0, 0.1, shape).astype(F16)
        return helper.make_node("Cast", ["codes"], ["w"], to=TensorProto.FLOAT), {"codes": codes}
    scales, attributes = () if storage == "tensor" else (shape[axis],), {"axis": axis}
    if "block" in storage:
        axis = 1 - axis if shape[1 - axis] > 1 else axis
        attributes = {"axis": axis, "block_size": 60 if "ragged" in storage else 32}
        scales = [
            -(-n // attributes["block_size"]) if at == axis else n for at, n in enumerate(shape)
        ]
    constants = {
        "codes": rng.integers(256, size=shape).astype(U8 if "zero" in storage else I8),
        "scale": np.array(rng.uniform(0.001, 0.002, scales), F32),
    }
    if "zero" in storage:
        constants["zero"] = rng.integers(100, 156, scales, U8)
    return helper.make_node("DequantizeLinear", list(constants), ["w"], **attributes), constants


def layer(reader, storage, data_shape=None, weights_shape=None):
    """A model of one layer, its inputs, and the bytes of its constants."""
    (data, shape, axis, attributes), rng = READERS[reader], np.random.default_rng(0)
    node, constants = stored_weights(storage, weights_shape or shape, axis, rng)
    x = rng.normal(size=data_shape or data).astype(F32)
    x = rng.integers(shape[0], size=x.shape, dtype=I64) if "Gather" in reader else x
    operands = ["w", "x"] if "left" in reader else ["x", "w"]
    graph = helper.make_graph(
        [node, helper.make_node(reader.split()[0], operands, ["y"], **attributes)],
        "layer",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21)]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    return proto, {"x": x}, sum(array.nbytes for array in constants.values())


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("reader", READERS)
def test_the_parameters_are_as_large_as_in_the_model(reader, storage):
    proto, feeds, size = layer(reader, storage)
    program = harness.compiled(imported(proto), "avx2")
    is_expanded = reader == "ConvTranspose" and "block" in storage
    assert (program.weights_bytes > 1.25 * size) == is_expanded
    assert program.arena_bytes < size
    runs, wanted = [[feeds["x"]]], [reference(proto, feeds)]
    assert harness.differences(harness.interpreted(program.model, runs), wanted, 1e-5) == {}


@pytest.mark.parametrize(
    ("reader", "storage", "target"),
    [
        ("MatMul", "channel zero", "avx2"),
        ("Gemm", "block zero", "avx2"),
        ("Conv", "ragged block", "generic"),
        ("Conv depthwise", "channel", "avx2"),
        ("Gather left", "block", "generic"),
    ],
)
def test_the_generated_code_agrees_with_onnxruntime(reader, storage, target):
    proto, feeds, _ = layer(reader, storage)
    found = harness.executed(harness.compiled(imported(proto), target), [[feeds["x"]]])
    assert harness.differences(found, [reference(proto, feeds)], 1e-5) == {}


@pytest.mark.parametrize("reader", ["MatMul", "MatMul left", "Gemm", "Conv", "Conv depthwise"])
def test_a_scale_for_each_channel_is_applied_after_the_sum(reader):
    calls = buffered.of_model(imported(layer(reader, "channel")[0])).calls
    (term,) = (nest.reduction.term for call in calls for nest in call.nests() if nest.reduction)
    assert [e.function for e in walk(term) if isinstance(e, Apply)] == ["cast", "mul"]


def test_a_batch_norm_folds_into_the_scale():
    def with_norm(x):
        w = weights(64, 32, dtype=I8).astype(F32) * weights(1, 32)
        return [((x @ w) + weights(32)) * weights(32) + weights(32)]

    (call,) = buffered.of_model(harness.model_of(with_norm, (F32, (2, 64)))).calls
    assert [node.op.function for node in call.nodes if isinstance(node.op, Map)] == ["mul", "add"]


@pytest.mark.parametrize("storage", ["channel zero", "block zero"])
def test_decoding_does_not_change_the_axis_that_is_vectorized(storage):
    (call,) = buffered.of_model(imported(layer("MatMul", storage, (64, 256))[0])).calls
    (nest,) = map(normalized, call.nests())
    tiling = choose_tiling(nest, targets.find("avx2"))
    assert tiling.along is nest.axes[-1]
    assert tiling.rows * tiling.vectors >= 10


@pytest.mark.parametrize(
    ("side", "choices", "is_expanded"),
    [(26, {}, True), (26, {"winograd": False}, False), (14, {"optimize": "speed"}, True)],
)
def test_a_small_filter_on_a_large_image_is_left_to_winograd(side, choices, is_expanded):
    proto, _, size = layer("Conv", "channel", data_shape=(1, 64, side, side))
    program = harness.compiled(imported(proto), "avx2", **choices)
    assert (program.weights_bytes > 2 * size) == is_expanded


@pytest.mark.parametrize(("optimize", "growth"), [("speed", 2), ("memory", 1)])
def test_halves_are_expanded_where_converting_them_is_slow(optimize, growth):
    proto, _, size = layer("MatMul", "half")
    assert (
        harness.compiled(imported(proto), "generic", optimize=optimize).weights_bytes
        == growth * size
    )


def test_weights_on_the_left_of_many_columns_are_decoded_once():
    proto, _, _ = layer("MatMul left", "channel", data_shape=(256, 64))
    assert len(buffered.of_model(imported(proto)).calls) == 2


@pytest.mark.parametrize("dtype", [I8, F16], ids=str)
def test_tflite_dequantize(dtype, tmp_path):
    def fill(net):
        encoding = {"scale": 0.01, "zero_point": 3} if dtype == I8 else {}
        codes = net.constant(net.random((64, 256), dtype), **encoding)
        w = net.op("DEQUANTIZE", [codes], dtype=F32, shape=(64, 256), shown=False)
        net.op("FULLY_CONNECTED", [net.input((1, 256)), w], options("FullyConnected"))

    net = Net.of(fill, "dense")
    program = harness.compiled(imported(net.save(tmp_path)), "avx2")
    assert program.weights_bytes <= 64 * 256 * dtype.itemsize + 128
    assert differences(net, tmp_path, "compile") == []
