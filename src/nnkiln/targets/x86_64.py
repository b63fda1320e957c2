"""Any x86-64 processor: one file with variants for AVX-512, AVX2 and SSE2."""

from __future__ import annotations

import dataclasses

from nnkiln.targets import portable
from nnkiln.targets.x86 import AVX2, AVX512, AVX512_VNNI, AVX_VNNI, extremes, with_bfloat16

_SSE2 = {
    "f32xN_sqrt": "_mm_sqrt_ps(a)",
    **extremes("_mm"),
    "i32xN_truncate": "(i32xN)_mm_cvttps_epi32(a)",
    "i32xN_nearest": "(i32xN)_mm_cvtps_epi32(a)",
    "i32xN_load_pairs": """const __m128i bytes = _mm_loadl_epi64((const __m128i *)p);
        return (i32xN)_mm_srai_epi16(_mm_unpacklo_epi8(bytes, bytes), 8);""",
    "i32xN_dot2": "i32xN_add(c, (i32xN)_mm_madd_epi16((__m128i)a, (__m128i)b))",
    "i32xN_dot4_small": """const __m128i x = (__m128i)a, w = (__m128i)b;
        c = i32xN_dot2(a & 0x00FF00FF, (i32xN)_mm_srai_epi16(_mm_slli_epi16(w, 8), 8), c);
        return i32xN_dot2((i32xN)_mm_srli_epi16(x, 8), (i32xN)_mm_srai_epi16(w, 8), c);""",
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

_EIGHT, _FOUR, _ONE = AVX2.isa.vectors
_SSE2_ONLY = AVX2.with_isa(
    "sse2",
    loads_halves=False,
    vectors=(
        dataclasses.replace(
            _EIGHT,
            types={kind: f"struct {{ {_half(kind)} lo, hi; }}" for kind in _BY_PARAMETERS},
            intrinsics=_TWO_REGISTERS,
        ),
        dataclasses.replace(_FOUR, types=portable.TYPES, intrinsics=portable.INTRINSICS | _SSE2),
        _ONE,
    ),
    features=(),
)
"""It has the widths of AVX2, so that it can run the same kernels on the same weights."""

_FAMILIES = ((AVX512_VNNI, AVX512), (AVX_VNNI,), (AVX2, _SSE2_ONLY))
X86_64 = dataclasses.replace(_SSE2_ONLY, name="x86-64", variants=_FAMILIES)
X86_64_BF16 = dataclasses.replace(
    X86_64, name="x86-64-bf16", variants=((with_bfloat16(AVX512_VNNI),), *_FAMILIES)
)
