"""Rare encodings of tensors, and forms that the runtimes get wrong: their answer, or a refusal."""

import math

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from frontends.tflite import recurrent_cases
from frontends.tflite.nets import F32, I8, I32, NONE, U8, VALID, Net, differences, options
from frontends.tflite.test_files import refusal

import nnkiln

STRIDES = {"strideH": 1, "strideW": 1}


def storage(kind):
    return U8 if kind.startswith("U") else I8


def packed(net, kind, shape, **encoding):
    count = math.ceil(math.prod(shape) * int(kind[-1]) / 8)
    table = net.constant(net.random((count,), storage(kind)), **encoding)
    table.table.type, table.table.shape = getattr(schema.TensorType, kind), list(shape)
    return table


def narrowed(net, kind, name, inputs, table=None, **encoding):
    y = net.op(name, inputs, table, dtype=storage(kind), shown=False, **encoding)
    y.table.type = getattr(schema.TensorType, kind)
    return y


@pytest.mark.parametrize("engine", ["interpret", "compile"])
def test_types_of_2_and_4_bits(engine, tmp_path):
    net = Net()
    x, real = net.input((41,), F32, -20, 20), {"dtype": F32, "scale": None}
    for kind in ("INT4", "UINT4", "INT2"):
        net.op("CAST", [narrowed(net, kind, "CAST", [x])], **real)
        net.op("DEQUANTIZE", [packed(net, kind, (3, 3), scale=0.5, zero_point=1)], **real)
    for kind in ("INT4", "UINT4"):
        steps = narrowed(net, kind, "QUANTIZE", [x], scale=0.7, zero_point=1)
        net.op("DEQUANTIZE", [steps], **real)
    for kind in ("INT4", "INT2"):
        w = packed(net, kind, (3, 4), scale=[0.5, 0.25, 2])
        net.op("FULLY_CONNECTED", [net.input((2, 4)), w], options("FullyConnected"))
        net.op("EMBEDDING_LOOKUP", [net.input((5,), I32, 0, 2), w], **real)
    rows = narrowed(
        net, "INT4", "GATHER", [packed(net, "INT4", (3, 4), scale=0.5), [2, 0]], options("Gather")
    )
    net.op("DEQUANTIZE", [rows], **real)
    assert differences(net, tmp_path, engine) == []


def test_hybrid_embeddings(tmp_path):
    net = Net()
    rows = net.input((5,), I32, 0, 2)
    for dtype in (I8, U8):
        table = net.constant(net.random((3, 4), dtype), scale=0.3)
        net.op("EMBEDDING_LOOKUP", [rows, table], dtype=F32)
        net.op("EMBEDDING_LOOKUP", [rows, table], dtype=np.dtype(np.float16))
    assert differences(net, tmp_path) == []


def test_a_sparse_constant_without_elements(tmp_path):
    net = Net()
    w = net.constant(np.float32([]))
    vector = schema.SparseIndexVector.Int32Vector
    indices = vector, schema.Int32VectorT([0, 0, 0]), vector, schema.Int32VectorT([])
    levels = [schema.DimensionMetadataT(denseSize=2), schema.DimensionMetadataT(1, 0, *indices)]
    w.table.shape, w.table.sparsity = [2, 3], schema.SparsityParametersT([0, 1], None, levels)
    net.op("ADD", [net.input((2, 3)), net.op("DENSIFY", [w], shape=(2, 3))], options("Add"))
    assert differences(net, tmp_path) == []


def test_weights_with_a_zero_point_that_the_runtime_subtracts(tmp_path):
    net = Net()
    x = net.input((2, 4), I8, scale=0.02)
    w = net.constant(net.random((4, 4), I8), scale=0.01, zero_point=9)
    net.op("FULLY_CONNECTED", [x, w], options("FullyConnected"), scale=0.1)
    net.op("BATCH_MATMUL", [x, w], options("BatchMatMul"), scale=0.1)
    assert differences(net, tmp_path) == []


def test_a_grouped_hybrid_convolution_with_equal_scales(tmp_path):
    net = Net()
    w = net.constant(net.random((4, 2, 2, 2), I8), scale=np.full(4, 0.01))
    net.op("CONV_2D", [net.input((1, 3, 3, 4)), w, net.weights(4)], options("Conv2D", **STRIDES))
    assert differences(net, tmp_path) == []


def offset(net, *shape, scale=0.01):
    return net.constant(net.random(shape, I8), scale=scale, zero_point=9)


def lstm_without_activation(net):
    recurrent_cases.lstm(net)
    net.graph.operators[0].builtinOptions.fusedActivationFunction = NONE


def int8(net, *shape):
    return net.input(shape, I8, scale=0.1, zero_point=5)


REFUSED = {
    "zero point": [
        lambda net: net.op("FULLY_CONNECTED", [int8(net, 1, 3), offset(net, 2, 3, scale=[1, 2])]),
        lambda net: net.op("EMBEDDING_LOOKUP", [[0], offset(net, 2, 3)], dtype=F32),
        lambda net: net.op(
            "CONV_2D",
            [net.input((1, 2, 2, 1)), offset(net, 1, 1, 1, 1)],
            options("Conv2D", **STRIDES),
        ),
        lambda net: net.op(
            "DEPTHWISE_CONV_2D",
            [int8(net, 1, 2, 2, 1), offset(net, 1, 1, 1, 1)],
            options("DepthwiseConv2D", **STRIDES),
        ),
    ],
    "split a byte": [
        lambda net: net.op(
            "EMBEDDING_LOOKUP", [[1], packed(net, "INT4", (2, 3), scale=1)], dtype=F32
        ),
        lambda net: narrowed(net, "INT4", "GATHER", [packed(net, "INT4", (2, 3), scale=1), [1]]),
    ],
    "result of 4 bits": [lambda net: narrowed(net, "INT4", "ADD", [int8(net, 2)] * 2)],
    "no activation": [lstm_without_activation],
    "exceeds the padded size": [
        lambda net: net.op(
            "MAX_POOL_2D",
            [net.input((1, 3, 3, 1))],
            options("Pool2D", padding=VALID, filterHeight=4, filterWidth=4, **STRIDES),
        )
    ],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(cause, tmp_path):
    for fill in REFUSED[cause]:
        assert cause in refusal(Net.of(fill, cause), tmp_path)


def test_tflite_micro_does_not_pad_blocks_with_the_zero_point(tmp_path):
    net = Net()
    net.op("SPACE_TO_BATCH_ND", [int8(net, 1, 3, 2, 1), [2, 2], [[0, 1], [0, 0]]])
    assert differences(net, tmp_path) == []
    assert "--rounding litert" in refusal(net, tmp_path, rounding="tflite-micro")


@pytest.mark.parametrize(
    ("engine", "name", "dtype", "bad"),
    [
        ("compile", "RSQRT", I8, 4),
        ("interpret", "SQRT", I8, 4),
        ("interpret", "DIV", I8, 5),
        *(("interpret", name, I32, 0) for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD")),
    ],
)
def test_a_run_stops_where_the_runtime_has_no_result(engine, name, dtype, bad, tmp_path):
    net = Net()
    x = net.input((2,), dtype, name="x", **({"scale": 0.1, "zero_point": 5} if dtype == I8 else {}))
    net.op(name, [x] if name.endswith("SQRT") else [x, x])
    runner = getattr(nnkiln, engine)(net.save(tmp_path))
    runner.run({"x": [9, 6]})
    with pytest.raises(nnkiln.NnkilnError, match="divided by zero, or a quantised root"):
        runner.run({"x": [9, bad]})
