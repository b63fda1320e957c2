"""The staged Fourier transform is NumPy's, and a long one multiplies little."""

import numpy as np
import pytest
from backend import harness

from nnkiln.ir.types import F32
from nnkiln.nn import fourier


@pytest.mark.parametrize(("length", "macs"), [(400, 160), (4096, 192), (2310, 200), (37 * 41, 312)])
def test_stages(length, macs):
    parts = list(np.random.default_rng(length).normal(size=(2, 1, length)).astype(F32))
    model = harness.model_of(
        lambda *xs: fourier.transform(fourier.Complex(*xs), length, -1), *parts
    )
    ((real, imaginary),) = (y.values() for y in harness.interpreted(model, [parts]))
    np.testing.assert_allclose(
        real + 1j * imaginary, np.fft.fft(parts[0] + 1j * parts[1]), atol=1e-3
    )
    assert sum(node.macs for node in model.graph.nodes) <= macs * length
