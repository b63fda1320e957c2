"""Large tensors stay in the file, and all else is parsed as protobuf would."""

import random
from contextlib import suppress

import numpy as np
import onnx
import pytest
from frontends.onnx.models import parsed
from google.protobuf.message import DecodeError
from onnx import numpy_helper

import nnkiln
from nnkiln.frontends.onnx import graphs, parsing

TEXT = """g (bool c) => (float[?] y) {
    y = If(c) <
        then_branch = a () => (float[?] t) { t = Constant<value = float[1] {0}>() },
        else_branch = b () => (float[?] e) { e = Neg(w) }
    >
}"""


def serialized(count):
    """With a tensor in the graph, and one in an attribute in a branch."""
    model, numbers = parsed(TEXT), np.arange(count, dtype=np.float32)
    model.graph.initializer.append(numpy_helper.from_array(numbers, "w"))
    constant = model.graph.node[0].attribute[0].g.node[0]
    constant.attribute[0].t.CopyFrom(numpy_helper.from_array(numbers))
    return model.SerializeToString()


def test_large_tensors_are_left_out_at_any_depth():
    data = serialized(20_000)
    assert len(parsing.skeleton(data)) < 1000
    runner = nnkiln.interpret(onnx.ModelProto.FromString(data))
    assert [runner.run({"c": c})["y"][-1] for c in (True, False)] == [19_999, -19_999]


def test_large_data_of_the_wrong_length_is_refused():
    model = onnx.ModelProto.FromString(serialized(20_000))
    model.graph.initializer[0].raw_data += bytes(4)
    with pytest.raises(nnkiln.NnkilnError, match="does not fit its type"):
        nnkiln.interpret(model)


def test_damaged_files_mean_what_they_do_to_protobuf(monkeypatch):
    monkeypatch.setattr(parsing, "_MIN_REFERRED_BYTES", 11)
    rng, whole = random.Random(0), serialized(8)
    for _ in range(2000):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        data, wanted, found = bytes(damaged), None, None
        with suppress(DecodeError):
            wanted = onnx.ModelProto.FromString(data)
        with suppress(nnkiln.NnkilnError):
            found = parsing.parsed(data)
            for tensor in graphs.all_tensors(found):
                if place := parsing.referred(tensor):
                    tensor.raw_data = data[place]
        assert found == wanted
