"""What the writer makes of a model means the same, to onnxruntime and to nnkiln."""

import random

import numpy as np
import pytest
from frontends.onnx.cases import FAMILIES, nodes_of
from frontends.onnx.models import assert_close, parsed, reference, side_by_side
from quantization.support import imported, noise, operators_in, residual, rewritten

import nnkiln
from nnkiln.frontends.builder import Declared, Result, build_model
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir import tensor
from nnkiln.ir.scalars import FUNCTIONS, REDUCTIONS, WORD
from nnkiln.ir.types import BOOL, F32, I8, I32, U8
from nnkiln.ir.values import elementwise

SHARE = 60
NEWEST = {name.rpartition("-")[0]: name for name in FAMILIES}
del NEWEST["quantization"]  # products of integers are not written


def check(proto, samples, **options):
    written = rewritten(imported(proto, **options)).proto
    runner = nnkiln.interpret(written, **options)
    for feeds in samples:
        wanted = reference(proto, feeds)
        for got in (reference(written, feeds), runner.run(feeds)):
            assert list(got) == list(wanted)
            for name, want in wanted.items():
                assert_close(got[name], want, name)


def built(inputs, compute):
    declared = [Declared(name, x.dtype, x.shape) for name, x in inputs.items()]
    return build_model(
        declared, ModelOptions(), lambda xs, state: [Result("", y) for y in compute(*xs, state)]
    )


@pytest.mark.parametrize("name", NEWEST.values())
def test_family(name):
    opset, nodes = nodes_of(name)
    nodes = random.Random(name).sample(nodes, min(SHARE, len(nodes)))
    proto, feeds = side_by_side(nodes, opset)
    got = reference(rewritten(imported(proto)).proto, feeds)
    for output, want in reference(proto, feeds).items():
        assert_close(got[output], want, repr(nodes[int(output[1:].partition("_")[0])]))


@pytest.mark.parametrize("dtype", [F32, I32, I8, U8, BOOL], ids=str)
def test_scalar_functions(dtype):
    a, b = noise(2, 3, 8) * 3
    feeds = {"a": a > 0, "b": b > 0}
    if dtype != BOOL:
        feeds = {"a": a.astype(F32 if dtype == F32 else I32), "b": abs(b) % 3 + 1}
    feeds = {name: x.astype(dtype) for name, x in feeds.items()}
    # ONNX has no fixed-point functions, and shifts only unsigned integers.
    names = [name for name, f in FUNCTIONS.items() if dtype in f.dtypes and f.dtypes != WORD]
    # Only the passes for a target make these, and those graphs are never written.
    names = [name for name in names if not name.endswith(("bf16", "mul_nearest"))]
    names = [name for name in names if dtype == U8 or name not in ("shl", "shr")]

    def compute(a, b, _):
        for name in names:
            operands = (a < b, a, b) if name == "select" else (a, b, a)[: FUNCTIONS[name].arity]
            yield elementwise(name, *operands)
            if name in REDUCTIONS:
                yield from (tensor.reduce(name, b, [0]), tensor.cumulate(name, b, 1))

    model = built(feeds, compute)
    got = reference(rewritten(model).proto, feeds).values()
    for value, found, want in zip(
        model.graph.outputs, got, model.graph.run(list(feeds.values()), {}), strict=True
    ):
        assert_close(found, want, repr(value.op))


def test_what_onnx_lacks_is_refused():
    model = built({"a": np.zeros(2, I32)}, lambda a, _: [elementwise("clz", a)])
    with pytest.raises(nnkiln.NnkilnError, match="'clz' on int32 cannot be written as ONNX"):
        rewritten(model)


def test_a_channels_first_model_needs_no_transposes_or_pads():
    counts = operators_in(rewritten(imported(residual())).proto.graph)
    assert counts == {
        "Conv": 3,
        "Relu": 2,
        "Clip": 1,
        "Add": 1,
        "MaxPool": 1,
        "GlobalAveragePool": 1,
        "Reshape": 1,
        "Gemm": 1,
    }


def test_sizes_that_vary():
    proto = parsed("""g (float[1,2,n] x) => (float[1,2,?] y, float[?] z, float[?,1,1,2] seen) {
        w = Constant<value=float[2,2,3] {1,2,3,4,5,6,7,8,9,1,2,3}>()
        y = Conv<strides=[2], auto_pad="SAME_UPPER">(x, w)
        all = Constant<value_ints=[-1]>()
        flat = Reshape(y, all)
        first = Constant<value_ints=[-99]>()
        zero = Constant<value_ints=[0]>()
        back = Constant<value_ints=[-3]>()
        z = Slice(flat, all, first, zero, back)
        steps = Transpose<perm=[2,0,1]>(x)
        u = Constant<value=float[1,2,2] {0.1,0.2,-0.3,0.4}>()
        seen = RNN<hidden_size=2, direction="reverse">(steps, u, u)
    }""")
    check(proto, [{"x": noise(1, 2, n)} for n in (1, 4, 7)], dims={"n": (1, 9)})


def test_branches_and_loops_that_end_early():
    proto = parsed("""g (float[3] x) => (float[3] last, float[?,3] history, float[3] y) {
        most = Constant<value_int=6>()
        yes = Constant<value=bool {1}>()
        limit = Constant<value_float=20.0>()
        last, history = Loop(most, yes, x) <body = step (int64 i, bool go, float[3] v)
                => (bool more, float[3] twice, float[3] old) {
            twice = Add(v, v)
            top = ReduceMax<keepdims=0>(twice)
            more = Less(top, limit)
            old = Add(v, x)
        }>
        sum = ReduceSum<keepdims=0>(x)
        small = Less(sum, limit)
        y = If(small) <
            then_branch = a () => (float[3] same) { same = Identity(x) },
            else_branch = b () => (float[3] other) { other = Neg(last) }>
    }""")
    check(proto, [{"x": np.full(3, start, F32)} for start in (-1, 3, 50)])


def test_state_starts_from_zeros_whatever_its_initial_value():
    def compute(x, variables):
        total = variables.declare("total", np.float32([5, -5]))
        variables.assign(total, total + x)
        return [total * x]

    x = np.float32([1, 2])
    proto, state = rewritten(built({"x": x}, compute))
    runner = nnkiln.interpret(proto, state=state)
    assert state == {"total": "total_next"}
    assert [runner.run({"x": x})["output0"].tolist() for _ in range(2)] == [[5, -10], [6, -6]]


def test_an_update_of_a_slice():
    feeds = {"x": noise(3, 4, 5), "box": -noise(2, 4, 3), "at": np.array(2)}
    model = built(feeds, lambda x, box, at, _: [tensor.update_slice(x, box, (1, 0, at))])
    wanted = feeds["x"].copy()
    wanted[1:, :, 2:] = feeds["box"]
    (got,) = reference(rewritten(model).proto, feeds).values()
    assert_close(got, wanted)
