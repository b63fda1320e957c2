"""Operators that the `onnx` package has no schema for."""

import numpy as np
import pytest
from frontends.onnx.cases import Data
from frontends.onnx.models import Node, check_nodes, scalar, side_by_side

import nnkiln

data = Data()
QUANTIZE, OPERANDS = "com.microsoft.QuantizeLinear", (data(2, 3), scalar(1e-3), scalar(7, np.int16))


def test_a_rule_serves_its_domain_and_opsets_before_the_standard_had_it():
    norm = Node("LayerNormalization", data(2, 3), data.weight(3), epsilon=0.1)
    check_nodes("interpreter", [Node(QUANTIZE, *OPERANDS), norm], 12)


def test_the_model_need_not_import_the_domain():
    model, feeds = side_by_side([Node(QUANTIZE, *OPERANDS)], 12)
    del model.opset_import[1]
    assert nnkiln.interpret(model).run(feeds)["y0_0"].dtype == np.int16


@pytest.mark.parametrize(
    "node, message",
    [
        (Node(QUANTIZE, *OPERANDS, shiny=1), "attribute 'shiny' of QuantizeLinear"),
        (Node(QUANTIZE, *OPERANDS, block_size=2), "attribute 'block_size' of QuantizeLinear"),
        (Node(QUANTIZE, *OPERANDS[:2], zero_point=1), "attribute 'zero_point' of QuantizeLinear"),
        (Node(QUANTIZE, *OPERANDS, axis=1.0), "'axis' has the wrong type"),
        (Node(QUANTIZE, *OPERANDS, data(1)), "4 inputs, which is too many"),
        (Node(QUANTIZE, data(1)), "its input 'scale' is missing"),
        (Node("Gelu", data(1)), "opset 12 has no such operator"),
        (Node("com.microsoft.Relu", data(1)), r"com.microsoft.Relu \(not implemented"),
        (Node("com.microsoft.nchwc.ReorderInput", data(1)), "ORT_ENABLE_EXTENDED"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(nnkiln.NnkilnError, match=message):
        nnkiln.interpret(side_by_side([node], 12)[0])
