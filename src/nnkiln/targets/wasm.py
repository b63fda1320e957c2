"""WebAssembly with SIMD128."""

# ruff: noqa: E501 (C statements are kept on one line each)
from __future__ import annotations

from nnkiln.ir.types import I8, I16
from nnkiln.targets import portable
from nnkiln.targets.description import (
    Dot,
    Feature,
    InstructionSet,
    Machine,
    Target,
    Toolchain,
    Vector,
)

_UNARY = {"sqrt": "sqrt", "rint": "nearest", "floor": "floor", "ceil": "ceil", "trunc": "trunc"}

_SIMD128 = {
    **{f"f32xN_{name}": f"(f32xN)wasm_f32x4_{own}((v128_t)a)" for name, own in _UNARY.items()},
    "f32xN_least": "(f32xN)wasm_f32x4_pmin((v128_t)b, (v128_t)a)",
    "f32xN_greatest": "(f32xN)wasm_f32x4_pmax((v128_t)b, (v128_t)a)",
    "boolxN_bits": "wasm_i32x4_bitmask(a)",
    "i32xN_min": "wasm_i32x4_min(a, b)",
    "i32xN_max": "wasm_i32x4_max(a, b)",
    "i32xN_abs": "wasm_i32x4_abs(a)",
    "i32xN_truncate": "wasm_i32x4_trunc_sat_f32x4((v128_t)a)",
    "i32xN_from_f32": "i32xN_truncate(a)",
    "i32xN_load_i8": "wasm_i32x4_extend_low_i16x8(wasm_i16x8_extend_low_i8x16(wasm_v128_load32_zero(p)))",
    "i32xN_load_u8": "wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(p)))",
    "i32xN_load_i16": "wasm_i32x4_load16x4(p)",
    "i32xN_load_u16": "wasm_u32x4_load16x4(p)",
    "i32xN_load_pairs": "wasm_i16x8_load8x8(p)",
    "i32xN_store_8": "wasm_v128_store32_lane(p, wasm_i8x16_shuffle(a, a, 0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), 0)",
    "i32xN_store_16": "wasm_v128_store64_lane(p, wasm_i16x8_shuffle(a, a, 0, 2, 4, 6, 0, 0, 0, 0), 0)",
    "i32xN_mul_shr31": """const v128_t half = wasm_i64x2_splat(1 << 30);
        const v128_t low = wasm_i64x2_shr(wasm_i64x2_add(wasm_i64x2_extmul_low_i32x4(a, b), half), 31);
        const v128_t high = wasm_i64x2_shr(wasm_i64x2_add(wasm_i64x2_extmul_high_i32x4(a, b), half), 31);
        return wasm_i32x4_shuffle(low, high, 0, 2, 4, 6);""",
    "i32xN_mul_add_high": """const v128_t first = wasm_i64x2_add(wasm_i64x2_extmul_low_i32x4(a, b), wasm_i32x4_shuffle(low, high, 0, 4, 1, 5));
        const v128_t second = wasm_i64x2_add(wasm_i64x2_extmul_high_i32x4(a, b), wasm_i32x4_shuffle(low, high, 2, 6, 3, 7));
        return wasm_i32x4_shuffle(first, second, 1, 3, 5, 7);""",
    "i32xN_dot2": "i32xN_add(c, wasm_i32x4_dot_i16x8(a, b))",
}
_DOTS = (Dot(I16, I16, 2, "dot2", cost=1.4), Dot(I16, I8, 2, "dot2", "load_pairs", cost=1.4))

WASM = Target(
    "wasm",
    InstructionSet(
        # 12 of x86's 16 registers: an engine reserves some, and a multiply-add needs a temporary.
        (Vector(4, 12, portable.TYPES, portable.INTRINSICS | _SIMD128, _DOTS), Vector(1, 12)),
        architecture="wasm32",
        includes=("wasm_simd128.h",),
        # An engine without it refuses to load the module, so there is nothing to test.
        features=(Feature("simd128", "simd128"),),
    ),
    Machine({4: 0.5, 1: 0.48}),
    Toolchain(("-target", "wasm32-wasi"), freestanding=True),
)
