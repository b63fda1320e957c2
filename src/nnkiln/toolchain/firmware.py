"""Measures a model's flash by linking it with the cross compiler of its microcontroller."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from nnkiln.backend.package import embedding, footprint
from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.unit import Unit
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError
from nnkiln.toolchain.commands import FOR_FIRMWARE, Commands
from nnkiln.toolchain.compilers import C_COMPILER

_SCRIPT = "SECTIONS { .text : { *(.text* .rodata* .srodata*) } /DISCARD/ : { *(.ARM.exidx*) } }\n"
"""It has no limit on size, as a C library's own script may."""


def measured_flash(unit: Unit) -> footprint.Flash | None:
    """None unless the target is a microcontroller whose gcc is installed, with its C library."""
    if not (gcc := unit.program.target.toolchain.gcc):
        return None
    bundle = Bundle(unit, "net", has_weights_file=unit.embed and embedding.needs_file(unit.layout))
    with (
        files.attempting("write a temporary folder"),
        tempfile.TemporaryDirectory(prefix="nnkiln-") as folder,
    ):
        bundle.write(Path(folder))
        linked = linked_bytes(bundle, Path(folder))
    if linked is None:
        return None
    estimate = footprint.flash(unit)
    code = linked - estimate.weights * unit.embed
    return estimate._replace(code=code, method=f"as {gcc[0]} -O2 links it")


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
