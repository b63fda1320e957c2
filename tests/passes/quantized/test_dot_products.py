"""Integer weights stay bytes in the parameter file."""

import numpy as np
import pytest
from backend import harness
from frontends.onnx.models import Const, Node, reference, side_by_side
from quantization.support import imported

from nnkiln.ir.types import I8, I16, I32, U8
from nnkiln.ir.values import constant, matmul


def product(operator, dtype):
    """A layer of 65,536 weights or more, with a zero point for each filter if they are unsigned."""
    rng = np.random.default_rng(0)

    def random(dtype, *shape):
        return rng.integers(256, size=shape).astype(dtype)

    if operator == "MatMulInteger":
        x, w, filters, attributes = random(U8, 2, 20, 250), random(dtype, 250, 272), (272,), {}
    else:
        x, w, filters = random(U8, 1, 92, 6, 7), random(dtype, 128, 92, 3, 2), ()
        attributes = {"pads": [1, 0, 1, 2], "strides": [2, 1], "dilations": [1, 2]}
    zero_point = Const(random(U8, *filters)) if dtype == U8 else None
    node = Node(operator, x, Const(w), random(U8), zero_point, **attributes)
    return *side_by_side([node], 17), w.size


@pytest.mark.parametrize(
    ("operator", "dtype", "target", "is_run"),
    [
        ("MatMulInteger", U8, "avx2", True),
        ("MatMulInteger", U8, "zen4", False),
        ("MatMulInteger", U8, "generic", False),
        ("MatMulInteger", I8, "avx2", False),
        ("ConvInteger", U8, "zen4", False),
        ("ConvInteger", U8, "generic", True),
    ],
)
def test_large_weights_stay_bytes(operator, dtype, target, is_run):
    proto, feeds, size = product(operator, dtype)
    program, runs = harness.compiled(imported(proto), target), [list(feeds.values())]
    assert program.weights_bytes < 1.1 * size
    found = harness.executed(program, runs) if is_run else harness.interpreted(program.model, runs)
    np.testing.assert_equal(found, [reference(proto, feeds)])


def test_weights_with_two_readers_are_stored_once():
    w = constant(np.random.default_rng(0).integers(256, size=(256, 256)) - 100, I16)
    model = harness.model_of(
        lambda x, y: [matmul(z, w, I32) for z in (x, y)], *[(U8, (2, 256))] * 2
    )
    assert harness.compiled(model, "avx2").weights_bytes < 1.1 * w.type.size


def test_weights_are_widened_where_only_speed_counts():
    proto, _, size = product("MatMulInteger", I8)
    assert harness.compiled(imported(proto), "avx2", optimize="speed").weights_bytes >= 2 * size
