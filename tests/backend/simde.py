"""Rewrites generated x86 code to run on any processor, with SIMDe's portable intrinsics.

QEMU has no AVX-512, so this is how the tests run those targets on a machine without it.
"""

import re
from pathlib import Path

from needs import need

from nnkiln import targets

_HEADER = Path(__file__).with_name("simde_intrinsics.h")
_FOLDERS = ("/usr/include/simde", "/usr/local/include/simde", "/opt/homebrew/include/simde")

_REWRITES = {
    r"#include <immintrin.h>": f'#include "{_HEADER}"',
    r"#define NK_TARGET .*": "#define NK_TARGET",
    r'__asm__\("" : "\+v"\(vector\)\)': "",
    r'(?s)([if]32x(\d+)_dot\d\([^{;]*\{[^;]*?)__asm__\("(?:%\{vex%\} )?(v\w+).*?;': (
        r"\1c = \3_x\2(c, a, b);"
    ),
    r"(?s)(static int nk_has_instructions\(void\)\n)\{.*?\n\}": r"\1{ return 1; }",
}


def rewrite(source):
    """Changes the file in place, and gives the flags to build it with."""
    found = [Path(folder).parent for folder in _FOLDERS if Path(folder).is_dir()]
    need(missing=["install SIMDe, which Debian has in libsimde-dev"] * (not found))
    code = source.read_text()
    for pattern, replacement in _REWRITES.items():
        code = re.sub(pattern, replacement, code)
    source.write_text(code)
    native = ("-mavx2", "-mfma", "-mf16c") if targets.find("avx2").runs_here() else ()
    return ("-idirafter", found[0], "-fwrapv", "-Wno-psabi", *native)
