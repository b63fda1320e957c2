"""The domain `com.microsoft` against onnxruntime: all in the interpreter, and a share in C."""

import random

import numpy as np
import pytest
from frontends.onnx.cases import Data
from frontends.onnx.microsoft_cases import FAMILIES, int32, ms, quantized, quantized_lstm, steps
from frontends.onnx.models import (
    Node,
    assert_close,
    check_model,
    check_nodes,
    parsed,
    reference,
    side_by_side,
)
from onnx import TensorProto, numpy_helper

import nnkiln
from nnkiln import targets
from nnkiln.driver.pipeline import optimized
from nnkiln.frontends import onnx as frontend
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir import ops
from nnkiln.ir.control import Control

OPSET, SHARE = 17, 3
SMALL_CACHE = targets.find("avx2").with_machine(cache_bytes=64 * 1024)
data = Data()


def interpreted(node):
    model, feeds = side_by_side([node], OPSET)
    return list(nnkiln.interpret(model).run(feeds).values())


def expected(node):
    return list(reference(*side_by_side([node], OPSET)).values())


@pytest.mark.parametrize("name", FAMILIES)
def test_family(engine, name):
    nodes = list(FAMILIES[name](Data()))
    check_nodes(engine, random.Random(name).sample(nodes, SHARE) if engine == "c" else nodes, OPSET)


def encoder():
    """Embeddings and both kinds of attention. The lengths of the first's mask hide its padding."""
    model = parsed("""
        g (int32[batch, seq] ids, int32[batch, seq] mask, float[2, batch, 2, old, 4] past)
            => (float[] y, float[] z, float[] present) {
            x, lengths = com.microsoft.EmbedLayerNormalization(
                ids, "", words, places, "", gamma, beta, mask)
            a = com.microsoft.Attention<num_heads=2>(x, w, bias, lengths)
            b = com.microsoft.MultiHeadAttention<num_heads=2>(a, x, x, bias, mask)
            y = com.microsoft.SkipLayerNormalization(b, x, gamma, beta)
            z, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(
                x, w, bias, "", past)
        }""")
    shapes = {"words": (9, 8), "places": (6, 8), "gamma": (8,), "beta": (8,), "w": (8, 24)}
    for name, shape in {**shapes, "bias": (24,)}.items():
        model.graph.initializer.append(numpy_helper.from_array(Data()(*shape) / 2, name))
    return model


def sentences(lengths, seq, old):
    ids = data.between(0, 9, len(lengths), seq, dtype=np.int32)
    mask = (np.arange(seq) < np.array(lengths)[:, None]).astype(np.int32)
    return {"ids": ids, "mask": mask, "past": data(2, len(lengths), 2, old, 4)}


DIMS = {"batch": (1, 3), "seq": (1, 8), "old": (0, 4)}


def test_sizes_that_vary(engine):
    samples = [sentences([1], 1, 4), sentences([6, 2, 3], 6, 0), sentences([1, 3], 3, 2)]
    check_model(engine, encoder(), samples, dims=DIMS)


def test_a_run_stops_outside_an_embedding():
    runner, feeds = nnkiln.interpret(encoder(), dims=DIMS), sentences([2], 2, 0)
    for wrong in {**feeds, "ids": int32([0, -1])}, sentences([7], 7, 0):
        with pytest.raises(nnkiln.NnkilnError):
            runner.run(wrong)


def test_packed_inputs_mean_what_separate_ones_do():
    """onnxruntime takes them only on a GPU."""
    packed, bias, op = data(2, 5, 2, 3, 4), data.weight(24), "MultiHeadAttention"
    q, k, v = (packed[:, :, :, at].reshape(2, 5, 8) for at in range(3))
    (want,) = expected(ms(op, q, k, v, bias, num_heads=2))
    for operands in (packed, None), (q, packed[:, :, :, 1:]):
        assert_close(*interpreted(ms(op, *operands, None, bias, num_heads=2)), want)


