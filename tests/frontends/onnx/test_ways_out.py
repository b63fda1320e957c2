"""The flags that an error offers are quoted for a shell, and work."""

import re
import shlex

import numpy as np
import pytest
from frontends.onnx.models import parsed

import nnkiln
from nnkiln import NnkilnError, NnkilnWarning
from nnkiln.cli.options import parsed as options_from


def refusal(model, **options):
    with pytest.raises(NnkilnError) as error:
        nnkiln.interpret(model, **options)
    return str(error.value)


def offered(message, start):
    """The values of the flags on the line that has `start`."""
    return shlex.split(re.search(f"{start} (--.*)", message)[1])[1::2]


def with_inputs(shapes):
    names = [f"x{number}" for number in range(len(shapes))]
    sums = " ".join(f"s{name} = ReduceSum<keepdims=0>({name})" for name in names)
    model = parsed(f"""g ({", ".join(f"float[1, 1] {name}" for name in names)}) => (float y)
        {{ {sums} y = Sum({", ".join(f"s{name}" for name in names)}) }}""")
    for entry, shape in zip(model.graph.input, shapes, strict=True):
        for axis, size in zip(entry.type.tensor_type.shape.dim, shape, strict=True):
            axis.dim_param = size
    return model


def test_every_open_size_is_listed_at_once():
    model = with_inputs([("batch", "past + new"), ("batch", "new"), *[("it's $n", "past")] * 60])
    message = refusal(model)
    assert message.count("\n") < 8 and "59 more inputs" in message
    dims = options_from({"dims": offered(message, "give bounds with")})["dims"]
    assert list(dims) == ["batch", "past", "new", "it's $n"]
    assert len(nnkiln.interpret(model, dims=dims).inputs) == 62


def test_a_list_of_names_is_short_and_starts_with_the_likeliest():
    model = with_inputs([("a", f"size{number}") for number in range(40)] + [("a", "sequence")])
    listed = refusal(model, dims={"sequense": 1}).splitlines()[1]
    assert listed.startswith("  its named sizes: 'sequence', ") and listed.endswith("and 34 more")


def test_a_model_can_be_cut_before_what_is_not_supported():
    model = parsed("""g (float[2] x) => (float[2] y, float[2] z) {
        "a b" = Neg(x)
        y = com.example.Fancy("a b")
        z = Abs(x) }""")
    message = refusal(model)
    assert "export" not in message
    with pytest.warns(NnkilnWarning, match="lacks 'y'"):
        runner = nnkiln.interpret(model, output_tensors=offered(message, "add"))
    got = runner.run({"x": np.float32([1, -2])})
    assert {name: y.tolist() for name, y in got.items()} == {"z": [1, 2], "a b": [-1, 2]}
