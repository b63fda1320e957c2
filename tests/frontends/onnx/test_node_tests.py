"""The standard's own tests. `tools/onnx_node_tests.py` runs all of them through C."""

import random
import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "onnx_node_tests.py"))

NOISY = {
    # Their expected values are off by more than their tolerance: zeros that are 2e-7,
    "test_dft_inverse",
    "test_dft_inverse_opset19",
    # and a softmax rounded to float16 at each step, which the interpreter takes in one.
    "test_attention_4d_causal_fp16",
    "test_attention_4d_causal_fp16_expanded",
}


@pytest.fixture(scope="module")
def cases():
    return [case for case in TOOL["node_tests"]() if case.name not in NOISY]


@pytest.mark.parametrize("engine, count", [("interpreter", 600), ("c", 40)])
def test_a_seeded_share(cases, engine, count):
    share = random.Random(1).sample(cases, count)
    outcomes = {}
    for batch in TOOL["batches"](share, 16):
        outcomes |= TOOL["outcomes"](batch, engine)
    assert not {name: why for name, (verdict, why) in outcomes.items() if verdict == "failed"}
    refused = {name: why for name, (verdict, why) in outcomes.items() if verdict == "refused"}
    assert len(refused) <= 0.05 * count, refused
