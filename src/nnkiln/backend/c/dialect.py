"""What goes before the functions: includes, and macros that absorb the differences of compilers.

The preprocessor makes every choice here, so that one file serves all compilers. That file starts
with the package's `compiler.c`, which defines `NK_GNU` for those that have the extensions of gcc.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set

from nnkiln.backend.c.intrinsics import libm_name
from nnkiln.backend.c.syntax import comment
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.types import F32, F64
from nnkiln.targets import InstructionSet, Target

_INTRINSICS = """\
/* Some versions of g++ warn about the undefined vectors in their own intrinsics. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
{}
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif"""

_MSVC_INTRINSICS = """\
#if defined(_MSC_VER) && !defined(NK_GNU)
#include <intrin.h>
#endif"""

_PRELUDE = """\
#if defined(NK_GNU)
#define NK_INLINE static inline __attribute__((unused NK_TARGET))
#define NK_KERNEL static __attribute__((noinline NK_TARGET))
#define NK_SHARED static __attribute__((noinline, unused NK_TARGET))
#define NK_RESTRICT __restrict__
#define NK_UNROLL _Pragma("GCC unroll 16")
#define NK_ROLLED _Pragma("GCC unroll 1")
#elif defined(_MSC_VER)
#define NK_INLINE static __forceinline
#define NK_KERNEL static __declspec(noinline)
#define NK_SHARED static __declspec(noinline)
#define NK_RESTRICT __restrict
#define NK_UNROLL
#define NK_ROLLED
#else
#define NK_INLINE static inline
#define NK_KERNEL static
#define NK_SHARED static
#define NK_RESTRICT
#define NK_UNROLL
#define NK_ROLLED
#endif"""

_NO_AUTO_VECTORS = """\
/* For Helium, clang can vectorise a conversion and a scaling by 2^n into a wrongly encoded vcvt. */
#if defined(__clang__) && defined(__ARM_FEATURE_MVE)
#undef NK_ROLLED
#define NK_ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#endif"""

_SHORT_LOOPS = """\
/* gcc takes "unroll 1" as an order to write out a loop of two trips. Left alone, it keeps it. */
#if defined(__clang__)
#define NK_ROLLED2 NK_ROLLED
#else
#define NK_ROLLED2
#endif"""

_PREFETCH = """\
#if defined(NK_GNU)
#define NK_PREFETCH(address) __builtin_prefetch((const void *)(address), 0, 2)
#elif defined(_M_ARM64) || defined(_M_ARM64EC)
#define NK_PREFETCH(address) __prefetch((const void *)(address))
#elif defined(_M_X64)
#define NK_PREFETCH(address) _mm_prefetch((const char *)(address), _MM_HINT_T1)
#else
#define NK_PREFETCH(address) ((void)(address))
#endif"""

_WORD_ALIGNED = """\
#if defined(NK_GNU)
#define NK_WORD_ALIGNED(pointer) __builtin_assume_aligned(pointer, 4)
#else
#define NK_WORD_ALIGNED(pointer) (pointer)
#endif"""

_IF_USED = {"NK_PREFETCH": _PREFETCH, "NK_WORD_ALIGNED": _WORD_ALIGNED}

SHARED_KERNELS = """\
#undef NK_KERNEL
#if !defined(NK_GNU)
#define NK_KERNEL __declspec(noinline)
#elif defined(_WIN32)
#define NK_KERNEL __attribute__((noinline NK_TARGET))
#else
#define NK_KERNEL __attribute__((noinline, visibility("hidden") NK_TARGET))
#endif"""
"""For kernels that are spread over several units of one library."""

_EXACT_ROUNDING = """\
/* Floats become integers here, so every compiler and processor has to round them alike. */
#if defined(NK_FINITE_MATH) && !defined(NK_FLOAT_CONTROL) && \\
    !(defined(__wasm__) && __clang_major__ >= 18)
#error "clang's fast math changes this model's integers: build this file with -fno-fast-math"
#elif defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#endif"""

_KEEP_ORDER = """\
/* The tiles are written in an order that fits the registers. These passes of gcc would change it:
   they move loads to the front, carry them between iterations, regroup sums or delay them. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-schedule-insns", "no-predictive-commoning")
#pragma GCC optimize("no-tree-reassoc", "no-tree-ter")
#endif"""

_WIDE_DOUBLES = """\
#if defined(__SIZEOF_DOUBLE__) && __SIZEOF_DOUBLE__ != 8
#error "the model computes in float64, and this compiler's double is narrower"
#endif"""

_MEMORY_FUNCTIONS = """\
/* These are all that the code takes from the C library, and it needs none of its headers. */
#if defined(NK_GNU) && !defined(memcpy)
#define memcmp __builtin_memcmp
#define memcpy __builtin_memcpy
#define memset __builtin_memset
#elif !defined(memcpy)
#if defined(__cplusplus)
extern "C" {
#endif
int memcmp(const void *, const void *, size_t);
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);
#if defined(__cplusplus)
}
#endif
#endif"""

