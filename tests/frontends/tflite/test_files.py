"""The forms that a file may take, and what is said about files that cannot be used."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from commands import status_and_output
from frontends.tflite.nets import F32, I8, I32, TANH, U8, Net, differences, litert, options

import nnkiln
from nnkiln import NnkilnError
from nnkiln.cli.main import main


def refusal(net, folder, **settings):
    with pytest.raises(NnkilnError) as caught:
        nnkiln.interpret(net.save(folder), **settings)
    return str(caught.value)


def dense(net, w):
    return net.op("FULLY_CONNECTED", [net.input((2, w.shape[1])), w], options("FullyConnected"))


def test_unnamed_and_repeated_names(tmp_path):
    net = Net()
    a, b, c = (net.input((2,), name=name) for name in ("", "x", "x"))
    for y, name in (
        (net.op("SUB", [a, b]), ""),
        (net.op("NEG", [c]), "y"),
        (net.op("ABS", [c]), "y"),
    ):
        y.table.name = name
    runner = nnkiln.interpret(net.save(tmp_path))
    assert [port.name for port in runner.inputs] == ["input0", "x", "x_1"]
    assert [port.name for port in runner.outputs] == ["output0", "y", "y_1"]
    assert differences(net, tmp_path) == []


def test_ports_have_their_quantization(tmp_path):
    net = Net()
    net.op("QUANTIZE", [net.input((2,), I8, scale=0.25, zero_point=-3)], dtype=U8, zero_point=7)
    runner = nnkiln.interpret(net.save(tmp_path))
    ports = (*runner.inputs, *runner.outputs)
    assert [(port.scale, port.zero_point) for port in ports] == [(0.25, -3), (0.25, 7)]


def test_buffers_after_the_flatbuffer(tmp_path):
    net = Net()
    w = net.weights(3, 4)
    dense(net, w)
    wanted, buffer = litert(net), net.model.buffers[w.table.buffer]
    data, buffer.data = buffer.data.tobytes(), None
    buffer.offset, buffer.size = 4096, len(data)
    path = tmp_path / "model.tflite"
    path.write_bytes(net.bytes().ljust(4096, b"\0") + data)
    np.testing.assert_allclose(net.run(nnkiln.interpret(path)), wanted, atol=1e-5)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(NnkilnError, match="cut short"):
        nnkiln.interpret(path)


def test_a_choice_of_signature(tmp_path):
    first = Net()
    first.model.signatureDefs = []
    nets = {"negate": first, "square": first.subgraph()}
    for (key, net), operator in zip(nets.items(), ("NEG", "SQUARE"), strict=True):
        net.op(operator, [net.input((1,), data=[3])])
        signature = schema.SignatureDefT()
        signature.signatureKey, signature.subgraphIndex = key, net.number
        net.model.signatureDefs.append(signature)
    unused = first.subgraph()
    unused.op("SomeCustomOp", [unused.input((1,))])
    for key, wanted in ((None, -3), ("negate", -3), ("square", 9)):
        assert first.run(nnkiln.interpret(first.save(tmp_path), signature=key))[0][0] == wanted
    assert "its signatures: 'negate', 'square'" in refusal(first, tmp_path, signature="cube")


def test_sizes_may_be_given_and_may_vary(tmp_path):
    net = Net()
    x = net.input((1, 8, 8, 2), name="x")
    table = options("Conv2D", strideH=2, strideW=2)
    y = net.op("CONV_2D", [x, net.weights(3, 3, 3, 2), net.weights(3)], table)
    size = net.op(
        "SHAPE", [x], options("Shape", outType=schema.TensorType.INT32), dtype=I32, shown=False
    )
    size = net.op("SLICE", [size, [1], [2]], shown=False)
    net.op("RESIZE_BILINEAR", [y, size], options("ResizeBilinear", halfPixelCenters=True))
    runner = nnkiln.interpret(
        net.save(tmp_path), input_shapes={"x": (2, "h", 5, 2)}, dims={"h": (1, 20)}
    )
    for height in (1, 6, 13):
        x.table.shape = [2, height, 5, 2]
        net.feeds[0] = [net.random(x.shape)] * 3
        for got, wanted in zip(net.run(runner)[0], litert(net)[0], strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("engine", ["interpret", "compile"])
def test_a_quantized_mean_over_an_axis_that_varies(engine, tmp_path):
    net = Net()
    x = net.input((2, 4, 3), I8, scale=0.1, zero_point=-3, name="x")
    for scale in (0.3, 0.1, 0.01):
        net.op("MEAN", [x, [1]], options("Reducer"), scale=scale)
    runner = getattr(nnkiln, engine)(
        net.save(tmp_path), input_shapes={"x": (2, "n", 3)}, dims={"n": (1, 40)}
    )
    for length in (1, 7, 16, 39):
        x.table.shape = [2, length, 3]
        net.feeds[0] = [net.random(x.shape, I8)] * 3
        np.testing.assert_array_equal(net.run(runner)[0], litert(net)[0])


def test_the_channels_of_a_convolution_cannot_vary(tmp_path):
    net = Net()
    x = net.input((1, 4, 4, 2), name="x")
    net.op(
        "CONV_2D",
        [x, net.weights(3, 1, 1, 2), net.weights(3)],
        options("Conv2D", strideW=1, strideH=1),
    )
    with pytest.raises(nnkiln.NnkilnError, match=r"(?s)axis 3 of f32\[1,4,4,c\] varies.*--dim"):
        nnkiln.interpret(net.save(tmp_path), input_shapes={"x": (1, 4, 4, "c")}, dims={"c": (1, 2)})


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda net: net.op("RANGE", [0, 4, 0.5], dtype=I32), "is float32, not int32"),
        (
            lambda net: net.op("SEGMENT_SUM", [net.input((2,)), np.uint8([0, 1])]),
            "is uint8, not int32 or int64",
        ),
        (
            lambda net: net.op("ABS", [net.input((2,), I8, scale=0.1)], dtype=np.dtype("int64")),
            "is int64, not int8",
        ),
    ],
)
def test_types_that_an_operator_cannot_have(build, message, tmp_path):
    with pytest.raises(nnkiln.NnkilnError, match=message):
        nnkiln.interpret(Net.of(build, message).save(tmp_path))


def test_four_bit_weights(tmp_path):
    net = Net()
    w = net.constant(net.random((8,), I8), scale=0.1)
    w.table.type, w.table.shape = schema.TensorType.INT4, [3, 5]
    x = net.input((2, 5), I8, scale=0.1)
    net.op("FULLY_CONNECTED", [x, w], options("FullyConnected"), scale=0.2)
    assert differences(net, tmp_path) == []


def test_sparse_weights(tmp_path):
    """Blocks of 1x2, in compressed rows."""

    def level(size=0, segments=None, indices=None):
        entry = schema.DimensionMetadataT()
        entry.denseSize = size
        if segments:
            entry.format = schema.DimensionType.SPARSE_CSR
            entry.arraySegmentsType = schema.SparseIndexVector.Int32Vector
            entry.arrayIndicesType = schema.SparseIndexVector.Uint8Vector
            entry.arraySegments, entry.arrayIndices = schema.Int32VectorT(), schema.Uint8VectorT()
            entry.arraySegments.values, entry.arrayIndices.values = segments, indices
        return entry

    net = Net()
    w = net.weights(6)
    w.table.shape, w.table.sparsity = [3, 6], schema.SparsityParametersT()
    w.table.sparsity.traversalOrder, w.table.sparsity.blockMap = [0, 1, 2], [1]
    w.table.sparsity.dimMetadata = [level(3), level(0, [0, 2, 2, 3], [0, 2, 1]), level(2)]
    dense(net, net.op("DENSIFY", [w], shape=w.shape))
    assert differences(net, tmp_path) == []
    w.table.sparsity.dimMetadata[1].arrayIndices.values = [0, 3, 1]
    assert "sparse index is damaged" in refusal(net, tmp_path)


def test_a_bias_may_name_an_axis_that_it_lacks(tmp_path):
    net = Net()
    x, scales = net.input((1, 3, 3, 2), I8, scale=0.1), np.array([0.01, 0.02])
    w = net.constant(net.random((1, 2, 2, 2), I8), scale=scales, axis=3)
    bias = net.constant([50, -50], scale=0.1 * scales)
    table = options("DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1)
    net.op("DEPTHWISE_CONV_2D", [x, w, bias], table, scale=0.5)
    wanted = litert(net)
    bias.table.quantization.quantizedDimension = 3
    np.testing.assert_equal(net.run(nnkiln.interpret(net.save(tmp_path))), wanted)


def test_all_that_is_missing_is_named_at_once(tmp_path):
    net = Net()
    x, text = net.input((2,)), net.input((1,), name="words")
    text.table.type = schema.TensorType.STRING
    for name in ("FlexErf", "TransformLandmarks", "UNIQUE"):
        net.op(name, [x])
    net.op("SQUARE", [net.input((2,), I8, scale=1.0)])
    message = refusal(net, tmp_path)
    for part in (
        "'FlexErf' (custom)",
        "'TransformLandmarks' (custom)",
        "UNIQUE",
        "quantised SQUARE",
        "string (tensor 'words')",
    ):
        assert part in message


@pytest.mark.parametrize(
    ("name", "table", "cause"),
    [
        ("FULLY_CONNECTED", options("FullyConnected", weightsFormat=1), "option weights_format"),
        ("FULLY_CONNECTED", options("FullyConnected", quantSpec=[1]), "option quant_spec"),
        ("FULLY_CONNECTED", options("Softmax", beta=2.0), "option beta"),
        ("ADD", options("Add", fusedActivationFunction=TANH), "fused activation 4"),
        ("CONV_2D", None, "it has no padding"),
        ("NEG", None, "cannot take 2 inputs"),
        ("TRANSPOSE", None, "input 'perm'"),
    ],
)
def test_a_bad_operator_is_located(name, table, cause, tmp_path):
    net = Net()
    net.op(name, [net.input((2, 2)), net.weights(2, 2)], table).table.name = "layer"
    message = refusal(net, tmp_path)
    assert f"node 'layer' ({name})" in message
    assert cause in message


def test_a_shape_from_an_input_can_be_pinned(tmp_path):
    net = Net()
    net.op("RESHAPE", [net.input((6,)), net.input((2,), I32, name="shape")])
    assert "--constant" in refusal(net, tmp_path)
    runner = nnkiln.interpret(net.save(tmp_path), constants={"shape": [2, 3]})
    assert runner.outputs[0].shape == (2, 3)


def test_an_index_out_of_range_stops_the_run(tmp_path):
    net = Net()
    net.op("GATHER", [net.weights(3), net.input((1,), I32, data=[3])], options("Gather"))
    with pytest.raises(NnkilnError, match="out of range"):
        net.run(nnkiln.interpret(net.save(tmp_path)))


@pytest.mark.parametrize("scale", [0.0, -1.0, np.nan, np.inf])
def test_a_scale_has_to_be_positive(scale, tmp_path):
    net = Net()
    net.op("DEQUANTIZE", [net.input((2,), I8, scale=scale, name="x")], dtype=F32)
    assert "tensor 'x' has the scale" in refusal(net, tmp_path)


def test_complex_numbers_stay_inside_a_model(tmp_path):
    net = Net()
    y = net.op("RFFT2D", [net.input((1, 8)), [1, 8]], dtype=np.dtype("complex64"))
    assert "is complex" in refusal(net, tmp_path)
    net.op("MUL", [y, y])
    assert "complex MUL" in refusal(net, tmp_path)


def test_an_unknown_rounding(tmp_path):
    net = Net()
    net.op("NEG", [net.input((1,))])
    assert "tflite-micro" in refusal(net, tmp_path, rounding="nearest")


def test_a_subgraph_may_not_call_itself(tmp_path):
    net = Net()
    table = options("StableHLOComposite", decompositionSubgraphIndex=0)
    net.op("STABLEHLO_COMPOSITE", [net.input((1,))], table)
    assert "call themselves" in refusal(net, tmp_path)


def test_a_huge_tensor_is_refused_before_it_exists(tmp_path):
    net = Net()
    net.op("SUM", [net.op("FILL", [[2**20, 2**20], 1.0], dtype=F32, shown=False), [0, 1]])
    assert "too large" in refusal(net, tmp_path)


def test_a_tensor_that_is_two_outputs_is_verified(tmp_path, capsys):
    net = Net()
    y = net.op("NEG", [net.input((4,))])
    net.graph.outputs.append(y.index)
    status, out, _ = status_and_output(main, f"verify {net.save(tmp_path)}", capsys)
    assert status == 0
    assert "LiteRT: agrees" in out
