"""An integer input or output has the scale and the zero point of the operators next to it."""

import pytest
from frontends.onnx.models import parsed

import nnkiln

SETTINGS = (
    "<float s = {0.5}, float t = {0.25}, int8 z = {3}, int8 n = {-2}, int8[2,2] w = {1,2,3,4}>"
)


@pytest.mark.parametrize(
    ("body", "takes", "gives"),
    [
        ("a = DequantizeLinear(x, s, z) y = QuantizeLinear(a, t, n)", (0.5, 3), (0.25, -2)),
        ("y = QLinearMatMul(x, s, z, w, s, z, t, n)", (0.5, 3), (0.25, -2)),
        (
            """m = Transpose(x) a = DequantizeLinear(m, s)
            q = QuantizeLinear(a, t, n) y = Flatten(q)""",
            (0.5, 0),
            (0.25, -2),
        ),
        (
            """a = DequantizeLinear(x, s, z) b = DequantizeLinear(x, t, z) c = Add(a, b)
            q = QuantizeLinear(c, t, n) y = Neg(q)""",
            (None, None),
            (None, None),
        ),
    ],
)
def test_scale_and_zero_point(body, takes, gives):
    runner = nnkiln.interpret(parsed(f"g (int8[2,2] x) => (int8[2,2] y) {SETTINGS} {{ {body} }}"))
    assert [(x.scale, x.zero_point) for x in (*runner.inputs, *runner.outputs)] == [takes, gives]
