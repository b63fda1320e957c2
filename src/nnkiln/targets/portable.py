"""Vectors in the C extensions of gcc and clang, as defaults that a target may override."""

# ruff: noqa: E501 (C statements are kept on one line each)
from __future__ import annotations

TYPES = {
    name: f"{lane} __attribute__((vector_size(4 * LANES)))"
    for name, lane in (
        ("f32xN", "float"),
        ("i32xN", "int32_t"),
        ("u32xN", "uint32_t"),
        ("boolxN", "int32_t"),
    )
}

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_TESTS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}


def by_lane(kind: str, lane: str) -> str:
    """The body of a function whose result has the expression `lane` in each lane `LANE`."""
    return f"const {kind} lanes = {{EACH({lane})}};\nreturn lanes;"


def _stored(c_type: str, lane: str) -> str:
    return f"const {c_type} lanes[LANES] = {{EACH({lane})}};\nmemcpy(p, lanes, sizeof lanes);"


def _loaded(kind: str) -> str:
    return f"{kind} a;\nmemcpy(&a, p, sizeof a);\nreturn a;"


ONE_QUAD = {
    "f32xN_load_quads": "(void)stride, (void)n;\nreturn f32xN_load(p);",
    "f32xN_store_quads": "(void)stride, (void)n;\nf32xN_store(p, a);",
}
"""For any vector of four lanes."""

BY_OTHER_PRIMITIVES = {
    # A normal half gets its exponent rebiased. A subnormal one is its mantissa times 2^-24.
    "f32xN_load_f16": """const i32xN half = i32xN_load_u16(p), size = i32xN_and(half, i32xN_splat(0x7FFF));
        const i32xN bias = i32xN_select(i32xN_lt(size, i32xN_splat(0x7C00)), i32xN_splat(112 << 23), i32xN_splat(224 << 23));
        const f32xN normal = f32xN_from_bits(i32xN_add(i32xN_shl(size, i32xN_splat(13)), bias));
        const f32xN subnormal = f32xN_mul(f32xN_from_i32(size), f32xN_splat(1.0f / 16777216));
        const i32xN plain = i32xN_from_bits(f32xN_select(i32xN_lt(size, i32xN_splat(0x400)), subnormal, normal));
        return f32xN_from_bits(i32xN_or(plain, i32xN_shl(i32xN_xor(half, size), i32xN_splat(16))));""",
    # From 2^23 on, every float is an integer, so adding 2^23 rounds.
    "f32xN_rint": """const f32xN size = f32xN_abs(a), large = f32xN_splat(8388608.0f);
        const i32xN whole = i32xN_from_bits(f32xN_sub(f32xN_add(size, large), large));
        const i32xN sign = i32xN_and(i32xN_from_bits(a), i32xN_splat(INT32_MIN));
        return f32xN_select(f32xN_lt(size, large), f32xN_from_bits(i32xN_or(whole, sign)), a);""",
    "f32xN_floor": """const f32xN whole = f32xN_rint(a);
        return f32xN_select(f32xN_lt(a, whole), f32xN_sub(whole, f32xN_splat(1.0f)), whole);""",
    "f32xN_ceil": "f32xN_neg(f32xN_floor(f32xN_neg(a)))",
    "f32xN_trunc": "f32xN_select(f32xN_lt(a, f32xN_splat(0.0f)), f32xN_ceil(a), f32xN_floor(a))",
    "i32xN_min": "i32xN_select(i32xN_lt(a, b), a, b)",
    "i32xN_max": "i32xN_select(i32xN_lt(b, a), a, b)",
    "i32xN_abs": "i32xN_max(a, i32xN_neg(a))",
}
"""For instruction sets that lack these. They take no extension of C."""

WITH_FMA = {
    # Adding 1.5 * 2^23 rounds a number into the low bits of a float.
    "f32xN_mul_nearest": "i32xN_sub(i32xN_from_bits(f32xN_fma(a, b, f32xN_splat(12582912.0f))), i32xN_splat(0x4B400000))",
}
"""For any vector whose multiply-add rounds only once."""

INTRINSICS = {
    **ONE_QUAD,
    **BY_OTHER_PRIMITIVES,
    **{f"f32xN_{name}": f"a {sign} b" for name, sign in (_ARITHMETIC | _TESTS).items()},
    **{f"i32xN_{name}": f"a {sign} b" for name, sign in (_BITWISE | _TESTS).items()},
    **{f"i32xN_{name}": f"(i32xN)((u32xN)a {sign} (u32xN)b)" for name, sign in _ARITHMETIC.items()},
    **{f"boolxN_{name}": f"a {sign} b" for name, sign in _BITWISE.items()},
    **{f"i32xN_load_{name}": by_lane("i32xN", "p[LANE]") for name in ("i8", "u8", "i16", "u16")},
    "boolxN_not": "~a",
    "f32xN_load": _loaded("f32xN"),
    "f32xN_store": "memcpy(p, &a, sizeof a)",
    "f32xN_store_16": _stored("uint16_t", "f16_from_f64((double)a[LANE])"),
    "f32xN_splat": by_lane("f32xN", "x"),
    "f32xN_div": "a / b",
    "f32xN_fma": "a * b + c",
    "f32xN_least": "f32xN_select(a < b, a, b)",
    "f32xN_greatest": "f32xN_select(a > b, a, b)",
    "f32xN_select": "(f32xN)(((i32xN)a & mask) | ((i32xN)b & ~mask))",
    "f32xN_swap": by_lane("f32xN", "a[LANE ^ distance]"),
    "f32xN_zip_low": "const f32xN lanes = {a[0], b[0], a[1], b[1]};\nreturn lanes;",
    "f32xN_zip_high": "const f32xN lanes = {a[2], b[2], a[3], b[3]};\nreturn lanes;",
    "f32xN_head": "a[0]",
    "f32xN_from_bits": "(f32xN)a",
    "f32xN_from_i32": "__builtin_convertvector(a, f32xN)",
    "i32xN_load": _loaded("i32xN"),
    "i32xN_store": "memcpy(p, &a, sizeof a)",
    "i32xN_store_8": _stored("uint8_t", "(uint8_t)a[LANE]"),
    "i32xN_store_16": _stored("uint16_t", "(uint16_t)a[LANE]"),
    "i32xN_splat": by_lane("i32xN", "x"),
    "i32xN_shl": "(i32xN)((u32xN)a << (u32xN)(b & 31)) & ((u32xN)b < 32)",
    "i32xN_shr": "a >> ((b | ((u32xN)b > 31)) & 31)",
    "i32xN_from_bits": "(i32xN)a",
    "i32xN_nearest": "i32xN_truncate(f32xN_rint(a))",
    "i32xN_mul_shr31": by_lane("i32xN", "i32_mul_shr31(a[LANE], b[LANE])"),
    "i32xN_mul_add_high": by_lane(
        "i32xN", "i32_mul_add_high(a[LANE], b[LANE], low[LANE], high[LANE])"
    ),
    "i32xN_mul_shr": by_lane("i32xN", "i32_mul_shr(a[LANE], b[LANE], c[LANE])"),
}
"""All but the square root, truncation to integers, and the dot products and their loads."""
