"""AArch64 with NEON."""

# ruff: noqa: E501 (C statements are kept on one line each)
from __future__ import annotations

import dataclasses

from nnkiln.ir.types import I8, I16
from nnkiln.targets.description import (
    Dot,
    Feature,
    InstructionSet,
    Machine,
    Target,
    Toolchain,
    Vector,
)
from nnkiln.targets.portable import ONE_QUAD, WITH_FMA

_ROUNDINGS = {"rint": "n", "floor": "m", "ceil": "p", "trunc": ""}
_WORD = "int32_t word;\nmemcpy(&word, p, sizeof word);\n"
_LACKS_DOT_INTRINSIC = (
    "defined(__clang__) && __clang_major__ < 16 && !defined(__ARM_FEATURE_DOTPROD)"
)
"""These versions declare it only for a flag, and not for an attribute."""

_NEON = {
    **{f"f32xN_{name}": f"v{name}q_f32(a, b)" for name in ("add", "sub", "mul", "div")},
    **{f"f32xN_{name}": f"vrnd{mode}q_f32(a)" for name, mode in _ROUNDINGS.items()},
    **{f"f32xN_{name}": f"vc{name}q_f32(a, b)" for name in ("eq", "lt", "le")},
    **{f"i32xN_{name}": f"v{name}q_s32(a, b)" for name in ("min", "max", "and")},
    **{f"i32xN_{name}": f"vc{name}q_s32(a, b)" for name in ("eq", "lt", "le")},
    # gcc writes these with C's operators, in which only unsigned lanes may wrap.
    **{
        f"i32xN_{name}": f"vreinterpretq_s32_u32(v{name}q_u32(vreinterpretq_u32_s32(a), vreinterpretq_u32_s32(b)))"
        for name in ("add", "sub", "mul")
    },
    "f32xN_load": "vld1q_f32(p)",
    "f32xN_store": "vst1q_f32(p, a)",
    "f32xN_load_f16": "vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)))",
    "f32xN_store_16": "vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(a)))",
    "f32xN_splat": "vdupq_n_f32(x)",
    "f32xN_fma": "vfmaq_f32(c, a, b)",
    **WITH_FMA,
    "f32xN_sqrt": "vsqrtq_f32(a)",
    "f32xN_neg": "vnegq_f32(a)",
    "f32xN_abs": "vabsq_f32(a)",
    "f32xN_min": "vminq_f32(a, b)",
    "f32xN_max": "vmaxq_f32(a, b)",
    "f32xN_least": "vbslq_f32(vcltq_f32(a, b), a, b)",
    "f32xN_greatest": "vbslq_f32(vcgtq_f32(a, b), a, b)",
    "f32xN_ne": "vmvnq_u32(vceqq_f32(a, b))",
    "f32xN_select": "vbslq_f32(mask, a, b)",
    "f32xN_swap": "distance == 2 ? vextq_f32(a, a, 2) : vrev64q_f32(a)",
    "f32xN_zip_low": "vzip1q_f32(a, b)",
    "f32xN_zip_high": "vzip2q_f32(a, b)",
    "f32xN_interleave2": "part ? vzip2q_f32(a, b) : vzip1q_f32(a, b)",
    **ONE_QUAD,
    "f32xN_head": "vgetq_lane_f32(a, 0)",
    "f32xN_from_bits": "vreinterpretq_f32_s32(a)",
    "f32xN_from_i32": "vcvtq_f32_s32(a)",
    "i32xN_load": "vld1q_s32(p)",
    "i32xN_load_i8": f"{_WORD}return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(word)))));",
    "i32xN_load_u8": f"{_WORD}return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_s32(vdup_n_s32(word))))));",
    "i32xN_load_i16": "vmovl_s16(vld1_s16(p))",
    "i32xN_load_u16": "vreinterpretq_s32_u32(vmovl_u16(vld1_u16(p)))",
    "i32xN_load_pairs": "vreinterpretq_s32_s16(vmovl_s8(vld1_s8((const int8_t *)p)))",
    "i32xN_load_words": "vreinterpretq_s32_s8(vld1q_s8((const int8_t *)p))",
    "i32xN_store": "vst1q_s32(p, a)",
    "i32xN_store_8": """const int16x4_t halves = vmovn_s32(a);
        const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
        memcpy(p, &bytes, 4);""",
    "i32xN_store_16": "vst1_s8((int8_t *)p, vreinterpret_s8_s16(vmovn_s32(a)))",
    "i32xN_splat": "vdupq_n_s32(x)",
    "i32xN_head": "vgetq_lane_s32(a, 0)",
    "i32xN_abs": "vabsq_s32(a)",
    "i32xN_or": "vorrq_s32(a, b)",
    "i32xN_xor": "veorq_s32(a, b)",
    "i32xN_shl": "vshlq_s32(a, vreinterpretq_s32_u32(vminq_u32(vreinterpretq_u32_s32(b), vdupq_n_u32(32))))",
    "i32xN_shr": "vshlq_s32(a, vnegq_s32(vreinterpretq_s32_u32(vminq_u32(vreinterpretq_u32_s32(b), vdupq_n_u32(31)))))",
    "i32xN_from_bits": "vreinterpretq_s32_f32(a)",
    "i32xN_truncate": "vcvtq_s32_f32(a)",
    "i32xN_from_f32": "vcvtq_s32_f32(a)",
    "i32xN_nearest": "vcvtnq_s32_f32(a)",
    "i32xN_mul_high": "vqrdmulhq_s32(a, b)",
    "i32xN_mul_shr31": """const int64x2_t low = vmull_s32(vget_low_s32(a), vget_low_s32(b));
        return vrshrn_high_n_s64(vrshrn_n_s64(low, 31), vmull_high_s32(a, b), 31);""",
    "i32xN_mul_add_high": """const int64x2_t first = vmlal_s32(vreinterpretq_s64_s32(vzip1q_s32(low, high)), vget_low_s32(a), vget_low_s32(b));
        const int64x2_t second = vmlal_high_s32(vreinterpretq_s64_s32(vzip2q_s32(low, high)), a, b);
        return vuzp2q_s32(vreinterpretq_s32_s64(first), vreinterpretq_s32_s64(second));""",
    "i32xN_mul_shr": """const i32xN left = vnegq_s32(vminq_s32(vmaxq_s32(c, vdupq_n_s32(1)), vdupq_n_s32(62)));
        const int64x2_t low = vrshlq_s64(vmull_s32(vget_low_s32(a), vget_low_s32(b)), vmovl_s32(vget_low_s32(left)));
        return vmovn_high_s64(vmovn_s64(low), vrshlq_s64(vmull_high_s32(a, b), vmovl_high_s32(left)));""",
    # The C compiler shares these shuffles between all the accumulators that use an operand.
    "i32xN_dot2": """static const uint8_t order[16] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
        const int16x8_t x = vreinterpretq_s16_s8(vqtbl1q_s8(vreinterpretq_s8_s32(a), vld1q_u8(order)));
        const int16x8_t y = vreinterpretq_s16_s8(vqtbl1q_s8(vreinterpretq_s8_s32(b), vld1q_u8(order)));
        return vmlal_high_s16(vmlal_s16(c, vget_low_s16(x), vget_low_s16(y)), x, y);""",
    "i32xN_dot4": f"""#if {_LACKS_DOT_INTRINSIC}
        __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(c) : "w"(a), "w"(b));
        return c;
        #else
        return vdotq_s32(c, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
        #endif""",
    "i32xN_fma16": "i32xN_fma(a, b, c)",
    "boolxN_and": "vandq_u32(a, b)",
    "boolxN_or": "vorrq_u32(a, b)",
    "boolxN_xor": "veorq_u32(a, b)",
    "boolxN_not": "vmvnq_u32(a)",
    "boolxN_bits": "static const uint32_t bits[4] = {1, 2, 4, 8};\nreturn vaddvq_u32(vandq_u32(a, vld1q_u32(bits)));",
}

