"""The Cortex-M4, whose DSP instructions take a register as two int16 or four int8."""

# ruff: noqa: E501 (C statements are kept on one line each)
from __future__ import annotations

from nnkiln.ir.types import I8, I16, U8, DType, limits
from nnkiln.targets.description import (
    CodeSize,
    Dot,
    InstructionSet,
    Machine,
    Operations,
    Target,
    Toolchain,
    Vector,
)


def _with_dsp(instructions: str, plain: str) -> str:
    """The plain C lets the same file be tested on the desktop."""
    return f"#if defined(__ARM_FEATURE_SIMD32)\n{instructions}\n#else\n{plain}\n#endif"


def _saturated(instruction: str, dtype: DType) -> str:
    """Older compilers lack the built-in function. They find the instruction less often."""
    low, high = map(int, limits(dtype))
    return f"""#if defined(__ARM_FEATURE_SAT) && (defined(__clang__) || __GNUC__ >= 10)
        return (int32_t)__builtin_arm_{instruction}(a, {dtype.itemsize * 8});
        #else
        return i32_min(i32_max(a, {low}), {high});
        #endif"""


def _greater_bytes(subtraction: str, c_type: str) -> str:
    """The subtraction sets a flag for each byte, by which `sel` chooses."""
    return _with_dsp(
        f"""int32_t result;
        __asm__("{subtraction} %0, %1, %2\\n\\tsel %0, %1, %2" : "=&r"(result) : "r"(a), "r"(b) : "cc");
        return result;""",
        f"""{c_type} x[4], y[4];
        memcpy(x, &a, 4), memcpy(y, &b, 4);
        for (int at = 0; at < 4; at++) if (y[at] > x[at]) x[at] = y[at];
        return i32_from_bits(x);""",
    )


_PLAIN_PAIRS = (
    "return i32_add(i32_add(c, (int32_t)(int16_t)a * (int16_t)b), (a >> 16) * (b >> 16));"
)

_DSP = {
    "i32_saturate_i8": _saturated("ssat", I8),
    "i32_saturate_u8": _saturated("usat", U8),
    "i32_saturate_i16": _saturated("ssat", I16),
    # The word of 2 * b stands for 2 * b - 2^32, so a is added to the high word of their product.
    "i32_mul_mantissa": _with_dsp(
        """__asm__("smmlar %0, %1, %2, %1" : "=r"(a) : "r"(a), "r"(i32_add(b, b)));
        return a;""",
        "return i32_mul_shr31(a, b);",
    ),
    "i32_mul_high_word": _with_dsp(
        """__asm__("smmul %0, %1, %2" : "=r"(a) : "r"(a), "r"(b));
        return a;""",
        "return (int32_t)((int64_t)a * b >> 32);",
    ),
    "i32_add_high_word": _with_dsp(
        """__asm__("smmla %0, %1, %2, %3" : "=r"(a) : "r"(a), "r"(b), "r"(c));
        return a;""",
        "return i32_mul_add_high(a, b, 0, c);",
    ),
    "i32_max_of_i8": _greater_bytes("ssub8", "int8_t"),
    "i32_max_of_u8": _greater_bytes("usub8", "uint8_t"),
    "i32_shr_in_range": _with_dsp(
        """if (__builtin_constant_p(b)) return a >> b;
        __asm__("asr %0, %1, %2" : "=r"(a) : "r"(a), "r"(b));
        return a;""",
        "return a >> (b & 31);",
    ),
    "i32_load_words": "i32_from_bits(__builtin_assume_aligned(p, 4))",
    "i32_pair": _with_dsp(
        """__asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(a) : "r"(a), "r"(b));
        return a;""",
        "return (int32_t)((uint32_t)(uint16_t)a | (uint32_t)b << 16);",
    ),
    "i32_widen_pair": _with_dsp(
        """if (first) __asm__("sxtb16 %0, %1, ror #8" : "=r"(a) : "r"(a));
        else __asm__("sxtb16 %0, %1" : "=r"(a) : "r"(a));
        return a;""",
        "return i32_pair((int8_t)(a >> 8 * first), (int8_t)(a >> (8 * first + 16)));",
    ),
    # An accumulator that stays in its register keeps gcc from spilling a full tile.
    "i32_dot2": _with_dsp(
        """__asm__("smlad %0, %1, %2, %0" : "+r"(c) : "r"(a), "r"(b));
        return c;""",
        _PLAIN_PAIRS,
    ),
    "i32_fma_pairs": _with_dsp(
        """__asm__("smlad %0, %1, %2, %3" : "=r"(c) : "r"(a), "r"(b), "r"(c));
        return c;""",
        _PLAIN_PAIRS,
    ),
    "i32_fma16": _with_dsp(
        """__asm__("smlabb %0, %1, %2, %3" : "=r"(c) : "r"(a), "r"(b), "r"(c));
        return c;""",
        "return i32_add(c, a * b);",
    ),
    # The C compiler shares this widening between all the accumulators that use an operand.
    "i32_dot4": """c = i32_dot2(i32_widen_pair(a, 0), i32_widen_pair(b, 0), c);
        return i32_dot2(i32_widen_pair(a, 1), i32_widen_pair(b, 1), c);""",
}
_DOTS = (
    Dot(I16, I8, 2, "dot2", interleaved=2, needs_headroom=True, takes_remainder=True),
    Dot(I16, I8, 2, "dot2", interleaved=2, takes_remainder=True),
    Dot(I8, I8, 4, "dot4", cost=2, parts=2, takes_remainder=True),
    Dot(I16, I16, 2, "dot2", takes_remainder=True),
)

CORTEX_M4 = Target(
    "cortex-m4",
    # A tile gets 11 of the 14 registers. The rest hold two pointers and the end of the loop.
    InstructionSet(
        (Vector(1, 11, intrinsics=_DSP, dots=_DOTS, float_registers=32, max_offset=4095),),
        "thumb",
        alignment=8,
    ),
    Machine(
        {1: 1},
        cache_bytes=64 * 1024,
        fetch_cycles=60,  # Flash is scarce, so even a kernel that seldom runs pays for its length.
        instructions_a_percent=60,
        small_memory=True,
        small_code=True,
        single_issue=True,
    ),
    Toolchain(
        ("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m4"),
        freestanding=True,
        gcc=(
            "arm-none-eabi-gcc",
            "-mcpu=cortex-m4",
            "-mthumb",
            "-mfloat-abi=hard",
            "-mfpu=fpv4-sp-d16",
        ),
        gcc_link_flags=("--specs=nosys.specs",),
        code_size=CodeSize(Operations(48.4, 6.2, 1.3, 3.9, 5.8, 3.2), fixed=300, doubles=2500),
    ),
)
