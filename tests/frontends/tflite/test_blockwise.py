"""Weights of 2 and 4 bits, with a scale for each block or each channel, against LiteRT."""

from itertools import chain

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from backend import harness
from frontends.tflite.nets import F32, I8, I32, RELU, Net, differences, litert, options
from frontends.tflite.test_corners import packed
from quantization.support import imported

import nnkiln

F16, SHAPE = np.dtype("f2"), (32, 128)


def blockwise(net, kind, block=(1, 32), scales=F16, has_zero_points=False, is_legacy=False):
    w, counts = packed(net, kind, SHAPE), np.floor_divide(SHAPE, block)
    scale = net.constant(net.random(counts, scales, 0.05, 0.1)).index
    zero_point = net.constant(net.random(counts, I8, 0, 1)).index if has_zero_points else -1
    w.table.quantization = quantization = schema.QuantizationParametersT()
    quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    shape = None if is_legacy else list(block)
    quantization.details = schema.BlockwiseQuantizationT(scale, zero_point, block[1], shape)
    return w


def dense(net, w, **fields):
    operands = [net.input((3, SHAPE[1])), w, net.weights(SHAPE[0])]
    net.op("FULLY_CONNECTED", operands, options("FullyConnected", **fields))


def lookup(net, w):
    net.op("EMBEDDING_LOOKUP", [net.input((5,), I32, 0, SHAPE[0] - 1), w], dtype=F32)


def test_blocks_of_any_shape(tmp_path):
    net = Net()
    for kind in "INT4", "UINT4", "INT2", "INT8":
        for w in blockwise(net, kind), blockwise(net, kind, (2, 64), F32, has_zero_points=True):
            dense(net, w, fusedActivationFunction=RELU)
            dense(net, w, asymmetricQuantizeInputs=True)
            lookup(net, w)
    net.op("DEQUANTIZE", [blockwise(net, "INT4", (16, 1))], dtype=F32)
    assert differences(net, tmp_path) == []


def test_blocks_as_ai_edge_quantizer_writes_them(tmp_path):
    """LiteRT has no reference kernel for this product, and always gives its data a zero point."""
    net = Net()
    dense(net, blockwise(net, "INT4", is_legacy=True))
    lookup(net, blockwise(net, "INT2", is_legacy=True))
    wanted = litert(net, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    got = net.run(nnkiln.compile(net.save(tmp_path), target="avx2"))
    for a, b in zip(chain(*got), chain(*wanted), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


@pytest.mark.parametrize("reader", [dense, lookup])
@pytest.mark.parametrize("kind", ["INT4", "INT2"])
@pytest.mark.parametrize("is_blockwise", [True, False])
def test_the_weights_stay_packed(reader, kind, is_blockwise, tmp_path):
    net, scales = Net(), np.linspace(0.05, 0.1, SHAPE[0])
    reader(net, blockwise(net, kind) if is_blockwise else packed(net, kind, SHAPE, scale=scales))
    wanted = litert(net)
    program = harness.compiled(imported(net.save(tmp_path)), "avx2")
    stored = sum(buffer.data.size for buffer in net.model.buffers[1:])
    assert program.weights_bytes <= stored + 4 * SHAPE[0]
    for got, (want,) in zip(harness.interpreted(program.model, net.runs()), wanted, strict=True):
        np.testing.assert_allclose(*got.values(), want, atol=1e-4)


def test_tensors_that_share_a_buffer_are_stored_once(tmp_path):
    net = Net()
    first, second = (packed(net, "INT4", SHAPE, scale=0.1) for _ in range(2))
    second.table.buffer = first.table.buffer
    for w in first, second:
        net.op("GATHER", [w, net.input((5,), I32, 0, 9)], options("Gather"))
        net.graph.tensors[-1].type = schema.TensorType.INT4
    program = harness.compiled(imported(net.save(tmp_path)), "avx2")
    assert program.weights_bytes == np.prod(SHAPE) // 2


def ragged(net):
    w = blockwise(net, "INT4", is_legacy=True)
    w.table.quantization.details.blockSize = 48
    lookup(net, w)


@pytest.mark.parametrize(
    ("fill", "message"),
    [
        (lambda n: lookup(n, blockwise(n, "INT4", scales=F32, is_legacy=True)), "as float16"),
        (lambda n: dense(n, blockwise(n, "INT4", (1, 32), F16, True, True)), "no zero points"),
        (lambda n: n.op("CAST", [blockwise(n, "INT4")], dtype=F32), "quantised by blocks"),
        (ragged, r"blocks of \[1, 48\] do not fill"),
    ],
)
def test_refusals(fill, message, tmp_path):
    with pytest.raises(nnkiln.NnkilnError, match=message):
        nnkiln.interpret(Net.of(fill, "refused").save(tmp_path))
