"""Every frontend records the source model's layers, by the names that the nodes carry."""

from pathlib import Path

import pytest
from frontends.caffe import nets, samples
from runtime import models

from nnkiln.driver.options import Options

GOLDEN = Path(__file__).parents[1] / "robustness" / "golden"


def load(model):
    return Options.of(model, {}).load()


def test_onnx_layers_are_in_file_order_with_a_body_after_its_caller():
    text = """(float[2] x, bool c) => (float[2] y) {
        [first] a = Mish(x)
        [choice] b = If(c) <then_branch = t () => (float[2] r) { [inner] r = Neg(x) },
                            else_branch = e () => (float[2] s) { [inner] s = Abs(x) }>
        [unused] u = Relu(x)
        [last] y = Add(b, a) }"""
    model = models.from_text(text)
    model.opset_import[0].version = 18
    kinds = load(model).layer_kinds
    assert list(kinds) == ["first", "choice", "inner", "last"]
    assert (kinds["first"], kinds["choice"]) == ("Mish", "If")
    assert sorted(kinds["inner"].split("+")) == ["Abs", "Neg"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("lstm.tflite", "UNIDIRECTIONAL_SEQUENCE_LSTM"), ("speech-2.7.gna", "input"), ("", "Softmax")],
)
def test_every_origin_has_a_kind(name, kind, tmp_path):
    model = load(GOLDEN / name if name else nets.save(tmp_path, samples.NET, samples.WEIGHTS))
    assert kind in model.layer_kinds.values()
    assert {name for node in model.graph.nodes for name in node.origin} <= set(model.layer_kinds)
