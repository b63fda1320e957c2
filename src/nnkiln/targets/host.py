"""The processor that this process runs on."""

from __future__ import annotations

import sys
from functools import cache
from typing import NamedTuple


class Host(NamedTuple):
    architecture: str
    """Such as `x86_64` or `aarch64`."""
    vendor: str
    features: frozenset[str]
    """Its instruction sets, by the names that Linux gives them."""


@cache
def host() -> Host:
    from archspec.cpu import detect

    family = detect.host().family.name
    if sys.maxsize < 2**32:
        # A 32-bit system on a 64-bit processor, as on many a Raspberry Pi, loads no 64-bit code.
        return Host(f"32-bit {family}", "", frozenset())
    # A virtual machine may hide one feature of a known core, so the core's name is not enough.
    # Of Apple's cores, on the other hand, only the name is reported.
    reported = detect.detected_info()
    return Host(family, reported.vendor, frozenset(reported.features | detect.host().features))
