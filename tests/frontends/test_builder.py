"""How the user's options shape a model's inputs, outputs and state."""

import random

import numpy as np
import pytest

from nnkiln.frontends.builder import Declared, Result, build_model, unique_names
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I8
from nnkiln.support.errors import NnkilnError

DECLARED = [Declared("x", F32, ("n", 2)), Declared("h", F32, (2,)), Declared("k", I8, (), 0.5, 3)]


def compute(inputs, _):
    x, h, k = inputs
    return [Result("y", x * k.astype(F32) + h), Result("h_next", h + 1, 0.25, -1)]


def built(declared=DECLARED, **options):
    return build_model(declared, ModelOptions(**{"dims": {"n": (3, 3)}} | options), compute)


def described(ports):
    return [f"{port.name}: {port.type}" for port in ports]


def test_ports_keep_their_names_order_and_quantization():
    model = built()
    assert described(model.inputs) == ["x: f32[3,2]", "h: f32[2]", "k: i8[]"]
    assert described(model.outputs) == ["y: f32[3,2]", "h_next: f32[2]"]
    assert (model.inputs[2].scale, model.inputs[2].zero_point) == (0.5, 3)
    assert (model.outputs[1].scale, model.outputs[1].zero_point) == (0.25, -1)
    assert model.given_sizes == model.states == ()


def test_a_range_makes_a_size_vary():
    model = built(dims={"n": (1, 8)})
    (n,) = model.given_sizes
    assert (n.name, n.bounds) == ("n", (1, 8))
    assert model.outputs[0].type.shape == (n.size, 2)


def test_input_shapes_override_the_file_and_may_name_sizes():
    assert described(built(input_shapes={"x": (5, 1)}, dims={}).inputs)[0] == "x: f32[5,1]"
    model = built(input_shapes={"x": ("m", "m"), "h": ("m",)}, dims={"m": (2, 4)})
    assert [size.name for size in model.given_sizes] == ["m"]


def test_constants_and_state_leave_the_interface():
    model = built(constants={"k": 2}, state={"h": "h_next"})
    assert described(model.inputs + model.outputs) == ["x: f32[3,2]", "y: f32[3,2]"]
    (state,) = model.states
    assert (state.name, state.initial.tolist()) == ("h", [0, 0])
    y, following = model.graph.run([np.ones((3, 2), F32), np.float32([10, 20])], {})
    assert (y.tolist(), following.tolist()) == ([[12, 22]] * 3, [11, 21])


def test_one_number_fills_a_constant():
    model = built(constants={"h": 7, "k": 0})
    assert model.graph.run([np.ones((3, 2), F32)], {})[1].tolist() == [8, 8]


def test_a_variable_that_is_never_assigned_keeps_its_value():
    def count(_, variables):
        step, total = (variables.declare(name, np.float32([2])) for name in ("step", "total"))
        variables.assign(total, total + step)
        return [Result("", total)]

    model = build_model([], ModelOptions(), count)
    assert [port.name for port in model.outputs] == ["output0"]
    results = model.graph.run([state.initial for state in model.states], {})
    assert [array.item() for array in results] == [2, 2, 4]


def test_a_size_from_the_data_is_reported_if_an_output_has_it():
    def find(inputs, _):
        hidden = tensor.reduce("add", tensor.nonzero(inputs[0] < 0, "hidden"))
        return [Result("y", tensor.nonzero(inputs[0] > 0, "shown") + hidden)]

    model = build_model([Declared("x", F32, (4,))], ModelOptions(), find)
    assert [(size.name, size.bounds) for size in model.measured_sizes] == [("shown", (0, 4))]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"dims": {}}, r"(?s)'n' has no size.*--dim n=1\.\.512"),
        ({"dims": {"m": (1, 2)}}, r"(?s)--dim names 'm'.*'n'"),
        ({"dims": {"n": (4, 2)}}, "is not a range"),
        ({"dims": {"n": (-1, 2)}}, "is not a range"),
        ({"input_shapes": {"z": (1,)}}, r"(?s)--input-shape names 'z'.*'x', 'h', 'k'"),
        ({"input_shapes": {"h": (1, 2)}}, "of rank 1, but --input-shape gives 2"),
        ({"input_shapes": {"h": (-1,)}}, "an axis has no size"),
        ({"constants": {"z": 1}}, "--constant names 'z'"),
        ({"constants": {"k": 300}}, "do not fit int8"),
        ({"constants": {"k": 1.5}}, "do not fit int8"),
        ({"constants": {"k": "one"}}, "not a number"),
        ({"constants": {"h": [[1], [2, 3]]}}, "rows differ"),
        ({"constants": {"h": [1, 2, 3]}}, r"shape \[3\] does not fit float32\[2\]"),
        ({"state": {"z": "y"}}, "--state names 'z'"),
        ({"state": {"h": "z"}}, "no such output"),
        ({"state": {"h": "y"}}, r"is f32\[2\], but its next value is f32\[3,2\]"),
        ({"state": {"h": "h_next"}, "constants": {"h": 0}}, "both a constant and state"),
        ({"state": {"x": "y"}, "dims": {"n": (1, 2)}}, "no run makes it longer"),
        ({"declared": [Declared("x", F32, None)], "dims": {}}, "'x' has no shape"),
    ],
)
def test_refusals(options, expected):
    with pytest.raises(NnkilnError, match=expected):
        built(**options)


def test_a_model_needs_an_output():
    with pytest.raises(NnkilnError, match="no outputs"):
        build_model([], ModelOptions(), lambda *_: [])


def test_unique_names_change_only_empty_names_and_repeats():
    assert unique_names(["", "a", "a", "a_1"], "input") == ["input0", "a", "a_2", "a_1"]
    rng = random.Random(0)
    for _ in range(300):
        given = rng.choices(["", "a", "a_1", "input0", "input1", "input1_1"], k=5)
        names = unique_names(given, "input")
        assert len(set(names) - {""}) == len(given)
        assert all(names[given.index(name)] == name for name in given if name)
