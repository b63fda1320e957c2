"""Chains far longer than Python's recursion limit."""

import numpy as np
from runtime import models

import nnkiln


def test_a_long_chain_after_a_large_softmax():
    steps = " ".join(f"v{i + 1} = {('Tanh', 'Neg')[i % 2]}(v{i})" for i in range(600))
    model = models.from_text(f"(float[512,512] x) => (float[] v600) {{ v0 = Softmax(x) {steps} }}")
    x = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    wanted = np.exp(x[:2]) / np.exp(x[:2]).sum(1, keepdims=True)
    for _ in range(300):
        wanted = -np.tanh(wanted)
    got = nnkiln.compile(model).run({"x": x})["v600"]
    np.testing.assert_allclose(got[:2], wanted, rtol=1e-3)
