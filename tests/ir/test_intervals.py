"""An interval holds every result of its function."""

import numpy as np
import pytest

from nnkiln.ir import intervals
from nnkiln.ir.scalars import FUNCTIONS, convert
from nnkiln.ir.types import F32, I8, I32


def sample(rng, dtype):
    """Numbers within a random span, with its ends, and that span."""
    low, high = sorted((rng.standard_normal(2) * rng.choice([1, 8, 200])).astype(dtype).tolist())
    numbers = np.clip(rng.uniform(low, high, 300).astype(dtype), low, high)
    numbers[rng.integers(0, 300, 60)] = rng.choice([low, high], 60)
    return numbers, (low, high)


@pytest.mark.parametrize("dtype", [I32, F32])
def test_functions(dtype):
    rng, bounded = np.random.default_rng(0), set()
    names = [name for name, x in FUNCTIONS.items() if dtype in x.dtypes and name != "select"]
    for name in names * 30:
        operands, spans = zip(
            *(sample(rng, dtype) for _ in range(FUNCTIONS[name].arity)), strict=True
        )
        span = intervals.of_function(name, dtype, *spans)
        if span and intervals.fits(span, dtype):
            with np.errstate(all="ignore"):
                results = FUNCTIONS[name].evaluate(*operands)
            assert not ((results < span[0]) | (results > span[1])).any(), (name, spans)
            bounded.add(name)
    assert bounded >= {"add", "sub", "mul", "div", "rem", "abs", "neg", "min", "max"}


def test_a_cast_from_float_saturates_and_may_see_a_nan():
    assert intervals.of_cast((1.9, 300.0), F32, I8, may_be_nan=False) == (1, 127)
    assert intervals.of_cast((1.9, 300.0), F32, I8, may_be_nan=True) == (0, 127)
    assert convert(np.float32([np.nan]), I8) == 0


def test_a_float_sum_leaves_room_for_rounding():
    term = float(np.float32(0.7))
    _, high = intervals.of_reduction("add", F32, (0.0, term), (1000, 1000))
    assert 1000 * term < np.cumsum(np.full(1000, term, F32))[-1] <= high < 701
    assert intervals.of_reduction("max", I8, (3, 5), (0, 9)) == (-128, 5)
