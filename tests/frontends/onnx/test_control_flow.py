"""If, Loop, Scan and functions, against onnxruntime."""

import numpy as np
import pytest
from frontends.onnx.cases import Data
from frontends.onnx.models import check_model, parsed
from frontends.onnx.samples import SAMPLES

import nnkiln
from nnkiln.frontends.onnx.listing import declared_shape
from nnkiln.support import limits

data = Data()


def test_if_decides_at_run_time_and_guards_its_checks(engine):
    model = parsed("""
        g (float[4] x, int64 i) => (float y, float[?] z) <int64 four = {4}, float w = {3}> {
            inside = Less(i, four)
            y, z = If(inside) <
                then_branch = t () => (float a, float[?] b) {
                    a = Gather(x, i)
                    b = Concat<axis=0>(x, x)
                },
                else_branch = e () => (float c, float[?] d) {
                    c = Neg(w)
                    zero = Constant<value_float=0.0>()
                    positive = Greater(x, zero)
                    d = Compress(x, positive)
                }>
        }""")
    check_model(engine, model, [{"x": data(4), "i": np.array(i)} for i in (2, 9, -1, 4)])


def test_branches_of_different_ranks_need_a_pinned_condition():
    model = parsed("""
        g (float[1, 3] x, bool flag) => (float[] y) {
            y = If(flag) <
                then_branch = t () => (float[] a) { a = Squeeze(x) },
                else_branch = e () => (float[] b) { b = Identity(x) }>
        }""")
    with pytest.raises(
        nnkiln.NnkilnError, match=r"(?s)f32\[3\] or it gives f32\[1,3\].*--constant flag="
    ):
        nnkiln.interpret(model)
    assert nnkiln.interpret(model, constants={"flag": True}).outputs[0].shape == (3,)


def test_loop_that_its_body_ends_has_as_many_scan_outputs_as_trips(engine):
    model = parsed("""
        g (float[2] x, bool go) => (float[2] y, float[?, 2] all)
        <int64 most = {6}, float limit = {20}> {
            y, all = Loop(most, go, x) <
                body = b (int64 i, bool c, float[2] v) => (bool more, float[2] w, float[2] s) {
                    w = Add(v, v)
                    top = ReduceMax<keepdims=0>(w)
                    more = Less(top, limit)
                    count = Cast<to=1>(i)
                    s = Mul(v, count)
                }>
        }""")
    samples = [{"x": np.float32([first, 0]), "go": np.array(True)} for first in (3, 30, 0.01)]
    check_model(engine, model, samples)
    outputs = nnkiln.interpret(model).run({"x": np.float32([1, 2]), "go": np.array(False)})
    assert outputs["y"].tolist() == [1, 2]
    assert outputs["all"].shape == (0, 2)


def test_nested_loops_with_a_run_time_count_and_a_while_condition(engine):
    model = parsed("""
        g (float[5] x, int64 n) => (float y) <float zero = {0}, float one = {1}, bool yes = {1}> {
            y = Loop(n, "", zero) <
              body = outer (int64 i, bool c, float sum) => (bool d, float next) {
                d = Identity(c)
                item = Gather(x, i)
                halved = Loop("", yes, item) <
                  body = inner (int64 j, bool e, float v) => (bool f, float w) {
                    two = Add(one, one)
                    w = Div(v, two)
                    f = Greater(w, one)
                }>
                next = Add(sum, halved)
            }>
        }""")
    x = np.float32([40, 3, -2, 100, 7])
    check_model(engine, model, [{"x": x, "n": np.array(n)} for n in (0, 1, 5, -2)])


def test_counted_loop_keeps_a_fixed_shape(engine):
    model = parsed("""
        g (float[4, 3] x) => (float[?, 1, 3] y)
        <int64 n = {4}, int64[1] one = {1}, int64[1] axes = {0}> {
            y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[1, 3] row) {
                d = Identity(c)
                start = Unsqueeze(i, axes)
                end = Add(start, one)
                row = Slice(x, start, end)
            }>
        }""")
    assert nnkiln.interpret(model).outputs[0].shape == (4, 1, 3)
    check_model(engine, model, [{"x": data(4, 3)}])


