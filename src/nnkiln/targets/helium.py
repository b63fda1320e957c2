"""The Cortex-M55, and other cores with Helium: Arm's M-profile vector extension, or MVE."""

# ruff: noqa: E501 (C statements are kept on one line each)
from __future__ import annotations

from functools import partial

from nnkiln.ir.types import I8, I16
from nnkiln.targets import portable
from nnkiln.targets.description import (
    CodeSize,
    Dot,
    InstructionSet,
    Machine,
    Operations,
    Requirement,
    Target,
    Toolchain,
    Vector,
)

# A mask is a predicate: four bits for each lane, in a core register or in P0.
_TYPES = {
    "f32xN": portable.TYPES["f32xN"],
    "i32xN": "int32x4_t",
    "u32xN": "uint32x4_t",
    "boolxN": "mve_pred16_t",
}
_AS_BYTE = "vandq_u32((u32xN)positions, vdupq_n_u32(255))"
_FIRST = "boolxN_first(n)"

_MASKS = {
    "boolxN_and": "(boolxN)(a & b)",
    "boolxN_or": "(boolxN)(a | b)",
    "boolxN_xor": "(boolxN)(a ^ b)",
    "boolxN_not": "(boolxN)~a",
    "boolxN_first": "vctp32q((uint32_t)n)",
    "boolxN_splat": "x ? 0xFFFF : 0",
    "boolxN_bits": "(a & 1u) | (a >> 3 & 2u) | (a >> 6 & 4u) | (a >> 9 & 8u)",
    "boolxN_any": "a != 0",
}


def _dereferenced(alignment: int) -> str:
    """gcc finds better addresses for a plain load than for an intrinsic."""
    lane = {1: "int8x16_t", 4: "int32x4_t"}[alignment]
    return f"""typedef {lane} stored __attribute__((aligned({alignment}), may_alias));
        return (i32xN)*(const stored *)p;"""


def _for_gcc(assembly: str, plain: str) -> str:
    """Where only clang finds the best instructions by itself."""
    return f"#if defined(__clang__)\n{plain}\n#else\n{assembly}\n#endif"


def _summed(bits: str, lanes: str) -> str:
    """A sum that starts at 0 needs no instruction to clear it."""
    operands = f"({lanes})a, ({lanes})b"
    return f"""if (__builtin_constant_p(c) && c == 0) return vmladavq_s{bits}({operands});
        return vmladavaq_s{bits}(c, {operands});"""


