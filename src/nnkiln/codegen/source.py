"""The text of a program: includes, macros, and the helpers that its functions use."""

from __future__ import annotations

from collections.abc import Iterable

from nnkiln.codegen import libc, library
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

_UNLESS_ENABLED = "#if defined({})\n#define NK_FEATURES\n#else\n#define NK_FEATURES {}\n#endif"

_PRELUDE = """\
#if defined(__GNUC__)
#define NK_INLINE static inline __attribute__((unused{features}))
#define NK_KERNEL static __attribute__((noinline{features}))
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
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#endif"""


def source(target: Target, functions: list[str], quantises: bool) -> str:
    """`quantises` says whether the functions turn floats into integers."""
    helpers = library.needed_by("\n".join(functions), target)
    library_c = libc.stand_ins("\n".join((helpers, *functions))) if target.freestanding else ""
    parts = (
        _included(("stddef.h", "stdint.h")),
        library_c or _included(("math.h", "string.h")),
        _INTRINSICS.format(_included(target.includes)) if target.includes else "",
        _prelude(target),
        _EXACT_ROUNDING if quantises else "",
        helpers,
        *functions,
    )
    return "\n\n".join(filter(None, parts)) + "\n"


def _prelude(target: Target) -> str:
    features = f', target("{",".join(target.features)}")' if target.features else ""
    if target.features_macro is None:
        return _PRELUDE.format(features=features)
    choice = _UNLESS_ENABLED.format(target.features_macro, features)
    return f"{choice}\n{_PRELUDE.format(features=' NK_FEATURES')}"


def _included(headers: Iterable[str]) -> str:
    return "\n".join(f"#include <{header}>" for header in headers)
