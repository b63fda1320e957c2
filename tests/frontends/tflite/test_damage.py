"""Files that are cut short are refused. `tests/robustness` has other kinds of damage."""

import pytest
from frontends.tflite.nets import Net
from frontends.tflite.test_operators import CASES

from nnkiln import NnkilnError
from nnkiln.frontends import tflite
from nnkiln.frontends.options import ModelOptions


def one_operator(net):
    """Leave one operator at random, with those that it needs, so that a mutant is quick to try."""
    graph = net.graph
    last = net.pick(*(operator for operator in graph.operators if operator.outputs))
    needed = net.keep_only(last.outputs)
    used, kept = sorted(needed), graph.operators
    number = {index: at for at, index in enumerate(used)} | {-1: -1}
    graph.tensors = [graph.tensors[index] for index in used]
    graph.inputs = [index for index in graph.inputs if index in needed]
    for table in (graph, *kept):
        for field in {"inputs", "outputs", "intermediates"} & set(vars(table)):
            setattr(table, field, [number[index] for index in getattr(table, field)])
    model = net.model
    for field, index, users in (
        ("buffers", "buffer", [t for g in model.subgraphs for t in g.tensors if t.buffer]),
        ("operatorCodes", "opcodeIndex", [o for g in model.subgraphs for o in g.operators]),
    ):
        entries = getattr(model, field)
        setattr(model, field, [entries[0], *(entries[getattr(user, index)] for user in users)])
        for at, user in enumerate(users, 1):
            setattr(user, index, at)
    for tensor in graph.tensors:
        tensor.name = ""
    return net.bytes()


def test_every_truncation():
    """Only padding and the ends of strings can go unnoticed."""
    data = one_operator(Net.of(CASES["int8-convolutions-litert"][0], "cut"))
    tflite.load(data, None, ModelOptions())
    for length in range(len(data) - 4):
        with pytest.raises(NnkilnError):
            tflite.load(data[:length], None, ModelOptions())
