"""The advice for a model with unsupported operators works for someone who has only the file."""

import re
import shlex

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from frontends.caffe.nets import input_layer, layer, random, save
from frontends.tflite.nets import Net, options

import nnkiln


def refusal(path, **given):
    with pytest.raises(nnkiln.NnkilnError) as caught:
        nnkiln.interpret(path, **given)
    return str(caught.value)


def advised(path):
    return shlex.split(re.search("add (--output-tensor .*)", refusal(path))[1])[1::2]


def check_cut(path, engine="interpret"):
    """Both models compute `2x` and `-x` for an unsupported step, and `side` apart from it."""
    assert advised(path) == ["twice it", "minus"]
    with pytest.warns(nnkiln.NnkilnWarning, match="is cut before .* lacks 'y'"):
        runner = getattr(nnkiln, engine)(path, output_tensors=advised(path))
    x = random((1, 3))
    got = runner.run({"x": x})
    assert list(got) == ["side", "twice it", "minus"]
    np.testing.assert_equal(list(got.values()), [abs(x), 2 * x, -x])
    assert "'y' is not computed before these" in refusal(path, output_tensors=["minus", "y"])
    assert "add --output-tensor" in refusal(path, output_tensors=["*"])


@pytest.mark.parametrize(
    ("type", "section"), [("Correlation", ""), ("Eltwise", "eltwise_param { sparse: true }")]
)
def test_caffe(type, section, tmp_path):
    text = (
        input_layer("x", (1, 3))
        + layer("a", "Power", "x", "twice", "power_param { scale: 2 }")
        + layer("b", type, "twice x", "b", section)
        + layer("c", "Power", "x", "minus", "power_param { scale: -1 }")
        + layer("d", "Eltwise", "b minus", "y")
        + layer("e", "AbsVal", "x", "side")
    )
    check_cut(save(tmp_path, text.replace('"twice"', '"twice it"')))


def test_faster_rcnn_is_told_of_the_proposal_layer(tmp_path):
    text = input_layer("p", (1, 18, 2, 2)) + input_layer("d", (1, 36, 2, 2))
    text += input_layer("im_info", (1, 3))
    found = refusal(save(tmp_path, text + layer("rois", "Python", "p d im_info", "rois")))
    section = re.search("proposal_param {.*}", found)[0]
    path = save(tmp_path, text + layer("rois", "Proposal", "p d im_info", "rois", section))
    assert [port.name for port in nnkiln.interpret(path).outputs] == ["rois"]


def named(tensor, name):
    tensor.table.name = name
    return tensor


@pytest.mark.parametrize("kind", ["operator", "string", "subgraph"])
def test_tflite(kind, tmp_path):
    net = Net()
    x = net.input((1, 3), name="x")
    twice = named(net.op("ADD", [x, x], shown=False), "twice it")
    inputs = [twice, x, net.op("NEG", [net.weights(3)], shown=False)]
    if kind == "subgraph":
        body = net.subgraph()
        body.op("Mine", [body.input((1, 3)) for _ in inputs])
        table = options("If", thenSubgraphIndex=body.number, elseSubgraphIndex=body.number)
        unsupported = net.op("IF", inputs, table, shown=False)
    elif kind == "string":
        words = net.input((1,))
        words.table.type = schema.TensorType.STRING
        unsupported = net.op("ADD", [twice, words], shown=False)
    else:
        unsupported = net.op("Mine", inputs, shown=False)
    named(net.op("ADD", [unsupported, named(net.op("NEG", [x], shown=False), "minus")]), "y")
    named(net.op("ABS", [x]), "side")
    check_cut(net.save(tmp_path), "compile" if kind == "operator" else "interpret")


def test_a_cut_may_not_lose_an_update_of_the_state(tmp_path):
    net = Net()
    handle = net.resource("total")
    total = net.op("ADD", [net.op("READ_VARIABLE", [handle], shown=False), net.input((1,))])
    net.op("ASSIGN_VARIABLE", [handle, net.op("Mine", [named(total, "total")])], outputs=[])
    assert "cannot be cut" in refusal(net.save(tmp_path), output_tensors=["total"])
