"""The softmax of a tensor of bytes and its logarithm, in fixed point."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from nnkiln.ir import tensor
from nnkiln.ir.sizes import upper
from nnkiln.ir.types import I32, I64
from nnkiln.ir.values import Value, constant, elementwise, literal
from nnkiln.nn import fixed_point
from nnkiln.passes.integer.linear import Linear, Term, compact

MAX_LENGTH = 2**15
_MAX_SHORT = 128
"""The sum of a longer row would lose too many bits to its headroom."""
_POWER_BITS, _LOG_BITS = 30, 26


class _Exponentials(NamedTuple):
    distances: Value
    """How far each element is below the peak of its row."""
    powers: Value
    total: Value
    total_bits: int
    """After the binary point. The peak's power is 1, so the total is at least 1."""
    error: float
    """Of the total."""


def softmax(x: Value, scale: float, axis: int) -> Linear:
    """Of the real numbers `x * scale`."""
    found = _exponentials(x, scale, axis)
    inverse = (literal(2 ** (30 + found.total_bits), I64) / found.total.astype(I64)).astype(I32)
    shares = Term(elementwise("mul_high_word", found.powers, inverse), 2**28, compact(2.0**-28))
    relative_error = found.error + 2.0**-26
    return Linear((shares,), compact(0), relative_error + 2.0**-27, relative_error)


def log_softmax(x: Value, scale: float, axis: int) -> Linear:
    found = _exponentials(x, scale, axis)
    logarithm = fixed_point.log(found.total, 31 - found.total_bits, 31 - _LOG_BITS)
    reach = math.ceil(math.log(upper(x.shape[axis]) + 1) * 2**_LOG_BITS)
    terms = (
        Term(found.distances, 255, compact(-scale)),
        Term(logarithm, reach, compact(-(2.0**-_LOG_BITS))),
    )
    return Linear(terms, compact(0), found.error + 2.0**-22)


def _exponentials(x: Value, scale: float, axis: int) -> _Exponentials:
    """From a table that has one for each distance."""
    length = upper(x.shape[axis])
    headroom = max((length - 1).bit_length(), 1)
    table = np.rint(np.ldexp(np.exp(-scale * np.arange(256)), _POWER_BITS)).astype(I32)
    distances = tensor.reduce("max", x, [axis], keep=True).astype(I32) - x.astype(I32)
    powers, bits = tensor.take(constant(table), distances, 0), _POWER_BITS - headroom

    def summed(terms: Value) -> Value:
        return tensor.reduce("add", terms, [axis], keep=True)

    if length <= _MAX_SHORT:
        total = summed((powers + 2 ** (headroom - 1)) >> headroom)
        return _Exponentials(distances, powers, total, bits, length * 2.0 ** -(bits + 1))
    total = summed(powers >> headroom) + (summed(powers & (2**headroom - 1)) >> headroom)
    return _Exponentials(distances, powers, total, bits, 2.0 ** (1 - bits))
