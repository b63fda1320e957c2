import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from ir.graphs import argument, traced

from nnkiln.ir import control, dump, ops, tensor, tracing
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import BOOL, F32, TensorType
from nnkiln.ir.values import apply

HOSTILE = ['a"]; evil [label="', "back\\", "\\N\\G", "two\nlines\r", "<b>&amp;", "*/ {|}", "\0é网"]


def named(name):
    """A graph with a body, in which a layer, an input and a size all have this name."""

    def function(flag, x):
        with tracing.origin(name):
            return control.branch(flag, lambda: [tensor.maximum(x, 0)], lambda: [x])

    x = apply(ops.Input(name, TensorType(F32, (Symbol(name, 1, 4).size,))))
    return traced(function, argument(dtype=BOOL), x)


def test_text():
    def relu(x):
        with tracing.origin("relu1"):
            return tensor.maximum(x, 0)

    assert dump.as_text(traced(relu, argument(1, 8))).splitlines() == [
        '%0: f32[1,8] = input(label="x")',
        '%1: f32[1,8] = map(%0, 0.0, function="max")  # "relu1"',
        "return %1",
    ]


@pytest.mark.parametrize("name", HOSTILE)
def test_a_name_adds_no_line_to_the_text(name):
    text = dump.as_text(named(name))
    assert f"# {json.dumps(name)}\n" in text
    assert len(text.splitlines()) == len(dump.as_text(named("plain")).splitlines())


def drawn(graph):
    """The texts of each box, as Graphviz draws them."""
    source = dump.as_graphviz(graph).encode()
    svg = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True).stdout
    boxes = ElementTree.fromstring(svg).iterfind(".//{*}g[@class='node']")
    return [[text.text for text in box.iterfind("{*}text")] for box in boxes]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
@pytest.mark.parametrize("name", HOSTILE)
def test_a_name_stays_text_in_graphviz(name):
    boxes = drawn(named(name))
    assert len(boxes) == len(drawn(named("plain")))
    assert any(json.dumps(name) in box for box in boxes)
