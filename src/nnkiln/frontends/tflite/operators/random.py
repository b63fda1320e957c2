"""Operators that draw random numbers."""

from __future__ import annotations

import struct

from nnkiln.frontends.tflite.rules import Site, plain, require_type
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import I32, I64
from nnkiln.ir.values import Value
from nnkiln.nn import random


def _packed(seed: int, seed2: int) -> bytes | None:
    """Two zeros mean that the operator has no seed of its own."""
    return struct.pack("<qq", seed, seed2) if seed or seed2 else None


@plain("RANDOM_UNIFORM")
def random_uniform(shape: list[Size], *, site: Site, seed: int = 0, seed2: int = 0) -> Value:
    return random.uniform(shape, site.output.dtype, _packed(seed, seed2))


@plain("RANDOM_STANDARD_NORMAL")
def random_normal(shape: list[Size], *, site: Site, seed: int = 0, seed2: int = 0) -> Value:
    return random.normal(shape, site.output.dtype, _packed(seed, seed2))


@plain("MULTINOMIAL")
def multinomial(logits: Value, count: Size, *, site: Site, seed: int = 0, seed2: int = 0) -> Value:
    require_type(site.output, I32, I64)
    return random.categorical(logits, count, _packed(seed, seed2)).astype(site.output.dtype)
