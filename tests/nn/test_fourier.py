"""The staged Fourier transform is NumPy's, and a long one multiplies little."""

import numpy as np
import pytest
from backend import harness
from frontends.onnx.models import ENGINES, parsed, reference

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


@pytest.mark.parametrize(("engine", "options"), [("interpreter", {}), ("c", {"target": "generic"})])
def test_a_constant_frame_has_phases_wherever_onnxruntime_gives_it_some(engine, options):
    model = parsed("""g (float[1, 4000, 1] x, float[20] window) => (float[] spectra)
        <int64 size = {20}> { spectra = STFT(x, size, window, size) }""")
    levels = np.append(np.random.default_rng(0).uniform(-0.1, 0.1, 199), 0).astype(F32)
    feeds = {
        "x": np.repeat(levels, 20).reshape(1, -1, 1),
        "window": np.hanning(21)[:20].astype(F32),
    }
    got, want = ENGINES[engine](model, **options).run(feeds), reference(model, feeds)
    np.testing.assert_allclose(got["spectra"], want["spectra"], atol=1e-5)
    np.testing.assert_array_equal(got["spectra"].any(-1), want["spectra"].any(-1))
