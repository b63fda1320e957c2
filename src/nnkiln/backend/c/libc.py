"""What stands in for the C library's headers in a freestanding build."""

from __future__ import annotations

from nnkiln.backend.c.intrinsics import libm_name
from nnkiln.backend.c.syntax import words_in
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.types import F32, F64

_AROUND_KERNELS = {"memcmp", "memcpy", "memset", "roundf"}
"""What the public functions use."""
_BUILT_IN = {"frexp", "ldexp", "lrintf", "signbit"} | {
    libm_name(name, dtype) for name in FUNCTIONS for dtype in (F32, F64)
}
_CONSTANTS = {"INFINITY": "__builtin_inff()", "NAN": '__builtin_nanf("")'}


def stand_ins(code: str) -> str:
    """The headers, or else the compiler's own forms of what `code` takes from them."""
    called = _AROUND_KERNELS | _BUILT_IN.intersection(words_in(code))
    macros = {name: f"__builtin_{name}" for name in sorted(called)} | _CONSTANTS
    defined = "\n".join(f"#define {name} {text}" for name, text in macros.items())
    return f"#if __STDC_HOSTED__\n#include <math.h>\n#include <string.h>\n#else\n{defined}\n#endif"
