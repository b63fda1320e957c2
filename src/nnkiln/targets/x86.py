"""x86-64 with AVX2 and with AVX-512, and the dot products that extend each."""

# ruff: noqa: E501 (C statements are kept on one line each)
from __future__ import annotations

import dataclasses

from nnkiln.ir.types import I8, I16, U8, U16
from nnkiln.targets.description import (
    Cores,
    Dot,
    Feature,
    InstructionSet,
    Machine,
    Target,
    Toolchain,
    Vector,
)
from nnkiln.targets.portable import ONE_QUAD, WITH_FMA


def extremes(prefix: str) -> dict[str, str]:
    """These instructions give `b` for a NaN, but clang's fast math may swap their operands."""
    return {
        f"f32xN_{name}": f"""#if defined(NK_FINITE_MATH)
            return f32xN_select(f32xN_lt({order}), a, b);
            #else
            return {prefix}_{instruction}_ps(a, b);
            #endif"""
        for name, instruction, order in (("least", "min", "a, b"), ("greatest", "max", "b, a"))
    }


def _keeping_nan(form: str) -> dict[str, str]:
    """`form` is quicker than a test and a blend. In it, `{}` is the name of the instruction."""
    return {
        f"f32xN_{name}": f"""#if defined(NK_FINITE_MATH)
            return f32xN_select(f32xN_is_nan(a), a, f32xN_{plain}(a, b));
            #else
            return {form.format(name)};
            #endif"""
        for name, plain in (("min", "least"), ("max", "greatest"))
    }


# In these bodies, `MM` is the prefix of the intrinsics of one width, and `BITS` is that width.
_EVERY_WIDTH = {
    "f32xN_load": "MM_loadu_ps(p)",
    "f32xN_store": "MM_storeu_ps(p, a)",
    "f32xN_splat": "MM_set1_ps(x)",
    "f32xN_add": "MM_add_ps(a, b)",
    "f32xN_sub": "MM_sub_ps(a, b)",
    "f32xN_mul": "MM_mul_ps(a, b)",
    "f32xN_div": "MM_div_ps(a, b)",
    "f32xN_fma": "MM_fmadd_ps(a, b, c)",
    **WITH_FMA,
    "f32xN_sqrt": "MM_sqrt_ps(a)",
    **extremes("MM"),
    "f32xN_zip_low": "MM_unpacklo_ps(a, b)",
    "f32xN_zip_high": "MM_unpackhi_ps(a, b)",
    "f32xN_from_bits": "MM_castsiBITS_ps(a)",
    "f32xN_from_i32": "MM_cvtepi32_ps(a)",
    "i32xN_from_bits": "MM_castps_siBITS(a)",
    "i32xN_truncate": "MM_cvttps_epi32(a)",
    "i32xN_nearest": "MM_cvtps_epi32(a)",
    "i32xN_splat": "MM_set1_epi32(x)",
    "i32xN_add": "MM_add_epi32(a, b)",
    "i32xN_sub": "MM_sub_epi32(a, b)",
    "i32xN_mul": "MM_mullo_epi32(a, b)",
    "i32xN_min": "MM_min_epi32(a, b)",
    "i32xN_max": "MM_max_epi32(a, b)",
    "i32xN_abs": "MM_abs_epi32(a)",
    "i32xN_and": "MM_and_siBITS(a, b)",
    "i32xN_or": "MM_or_siBITS(a, b)",
    "i32xN_xor": "MM_xor_siBITS(a, b)",
    "i32xN_shl": "MM_sllv_epi32(a, b)",
    "i32xN_shr": "MM_srav_epi32(a, b)",
    "i32xN_load": "MM_loadu_siBITS((const i32xN *)(const void *)p)",
    "i32xN_store": "MM_storeu_siBITS((i32xN *)(void *)p, a)",
    "f32xN_in_register": "NK_BARRIER(a);\nreturn a;",
    # Without the barrier, gcc reorders a tile's additions and then runs out of registers.
    "i32xN_dot2": """c = MM_add_epi32(c, MM_madd_epi16(a, b));
                     NK_BARRIER(c);
                     return c;""",
    # Without the barrier, gcc repeats this after each mask that follows it.
    "i32xN_fill_exponent": """a = MM_or_siBITS(a, MM_set1_epi32(0x7F800000));
                              NK_BARRIER(a);
                              return a;""",
    "i32xN_dot4_small": "i32xN_dot2(MM_maddubs_epi16(a, b), i32xN_splat(0x10001), c)",
    "i32xN_mul_shr31": """const i32xN half = i32xN_splat64(1 << 30);
        const i32xN even = MM_add_epi64(MM_mul_epi32(a, b), half);
        const i32xN odd = MM_add_epi64(MM_mul_epi32(MM_srli_epi64(a, 32), MM_srli_epi64(b, 32)), half);
        return i32xN_weave(MM_srli_epi64(even, 31), MM_add_epi64(odd, odd));""",
    "i32xN_mul_add_high": """const i32xN even = MM_add_epi64(MM_mul_epi32(a, b), i32xN_weave(low, MM_slli_epi64(high, 32)));
        const i32xN odd = MM_add_epi64(MM_mul_epi32(MM_srli_epi64(a, 32), MM_srli_epi64(b, 32)), i32xN_weave(MM_srli_epi64(low, 32), high));
        return i32xN_weave(MM_srli_epi64(even, 32), odd);""",
    # AVX2 has no signed 64-bit shift, so add 2^63 and shift as unsigned. The last place rounds.
    "i32xN_mul_shr": """const i32xN top = i32xN_splat64(INT64_MIN), one = i32xN_splat64(1);
        const i32xN places = i32xN_sub(i32xN_min(i32xN_max(c, i32xN_splat(1)), i32xN_splat(62)), i32xN_splat(1));
        const i32xN n[2] = {i32xN_and(places, i32xN_splat64(63)), MM_srli_epi64(places, 32)};
        i32xN even = MM_mul_epi32(a, b), odd = MM_mul_epi32(MM_srli_epi64(a, 32), MM_srli_epi64(b, 32));
        even = MM_sub_epi64(MM_srlv_epi64(i32xN_xor(even, top), n[0]), MM_sub_epi64(MM_srlv_epi64(top, n[0]), one));
        odd = MM_sub_epi64(MM_srlv_epi64(i32xN_xor(odd, top), n[1]), MM_sub_epi64(MM_srlv_epi64(top, n[1]), one));
        return i32xN_weave(MM_srli_epi64(even, 1), MM_slli_epi64(odd, 31));""",
}

