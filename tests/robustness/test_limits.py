"""Past each limit comes a refusal, and up to it a result."""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from frontends.caffe import nets as caffe_nets
from frontends.tflite.control_cases import choose
from frontends.tflite.nets import BOOL, Net
from robustness import excesses, mutants

import nnkiln
from nnkiln.formats.gnam import file as gnam_file
from nnkiln.support import limits

SIDES = ("then", "else")


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_each_excess_is_refused_under_caps_on_memory_and_time():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread has large buffers
    said = json.loads(subprocess.check_output([sys.executable, excesses.__file__], env=environment))
    for name, (_, wanted) in excesses.EXCESSES.items():
        assert wanted in said[name], name


def test_the_deepest_calls_and_the_highest_rank_run():
    x = np.float32([0.5, 1])
    deepest = nnkiln.interpret(excesses.calls(limits.MAX_NESTING - 1, 1))
    np.testing.assert_allclose(deepest.run({"x": x})["y"], np.tanh(x), 1e-6)
    widest = nnkiln.interpret(excesses.spread(*[1] * limits.MAX_RANK))
    assert widest.run({"x": x[:1]})["y"].shape == (1,) * limits.MAX_RANK


def test_the_deepest_branches_compile():
    model = excesses.parsed("(float[2] x, bool c) => (float[2] y0) { y0 = Neg(x) }")
    graph = model.graph
    for depth in range(1, limits.MAX_NESTING):
        text = f"y{depth} = Neg(x)"
        branches = (f"{side}_branch = g () => (float[2] y{depth}) {{ {text} }}" for side in SIDES)
        outer = f"() => () {{ y{depth - 1} = If(c) <{', '.join(branches)}> }}"
        graph.node[0].CopyFrom(excesses.parsed(outer).graph.node[0])
        graph = graph.node[0].attribute[0].g
    runner = nnkiln.compile(model, target="generic")
    assert runner.run({"x": np.float32([1, 2]), "c": np.array(True)})["y0"].tolist() == [-1, -2]


def test_folded_constants_are_bounded_in_all(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDED_BYTES", 1 << 20)
    excesses.generated(excesses.doubled(16))
    with pytest.raises(nnkiln.NnkilnError, match="more than 1,048,576 bytes of constants"):
        excesses.generated(excesses.doubled(17))


def caffe_layers(folder):
    steps = (caffe_nets.layer(f"step{at}", "TanH", "x", "x") for at in range(4))
    return caffe_nets.save(folder, caffe_nets.input_layer("x", [2]) + "".join(steps)), 5


def tflite_branches(folder, depth=2):
    """Each IF has another in its first branch, and the innermost branches have one operator."""

    def nested(net, flag, x, left):
        if not left:
            return net.op("NEG", [x])
        deeper = partial(nested, left=left - 1)
        return choose(net, flag, [flag, x], deeper, partial(nested, left=0), x.shape)

    net = Net()
    nested(net, net.input((), BOOL), net.input((2,)), depth)
    return net.save(folder), 2 * depth + 1


def gnam_layers(_):
    path = min(mutants.GOLDEN.glob("*.gna"))
    return path, gnam_file.read_header(path.read_bytes()).layer_count


@pytest.mark.parametrize("sample", [caffe_layers, tflite_branches, gnam_layers])
def test_nodes_are_bounded_in_each_format(sample, tmp_path, monkeypatch):
    path, count = sample(tmp_path)
    monkeypatch.setattr(limits, "MAX_NODES", count)
    assert nnkiln.interpret(path).outputs
    monkeypatch.setattr(limits, "MAX_NODES", count - 1)
    with pytest.raises(nnkiln.NnkilnError, match=f"more than {count - 1} nodes"):
        nnkiln.interpret(path)


def test_tflite_subgraphs_nest_up_to_the_limit(tmp_path):
    runner = nnkiln.interpret(tflite_branches(tmp_path, limits.MAX_NESTING - 1)[0])
    flag, x = (port.name for port in runner.inputs)
    (y,) = runner.run({flag: np.array(True), x: np.float32([1, 2])}).values()
    assert y.tolist() == [-1, -2]
    with pytest.raises(nnkiln.NnkilnError, match="nest more than 32 deep"):
        nnkiln.interpret(tflite_branches(tmp_path, limits.MAX_NESTING)[0])
