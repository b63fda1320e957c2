"""Where the standard is silent, or differs from onnxruntime: its answer, or a refusal."""

import numpy as np
import onnx
import pytest
from frontends.onnx.cases import Data
from frontends.onnx.models import (
    ENGINES,
    Const,
    Node,
    check_model,
    check_nodes,
    floats,
    grid,
    ints,
    parsed,
    reference,
    scalar,
    side_by_side,
)

import nnkiln
from nnkiln import NnkilnError, NnkilnWarning
from nnkiln.frontends.onnx.registry import FIRST_OPSET, find_rule

data = Data()


def test_shrink_of_integers(engine):
    nodes = [
        Node("Shrink", np.arange(-4 * (dtype[0] == "i"), 9).astype(dtype), bias=bias, lambd=lambd)
        for dtype in ("u1", "i1", "u4", "i8")
        for bias, lambd in ((1.0, 1.0), (1.5, 2.5), (0.0, 300.0))
    ]
    check_nodes(engine, nodes, 9)


def test_a_function_for_floats_refuses_integers():
    model, _ = side_by_side([Node("Selu", np.int32([1]))], 18)
    with pytest.raises(NnkilnError, match="cannot be int32"):
        nnkiln.interpret(model)


def test_reductions_of_integers_do_not_wrap(engine):
    large = np.int32([[2**30, 2**30, 2**30, 1], [-(2**31), -(2**31), 7, -2], [3, -4, 3, 3]])
    names = ("Mean", "Sum", "L1", "SumSquare", "Prod", "LogSumExp")
    nodes = [Node(f"Reduce{name}", large, ints(1)) for name in names]
    nodes.append(Node("ReduceMean", np.int64([2**62, 2**62, 2**61, 0])))
    nodes.append(
        Node("ReduceLogSumExp", np.int64([[3, 2, 2, 2, 2, 2], [-2, -2, -9, -9, -9, -9]]), ints(1))
    )
    nodes.append(Node("ReduceMean", data(2, 0), ints(1)))
    check_nodes(engine, nodes, 18)


def test_an_exponent_keeps_its_value(engine):
    odd, x = np.int64([2**24 + 1, -(2**24) - 1, 3]), np.float32([-1, -1, -2])
    nodes = [Node("Pow", x, y) for y in (odd, Const(odd), odd.astype("i4"), odd.astype("f8"))]
    nodes.append(Node("Pow", x.astype("f2"), np.int32([2049, 4097, 2])))
    nodes.append(Node("Pow", np.int32([0, -1]), np.int64([2**32, 2**32 + 1])))
    check_nodes(engine, nodes, 15)


def test_interpolated_integers(engine):
    shapes = {(1, 2, 5, 6): (1, 1, 1.7, 0.6), (1, 5, 6, 2): (1, 1.7, 2, 1), (3, 4, 5): (2, 1.3, 1)}
    nodes = [
        Node("Resize", x.astype(dtype), None, floats(*scales), mode="linear")
        for shape, scales in shapes.items()
        for x in (data.between(-120, 120, *shape), np.full(shape, 101))
        for dtype in ("u1", "i1", "i4")[: 1 if engine == "c" else 3]
    ]
    image = data.between(0, 256, 1, 2, 9, 8, dtype=np.uint8)
    for mode in ("linear", "cubic"):
        nodes.append(Node("Resize", image, None, None, ints(1, 2, 4, 11), mode=mode, antialias=1))
    check_nodes(engine, nodes, 18)


@pytest.mark.parametrize("opset", [10, 13])
def test_an_omitted_bound_of_clip_is_finite(engine, opset):
    x = np.float32([-np.inf, -1, 1, np.inf])
    half = Node("Clip", x, min=0.0) if opset < 11 else Node("Clip", x, scalar(0))
    check_nodes(engine, [Node("Clip", x), half], opset)


def test_each_default_is_that_of_every_version_of_the_schema():
    """Except where a rule chooses by the opset; `test_operators` compares those."""
    by_opset = {("Clip", "min"), ("Clip", "max"), ("DFT", "axis"), ("GridSample", "mode")}
    by_opset.add(("RoiAlign", "coordinate_transformation_mode"))
    checked = 0
    for schema in onnx.defs.get_all_schemas_with_history():
        opset = max(schema.since_version, FIRST_OPSET)
        rule = not schema.domain and find_rule(schema.name, opset)
        if rule and onnx.defs.get_schema(schema.name, opset).since_version == schema.since_version:
            for name, attribute in schema.attributes.items():
                if attribute.default_value.type and (schema.name, name) not in by_opset:
                    wanted = np.array(onnx.helper.get_attribute_value(attribute.default_value))
                    ours = rule.parameters[name.lower()].default
                    dtype = (
                        np.float32
                        if wanted.dtype.kind == "f"
                        else wanted.dtype.kind.replace("i", "i8")
                    )
                    assert np.array_equal(np.array(ours, dtype), wanted), (schema.name, opset, name)
                    checked += 1
    assert checked > 300


