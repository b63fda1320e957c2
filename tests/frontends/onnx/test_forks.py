"""Ranks that depend on a size, as `squeeze(dim)` exports."""

import itertools

import numpy as np
import pytest
from frontends.onnx.cases import Data
from frontends.onnx.models import ENGINES, check_model, parsed

import nnkiln
from nnkiln import NnkilnError, NnkilnWarning

data = Data()
DIMS = {"b": (1, 3), "n": (1, 4)}
SQUEEZE = """
    <domain: "local", opset_import: ["" : 18]>
    Squeeze (x, axis) => (y) {
        shape = Shape(x)
        size = Gather(shape, axis)
        one = Constant<value_int=1>()
        is_one = Equal(size, one)
        y = If(is_one) <then_branch = t () => (float[] a) { a = Squeeze(x, axis) },
                        else_branch = e () => (float[] b) { b = Identity(x) }>
    }"""


def model_of(nodes):
    return parsed(f"""
        g (float[b, n, 2] x) => (float[] y)
        <int64[1] first = {{0}}, int64[1] second = {{1}}, int64[2] pairs = {{-1, 2}}> {{ {nodes} }}
        {SQUEEZE}""")


@pytest.mark.parametrize(
    "nodes",
    [
        "s = local.Squeeze(x, second) t = Softmax<axis=1>(s) y = Reshape(t, pairs)",
        "s = local.Squeeze(x, second) t = local.Squeeze(s, first) y = Flatten<axis=-1>(t)",
        "s = Squeeze(x) t = CumSum(s, first) shape = Shape(x) y = Reshape(t, shape)",
        "s = Squeeze(x) shape = Shape(s) t = Reshape(x, shape) y = ReduceMax<keepdims=0>(t)",
    ],
)
def test_both_ranks_are_followed_until_they_agree(engine, nodes):
    samples = [{"x": data(b, n, 2)} for b, n in itertools.product((1, 3), (1, 4))]
    check_model(engine, model_of(nodes), samples, dims=DIMS)


def test_the_sizes_after_the_branch_are_still_formulas():
    model = model_of("s = local.Squeeze(x, second) y = Reshape(s, pairs)")
    assert nnkiln.interpret(model, dims=DIMS).outputs[0].shape == ("b * n", 2)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = local.Squeeze(x, second)", "an output would change its rank"),
        ("s = local.Squeeze(x, second) y = Transpose<perm=[2, 1, 0]>(s)", "axis 2 does not fit"),
    ],
)
def test_a_rank_that_cannot_be_had_warns_and_stops_the_run(engine, nodes, cause):
    with pytest.warns(NnkilnWarning, match=f"depends on 'n'.*\n.*{cause}"):
        runner = ENGINES[engine](model_of(nodes), dims=DIMS)
    assert runner.run({"x": data(1, 2, 2)})["y"].ndim == 3
    with pytest.raises(NnkilnError, match="size is outside"):
        runner.run({"x": data(2, 1, 2)})


def test_a_rank_that_a_loop_counter_decides_is_settled_within_the_loop():
    model = model_of("""
        three = Constant<value_int=3>()
        y = Loop(three, "", x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w) {
            d = Identity(c)
            is_later = Cast<to=9>(i)
            w = If(is_later) <then_branch = t () => (float[] p) { p = Neg(v) },
                              else_branch = e () => (float[] q) { q = Flatten(v) }>
        }>""")
    with pytest.warns(NnkilnWarning, match="its rank depends on 't'"):
        nnkiln.interpret(model, dims=DIMS)


def test_ranks_that_the_data_decides_have_to_agree_again(engine):
    def model(last):
        return parsed(f"""g (float[2, 3] x, bool[k] flag) => (float[] y) <int64[1] flat = {{-1}}> {{
            z = If(flag) <then_branch = t () => (float[] a) {{ a = Transpose(x) }},
                          else_branch = e () => (float[] b) {{ b = ReduceMax<keepdims=0>(x) }}>
            y = {last} }}""")

    samples = [{"x": data(2, 3), "flag": np.array([flag])} for flag in (True, False)]
    check_model(engine, model("Reshape(z, flat)"), samples, dims={"k": (1, 2)})
    with pytest.raises(NnkilnError, match=r"f32\[3,2\] or it gives f32\[\](?s:.*)--constant flag="):
        nnkiln.interpret(model("Neg(z)"), dims={"k": 1})