_ROUNDINGS = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}
_COMPARISONS = {"eq": "_CMP_EQ_OQ", "ne": "_CMP_NEQ_UQ", "lt": "_CMP_LT_OQ", "le": "_CMP_LE_OQ"}
_NARROW = {"i8": ("epi8", 8), "u8": ("epu8", 8), "i16": ("epi16", 16), "u16": ("epu16", 16)}

_WITH_VECTOR_MASKS = {
    **{f"f32xN_{name}": f"MM_round_ps(a, {mode})" for name, mode in _ROUNDINGS.items()},
    **{f"f32xN_{name}": f"MM_cmp_ps(a, b, {test})" for name, test in _COMPARISONS.items()},
    **{f"boolxN_{name}": f"MM_{name}_ps(a, b)" for name in ("and", "or", "xor")},
    **_keeping_nan("MM_or_ps(MM_{}_ps(a, b), f32xN_is_nan(a))"),
    "boolxN_not": "MM_xor_ps(a, f32xN_from_bits(i32xN_splat(-1)))",
    "boolxN_bits": "(uint32_t)MM_movemask_ps(a)",
    "f32xN_select": "MM_blendv_ps(b, a, mask)",
    "i32xN_eq": "f32xN_from_bits(MM_cmpeq_epi32(a, b))",
    "i32xN_lt": "f32xN_from_bits(MM_cmpgt_epi32(b, a))",
    "i32xN_splat64": "MM_set1_epi64x(x)",
    "i32xN_weave": "MM_blend_epi32(even, odd, 0xAA & ((1 << LANES) - 1))",
    "f32xN_load_first": "MM_maskload_ps(p, i32xN_from_bits(boolxN_first(n)))",
}

LOADS = {
    # gcc has `_mm_loadu_si32` only from version 11, and before 11.3 it fills the wrong lane.
    32: "_mm_cvtsi32_si128(i32_from_bits(p))",
    64: "_mm_loadl_epi64((const __m128i *)(const void *)p)",
    128: "_mm_loadu_si128((const __m128i *)(const void *)p)",
    256: "_mm256_loadu_si256((const __m256i *)(const void *)p)",
}

_STORE = {
    64: "_mm_storel_epi64((__m128i *)(void *)p, {})",
    128: "_mm_storeu_si128((__m128i *)(void *)p, {})",
    256: "_mm256_storeu_si256((__m256i *)(void *)p, {})",
}

