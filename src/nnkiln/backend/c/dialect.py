"""The text of a program: includes, macros, and the helpers that its functions use."""

from __future__ import annotations

from collections.abc import Iterable

from nnkiln.backend.c import helpers, libc
from nnkiln.targets import Target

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

_ON_LINUX = "#if defined(__linux__)\n{}\n#endif"

_PRELUDE = """\
#if defined(__GNUC__)
#define NK_INLINE static inline __attribute__((unused NK_TARGET))
#define NK_KERNEL static __attribute__((noinline NK_TARGET))
#define NK_RESTRICT __restrict__
#define NK_PREFETCH(address) __builtin_prefetch((const void *)(address), 0, 2)
#define NK_UNROLL _Pragma("GCC unroll 16")
#define NK_ROLLED _Pragma("GCC unroll 1")
#else
#define NK_INLINE static inline
#define NK_KERNEL static
#define NK_RESTRICT
#define NK_PREFETCH(address) ((void)(address))
#define NK_UNROLL
#define NK_ROLLED
#endif"""


_EXACT_ROUNDING = """\
/* Floats become integers here, so every compiler and processor has to round them alike. */
#if defined(NK_FINITE_MATH) && !defined(NK_FLOAT_CONTROL) && \\
    !(defined(__wasm__) && __clang_major__ >= 18)
#error "clang's fast math changes this model's integers: build this file with -fno-fast-math"
#elif defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#endif"""

_WIDE_DOUBLES = """\
#if defined(__SIZEOF_DOUBLE__) && __SIZEOF_DOUBLE__ != 8
#error "the model computes in float64, and this compiler's double is narrower"
#endif"""


def source(target: Target, functions: list[str], quantizes: bool, has_doubles: bool) -> str:
    """`quantizes` says whether the functions turn floats into integers."""
    used = helpers.needed_by("\n".join(functions), target)
    library_c = (
        libc.stand_ins("\n".join((used, *functions))) if target.toolchain.freestanding else ""
    )
    parts = (
        _included(("stddef.h", "stdint.h")),
        library_c or _included(("math.h", "string.h")),
        _INTRINSICS.format(_included(target.isa.includes)) if target.isa.includes else "",
        _ON_LINUX.format(_included(target.isa.linux_includes)) if target.isa.linux_includes else "",
        f"{_target_attribute(target)}\n{_PRELUDE}",
        _EXACT_ROUNDING if quantizes else "",
        _WIDE_DOUBLES if has_doubles else "",
        used,
        *functions,
    )
    return "\n\n".join(filter(None, parts)) + "\n"


def _target_attribute(target: Target) -> str:
    """Each function names the instructions that it needs, so that the build needs no flags."""

    def definition(attributes: str) -> str:
        return f'#define NK_TARGET , target("{attributes}")' if attributes else "#define NK_TARGET"

    usual = definition(target.isa.attributes)
    if target.isa.attributes_if is None:
        return usual
    condition, spelling = target.isa.attributes_if
    special = definition(spelling.format(target.isa.attributes))
    return f"#if {condition}\n{special}\n#else\n{usual}\n#endif"


def _included(headers: Iterable[str]) -> str:
    return "\n".join(f"#include <{header}>" for header in headers)
