"""Lists the names that no C++ namespace can have: `python tools/system_names.py`.

They are the keywords, macros and global declarations that come with the generated code's includes.
It asks g++ and zig, the latter for several systems, and writes the package's system_names.txt.
"""

from __future__ import annotations

import re
import subprocess
import sys
import textwrap
from pathlib import Path

from nnkiln.backend.package import names

ZIG_TARGETS = ("x86_64-linux-gnu", "aarch64-linux-musl", "aarch64-macos")
COMPILERS = (
    ("g++",),
    *(
        (sys.executable, "-m", "ziglang", "c++", "-ferror-limit=0", "-target", x)
        for x in ZIG_TARGETS
    ),
)
HEADERS = """math.h pthread.h sched.h stddef.h stdint.h stdio.h string.h
    algorithm cassert cstring fstream memory stdexcept string utility"""
RARE_KEYWORDS = "char8_t co_await co_return co_yield thread_local typeof"
"""Those that no header may happen to use."""
INCLUDES = "".join(f"#include <{header}>\n" for header in HEADERS.split())


def taken_names(compiler: tuple[str, ...]) -> set[str]:
    def run(source: str, *flags: str) -> subprocess.CompletedProcess[str]:
        command = (*compiler, "-std=gnu++20", "-w", *flags, "-x", "c++", "-")
        return subprocess.run(command, input=source, capture_output=True, text=True)

    text = run(INCLUDES, "-E", "-dD").stdout
    macros = set(re.findall(r"(?m)^#define ([A-Za-z]\w*)(?: |$)", text))
    words = sorted(set(re.findall(r"\b[A-Za-z]\w*", f"{text} {RARE_KEYWORDS}")) - macros)
    # Each trial ends with a `;`, at which the compiler recovers from an error.
    trials = "".join(f'#line 1 "trial {word}"\nnamespace {word} {{}};\n' for word in words)
    errors = run(INCLUDES + trials, "-c", "-o", "/dev/null").stderr
    return macros | set(re.findall(r"(?m)^trial (\w+):1:\d+: error", errors))


def main() -> None:
    taken = {name for compiler in COMPILERS for name in taken_names(compiler)}
    listed = sorted(name for name in taken if not names.SYSTEM_FAMILIES.fullmatch(name))
    lines = textwrap.wrap(" ".join(listed), 100)
    Path(names.__file__).with_name("system_names.txt").write_text("\n".join((*lines, "")))


if __name__ == "__main__":
    main()
