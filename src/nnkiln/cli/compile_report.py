"""What `nnkiln compile` prints when it is done."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import typer

from nnkiln.analysis.floats import float_layers, has_integer_products
from nnkiln.backend.emit import Program
from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.footprint import Flash, flash, ram
from nnkiln.backend.package.unit import Unit
from nnkiln.cli.feedback import printable
from nnkiln.cli.report import stream_in_words
from nnkiln.toolchain.commands import Commands
from nnkiln.toolchain.conventions import command_line
from nnkiln.toolchain.firmware import measured_flash

_MAX_LISTED = 20


def as_text(bundle: Bundle, written: Sequence[Path], library: str | None) -> str:
    return typer.format_filename("\n".join(_lines(bundle, written, library)))


def _lines(bundle: Bundle, written: Sequence[Path], library: str | None) -> Iterator[str]:
    layout, commands = bundle.unit.layout, Commands(bundle, written[0].parent)
    yield from (f"wrote {path} ({path.stat().st_size:,} bytes)" for path in written)
    yield f"target: {layout.description.target}"
    yield f"RAM:    {ram(bundle.unit)}"
    yield f"flash:  {_flash(bundle.unit)}"
    yield from _floats(bundle.unit.program)
    if layout.description.hop:
        yield f"stream: {stream_in_words(layout.description)}"
    yield from _for_rust(bundle, commands.folder) if bundle.is_crate else _for_c(commands, library)


def _for_rust(bundle: Bundle, folder: Path) -> Iterator[str]:
    yield "add it to your crate with:"
    yield f"  {command_line(('cargo', 'add', f'--path={folder}'))}"
    if bundle.vectors:
        yield "test it with:"
        manifest = folder / bundle.names["cargo"]
        yield f"  {command_line(('cargo', 'test', f'--manifest-path={manifest}'))}"


def _for_c(commands: Commands, library: str | None) -> Iterator[str]:
    bundle = commands.bundle
    if not commands.can_build:
        yield "build it with a C++ compiler for the target that has a heap and exceptions"
    elif not library:
        yield "build it with:"
        yield f"  {commands.object()}"
    linked = commands.library_files(library)[-1] if library else commands.object_file
    besides = (*commands.weights_object * (not library), *commands.link_flags)
    yield f"link your program with: {command_line((str(linked), *besides))}"
    if bundle.unit.program.target.is_microcontroller and commands.can_build and not library:
        yield f"as in: {commands.firmware()}"
    if bundle.vectors and commands.has_system:
        yield "test it with:"
        yield f"  {commands.self_test()}"
    elif bundle.vectors:
        name, macro = bundle.unit.name, f"{bundle.unit.name.upper()}_SELF_TEST_NO_MAIN"
        yield f"to test it, add {bundle.names['self-test']} with -D{macro}; call {name}_self_test"


def _floats(program: Program) -> Iterator[str]:
    """On a microcontroller, which layers keep a quantised model from being all integers."""
    if program.target.machine.small_code and has_integer_products(program.model):
        layers = [f"  {name} ({kind})" for name, kind in float_layers(program.model).items()]
        yield "floats: still used by" if layers else "floats: none"
        yield from map(printable, layers[:_MAX_LISTED])
        if layers[_MAX_LISTED:]:
            yield f"  and {len(layers) - _MAX_LISTED:,} more"


def _flash(unit: Unit) -> Flash:
    """Measured if the target's cross compiler is here, with the estimate for where it is not."""
    estimate = flash(unit)
    if (found := measured_flash(unit)) is None:
        return estimate
    return found._replace(method=f"{found.method}, and {estimate.code:,} {estimate.method}")