_SSE = {
    "f32xN_swap": "distance == 2 ? _mm_permute_ps(a, 0x4E) : _mm_permute_ps(a, 0xB1)",
    "f32xN_head": "_mm_cvtss_f32(a)",
    "f32xN_permute": "_mm_permutevar_ps(a, positions)",
    **ONE_QUAD,
    # A masked store is slow on AMD, and no load can be forwarded from one.
    "f32xN_store_first": """if (n == 4) { _mm_storeu_ps(p, a); return; }
        if (n & 2) { _mm_storel_epi64((__m128i *)(void *)p, _mm_castps_si128(a)); a = _mm_movehl_ps(a, a); p += 2; }
        if (n & 1) _mm_store_ss(p, a);""",
    "i32xN_store_8": """const int32_t bytes = _mm_cvtsi128_si32(_mm_shuffle_epi8(a, _mm_set1_epi32(0x0C080400)));
        memcpy(p, &bytes, sizeof bytes);""",
    "i32xN_store_16": """_mm_storel_epi64((__m128i *)p, _mm_shuffle_epi8(a, _mm_set1_epi64x(0x0D0C090805040100)));""",
}

_AVX = {
    "f32xN_swap": """if (distance == 4) return _mm256_permute2f128_ps(a, a, 1);
        return distance == 2 ? _mm256_permute_ps(a, 0x4E) : _mm256_permute_ps(a, 0xB1);""",
    "f32xN_head": "_mm256_cvtss_f32(a)",
    "f32xN_permute": "_mm256_permutevar8x32_ps(a, positions)",
    "f32xN_load_quads": "_mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(p)), _mm_loadu_ps(p + (n > 1) * stride), 1)",
    "f32xN_store_quads": """_mm_storeu_ps(p, _mm256_castps256_ps128(a));
        if (n > 1) _mm_storeu_ps(p + stride, _mm256_extractf128_ps(a, 1));""",
    "f32xN_store_first": """if (n < 4) { f32x4_store_first(p, _mm256_castps256_ps128(a), n); return; }
        _mm_storeu_ps(p, _mm256_castps256_ps128(a));
        f32x4_store_first(p + 4, _mm256_extractf128_ps(a, 1), n - 4);""",
    "i32xN_store_8": """a = _mm256_shuffle_epi8(a, _mm256_set1_epi32(0x0C080400));
        _mm_storel_epi64((__m128i *)p, _mm_unpacklo_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1)));""",
    "i32xN_store_16": """a = _mm256_shuffle_epi8(a, _mm256_set1_epi64x(0x0D0C090805040100));
        _mm_storeu_si128((__m128i *)p, _mm256_castsi256_si128(_mm256_permute4x64_epi64(a, 8)));""",
}

