"""Targets for programs that are shipped: one file, with variants for many processors."""

from __future__ import annotations

import dataclasses
from functools import cache

from nnkiln.targets.arm import DOT_PRODUCT, NEON, NEON_DOT
from nnkiln.targets.description import Machine, Target
from nnkiln.targets.sse2 import SSE2
from nnkiln.targets.x86 import AVX2, AVX512, AVX512_VNNI, AVX_VNNI, with_bfloat16

_COMMON_PANEL = 16
"""Whole vectors of every width, and one line of the cache in float32."""


@cache
def _sharing(machine: Machine) -> Machine:
    return dataclasses.replace(machine, common_panel=_COMMON_PANEL)


def _family(*members: Target) -> tuple[Target, ...]:
    return tuple(dataclasses.replace(x, machine=_sharing(x.machine)) for x in members)


# Where the system cannot be asked, the variant that runs everywhere is the safe one.
_NEON_DOT = NEON_DOT.with_isa(
    NEON_DOT.name, features=(DOT_PRODUCT._replace(test="has_dot_product > 0"),)
)
_X86 = (_family(AVX512_VNNI, AVX512), _family(AVX_VNNI), _family(AVX2, SSE2))
_ARM = (_family(_NEON_DOT), _family(NEON))

X86_64 = dataclasses.replace(SSE2, name="x86-64", variants=_X86)
DESKTOP = dataclasses.replace(SSE2, name="desktop", variants=(*_X86, *_ARM))


def with_bfloat16_variant(base: Target) -> Target:
    variants = (_family(with_bfloat16(AVX512_VNNI)), *base.variants)
    return dataclasses.replace(base, name=f"{base.name}-bf16", variants=variants)
