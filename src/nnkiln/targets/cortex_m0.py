"""The Cortex-M0, M0+ and M23, which have only the 16-bit Thumb instructions."""

from __future__ import annotations

from nnkiln.targets.description import (
    CodeSize,
    InstructionSet,
    Machine,
    Operations,
    Target,
    Toolchain,
    Vector,
)

CORTEX_M0 = Target(
    "cortex-m0",
    # Most instructions reach only 8 registers.
    InstructionSet((Vector(1, 8),), architecture="thumbv6m", alignment=8),
    Machine(
        {1: 1},
        cache_bytes=64 * 1024,
        fetch_cycles=60,
        instructions_a_percent=8,
        small_memory=True,
        small_code=True,
        single_issue=True,
    ),
    Toolchain(
        ("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m0"),
        freestanding=True,
        gcc=("arm-none-eabi-gcc", "-mcpu=cortex-m0", "-mthumb"),
        gcc_link_flags=("--specs=nosys.specs",),
        code_size=CodeSize(
            Operations(35.7, 10.5, 2.5, 13.1, 4.0, 1.5), floats=3700, doubles=8300, division=750
        ),
    ),
)