_AVX512 = {
    **{f"f32xN_{name}": f"MM_roundscale_ps(a, {mode})" for name, mode in _ROUNDINGS.items()},
    **{f"f32xN_{name}": f"MM_cmp_ps_mask(a, b, {test})" for name, test in _COMPARISONS.items()},
    **{f"boolxN_{name}": f"_k{name}_mask16(a, b)" for name in ("and", "or", "xor")},
    **_keeping_nan("MM_mask_{}_ps(a, f32xN_eq(a, a), a, b)"),
    "boolxN_not": "_knot_mask16(a)",
    "boolxN_bits": "a",
    "boolxN_first": "(__mmask16)((1u << n) - 1)",
    "f32xN_select": "MM_mask_blend_ps(mask, b, a)",
    "i32xN_select": "MM_mask_blend_epi32(mask, b, a)",
    "i32xN_eq": "MM_cmpeq_epi32_mask(a, b)",
    "i32xN_lt": "MM_cmplt_epi32_mask(a, b)",
    "i32xN_splat64": "MM_set1_epi64(x)",
    "i32xN_weave": "MM_mask_blend_epi32(0xAAAA, even, odd)",
    "f32xN_swap": "MM_permutexvar_ps(i32xN_xor(i32xN_iota(), i32xN_splat(distance)), a)",
    "f32xN_head": "MM_cvtss_f32(a)",
    "f32xN_permute": "MM_permutexvar_ps(positions, a)",
    # One permutation picks from 32 entries, and each higher bit then chooses between two halves.
    "i32xN_look_up_i32": """i32xN part[8];
        NK_UNROLL
        for (int at = 0; at < 8; at++) part[at] = MM_permutex2var_epi32(i32xN_load(table + 32 * at), positions, i32xN_load(table + 32 * at + 16));
        NK_UNROLL
        for (int at = 0; at < 7; at++) part[at] = i32xN_select(MM_test_epi32_mask(positions, i32xN_splat(at < 4 ? 32 : at < 6 ? 64 : 128)), part[(2 * at + 1) & 7], part[2 * at & 7]);
        return part[6];""",
    "f32xN_load_quads": """f32xN a = MM_broadcast_f32x4(_mm_loadu_ps(p));
        if (n > 1) a = MM_insertf32x4(a, _mm_loadu_ps(p + stride), 1);
        if (n > 2) a = MM_insertf32x4(a, _mm_loadu_ps(p + 2 * stride), 2);
        return n > 3 ? MM_insertf32x4(a, _mm_loadu_ps(p + 3 * stride), 3) : a;""",
    "f32xN_store_quads": """_mm_storeu_ps(p, MM_castps512_ps128(a));
        if (n > 1) _mm_storeu_ps(p + stride, MM_extractf32x4_ps(a, 1));
        if (n > 2) _mm_storeu_ps(p + 2 * stride, MM_extractf32x4_ps(a, 2));
        if (n > 3) _mm_storeu_ps(p + 3 * stride, MM_extractf32x4_ps(a, 3));""",
    "f32xN_load_first": "MM_maskz_loadu_ps(boolxN_first(n), p)",
    "f32xN_store_first": "MM_mask_storeu_ps(p, boolxN_first(n), a)",
    "i32xN_store_8": "_mm_storeu_si128((__m128i *)p, MM_cvtepi32_epi8(a))",
    "i32xN_store_16": "_mm256_storeu_si256((__m256i *)p, MM_cvtepi32_epi16(a))",
    "i32xN_store_8_first": "MM_mask_cvtepi32_storeu_epi8(p, boolxN_first(n), a)",
    "i32xN_store_16_first": "MM_mask_cvtepi32_storeu_epi16(p, boolxN_first(n), a)",
    **{
        f"i32xN_load_{name}_first": f"MM_cvt{lane}_epi32({masked}(boolxN_first(n), p))"
        for name, (lane, bits) in _NARROW.items()
        for masked in ["_mm_maskz_loadu_epi8" if bits == 8 else "_mm256_maskz_loadu_epi16"]
    },
}

_PAIRS = (Dot(I16, I16, 2, "dot2", cost=1.4), Dot(I16, I8, 2, "dot2", "load_pairs", cost=1.4))
_SMALL_QUADS = Dot(U8, I8, 4, "dot4_small", cost=2.2, needs_small_weights=True)


def _at(lanes: int, intrinsics: dict[str, str]) -> dict[str, str]:
    prefix = "_mm_" if lanes == 4 else f"_mm{lanes * 32}_"
    return {
        name: body.replace("MM_", prefix).replace("BITS", str(lanes * 32))
        for name, body in intrinsics.items()
    }


def _vector(lanes: int, mask: str, own: dict[str, str]) -> Vector:
    bits = lanes * 32
    widening = {
        f"i32xN_load_{name}": f"MM_cvt{lane}_epi32({LOADS[width * lanes]})"
        for name, (lane, width) in _NARROW.items()
    }
    halves = LOADS[16 * lanes]
    widening["i32xN_load_pairs"] = f"MM_cvtepi8_epi16({halves})"
    widening["f32xN_load_f16"] = f"MM_cvtph_ps({halves})"
    widening["f32xN_store_16"] = _STORE[16 * lanes].format("MM_cvtps_ph(a, 0)")
    intrinsics = _at(lanes, _EVERY_WIDTH | widening | own)
    types = {"f32xN": f"__m{bits}", "i32xN": f"__m{bits}i", "boolxN": mask}
    return Vector(lanes, 16, types, intrinsics, (_SMALL_QUADS, *_PAIRS))


def _accumulating(instruction: str, intrinsic: str, registers: str = "v") -> str:
    """With the intrinsic, gcc copies each accumulator to another register and back, and spills."""
    operands = f'"+{registers}"(c) : "{registers}"(a), "{registers}"(b)'
    return f"""#if defined(NK_GNU)
        __asm__("{instruction} {{%2, %1, %0|%0, %1, %2}}" : {operands});
        #else
        c = MM_{intrinsic}(c, a, b);
        #endif"""


