"""A short round of what `tools/fuzz.py` does at length."""

import pytest
from robustness.fuzzing import rounds

COUNTS = {"onnx": 150, "tflite": 40, "caffe": 100, "gnam": 60, "params": 500, "state": 500}
ONCE_FAILED = {"tflite": [518, 813, 834, 3835]}


@pytest.mark.parametrize("format", COUNTS)
def test_mutants_are_accepted_or_refused(format, tmp_path):
    outcomes = set()
    for seed, _, outcome in rounds(
        format, [*range(COUNTS[format]), *ONCE_FAILED.get(format, ())], tmp_path
    ):
        if isinstance(outcome, Exception):
            raise AssertionError(f"tools/fuzz.py {format} --first {seed} --count 1") from outcome
        outcomes.add(outcome)
    assert outcomes == {"accepted", "refused"}
