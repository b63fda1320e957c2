"""Inputs whose axes are named by a formula or by a number."""

import subprocess

import numpy as np
import onnx
import pytest
from driver.shell import need
from frontends.onnx.models import ENGINES, IR_VERSION
from onnx import helper

import nnkiln
from nnkiln import NnkilnError


def totals(**lengths):
    """Sums each of its input vectors."""
    info = helper.make_tensor_value_info
    graph = helper.make_graph(
        [helper.make_node("ReduceSum", [x], [f"{x}_sum"], keepdims=0) for x in lengths],
        "totals",
        [info(x, onnx.TensorProto.FLOAT, [length]) for x, length in lengths.items()],
        [info(f"{x}_sum", onnx.TensorProto.FLOAT, []) for x in lengths],
    )
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def lengths_seen(runner, *lengths):
    feeds = {x.name: np.ones(n, np.float32) for x, n in zip(runner.inputs, lengths, strict=True)}
    return tuple(int(y) for y in runner.run(feeds).values())


def test_formulas_follow_from_the_sizes_that_they_read(engine):
    model = totals(
        mask="past + seq", old="past", new="seq", a="seq//2", b="floor(past/2 - 1/2) + 1", c="64"
    )
    runner = ENGINES[engine](model, dims={"past": (0, 8), "seq": (1, 4)})
    assert [x.shape[0] for x in runner.inputs[:3]] == ["past + seq", "past", "seq"]
    for past, seq in ((0, 1), (5, 3), (8, 4)):
        lengths = (past + seq, past, seq, seq // 2, (past + 1) // 2, 64)
        assert lengths_seen(runner, *lengths) == lengths
    with pytest.raises(
        NnkilnError, match=r"(?s)'mask'.*has to be 8, not 7.*'past' is 5.*'seq' is 3"
    ):
        lengths_seen(runner, 7, 5, 3, 1, 3, 64)
    with pytest.raises(NnkilnError, match=r"(?s)'a'.*has to be 1, not 2"):
        lengths_seen(runner, 8, 5, 3, 2, 3, 64)


def test_sizes_that_are_no_axis_of_their_own(engine):
    model = totals(x="2*n + m", y="2*n", z="k / 2")
    runner = ENGINES[engine](model, dims={"n": (1, 4), "m": (0, 3), "k": (2, 9)})
    for lengths in ((2, 2, 1), (11, 8, 4)):
        assert lengths_seen(runner, *lengths) == lengths
    for lengths, message in (
        ((5, 5, 1), "has to be 4, not 5"),
        ((10, 10, 1), "makes 'n' 5, which is outside 1..4"),
        ((2, 4, 1), "makes 'm' -2"),
        ((2, 2, 5), r"(?s)outside 1..4.*--dim 'k / 2=1..5'"),
    ):
        with pytest.raises(NnkilnError, match=message):
            lengths_seen(runner, *lengths)


def test_dims_may_name_the_formula_or_the_number_itself(engine):
    model = totals(mask="past + 1", old="past", c="64")
    runner = ENGINES[engine](model, dims={"past": (0, 8), "past + 1": (1, 20), "64": (1, 5)})
    assert lengths_seen(runner, 12, 3, 2) == (12, 3, 2)


@pytest.mark.parametrize(
    ("length", "way_out"),
    [
        ("2*n", "--dim n=1..512"),
        ("batch-size", "--dim batch-size=128"),
        ("batch size", "--dim 'batch size=128'"),
        ("0", "--dim 0=128"),
        ("-1", "--dim -1=128"),
    ],
)
def test_a_size_that_does_not_follow_is_asked_for(length, way_out):
    with pytest.raises(NnkilnError, match=way_out):
        nnkiln.interpret(totals(x=length))


def test_a_number_fills_a_constant_of_the_named_size():
    runner = nnkiln.interpret(totals(x="64", y="2*n"), dims={"n": 3}, constants={"x": 1, "y": 1})
    assert lengths_seen(runner) == (64, 6)


def test_the_cpp_class_finds_the_sizes(tmp_path):
    need("g++")
    dims = {"n": (1, 4), "m": (0, 3)}
    nnkiln.generate(
        totals(x="2*n + m", y="2*n"), tmp_path, lang="c++", embed=True, target="generic", dims=dims
    )
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include <vector>
        #include "net.h"
        int main() {
            net::NNModel model;
            std::vector<float> ones(16, 1);
            model.set_x(net::Tensor(net::Shape{7}, ones.data()));
            for (net::index_t length : {4, 5, 8}) {
                model.set_y(net::Tensor(net::Shape{length}, ones.data()));
                try {
                    model.doInference();
                    std::printf("%g ", *model.get_x_sum()->getData());
                    std::printf("%g ", *model.get_y_sum()->getData());
                } catch (const std::exception &) {
                    std::printf("refused ");
                }
            }
        }""")
    subprocess.run(
        ["g++", "-Wall", "-Wextra", "-Werror", "main.cpp", "net.cpp"], cwd=tmp_path, check=True
    )
    printed = subprocess.run(
        [tmp_path / "a.out"], capture_output=True, text=True, check=True
    ).stdout
    assert printed == "7 4 refused refused "