# Windows' ARM64EC poses as x64, but has no AVX.
ARCHITECTURE_TESTS: dict[str | None, str] = {
    "x86_64": "(defined(__x86_64__) || defined(_M_X64)) && !defined(_M_ARM64EC)",
    "aarch64": "defined(__aarch64__) || defined(_M_ARM64) || defined(_M_ARM64EC)",
}

_NEED_MSVC_INTRINSICS = ("NK_PREFETCH", "nk_next_share")
_OF_STRING_H = {"memcmp", "memcpy", "memset"}
_OF_MATH_H = {"frexp", "ldexp", "signbit"} | {
    libm_name(name, dtype) for name in FUNCTIONS for dtype in (F32, F64)
}
_WRAPPER = "static __attribute__((unused)) float nk_{0}({1}) {{ return __builtin_{0}({2}); }}"
_FLOAT_ARITIES = {libm_name(name, F32): function.arity for name, function in FUNCTIONS.items()}
_CONSTANTS = {"INFINITY": "__builtin_inff()", "NAN": '__builtin_nanf("")'}


def preamble(target: Target, names: Set[str], quantizes: bool, has_doubles: bool) -> Iterator[str]:
    """Paragraphs of C, for code that refers to `names`. The flags are those of a `Schedule`."""
    isa = target.isa
    yield _included(("stddef.h", "stdint.h"))
    yield _c_library(target, names)
    if isa.requirement:
        yield '#if !({})\n#error "{}"\n#endif'.format(*isa.requirement)
    if isa.includes:
        yield _INTRINSICS.format(_included(isa.includes))
    if isa.architecture in ARCHITECTURE_TESTS or not names.isdisjoint(_NEED_MSVC_INTRINSICS):
        yield _MSVC_INTRINSICS
    yield from isa.prologue
    yield f"{_target_attribute(isa)}\n{_PRELUDE}"
    yield from (text for name, text in _IF_USED.items() if name in names)
    if target.machine.small_code:
        yield _SHORT_LOOPS
    if target.machine.single_issue:
        yield _KEEP_ORDER
        yield _NO_AUTO_VECTORS
    if quantizes:
        yield _EXACT_ROUNDING
    if has_doubles:
        yield _WIDE_DOUBLES


def variant(target: Target, code: str) -> str:
    """The code for one of several targets in a file. The next defines these macros anew."""
    heading = comment(f"---- For {target.name} ----")
    undone = "".join(f"#undef NK_{name}\n" for name in ("INLINE", "KERNEL", "SHARED", "TARGET"))
    return f"{heading}\n\n{code}\n{undone}"


def by_architecture(texts: Mapping[str | None, str]) -> str:
    """Of several texts, the preprocessor keeps the one for the architecture that it builds for."""
    if len(texts) == 1:
        return "".join(texts.values())
    branches = (f"if {ARCHITECTURE_TESTS[name]}\n\n{text}\n" for name, text in texts.items())
    others = f'#error "this model is only for {" and ".join(map(str, texts))}"'
    return f"#{'#el'.join(branches)}#else\n{others}\n#endif\n"


def _c_library(target: Target, names: Set[str]) -> str:
    """Declares what the code takes from the C library, without its headers where that can be."""
    headers = _included(("math.h", "string.h"))
    if target.isa.includes and not target.toolchain.freestanding:
        return headers
    if names.isdisjoint({*_OF_MATH_H, *(f"NK_{name}" for name in _CONSTANTS)}):
        return _MEMORY_FUNCTIONS
    if not target.toolchain.freestanding:
        return headers
    return f"#if __STDC_HOSTED__\n{headers}\n#else\n{_built_ins(names)}\n#endif"


def _built_ins(names: Set[str]) -> str:
    """Without the C library's headers, the compiler's own forms of its functions stand in."""
    called = sorted(_OF_STRING_H | _OF_MATH_H.intersection(names))
    macros = {name: f"__builtin_{name}" for name in called} | _CONSTANTS
    wrappers = []
    # Vector helpers pass functions by address, and clang's own forms have none.
    if any(name.endswith(("_each", "_each2")) for name in names):
        for name in (name for name in called if name in _FLOAT_ARITIES):
            operands, macros[name] = "abc"[: _FLOAT_ARITIES[name]], f"nk_{name}"
            parameters = ", ".join(f"float {x}" for x in operands)
            wrappers.append(_WRAPPER.format(name, parameters, ", ".join(operands)))
    return "\n".join((*wrappers, *(f"#define {name} {text}" for name, text in macros.items())))


def _target_attribute(isa: InstructionSet) -> str:
    """Each function names the instructions that it needs, so that the build needs no flags."""

    def definition(attributes: str) -> str:
        return f'#define NK_TARGET , target("{attributes}")' if attributes else "#define NK_TARGET"

    lines: list[str] = []
    for condition, spelling in isa.attributes_if:
        lines += (
            f"#{'el' * bool(lines)}if {condition}",
            definition(spelling.format(isa.attributes)),
        )
    usual = definition(isa.attributes)
    return "\n".join((*lines, "#else", usual, "#endif")) if lines else usual


def _included(headers: Iterable[str]) -> str:
    return "\n".join(f"#include <{header}>" for header in headers)
