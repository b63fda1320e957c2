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

# A multiplication gives only the low word, and the compiler's routine for int64 takes 40
# instructions. From halves, a * b is `high * 2^32 + middle * 2^16` and less than 2^16 more.
_HALVES = """const int32_t a0 = (uint16_t)a, a1 = a >> 16, b0 = (uint16_t)b, b1 = b >> 16;
    const int32_t part = a1 * b0 + (int32_t)((uint32_t)a0 * (uint32_t)b0 >> 16);
    const int32_t high = a1 * b1 + (part >> 16), middle = a0 * b1 + (uint16_t)part;"""
_WIDE_PRODUCTS = {
    "i32_mul_high_word": f"{_HALVES}\nreturn high + (middle >> 16);",
    "i32_mul_shr31": f"{_HALVES}\nreturn i32_add(i32_add(high, high), (middle + 16384) >> 15);",
}

CORTEX_M0 = Target(
    "cortex-m0",
    # Most instructions reach only 8 registers. Two hold pointers, and one the end of a loop.
    InstructionSet(
        (Vector(1, 5, intrinsics=_WIDE_PRODUCTS, multiplies_and_adds=False, max_offset=31),),
        architecture="thumbv6m",
        alignment=8,
        slow_signed_bytes=True,
    ),
    Machine(
        {1: 1},
        cache_bytes=64 * 1024,
        division_cycles=60,  # A routine of the compiler divides.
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
            Operations(35.7, 10.5, 2.5, 13.1, 4.0, 1.5),
            fixed=1200,
            floats=3700,
            doubles=8300,
            division=750,
        ),
    ),
)
