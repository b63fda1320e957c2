"""Each family of nodes against onnxruntime: all in the interpreter, and a seeded share in C."""

import random

import numpy as np
import onnx.reference
import pytest
from frontends.onnx.cases import FAMILIES, Data, nodes_of
from frontends.onnx.models import Node, assert_close, check_nodes, grid, side_by_side

import nnkiln

SHARE = 6


@pytest.mark.parametrize("name", FAMILIES)
def test_family(engine, name):
    opset, nodes = nodes_of(name)
    if engine == "c":
        nodes = random.Random(name).sample(nodes, min(SHARE, len(nodes)))
    check_nodes(engine, nodes, opset)


@pytest.mark.parametrize("op, gates", [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_batch_first_layout_is_a_transposition(op, gates):
    data = Data()
    x, state = data(4, 3, 2), data(2, 3, 5)
    weights = data.weight(2, gates * 5, 2), data.weight(2, gates * 5, 5), None, None
    options = {"direction": "bidirectional", "hidden_size": 5, "outputs": 2}
    nodes = [
        Node(op, x, *weights, state, **options),
        Node(op, x.swapaxes(0, 1), *weights, state.swapaxes(0, 1), layout=1, **options),
    ]
    model, feeds = side_by_side(nodes, 14)
    y, last, swapped_y, swapped_last = nnkiln.interpret(model).run(feeds).values()
    assert_close(swapped_y, np.moveaxis(y, 2, 0))
    assert_close(swapped_last, last.swapaxes(0, 1))


def test_what_onnxruntime_lacks_against_the_reference_evaluator():
    data = Data()
    widths = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36}
    nodes = []
    for name, width in {**widths, "iq4_nl": 18, "mxfp4": 17}.items():
        blocks = data.between(0, 256, 4, width, dtype=np.uint8)
        blocks[:, :4] &= 0x3F  # scales stay finite
        nodes.append(Node("DequantizePacked", blocks.ravel(), format=f"gguf:{name}", shape=[2, 64]))
    for options in grid(auto_pad=["SAME_UPPER", "SAME_LOWER"], strides=[[1, 1], [2, 3]]):
        nodes.append(
            Node("Conv", data(1, 2, 7, 8), data.weight(3, 2, 2, 3), dilations=[3, 2], **options)
        )
    whole = data.between(-9, 9, 3, 2), data.between(0, 3, 5, 1), data.between(-9, 9, 5, 2)
    nodes.append(Node("ScatterND", *whole, reduction="mean"))
    model, feeds = side_by_side(nodes, 29)
    wanted = onnx.reference.ReferenceEvaluator(model).run(None, feeds)
    for node, got, want in zip(
        nodes, nnkiln.interpret(model).run(feeds).values(), wanted, strict=True
    ):
        assert_close(got, want, repr(node))


@pytest.mark.parametrize("op, flag", [("ReduceSum", "keepdims"), ("ArgMax", "select_last_index")])
def test_a_flag_is_0_or_1(op, flag):
    model, _ = side_by_side([Node(op, Data()(2, 3), **{flag: 2})], 18)
    with pytest.raises(nnkiln.NnkilnError, match=f"{flag} 2 is not supported"):
        nnkiln.interpret(model)
