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

INTRINSICS = {
    **ONE_QUAD,
    **{f"f32xN_{name}": f"a {sign} b" for name, sign in (_ARITHMETIC | _TESTS).items()},
    **{f"i32xN_{name}": f"a {sign} b" for name, sign in (_BITWISE | _TESTS).items()},
    **{f"i32xN_{name}": f"(i32xN)((u32xN)a {sign} (u32xN)b)" for name, sign in _ARITHMETIC.items()},
    **{f"boolxN_{name}": f"a {sign} b" for name, sign in _BITWISE.items()},
    **{f"i32xN_load_{name}": by_lane("i32xN", "p[LANE]") for name in ("i8", "u8", "i16", "u16")},
    "boolxN_not": "~a",
    "f32xN_load": _loaded("f32xN"),
    "f32xN_store": "memcpy(p, &a, sizeof a)",
    # A normal half gets its exponent rebiased. A subnormal one is its mantissa times 2^-24.
    "f32xN_load_f16": """const i32xN half = i32xN_load_u16(p), size = half & 0x7FFF;
        const f32xN normal = (f32xN)(((size << 13) + (112 << 23)) | ((size >= 0x7C00) & 0x7F800000));
        const f32xN plain = f32xN_select(size < 0x400, f32xN_from_i32(size) * (1.0f / 16777216), normal);
        return (f32xN)((u32xN)plain | (u32xN)(half & 0x8000) << 16);""",
    "f32xN_store_16": _stored("uint16_t", "f16_from_f64((double)a[LANE])"),
    "f32xN_splat": by_lane("f32xN", "x"),
    "f32xN_div": "a / b",
    "f32xN_fma": "a * b + c",
    "f32xN_least": "f32xN_select(a < b, a, b)",
    "f32xN_greatest": "f32xN_select(a > b, a, b)",
    # From 2^23 on, every float is an integer, so adding 2^23 rounds.
    "f32xN_rint": """const f32xN size = f32xN_abs(a), whole = size + 8388608.0f - 8388608.0f;
        return f32xN_select(size < 8388608.0f, (f32xN)((i32xN)whole | ((i32xN)a & INT32_MIN)), a);""",
    "f32xN_floor": "const f32xN near = f32xN_rint(a);\nreturn f32xN_select(near > a, near - 1.0f, near);",
    "f32xN_ceil": "-f32xN_floor(-a)",
    "f32xN_trunc": "f32xN_select(a < 0.0f, f32xN_ceil(a), f32xN_floor(a))",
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
    "i32xN_min": "i32xN_select(a < b, a, b)",
    "i32xN_max": "i32xN_select(a > b, a, b)",
    "i32xN_abs": "i32xN_max(a, i32xN_neg(a))",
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
