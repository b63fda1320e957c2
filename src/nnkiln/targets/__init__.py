"""The processors that code can be generated for."""

from __future__ import annotations

from nnkiln.support.errors import require
from nnkiln.targets import arm, wasm, x86, x86_64
from nnkiln.targets.description import (
    SMALL_WEIGHT,
    Dot,
    InstructionSet,
    Machine,
    Target,
    Toolchain,
    Vector,
)

__all__ = ["NAMES", "SMALL_WEIGHT", "Dot", "InstructionSet", "Machine", "Target", "Vector", "find"]

GENERIC = Target("generic", InstructionSet((Vector(1, 16),)), Machine({1: 0.5}), Toolchain())

_SLOWEST_FIRST = (GENERIC, x86.AVX2, x86.AVX512, x86.AVX512_VNNI, x86.ZEN4, arm.NEON, arm.NEON_DOT)
_NEVER_NATIVE = (x86_64.X86_64, wasm.WASM, arm.CORTEX_M4)
_BY_NAME = {target.name: target for target in (*_SLOWEST_FIRST, *_NEVER_NATIVE)}
NAMES = ("native", *_BY_NAME)


def find(name: str) -> Target:
    """The target of this name. `native` is the best one that this processor runs."""
    require(name in NAMES, f"there is no target '{name}'", f"choose from {', '.join(NAMES)}")
    if name == "native":
        return next(target for target in reversed(_SLOWEST_FIRST) if target.suits_here())
    return _BY_NAME[name]