def test_the_scores_as_an_output():
    operands = *(data(2, 4, 8) for _ in range(3)), None, int32(2, 3), data(1, 2, 4, 4)
    node = ms("MultiHeadAttention", *operands, num_heads=2, unidirectional=1, outputs=4)
    model, feeds = side_by_side([node], OPSET)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    check_model("interpreter", model, [feeds])


def test_reduce_mean_is_that_of_the_real_numbers():
    """onnxruntime describes the operator, but has no kernel for it."""
    x, y = quantized(data, np.int8, 3, 4, 5), steps(data, np.int8, 0.01)
    (real,) = expected(Node("DequantizeLinear", *x))
    (want,) = expected(Node("QuantizeLinear", real.mean((0, 2)), *y))
    assert_close(*interpreted(ms("QLinearReduceMean", *x, *y, axes=[0, -1], keepdims=0)), want)


def test_an_lstm_with_lengths_differs_by_less_than_its_rounding():
    node = quantized_lstm(data, np.int8, 2, False, None, int32(3, 1), direction="bidirectional")
    for got, want in zip(interpreted(node), expected(node), strict=True):
        np.testing.assert_allclose(got, want, atol=5e-3)


X, W, QKV = data(1, 4, 8), data(8, 24), [data(1, 4, 8)] * 3
PAST = [data(1, 2, 3, 4)] * 2
IMAGE = data(1, 2, 3, 3), data(2, 2, 1, 1)


@pytest.mark.parametrize(
    "node, message",
    [
        (ms("Attention", X, W, num_heads=2, do_rotary=1), "do_rotary is not supported"),
        (ms("Attention", X, W, num_heads=2, past_present_share_buffer=1), "updated in place"),
        (ms("Attention", X, W, None, int32([[[1]]]), num_heads=2), "needs rank 1 to 3"),
        (ms("Attention", X, W, None, int32(1, 2, 3), num_heads=2), "size 3 is not 1"),
        (ms("Attention", X, W, num_heads=3), "cannot be split into 3 heads"),
        (ms("Attention", X, W), "'num_heads' is missing"),
        (ms("MultiHeadAttention", *QKV, *[None] * 3, *PAST, num_heads=2), "no present outputs"),
        (ms("MultiHeadAttention", *QKV, *[None] * 5, int32(1), num_heads=2), "updated in place"),
        (ms("MultiHeadAttention", X, *PAST, num_heads=2, unidirectional=1), "size 4 is not 3"),
        (ms("FusedConv", *IMAGE, activation="Mine"), "activation 'Mine' is not supported"),
        (ms("FusedConv", *IMAGE, activation="Clip"), "takes 2 parameters, not 0"),
        (ms("FusedConv", *IMAGE, ceil_mode=1), "attribute 'ceil_mode' of FusedConv"),
        (ms("FusedGemm", W.T, W, activation="Relu", activation_beta=1.0), "does not go with"),
        (ms("FusedMatMul", X, W, transBatchA=1), "equal ranks"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(nnkiln.NnkilnError, match=message):
        interpreted(node)


def optimized_nodes(node):
    """The nodes of the graph that the back end gets, with those inside loops."""

    def within(graph):
        for each in graph.nodes:
            yield each
            for body in each.op.bodies if isinstance(each.op, Control) else ():
                yield from within(body)

    model = frontend.load(side_by_side([node], OPSET)[0].SerializeToString(), None, ModelOptions())
    return list(within(optimized(model, SMALL_CACHE).graph))


@pytest.mark.parametrize("name", ["qlinear_products", "dynamic_products", "dynamic_lstms"])
def test_quantised_products_multiply_integers(name):
    for node in list(FAMILIES[name](Data()))[:2]:
        products = [each for each in optimized_nodes(node) if each.macs]
        assert {each.results[0].dtype for each in products} == {np.dtype(np.int32)}, node


def test_attention_runs_in_bands_that_skip_hidden_keys():
    operands = data(1, 150, 8), data.weight(8, 24), data.weight(24), int32(90)
    node = ms("Attention", *operands, num_heads=2, unidirectional=1)
    nodes = optimized_nodes(node)
    assert any(isinstance(each.op, ops.Measure) for each in nodes)
    assert all(each.results[0].shape[-2:] != (150, 150) for each in nodes if each.macs)
