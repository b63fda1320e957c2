"""Where flash has a price, weights that several kernels read are stored once."""

import numpy as np
import pytest
from backend import harness

from nnkiln.ir.types import I8, I32
from nnkiln.ir.values import constant, matmul
from nnkiln.nn import windows


def convolved(x, w):
    return windows.conv(x, w, (1, 1), (1, 1), [(1, 1)] * 2, 1, I32)


@pytest.mark.parametrize(
    ("target", "layer", "filters", "shapes"),
    [
        ("cortex-m4", lambda x, w: matmul(x, w, I32), (96, 96), [(1, 96), (3, 96), (40, 96)]),
        ("rv32imc", convolved, (3, 3, 32, 32), [(1, 1, 2, 32), (1, 5, 5, 32), (1, 8, 8, 32)]),
    ],
)
def test_readers_of_any_size_share_one_packing(target, layer, filters, shapes):
    rng = np.random.default_rng(0)
    w, *inputs = (rng.integers(-100, 100, shape).astype(I8) for shape in (filters, *shapes))
    shared = constant(w)
    model = harness.model_of(lambda *xs: [layer(x, shared) for x in xs], *inputs)
    program = harness.compiled(model, target)
    assert program.weights_bytes < 1.1 * w.size
    found = harness.executed(program, [inputs])
    assert harness.differences(found, harness.interpreted(model, [inputs])) == {}
