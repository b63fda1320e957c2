"""SSE2, which every x86-64 processor has, in the widths of AVX2.

So it runs AVX2's kernels on the same weights, with each vector of eight lanes in two registers.
"""

# ruff: noqa: E501 (C statements are kept on one line each)
from __future__ import annotations

import dataclasses

from nnkiln.targets import portable
from nnkiln.targets.x86 import AVX2, LOADS, extremes

_SAME_AS_AVX2 = """f32xN_load f32xN_store f32xN_splat f32xN_add f32xN_sub f32xN_mul f32xN_div f32xN_sqrt
    f32xN_zip_low f32xN_zip_high f32xN_head f32xN_from_bits f32xN_from_i32 f32xN_store_first
    i32xN_from_bits i32xN_truncate i32xN_nearest i32xN_splat i32xN_add i32xN_sub i32xN_and i32xN_or
    i32xN_xor i32xN_load i32xN_store i32xN_eq i32xN_lt boolxN_and boolxN_or boolxN_xor boolxN_not
    boolxN_bits"""


def _lane_by_lane(name: str, operands: str) -> str:
    stores = (f"i32xN_store(of_{x}, {x});" for x in operands.split())
    arguments = ", ".join(f"of_{x}[LANE]" for x in operands.split())
    return f"""int32_t {", ".join(f"of_{x}[LANES]" for x in operands.split())};
        {" ".join(stores)}
        const int32_t lanes[LANES] = {{EACH(i32_{name}({arguments}))}};
        return i32xN_load(lanes);"""


def _shifted(instruction: str) -> str:
    """All lanes shift by the same count, so shift four times and pick a lane of each."""
    return f"""const i32xN zero = _mm_setzero_si128();
        const i32xN low = _mm_unpacklo_epi32(b, zero), high = _mm_unpackhi_epi32(b, zero);
        const i32xN first = _mm_unpacklo_epi64({instruction}(a, low), {instruction}(a, _mm_srli_si128(low, 8)));
        const i32xN second = _mm_unpackhi_epi64({instruction}(a, high), {instruction}(a, _mm_srli_si128(high, 8)));
        return i32xN_from_bits(_mm_shuffle_ps(f32xN_from_bits(first), f32xN_from_bits(second), 0xCC));"""


_EIGHT, _FOUR, _ONE = AVX2.isa.vectors
_ONE_REGISTER = {
    **{name: _FOUR.intrinsics[name] for name in _SAME_AS_AVX2.split()},
    **portable.ONE_QUAD,
    **portable.BY_OTHER_PRIMITIVES,
    **extremes("_mm"),
    **{f"f32xN_{name}": f"_mm_cmp{name}_ps(a, b)" for name in ("eq", "lt", "le")},
    "f32xN_ne": "_mm_cmpneq_ps(a, b)",
    "f32xN_fma": "_mm_add_ps(_mm_mul_ps(a, b), c)",
    "f32xN_select": "_mm_or_ps(_mm_and_ps(mask, a), _mm_andnot_ps(mask, b))",
    "f32xN_swap": "distance == 2 ? _mm_shuffle_ps(a, a, 0x4E) : _mm_shuffle_ps(a, a, 0xB1)",
    "f32xN_store_16": """float lanes[LANES];
        f32xN_store(lanes, a);
        for (int lane = 0; lane < LANES; lane++) p[lane] = f16_from_f64((double)lanes[lane]);""",
    "i32xN_load_i8": f"""const i32xN bytes = {LOADS[32]}, halves = _mm_unpacklo_epi8(bytes, bytes);
        return _mm_srai_epi32(_mm_unpacklo_epi16(halves, halves), 24);""",
    "i32xN_load_u8": f"""const i32xN zero = _mm_setzero_si128();
        return _mm_unpacklo_epi16(_mm_unpacklo_epi8({LOADS[32]}, zero), zero);""",
    "i32xN_load_i16": f"""const i32xN halves = {LOADS[64]};
        return _mm_srai_epi32(_mm_unpacklo_epi16(halves, halves), 16);""",
    "i32xN_load_u16": f"_mm_unpacklo_epi16({LOADS[64]}, _mm_setzero_si128())",
    "i32xN_load_pairs": f"""const i32xN bytes = {LOADS[64]};
        return _mm_srai_epi16(_mm_unpacklo_epi8(bytes, bytes), 8);""",
    # Packing saturates, so the lanes are first cut down to what it keeps.
    "i32xN_store_8": """a = _mm_packs_epi32(i32xN_and(a, i32xN_splat(0xFF)), _mm_setzero_si128());
        const int32_t bytes = _mm_cvtsi128_si32(_mm_packus_epi16(a, a));
        memcpy(p, &bytes, sizeof bytes);""",
    "i32xN_store_16": """a = _mm_srai_epi32(_mm_slli_epi32(a, 16), 16);
        _mm_storel_epi64((__m128i *)p, _mm_packs_epi32(a, a));""",
    "i32xN_mul": """const i32xN even = _mm_mul_epu32(a, b), odd = _mm_mul_epu32(_mm_srli_epi64(a, 32), _mm_srli_epi64(b, 32));
        return _mm_unpacklo_epi32(_mm_shuffle_epi32(even, 8), _mm_shuffle_epi32(odd, 8));""",
    "i32xN_shl": _shifted("_mm_sll_epi32"),
    "i32xN_shr": _shifted("_mm_sra_epi32"),
    "f32xN_mul_nearest": """const __m128d low = _mm_mul_pd(_mm_cvtps_pd(a), _mm_cvtps_pd(b));
        const __m128d high = _mm_mul_pd(_mm_cvtps_pd(_mm_movehl_ps(a, a)), _mm_cvtps_pd(_mm_movehl_ps(b, b)));
        return _mm_unpacklo_epi64(_mm_cvtpd_epi32(low), _mm_cvtpd_epi32(high));""",
    "i32xN_mul_shr31": _lane_by_lane("mul_shr31", "a b"),
    "i32xN_mul_shr": _lane_by_lane("mul_shr", "a b c"),
    "i32xN_mul_add_high": _lane_by_lane("mul_add_high", "a b low high"),
    "i32xN_dot2": "i32xN_add(c, _mm_madd_epi16(a, b))",
    "i32xN_dot4_small": """c = i32xN_dot2(i32xN_and(a, i32xN_splat(0x00FF00FF)), _mm_srai_epi16(_mm_slli_epi16(b, 8), 8), c);
        return i32xN_dot2(_mm_srli_epi16(a, 8), _mm_srai_epi16(b, 8), c);""",
}

