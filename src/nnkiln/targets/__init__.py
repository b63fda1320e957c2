"""The processors that code can be generated for."""

from __future__ import annotations

from typing import Any

from nnkiln.support.errors import require
from nnkiln.targets import arm, cortex_m0, cortex_m4, desktop, helium, riscv, wasm, x86
from nnkiln.targets.description import (
    SMALL_WEIGHT,
    CodeSize,
    Dot,
    InstructionSet,
    Machine,
    Operations,
    Target,
    Toolchain,
    Vector,
)

__all__ = [
    "NAMES",
    "SMALL_WEIGHT",
    "CodeSize",
    "Dot",
    "InstructionSet",
    "Machine",
    "Operations",
    "Target",
    "Toolchain",
    "Vector",
    "find",
    "spelled",
]

GENERIC = Target(
    "generic",
    InstructionSet((Vector(1, 16),)),
    Machine({1: 0.5}),
    # It may be built for a core that has no floats and no division, or be vectorised at length.
    Toolchain(
        code_size=CodeSize(
            Operations(60, 17, 36, 24, 9, 5), floats=5300, doubles=9400, division=750
        )
    ),
)

_X86 = (x86.AVX2, x86.AVX_VNNI, x86.AVX512, x86.AVX512_VNNI, x86.ZEN4)
_SLOWEST_FIRST = (GENERIC, *_X86, arm.NEON, arm.NEON_DOT)
_MICROCONTROLLERS = (cortex_m0.CORTEX_M0, cortex_m4.CORTEX_M4, helium.CORTEX_M55, riscv.RV32IMC)
_WITH_VARIANTS = (desktop.X86_64, desktop.DESKTOP)
_NEVER_NATIVE = (*_WITH_VARIANTS, wasm.WASM, *_MICROCONTROLLERS)
_BY_NAME = {target.name: target for target in (*_SLOWEST_FIRST, *_NEVER_NATIVE)}
_WITH_BFLOAT16 = {base.name: x86.with_bfloat16(base) for base in (x86.AVX512_VNNI, x86.ZEN4)}
_WITH_BFLOAT16 |= {base.name: desktop.with_bfloat16_variant(base) for base in _WITH_VARIANTS}

NAMES = ("native", *_BY_NAME)


def find(name: str, precision: str = "float32") -> Target:
    """The target of this name, with its bfloat16 extension if it has one and that is asked for.

    `native` is the best one that this processor runs.
    """
    require(name in NAMES, f"there is no target '{name}'", f"choose from {', '.join(NAMES)}")
    extended = _WITH_BFLOAT16 if precision == "bfloat16" else {}
    if name == "native":
        each = (x for base in _SLOWEST_FIRST[::-1] for x in (extended.get(base.name, base), base))
        return next(target for target in each if target.suits_here())
    return extended.get(name, _BY_NAME[name])


def spelled(target: Target, precision: str = "float32") -> dict[str, Any]:
    """The options that `find` turns into this target on any machine."""
    name = target.name.removesuffix("-bf16")
    plain = "float32" if precision == "bfloat16" else precision
    return {"target": name, "precision": plain if name == target.name else "bfloat16"}