_VNNI = {
    f"i32xN_{helper}": f"{_accumulating(f'vp{name}', f'{name}_epi32')}\nreturn c;"
    for helper, name in (("dot2", "dpwssd"), ("dot4", "dpbusd"))
}
_VNNI_DOTS = (Dot(U8, I8, 4, "dot4"), *(dataclasses.replace(dot, cost=1) for dot in _PAIRS))

_AVX_VNNI = {
    f"i32xN_{helper}": f"""#if defined(NK_HAS_AVX_VNNI)
        {_accumulating(f"%{{vex%}} vp{name}", f"{name}_avx_epi32", "x")}
        #else
        {without}
        #endif
        return c;"""
    for helper, name, without in (
        ("dot2", "dpwssd", "c = MM_add_epi32(c, MM_madd_epi16(a, b));"),
        (
            "dot4",
            "dpbusd",
            """c = i32xN_dot2(i32xN_and(a, i32xN_splat(0x00FF00FF)), MM_srai_epi16(MM_slli_epi16(b, 8), 8), c);
            c = i32xN_dot2(MM_srli_epi16(a, 8), MM_srai_epi16(b, 8), c);""",
        ),
    )
}


def _extended(
    base: Target, name: str, feature: Feature, intrinsics: dict[str, str], dots: tuple[Dot, ...]
) -> Target:
    """The target with one more feature, which gives each of its vectors these dot products."""
    *wide, scalar = base.isa.vectors
    vectors = (
        dataclasses.replace(x, intrinsics={**x.intrinsics, **_at(x.lanes, intrinsics)}, dots=dots)
        for x in wide
    )
    return base.with_isa(name, vectors=(*vectors, scalar), features=(*base.isa.features, feature))


