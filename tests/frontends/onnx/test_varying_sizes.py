"""One build serves every size within the bounds."""

import numpy as np
import pytest
from frontends.onnx.cases import Data
from frontends.onnx.models import (
    ENGINES,
    Node,
    check_model,
    floats,
    ints,
    parsed,
    scalar,
    side_by_side,
)

import nnkiln

data = Data()


def test_shape_arithmetic_as_exporters_write_it(engine):
    model = parsed("""
        g (float[batch, seq, 6] x) => (float[] y, int64[3] shape, float[] grown)
        <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[2] heads = {2, -1},
         int64[1] two = {2}, int64[3] rest = {-1, 1, -1}, int64[3] ones = {1, 1, 1},
         int64 open = {-1}, float low = {-99}> {
            shape = Shape(x)
            outer = Slice(shape, first, two)
            split = Concat<axis=0>(outer, heads)
            parts = Reshape(x, split)
            q = Transpose<perm=[0, 2, 1, 3]>(parts)
            k = Transpose<perm=[0, 2, 3, 1]>(parts)
            scores = MatMul(q, k)
            length = Gather(shape, one)
            keys = Range(zero, length, one)
            column = Constant<value_ints=[1]>()
            queries = Unsqueeze(keys, column)
            seen = LessOrEqual(keys, queries)
            masked = Where(seen, scores, low)
            y = Softmax(masked)
            wanted = Mul(shape, ones)
            is_open = Equal(wanted, open)
            target = Where(is_open, ones, wanted)
            mean = ReduceMean(x, column)
            grown = Expand(mean, target)
        }""")
    samples = [{"x": data(batch, seq, 6)} for batch, seq in ((1, 1), (2, 7), (3, 16))]
    check_model(engine, model, samples, dims={"batch": (1, 3), "seq": (1, 16)})


def test_operators_along_an_axis_that_varies(engine):
    x, last = data(1, 2, 9), ints(-1)
    nodes = [
        Node("Conv", x, data.weight(3, 2, 3), strides=[2], auto_pad="SAME_UPPER"),
        Node("ConvTranspose", x, data.weight(2, 3, 3), strides=[2], pads=[1, 0]),
        Node("AveragePool", x, kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1),
        Node("Pad", x, ints(2, 1), None, last, mode="reflect"),
        Node("Resize", x, None, floats(1, 1, 2)),
        Node("Resize", data(1, 2, 3, 9), None, floats(1, 1, 1, 1.5), mode="linear"),
        Node("Slice", x, ints(1), ints(-1), last, ints(2)),
        Node("Slice", x, ints(-5), ints(-99), last, ints(-1)),
        Node("Split", x, axis=2, num_outputs=2, outputs=2),
        Node(
            "GRU",
            data(9, 1, 2),
            data.weight(2, 9, 2),
            data.weight(2, 9, 3),
            hidden_size=3,
            direction="bidirectional",
        ),
        Node("STFT", data(1, 9, 1), scalar(2, np.int64), data.weight(3)),
    ]
    model, feeds = side_by_side(nodes, 18)
    for entry in model.graph.input:
        for size in entry.type.tensor_type.shape.dim:
            if size.dim_value == 9:
                size.dim_param = "n"
    samples = [
        {name: data(*(n if size == 9 else size for size in x.shape)) for name, x in feeds.items()}
        for n in (3, 8, 13)
    ]
    check_model(engine, model, samples, dims={"n": (3, 13)})


def test_sizes_that_disagree_and_bad_indices_stop_the_run(engine):
    model = parsed("""
        g (float[a] x, float[b] y, int64 i) => (float z) {
            sum = Add(x, y)
            z = Gather(sum, i)
        }""")
    runner = ENGINES[engine](model, dims={"a": (2, 8), "b": (2, 8)})
    x = data(4)
    with pytest.raises(nnkiln.NnkilnError, match="size"):
        runner.run({"x": x, "y": data(5), "i": np.array(0)})
    with pytest.raises(nnkiln.NnkilnError, match="index"):
        runner.run({"x": x, "y": x, "i": np.array(4)})
    assert runner.run({"x": x, "y": x, "i": np.array(-4)})["z"] == 2 * x[0]


def test_an_axis_that_turns_out_empty_is_never_read(engine):
    model = parsed(
        """
        g (float[a] x, float[b] y, float[1, 1, c] z) => (float[] p, float[] q, float[] r)
        <int64[2] pads = {1, 1}, int64[1] size = {3}, float[1, 1, 1] grid = {0}> {
            p = Pad<mode="edge">(x, pads)
            q = Resize(y, "", "", size)
            r = GridSample(z, grid)
        }""",
        opset=20,
    )
    runner = ENGINES[engine](model, dims=dict.fromkeys("abc", (0, 4)))
    feeds = {"x": np.float32([1]), "y": np.float32([2]), "z": np.float32([[[3]]])}
    outputs = [y.ravel().tolist() for y in runner.run(feeds).values()]
    assert outputs == [[1, 1, 1], [2, 2, 2], [3]]
    for name, x in feeds.items():
        with pytest.raises(nnkiln.NnkilnError, match="size"):
            runner.run(feeds | {name: x[..., :0]})
