"""The Cortex-M0, M0+ and M23, which have only the 16-bit Thumb instructions."""

from __future__ import annotations

from nnkiln.targets.description import InstructionSet, Machine, Target, Toolchain, Vector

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
    ),
)