_INTEGERS = {
    **{f"i32xN_{name}": f"v{name}q_s32(a, b)" for name in ("min", "max", "and")},
    **{f"i32xN_{name}": f"vcmp{name}q_s32(a, b)" for name in ("eq", "ne", "lt", "le")},
    # gcc writes some of these with C's operators, in which only unsigned lanes may wrap.
    **{f"i32xN_{name}": f"(i32xN)v{name}q_u32((u32xN)a, (u32xN)b)" for name in ("add", "sub", "mul")},
    "i32xN_load": "i32xN_load_aligned(p)",
    "i32xN_load_i8": "vldrbq_s32(p)",
    "i32xN_load_u8": "(i32xN)vldrbq_u32(p)",
    "i32xN_load_i16": "vldrhq_s32(p)",
    "i32xN_load_u16": "(i32xN)vldrhq_u32(p)",
    "i32xN_load_first": f"vldrwq_z_s32(p, {_FIRST})",
    "i32xN_look_up_i8": f"vldrbq_gather_offset_s32(table, {_AS_BYTE})",
    "i32xN_look_up_u8": f"(i32xN)vldrbq_gather_offset_u32(table, {_AS_BYTE})",
    "i32xN_look_up_i32": f"vldrwq_gather_shifted_offset_s32(table, {_AS_BYTE})",
    "i32xN_load_i8_first": f"vldrbq_z_s32(p, {_FIRST})",
    "i32xN_load_u8_first": f"(i32xN)vldrbq_z_u32(p, {_FIRST})",
    "i32xN_load_i16_first": f"vldrhq_z_s32(p, {_FIRST})",
    "i32xN_load_u16_first": f"(i32xN)vldrhq_z_u32(p, {_FIRST})",
    # A vector load faults unless it is aligned to its elements, so these two load bytes.
    "i32xN_load_pairs": "(i32xN)vldrbq_s16((const int8_t *)p)",
    "i32xN_load_words": _dereferenced(1),
    "i32xN_load_aligned": _dereferenced(4),
    "i32xN_store": "vstrwq_s32(p, a)",
    "i32xN_store_8": "vstrbq_s32((int8_t *)p, a)",
    "i32xN_store_16": "vstrhq_s32((int16_t *)p, a)",
    "i32xN_store_first": f"vstrwq_p_s32(p, a, {_FIRST})",
    "i32xN_store_8_first": f"vstrbq_p_s32((int8_t *)p, a, {_FIRST})",
    "i32xN_store_16_first": f"vstrhq_p_s32((int16_t *)p, a, {_FIRST})",
    "i32xN_splat": "vdupq_n_s32(x)",
    "i32xN_iota": "(i32xN)vidupq_n_u32(0, 1)",
    "i32xN_head": "a[0]",
    "i32xN_swap": portable.by_lane("i32xN", "a[LANE ^ distance]"),
    "i32xN_select": "vpselq_s32(a, b, mask)",
    "i32xN_abs": "vabsq_s32(a)",
    "i32xN_or": "vorrq_s32(a, b)",
    "i32xN_xor": "veorq_s32(a, b)",
    "i32xN_not": "vmvnq_s32(a)",
    "i32xN_shl": "(i32xN)vshlq_u32((u32xN)a, (i32xN)vminq_u32((u32xN)b, vdupq_n_u32(32)))",
    "i32xN_shr": "vshlq_s32(a, vnegq_s32((i32xN)vminq_u32((u32xN)b, vdupq_n_u32(31))))",
    "i32xN_fma16": "i32xN_fma(a, b, c)",
    "i32xN_dot_bytes": _summed("8", "int8x16_t"),
    "i32xN_dot_halves": _summed("16", "int16x8_t"),
    "i32xN_load_words_first": "(i32xN)vldrbq_z_s8((const int8_t *)p, vctp8q((uint32_t)n))",
    "i32xN_from_lanes": _for_gcc(
        """i32xN lanes;
        __asm__("vmov %q0[2], %q0[0], %1, %3\\n\\tvmov %q0[3], %q0[1], %2, %4" : "=w"(lanes) : "r"(a), "r"(b), "r"(c), "r"(d));
        return lanes;""",
        "const i32xN lanes = {a, b, c, d};\nreturn lanes;",
    ),
    "i32xN_mul_high": "vqrdmulhq_s32(a, b)",
    "i32xN_mul_mantissa": "vqrdmulhq_s32(a, b)",
    "i32xN_mul_high_word": "vmulhq_s32(a, b)",
    "i32xN_scale_down": "i32xN_add(vrshlq_s32(a, exponent), c)",
    "i32xN_add_n": "(i32xN)vaddq_n_u32((u32xN)a, (uint32_t)b)",
    "i32xN_mul_n": "(i32xN)vmulq_n_u32((u32xN)a, (uint32_t)b)",
    "i32xN_shl_n": "(uint32_t)b < 32 ? (i32xN)((u32xN)a << b) : i32xN_splat(0)",
    "i32xN_shr_n": "a >> ((uint32_t)b < 32 ? b : 31)",
    "i32xN_mul_mantissa_n": "vqrdmulhq_n_s32(a, b)",
    "i32xN_scale_down_n": "a = vrshlq_s32(a, exponent);\nreturn c ? i32xN_add_n(a, c) : a;",
    "i32xN_scale_down_nn": "a = vrshlq_n_s32(a, exponent);\nreturn c ? i32xN_add_n(a, c) : a;",
    "i32xN_saturate_i8": "vshrq_n_s32(vqshlq_n_s32(a, 24), 24)",
    "i32xN_mul_shr31": "i32xN_mul_shr(a, b, i32xN_splat(31))",
    "i32xN_mul_add_high": """const boolxN carries = vcmphiq_u32((u32xN)low, (u32xN)i32xN_fma(a, b, low));
        const i32xN sum = i32xN_add(vmulhq_s32(a, b), high);
        return vaddq_m_n_s32(sum, sum, 1, carries);""",
    # Each word of the product is shifted on its own. Only the one that holds the half is rounded.
    "i32xN_mul_shr": """const i32xN left = vnegq_s32(vminq_s32(vmaxq_s32(c, vdupq_n_s32(1)), vdupq_n_s32(62)));
        const i32xN low = (i32xN)vrshlq_u32((u32xN)i32xN_mul(a, b), left);
        return i32xN_add(low, vrshlq_s32(vmulhq_s32(a, b), vaddq_n_s32(left, 32)));""",
}  # fmt: skip