# Eight lanes are two registers. These helpers, by result type and parameters, run on each half.
_BY_PARAMETERS = {
    "f32xN": {
        "a": "sqrt rint floor ceil trunc from_bits from_i32",
        "a b": "add sub mul div least greatest zip_low zip_high",
        "a b c": "fma",
        "mask a b": "select",
        "x": "splat",
    },
    "i32xN": {
        "a": "abs from_bits truncate nearest",
        "a b": "add sub mul min max and or xor shl shr mul_shr31",
        "a b c": "mul_shr dot2 dot4_small",
        "a b low high": "mul_add_high",
        "x": "splat",
    },
    "boolxN": {"a": "not", "a b": "and or xor"},
}
_TESTS = ("f32xN_eq", "f32xN_ne", "f32xN_lt", "f32xN_le", "i32xN_eq", "i32xN_lt")
_LOADS = ["f32xN_load", "f32xN_load_f16", "i32xN_load"]
_LOADS += (f"i32xN_load_{narrow}" for narrow in ("i8", "u8", "i16", "u16"))
_STORES = dict.fromkeys(("f32xN_store", "f32xN_store_16", "i32xN_store"), "p + 4")
_STORES |= {"i32xN_store_8": "(char *)p + 4", "i32xN_store_16": "(char *)p + 8"}


def _half(name: str) -> str:
    return name.replace("xN", "x4")


def _pair(kind: str, name: str, first: str, second: str) -> str:
    return f"const {kind} both = {{{_half(name)}({first}), {_half(name)}({second})}};\nreturn both;"


def _on_both(kind: str, name: str, parameters: str) -> str:
    halves = (
        [x if x == "x" else f"{x}.{half}" for x in parameters.split()] for half in ("lo", "hi")
    )
    return _pair(kind, name, *map(", ".join, halves))


_TWO_REGISTERS = {
    **{
        f"{kind}_{name}": _on_both(kind, f"{kind}_{name}", parameters)
        for kind, functions in _BY_PARAMETERS.items()
        for parameters, names in functions.items()
        for name in names.split()
    },
    "f32xN_mul_nearest": _on_both("i32xN", "f32xN_mul_nearest", "a b"),
    **{name: _on_both("boolxN", name, "a b") for name in _TESTS},
    **{name: _pair(name[:5], name, "p", "p + 4") for name in _LOADS},
    **{
        name: f"{_half(name)}(p, a.lo);\n{_half(name)}({rest}, a.hi);"
        for name, rest in _STORES.items()
    },
    "i32xN_load_pairs": _pair("i32xN", "i32xN_load_pairs", "p", "(const char *)p + 8"),
    "f32xN_load_strided": _pair(
        "f32xN", "f32xN_load_strided", "p, stride, n", "n > 4 ? p + 4 * stride : p, stride, n - 4"
    ),
    "f32xN_swap": f"""const f32xN crossed = {{a.hi, a.lo}};
        if (distance == 4) return crossed;
        {_pair("f32xN", "f32xN_swap", "a.lo, distance", "a.hi, distance")}""",
    "f32xN_load_quads": _pair("f32xN", "f32xN_load", "p", "p + (n > 1) * stride"),
    "f32xN_store_quads": "f32x4_store(p, a.lo);\nif (n > 1) f32x4_store(p + stride, a.hi);",
    "f32xN_head": "f32x4_head(a.lo)",
}

SSE2 = AVX2.with_isa(
    "sse2",
    loads_halves=False,
    vectors=(
        dataclasses.replace(
            _EIGHT,
            types={kind: f"struct {{ {_half(kind)} lo, hi; }}" for kind in _BY_PARAMETERS},
            intrinsics=_TWO_REGISTERS,
        ),
        dataclasses.replace(_FOUR, intrinsics=_ONE_REGISTER),
        _ONE,
    ),
    prologue=(),
    features=(),
)
