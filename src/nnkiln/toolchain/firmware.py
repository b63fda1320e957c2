"""Measures a model's flash by linking it with the cross compiler of its microcontroller."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from nnkiln.backend.package.bundle import Bundle
from nnkiln.support.errors import NnkilnError
from nnkiln.toolchain.commands import FOR_FIRMWARE, Commands
from nnkiln.toolchain.compilers import C_COMPILER

_SCRIPT = "SECTIONS { .text : { *(.text* .rodata* .srodata*) } /DISCARD/ : { *(.ARM.exidx*) } }\n"
"""It has no limit on size, as a C library's own script may."""


def linked_bytes(bundle: Bundle, folder: Path, *flags: str) -> int | None:
    """What `net_init` and `net_run` of the files in `folder` link, with any embedded weights.

    None unless gcc for the target is installed, with its C library. `flags` replace that.
    """
    commands, gcc = Commands(bundle, folder), bundle.unit.program.target.toolchain.gcc
    if not (gcc and commands.can_build and shutil.which(gcc[0])):
        return None
    size = (f"{gcc[0].removesuffix('gcc')}size",)
    roots = f"-Wl,--gc-sections,-e,{bundle.unit.name}_run,-u,{bundle.unit.name}_init"
    try:
        with tempfile.TemporaryDirectory(prefix="nnkiln-") as scratch:
            script, image = Path(scratch, "image.ld"), Path(scratch, "image.elf")
            script.write_text(_SCRIPT, "ascii")
            linking = ("-nostartfiles", roots, "-T", str(script), *(flags or ["-lm"]))
            C_COMPILER.run(gcc, *FOR_FIRMWARE, commands.source, *linking, "-o", str(image))
            text, data = C_COMPILER.run(size, str(image)).splitlines()[1].split()[:2]
    except (NnkilnError, OSError):
        return None
    return int(text) + int(data)
