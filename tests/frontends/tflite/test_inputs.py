"""Free axes, unknown ranks, and the names that options may give a tensor."""

import warnings

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from commands import status_and_output
from frontends.tflite.nets import Net, differences, options
from frontends.tflite.test_files import refusal

import nnkiln
from nnkiln import NnkilnError, NnkilnWarning
from nnkiln.cli.main import main


def signed(net, inputs, outputs):
    def entries(tensors):
        return [schema.TensorMapT(name, tensor.index) for name, tensor in tensors.items()]

    net.model.signatureDefs = [schema.SignatureDefT(entries(inputs), entries(outputs), "serve")]
    return net


def free():
    net = Net()
    x = net.input((1, 1, 2), name="serving_default_x:0")
    x.table.shapeSignature = [-1, -1, 2]
    return signed(net, {"x": x}, {"y": net.op("NEG", [x])})


def accumulator():
    net = Net()
    x, h = net.input((2,), name="serve_x:0"), net.input((2,), name="serve_h:0")
    total, y = net.op("ADD", [x, h], options("Add")), net.op("NEG", [h])
    total.table.name, y.table.name = "Call:1", "Call:0"
    return signed(net, {"x": x, "h": h}, {"y": y, "h": total})


def test_a_placeholder_is_taken_aloud_even_from_the_cache(tmp_path):
    path = free().save(tmp_path)
    for engine in (nnkiln.interpret, nnkiln.compile, nnkiln.compile):
        with pytest.warns(NnkilnWarning, match=r"(?s)as \[1, 1, 2\].*--dim x_axis1=") as caught:
            assert engine(path).inputs[0].shape == (1, 1, 2)
        assert [warning.filename for warning in caught] == [__file__]


def test_an_error_names_the_placeholder_that_may_have_caused_it(tmp_path):
    net = Net()
    x = net.input((1,), name="x")
    x.table.shapeSignature = [-1]
    net.op("RESHAPE", [x, [2, 2]])
    assert "--dim x_axis0=" in refusal(net, tmp_path)


def test_the_command_line_says_it_once(tmp_path, capsys):
    line = f"compile {free().save(tmp_path)} -o {tmp_path}/out --target generic"
    status, _, err = status_and_output(main, f"{line} --dim x_axis0=3", capsys)
    assert (status, err.count("warning: ")) == (0, 1)
    assert "taken as [3, 1, 2]" in err
    assert status_and_output(main, f"{line} --quiet", capsys) == (0, "", "")


@pytest.mark.parametrize(
    "given",
    [
        {"dims": {"x_axis0": 3, "x_axis1": (1, 8)}},
        {"input_shapes": {"x": (3, 5, 2)}},
        {"input_shapes": {"serving_default_x:0": (3, "n", 2)}, "dims": {"n": (1, 8)}},
    ],
)
def test_options_reach_free_axes(given, tmp_path):
    with warnings.catch_warnings(action="error"):
        runner = nnkiln.interpret(free().save(tmp_path), **given)
    x = np.arange(30, dtype=np.float32).reshape(3, 5, 2)
    np.testing.assert_array_equal(*runner.run({"serving_default_x:0": x}).values(), -x)


def test_an_unknown_rank_is_a_scalar_until_a_shape_is_given(tmp_path):
    net = Net()
    x = net.input((), name="x")
    y = net.op("NEG", [x])
    assert nnkiln.interpret(net.save(tmp_path), input_shapes={"x": (2, 3)}).outputs[0].shape == (
        2,
        3,
    )
    y.table.hasRank = True
    with pytest.warns(NnkilnWarning, match="no rank"):
        assert nnkiln.interpret(net.save(tmp_path)).inputs[0].shape == ()
    x.table.hasRank = True
    assert "of rank 0" in refusal(net, tmp_path, input_shapes={"x": (2, 3)})


def test_signature_names_mean_the_same_as_tensor_names(tmp_path):
    path = accumulator().save(tmp_path)
    by_tensor = nnkiln.interpret(path, state={"serve_h:0": "Call:1"}, constants={"serve_x:0": 2})
    by_tensor.run({})
    for key in (None, "serve"):
        runner = nnkiln.interpret(
            path, state={"h": "h"}, constants={"x": 2}, output_tensors=["h"], signature=key
        )
        runner.restore_state(by_tensor.save_state())
        results = {name: y.tolist() for name, y in runner.run({}).items()}
        assert results == {"Call:0": [-2, -2], "Call:1": [4, 4]}
    with pytest.raises(NnkilnError, match="twice for input 'serve_x:0'"):
        nnkiln.interpret(path, constants={"x": 1, "serve_x:0": 2})


def test_a_tensor_name_wins_over_a_signature_name(tmp_path):
    net = accumulator()
    net.graph.tensors[1].name = "x"
    runner = nnkiln.interpret(net.save(tmp_path), constants={"x": 0})
    assert [port.name for port in runner.inputs] == ["serve_x:0"]


def test_names_that_are_not_utf8_stay_apart(tmp_path):
    net = Net()
    names = (b"v\xe4", b"v\xf6")
    for name in names:
        net.op("ASSIGN_VARIABLE", [net.resource(name), net.input((2,), name=name)], outputs=[])
    net.op("READ_VARIABLE", [net.resource(names[0])], shape=(2,))
    runner = nnkiln.interpret(net.save(tmp_path))
    assert [port.name for port in runner.inputs] == ["v\\xe4", "v\\xf6"]
    assert differences(net, tmp_path) == []


def test_squeeze_of_an_axis_that_varies_stops_at_1(tmp_path):
    net = Net()
    net.op("SQUEEZE", [net.input((2, 1, 3), name="x")], options("Squeeze"))
    with pytest.warns(NnkilnWarning, match="where axis 0 is 1"):
        runner = nnkiln.interpret(
            net.save(tmp_path), input_shapes={"x": ("n", 1, 3)}, dims={"n": (1, 4)}
        )
    assert net.run(runner)[0][0].shape == (2, 3)
    with pytest.raises(NnkilnError, match="size"):
        runner.run({"x": np.zeros((1, 1, 3), np.float32)})