_PAIRS = (Dot(I16, I16, 2, "dot2", cost=2), Dot(I16, I8, 2, "dot2", "load_pairs", cost=2))
_QUADS = Dot(I8, I8, 4, "dot4")
_TYPES = {"f32xN": "float32x4_t", "i32xN": "int32x4_t", "boolxN": "uint32x4_t"}
_SCALAR = Vector(1, 32)

_DOT_QUERIES = """\
#if defined(__linux__)
#include <sys/auxv.h>
#elif defined(_WIN32) && defined(__cplusplus)
extern "C" __declspec(dllimport) int __stdcall IsProcessorFeaturePresent(unsigned long);
#elif defined(_WIN32)
__declspec(dllimport) int __stdcall IsProcessorFeaturePresent(unsigned long);
#endif"""
_DOT_PROBE = """\
#if defined(__ARM_FEATURE_DOTPROD) || defined(__ENVIRONMENT_MAC_OS_X_VERSION_MIN_REQUIRED__)
const int has_dot_product = 1;
#elif defined(__linux__)
const int has_dot_product = getauxval(AT_HWCAP) >> 20 & 1;
#elif defined(_WIN32)
const int has_dot_product = IsProcessorFeaturePresent(43) != 0; /* PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE */
#else
const int has_dot_product = -1; /* This system is not asked. */
#endif"""
DOT_PRODUCT = Feature("arch=armv8.2-a+dotprod", "asimddp", "has_dot_product != 0")

_VECTOR = Vector(4, 32, _TYPES, _NEON, _PAIRS)

NEON = Target(
    "neon",
    InstructionSet(
        (_VECTOR, _SCALAR), architecture="aarch64", loads_halves=True, includes=("arm_neon.h",)
    ),
    Machine({4: 0.5, 1: 0.48}, cache_bytes=256 * 1024),
    Toolchain(("-target", "aarch64-linux-gnu")),
)
NEON_DOT = NEON.with_isa(
    "neon-dot",
    vectors=(dataclasses.replace(_VECTOR, dots=(_QUADS, *_PAIRS)), _SCALAR),
    features=(DOT_PRODUCT,),
    probe=_DOT_PROBE,
    prologue=(_DOT_QUERIES,),
    attributes_if=(("defined(__ARM_FEATURE_DOTPROD)", ""), (_LACKS_DOT_INTRINSIC, "dotprod")),
)