def _with_floats(helium: str, plain: str) -> str:
    """A core may have Helium for integers only. Its floats are then computed lane by lane."""
    bodies = (body if ";" in body else f"return {body};" for body in (helium, plain))
    return "#if __ARM_FEATURE_MVE & 2\n{}\n#else\n{}\n#endif".format(*bodies)


def _compared(condition: str, sign: str) -> str:
    """Helium's "less" holds for NaN too, and its "greater" does not. clang trades one for the other
    when it sees that an operand is a scalar, so that operand is hidden from it."""
    helium = f'__asm__("" : "+w"(b));\nreturn vcmp{condition}q_f32(b, a);'
    return _with_floats(helium, f"vcmpneq_n_s32((i32xN)(a {sign} b), 0)")


def _converted(types: str, operand: str, use: str) -> str:
    """The GNU assembler 2.40 encodes this conversion wrongly for every register but q0."""
    return f"""register f32xN in_q0 __asm__("q0") = {operand};
        __asm__("vcvtb.{types} q0, q0" : "+w"(in_q0));
        const f32xN lanes = in_q0;
        {use}"""


# clang merges a conversion and a scaling by 2^n into the fixed-point `vcvt`. If n is in a register
# for another reason, it then encodes that register's number in place of n. The barriers prevent that.
_FROM_I32 = 'f32xN b = vcvtq_f32_s32(a);\n__asm__("" : "+w"(b));\nreturn b;'
_FROM_F32 = '__asm__("" : "+w"(a));\nreturn vcvtq_s32_f32(a);'


def _by_lane(lane: str) -> str:
    return portable.by_lane("f32xN", lane)


_ROUNDINGS = {"rint": "n", "floor": "m", "ceil": "p", "trunc": ""}
_MOVES = ("load_quads", "store_quads", "swap", "zip_low", "zip_high", "head", "from_bits")

_FLOATS = {
    **{f"f32xN_{name}": portable.INTRINSICS[f"f32xN_{name}"] for name in (*_MOVES, "add", "sub", "mul")},
    **{
        f"f32xN_{name}": _with_floats(f"vrnd{mode}q_f32(a)", _by_lane(f"{name}f(a[LANE])"))
        for name, mode in _ROUNDINGS.items()
    },
    "f32xN_load": "(f32xN)vldrwq_s32((const int32_t *)(const void *)p)",
    "f32xN_store": "vstrwq_s32((int32_t *)(void *)p, (i32xN)a)",
    "f32xN_load_first": "(f32xN)i32xN_load_first((const int32_t *)(const void *)p, n)",
    "f32xN_store_first": "i32xN_store_first((int32_t *)(void *)p, (i32xN)a, n)",
    "f32xN_load_f16": _with_floats(
        _converted("f32.f16", "(f32xN)vldrhq_u32(p)", "return lanes;"), _by_lane("f32_from_f16(p[LANE])")
    ),
    "f32xN_store_16": _with_floats(
        _converted("f16.f32", "a", "vstrhq_u32(p, (u32xN)lanes);"), portable.INTRINSICS["f32xN_store_16"]
    ),
    "f32xN_splat": "(f32xN)vdupq_n_s32(i32_from_bits(&x))",
    "f32xN_fma": _with_floats("vfmaq_f32(c, a, b)", "a * b + c"),
    "f32xN_fma_n": _with_floats("vfmaq_n_f32(c, a, b)", "a * b + c"),
    # Only the scalar unit divides and takes roots.
    "f32xN_div": _by_lane("a[LANE] / b[LANE]"),
    "f32xN_sqrt": _by_lane("sqrtf(a[LANE])"),
    "f32xN_least": "f32xN_select(f32xN_lt(a, b), a, b)",
    "f32xN_greatest": "f32xN_select(f32xN_lt(b, a), a, b)",
    "f32xN_eq": _compared("eq", "=="),
    "f32xN_ne": _compared("ne", "!="),
    "f32xN_lt": _compared("gt", "<"),
    "f32xN_le": _compared("ge", "<="),
    "f32xN_select": "(f32xN)vpselq_s32((i32xN)a, (i32xN)b, mask)",
    "f32xN_from_i32": _with_floats(_FROM_I32, _by_lane("(float)a[LANE]")),
    "i32xN_from_bits": "(i32xN)a",
    "i32xN_truncate": "i32xN_from_f32(a)",
    "i32xN_from_f32": _with_floats(
        _FROM_F32, portable.by_lane("i32xN", "i32_from_f64((double)a[LANE])")
    ),
    "i32xN_nearest": _with_floats("vcvtnq_s32_f32(a)", "i32xN_truncate(f32xN_rint(a))"),
}  # fmt: skip