def _on_two_ports(dot: Dot) -> Dot:
    """With AVX-512, the addition that follows the product takes a multiplier's turn."""
    return dataclasses.replace(dot, cost=1 + dot.depth // 2)


_AVX2_VECTORS = (
    _vector(8, "__m256", _WITH_VECTOR_MASKS | _AVX),
    _vector(4, "__m128", _WITH_VECTOR_MASKS | _SSE),
    Vector(1, 16),
)
_AVX512_VECTORS = tuple(
    dataclasses.replace(
        vector, registers=32, embeds_broadcasts=True, dots=tuple(map(_on_two_ports, vector.dots))
    )
    for vector in (_vector(16, "__mmask16", _AVX512), *_AVX2_VECTORS)
)

_PROBE = """\
#if defined(NK_GNU)
#define NK_CPUID(leaf, part, r) \\
    __asm__ volatile("cpuid" : "=a"(r[0]), "=b"(r[1]), "=c"(r[2]), "=d"(r[3]) : "a"(leaf), "c"(part))
#define NK_XGETBV(r) __asm__ volatile("xgetbv" : "=a"(r) : "c"(0) : "edx")
#else
#define NK_CPUID(leaf, part, r) __cpuidex((int *)r, leaf, part)
#define NK_XGETBV(r) r = (unsigned)_xgetbv(0)
#endif
unsigned highest[4], basic[4], extended[8] = {0}, saved = 0;
NK_CPUID(0, 0, highest);
NK_CPUID(1, 0, basic);
if (highest[0] >= 7) NK_CPUID(7, 0, extended);
if (extended[0] >= 1) NK_CPUID(7, 1, (extended + 4));
/* Wide registers can be used only if the operating system saves them on a context switch. */
if (basic[2] >> 27 & 1) NK_XGETBV(saved);"""

_BARRIER = """\
/* Makes the compiler compute a vector here, and only here. */
#if defined(NK_GNU)
#define NK_BARRIER(vector) __asm__("" : "+v"(vector))
#else
#define NK_BARRIER(vector) (void)vector
#endif"""

_FOR_MINGW = """\
/* gcc for Windows spills wide registers with aligned moves, to a stack that it cannot align for them
   (its bug 54412). These macros make the assembler use the unaligned moves, which are as fast. */
#if defined(_WIN32) && defined(__GNUC__) && !defined(__clang__)
__asm__(".ifndef .Lnk_unaligned\\n.set .Lnk_unaligned, 1\\n"
{}        ".endif");
/* Comparing the helpers of two variants would make it warn of a change to the ABI. */
#pragma GCC optimize("no-ipa-icf")
#endif""".format(
    "".join(
        f'        ".macro vmov{old} operands:vararg\\nvmov{new} \\\\operands\\n.endm\\n"\n'
        for old, new in zip(
            ("aps", "apd", "dqa", "dqa32", "dqa64"),
            ("ups", "upd", "dqu", "dqu32", "dqu64"),
            strict=True,
        )
    )
)

_HAS_AVX_VNNI = """\
/* From gcc 11, clang 12 and Visual Studio 2022. Older assemblers lack the instructions. */
#if defined(NK_GNU)
#if __has_include(<avxvnniintrin.h>)
#define NK_HAS_AVX_VNNI
#endif
#elif _MSC_VER >= 1930
#define NK_HAS_AVX_VNNI
#endif"""


def _for_clang_cl(*extensions: str) -> str:
    included = "".join(f"#include <{name}intrin.h>\n" for name in extensions)
    return (
        "/* In its MSVC mode, clang's immintrin.h may leave out what no flag has enabled. */\n"
        f"#if defined(__clang__) && defined(_MSC_VER)\n{included}#endif"
    )


_SPLITS_AVX512 = (
    "__clang_major__ >= 18 && __clang_major__ <= 21 && !defined(__apple_build_version__)"
)
"""These versions of clang have 512-bit registers as a feature of their own, which zig turns off."""

AVX2 = Target(
    "avx2",
    InstructionSet(
        _AVX2_VECTORS,
        architecture="x86_64",
        loads_halves=True,
        includes=("immintrin.h",),
        prologue=(_for_clang_cl("smm", "avx", "avx2", "fma", "f16c"), _FOR_MINGW, _BARRIER),
        features=(
            Feature("avx2", "avx2", "(saved & 0x06) == 0x06 && (extended[1] >> 5 & 1)"),
            Feature("fma", "fma", "(basic[2] >> 12 & 1)"),
            Feature("f16c", "f16c", "(basic[2] >> 29 & 1)"),
        ),
        probe=_PROBE,
    ),
    Machine({16: 0.9, 8: 0.5, 4: 0.48, 1: 0.46}),
    Toolchain(("-target", "x86_64-linux-gnu")),
)
AVX_VNNI = _extended(
    AVX2, "avx-vnni", Feature("", "avx_vnni", "(extended[4] >> 4 & 1)"), _AVX_VNNI, _VNNI_DOTS
).with_isa("avx-vnni", prologue=(*AVX2.isa.prologue, _HAS_AVX_VNNI))
_XEON = Machine(
    {16: 0.5, 8: 0.46, 4: 0.45, 1: 0.35},
    cache_bytes=1024 * 1024,
    loop_cycles=0.6,
    tile_cycles=8,
    shuffle_cycles=2,
    second_level_load=3.3,
    far_line_cycles=2.3,
    overlap=0.05,
    cache_bandwidth=34,
    memory_bandwidth=16,
    write_cost=2.5,
)
AVX512 = dataclasses.replace(AVX2, machine=_XEON).with_isa(
    "avx512",
    vectors=_AVX512_VECTORS,
    features=(
        *AVX2.isa.features,
        Feature("avx512f", "avx512f", "(saved & 0xE0) == 0xE0 && (extended[1] >> 16 & 1)"),
        Feature("avx512vl", "avx512vl", "(extended[1] >> 31 & 1)"),
        Feature("avx512bw", "avx512bw", "(extended[1] >> 30 & 1)"),
        Feature("avx512dq", "avx512dq", "(extended[1] >> 17 & 1)"),
    ),
    prologue=(
        *AVX2.isa.prologue,
        _for_clang_cl("avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512vlbw", "avx512vldq"),
    ),
    attributes_if=((_SPLITS_AVX512, "{},evex512"),),
)
AVX512_VNNI = _extended(
    AVX512,
    "avx512-vnni",
    Feature("avx512vnni", "avx512_vnni", "(extended[2] >> 11 & 1)"),
    _VNNI,
    _VNNI_DOTS,
)
ZEN4 = dataclasses.replace(AVX512_VNNI, name="zen4", machine=AVX2.machine).with_machine(
    cache_bytes=1024 * 1024,
    spare_adders=True,
    tuned_for=Cores("AuthenticAMD", before="avx512_vp2intersect"),
)


def with_bfloat16(base: Target) -> Target:
    intrinsics = {"f32xN_dot2": f"{_accumulating('vdpbf16ps', 'dpbf16_ps')}\nreturn c;"}
    feature = Feature("", "avx512_bf16", "(extended[4] >> 5 & 1)")
    dots = (*_VNNI_DOTS, Dot(U16, U16, 2, "dot2", is_bfloat16=True))
    return _extended(base, f"{base.name}-bf16", feature, intrinsics, dots)