def test_internal_attributes_are_ignored():
    x = data(3)
    check_nodes("interpreter", [Node(op, x, __note=1) for op in ("Relu", "Selu")], 18)


def test_a_reversed_slice_to_the_largest_integer(engine):
    nodes = [
        Node("Slice", data(5), ints(start), vector(end), ints(0), ints(-2))
        for start in (-1, 2)
        for end in (2**31 - 1, 2**31, 2**63 - 1)
        for vector in (ints, lambda end: np.int64([end]))
    ]
    check_nodes(engine, nodes, 18)


@pytest.mark.parametrize(
    "node",
    [
        *(
            Node(options.pop("op"), data(1, 1, 3), kernel_shape=[4], **options)
            for options in grid(op=["MaxPool", "AveragePool", "LpPool"], strides=[[1], [2]])
        ),
        Node("Conv", data(1, 1, 4), data.weight(1, 1, 3), dilations=[2]),
        Node("ConvTranspose", data(1, 1, 2), data.weight(1, 1, 2), pads=[2, 1]),
        Node("Col2Im", data(1, 4, 0), ints(3), ints(4)),
        Node("GlobalMaxPool", data(1, 2, 0)),
        Node("OneHot", np.int64([0, 1]), ints(0), floats(0, 1)),
        Node("Resize", data(1, 1, 3), None, floats(1, 1, 0.1)),
        Node("Resize", np.int8([[1, 2]]), None, floats(1, 2), mode="cubic"),
        Node("Split", data(5), num_outputs=4, outputs=4),
        Node("STFT", data(1, 7, 1), scalar(2, np.int64), data.weight(8)),
    ],
    ids=lambda node: node.op,
)
def test_what_has_no_agreed_result_is_refused(node):
    with pytest.raises(NnkilnError, match=rf"node 'y0_0' \({node.op}\)"):
        nnkiln.interpret(side_by_side([node], 18)[0])


def test_a_run_stops_where_the_input_is_shorter_than_the_window(engine):
    model = parsed(
        "g (float[1, 1, n] x) => (float[] y) {y = MaxPool<kernel_shape=[4], strides=[2]>(x)}"
    )
    runner = ENGINES[engine](model, dims={"n": (2, 9)})
    assert runner.run({"x": data(1, 1, 4)})["y"].shape == (1, 1, 1)
    with pytest.raises(NnkilnError, match="size"):
        runner.run({"x": data(1, 1, 3)})


def test_squeeze_without_axes_on_an_axis_that_varies(engine, recwarn):
    model = parsed("g (float[n, 1, 4] x) => (float[] y) {s = Squeeze(x) y = Softmax<axis=0>(s)}")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    check_model("interpreter", model, [{"x": data(1, 1, 4)}], dims={"n": 1})
    check_model("interpreter", model, [{"x": data(2, 1, 4)}], dims={"n": (2, 8)})
    assert not recwarn
    with pytest.warns(NnkilnWarning, match="node 's'.*where axis 0 is 1"):
        runner = ENGINES[engine](model, dims={"n": (1, 8)})
    feeds = {"x": data(3, 1, 4)}
    np.testing.assert_allclose(runner.run(feeds)["y"], reference(model, feeds)["y"], atol=1e-6)
    with pytest.raises(NnkilnError, match="size"):
        runner.run({"x": data(1, 1, 4)})


def test_names_that_are_not_utf8_stay_apart(engine):
    model = parsed("""
        g (float[1] inA, float[1] inB) => (float[1] outA, float[1] outB) {
            tA = Selu(inA)
            tB = Neg(inB)
            outA = Sub(tA, tB)
            outB = Add(tA, tB)
            spareA = Abs(tB)
        }""")
    raw = model.SerializeToString()
    for stem in (b"in", b"out", b"t", b"spare"):
        raw = raw.replace(stem + b"A", stem + b"\xe4").replace(stem + b"B", stem + b"\xf6")
    runner = ENGINES[engine](onnx.ModelProto.FromString(raw), output_tensors=[str(b"spare\xe4")])
    feeds = {port.name: np.float32([x]) for port, x in zip(runner.inputs, (1, 10), strict=True)}
    results = [y.item() for y in runner.run(feeds).values()]
    assert results == pytest.approx([11.0507, -8.9493, 10], abs=1e-4)