# These sum into one of the even core registers, of which the counter of a loop takes the eighth.
_ACROSS = partial(Dot, takes_remainder=True, scalar_sums=7)
_DOTS = (
    _ACROSS(I8, I8, 16, "dot_bytes", "load_aligned", cost=4),
    _ACROSS(I16, I8, 8, "dot_halves", "load_pairs", cost=4),
    _ACROSS(I16, I16, 8, "dot_halves", "load_aligned", cost=4),
)

# Bytes may be loaded and stored at any address, and a predicate takes care of the last few.
_BLOCK_MOVES = {
    "nk_move": """uint8_t *p = (uint8_t *)to;
        const uint8_t *q = (const uint8_t *)from;
        for (const uint8_t *end = q + (bytes & -128); q != end; p += 128, q += 128) { NK_UNROLL for (int at = 0; at < 128; at += 16) vstrbq_u8(p + at, vldrbq_u8(q + at)); }
        for (const uint8_t *end = q + (bytes & 112); q != end; p += 16, q += 16) vstrbq_u8(p, vldrbq_u8(q));
        const mve_pred16_t rest = vctp8q((uint32_t)bytes % 16);
        if (bytes % 16) vstrbq_p_u8(p, vldrbq_z_u8(q, rest), rest);""",
    "nk_fill": """uint8_t *p = (uint8_t *)to;
        const uint8x16_t words = (uint8x16_t)vdupq_n_u32(word);
        for (const uint8_t *end = p + (bytes & -16); p != end; p += 16) vstrbq_u8(p, words);
        if (bytes % 16) vstrbq_p_u8(p, words, vctp8q((uint32_t)bytes % 16));""",
}

CORTEX_M55 = Target(
    "cortex-m55",
    InstructionSet(
        (
            Vector(
                4,
                8,
                _TYPES,
                _MASKS | _INTEGERS | _FLOATS,
                _DOTS,
                multiplies_and_adds=False,
                max_offset=127,
            ),
            Vector(1, 8, intrinsics=_BLOCK_MOVES),
        ),
        architecture="thumbv8.1m.main",
        alignment=8,
        loads_halves=True,
        includes=("arm_mve.h",),
        requirement=Requirement(
            "defined(__ARM_FEATURE_MVE)",
            "this code needs Helium: build it with -mcpu=cortex-m55 -mfloat-abi=hard (or softfp)",
        ),
    ),
    Machine(
        {4: 1, 1: 1},
        cache_bytes=64 * 1024,
        fetch_cycles=60,
        instructions_a_percent=60,
        small_memory=True,
        small_code=True,
        single_issue=True,
    ),
    Toolchain(
        ("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m55+mve_fp"),
        freestanding=True,
        gcc=("arm-none-eabi-gcc", "-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard"),
        gcc_link_flags=("--specs=nosys.specs",),
        code_size=CodeSize(Operations(59.5, 12.6, 1.4, 3.0, 1.4, 5.3), fixed=300),
    ),
)