def test_the_deepest_counted_loops_import_each_body_once():
    depth = limits.MAX_NESTING - 1
    model = parsed("g (float v0) => (float w0) <int64 two = {2}> { w0 = Neg(v0) }")
    graph = model.graph
    for at in range(1, depth + 1):
        body = f"b (int64 i{at}, bool c{at}, float v{at}) => (bool c{at}, float w{at})"
        loop = f'w{at - 1} = Loop(two, "", v{at - 1}) <body = {body} {{ w{at} = Neg(v{at}) }}>'
        graph.node[0].CopyFrom(parsed(f"g () => () {{ {loop} }}").graph.node[0])
        graph = graph.node[0].attribute[0].g
    assert nnkiln.interpret(model).outputs[0].shape == ()


@pytest.mark.parametrize("name", SAMPLES)
def test_the_samples_that_the_fuzzer_damages(name):
    model = parsed(SAMPLES[name])
    inputs = {entry.name: declared_shape(entry) for entry in model.graph.input}
    named = {size for shape in inputs.values() for size in shape if isinstance(size, str)}

    def feeds(n):
        shapes = {x: [n if size in named else size for size in inputs[x]] for x in inputs}
        return {x: np.array(n > 1) if x in ("flag", "go") else data(*shapes[x]) for x in inputs}

    lengths = (2, 5) if name == "while loop" else (1, 2, 5)
    check_model("interpreter", model, map(feeds, lengths), dims=dict.fromkeys(named, (1, 6)))


def test_scan_over_other_axes_and_backwards(engine):
    model = parsed("""
        g (float[3] s, float[3, n] a, float[n, 3] b) => (float[3] t, float[3, n] p, float[n, 3] q) {
            t, p, q = Scan(s, a, b) <
                num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
                scan_output_axes = [1, 0], scan_output_directions = [1, 0],
                body = b (float[3] v, float[3] i, float[3] j)
                  => (float[3] w, float[3] k, float[3] l) {
                    k = Mul(v, i)
                    w = Add(k, j)
                    l = Neg(w)
                }>
        }""")
    samples = [{"s": data(3), "a": data(3, n), "b": data(n, 3)} for n in (1, 4, 6)]
    check_model(engine, model, samples, dims={"n": (1, 6)})


def test_local_functions_nest_and_pass_attributes_on(engine):
    model = parsed("""
        g (float[2, 3] x, float top) => (float[2, 3] y, float[2, 3] z) {
            y = local.Outer<slope = 0.5>(x, top)
            z = local.Outer(x)
        }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Outer <slope: float = 0.25> (x, high) => (y) {
            z = local.Inner<a = @slope>(x)
            y = Clip(z, "", high)
        }
        <domain: "local", opset_import: ["" : 18]>
        Inner <a> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }""")
    check_model(engine, model, [{"x": data(2, 3), "top": np.array(0.1, np.float32)}])


@pytest.mark.parametrize(
    "loop, message",
    [
        (
            'y = Loop(n, "", x) <body = b (int64 i, bool c, float[] v) => (bool c, float[] w) '
            "{ w = Concat<axis=0>(v, x) }>",
            r"how far f32\[2\] grows.*\n.*--max-length N",
        ),
        (
            'y = Loop(n, "") <body = b (int64 i, bool c) => (bool c, float[] w) { w = Neg(x) }>',
            "how often the loop runs(?s:.*)--constant n=",
        ),
        (
            'y = Loop(n, "", x) <body = b (int64 i, bool c, float[] v) => (bool c, float[] w) '
            "{ w = ReduceSum<keepdims=0>(v) }>",
            r"changes from f32\[2\] to f32\[\]",
        ),
        (
            'y = Loop("", "", x) <body = b (int64 i, bool c, float[] v) => (bool c, float[] v) {}>',
            "nothing ends it",
        ),
    ],
)
def test_loops_without_bounds_are_refused(loop, message):
    with pytest.raises(nnkiln.NnkilnError, match=message):
        nnkiln.interpret(parsed(f"g (float[2] x, int64 n) => (float[] y) {{ {loop} }}"))
