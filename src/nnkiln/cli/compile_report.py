"""What `nnkiln compile` prints when it is done."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import typer

from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.footprint import flash, ram
from nnkiln.toolchain.commands import Commands
from nnkiln.toolchain.firmware import linked_bytes


def as_text(bundle: Bundle, written: Sequence[Path], library: str | None) -> str:
    return typer.format_filename("\n".join(_lines(bundle, written, library)))


def _lines(bundle: Bundle, written: Sequence[Path], library: str | None) -> Iterator[str]:
    layout, commands = bundle.unit.layout, Commands(bundle, written[0].parent)
    yield from (f"wrote {path} ({path.stat().st_size:,} bytes)" for path in written)
    yield f"target: {layout.description.target}"
    yield f"RAM:    {ram(bundle.unit)}"
    yield f"flash:  {_flash(bundle, commands.folder)}"
    if not commands.can_build:
        yield "build it with a C++ compiler for the target that has a heap and exceptions"
    elif not library:
        yield "build it with:"
        yield f"  {commands.object()}"
    linked = commands.library_file(library) if library else commands.object_file
    yield f"link your program with: {shlex.join((str(linked), *commands.link_flags))}"
    if bundle.unit.program.target.toolchain.gcc and commands.can_build and not library:
        yield f"as in: {commands.firmware()}"
    if bundle.vectors and commands.has_system:
        yield "test it with:"
        yield f"  {commands.self_test()}"
    elif bundle.vectors:
        name, macro = bundle.unit.name, f"{bundle.unit.name.upper()}_SELF_TEST_NO_MAIN"
        yield f"to test it, add {bundle.names['self-test']} with -D{macro}; call {name}_self_test"


def _flash(bundle: Bundle, folder: Path) -> str:
    """Measured, if the target's cross compiler is here. A budget always goes by the estimate."""
    unit, size = bundle.unit, flash(bundle.unit)
    method = "by a high estimate"
    if (linked := linked_bytes(bundle, folder)) is not None:
        compiler = unit.program.target.toolchain.gcc[0]
        method = f"as {compiler} -O2 links it, and {size.code:,} {method}"
        size = size._replace(code=linked - size.weights * unit.embed)
    stored = "weights" if unit.embed else "parameters"
    return f"{size.total:,} bytes ({stored} {size.weights:,}, code {size.code:,} {method})"
