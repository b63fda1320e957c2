"""Compiles a model to the files that a user takes away, and builds a library of them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nnkiln import targets
from nnkiln.backend.package import cpp, embedding, names
from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.unit import Unit
from nnkiln.driver import dumps
from nnkiln.driver.destination import Destination
from nnkiln.driver.options import Options
from nnkiln.driver.pipeline import compile_program
from nnkiln.driver.self_test_vectors import make_vectors
from nnkiln.support import files
from nnkiln.support.errors import located, require
from nnkiln.toolchain.commands import Commands
from nnkiln.toolchain.compilers import working_in


@files.mapping()
def generate(options: Options, folder: Path) -> tuple[Bundle, list[Path]]:
    """Compile the model into `folder`. Returns the bundle and the files written."""
    destination = Destination(folder, options)
    bundle = prepare(options, destination)
    return bundle, deliver(bundle, replace(destination, has_weights_file=bundle.has_weights_file))


def prepare(options: Options, destination: Destination | None = None) -> Bundle:
    """Compile the model, and write nothing yet. The name and a `destination` are checked first."""
    names.check(options.name, options.is_cpp, options.cmake)
    if options.lang == "rust":
        names.check_crate(options.name)
    targets.find(options.target, options.precision)
    source = options.open()
    files.note_inputs(source.companions(options))
    if destination:
        destination.check()
    with dumps.dumping(options.dump_ir, options.force) as observe:
        program = compile_program(source, options, observe)
    unit, wrapper = Unit(program, options.name, options.embed), None
    with located(source.label):
        names.check_code(unit, options.is_cpp)
        has_weights_file = options.embed and embedding.needs_file(unit.layout)
        if options.is_cpp:
            outputs = [port.name for port in program.model.outputs]
            own = [name for name in outputs if name not in options.output_tensors]
            main = outputs[0] if outputs and len(own) <= 1 else None
            wrapper = cpp.Wrapper(unit, main, options.name)
    vectors = make_vectors(program.model, options.self_test) if options.self_test else None
    extras = (options.cmake, has_weights_file, options.lang == "rust")
    return Bundle(unit, options.name, wrapper, vectors, *extras)


def deliver(bundle: Bundle, destination: Destination) -> list[Path]:
    """Write the files and return their paths. Old files are replaced once all are complete."""
    with files.staged(destination.folder) as stage:
        bundle.write(stage)
        files.check_unchanged()
        if kind := destination.options.library:
            _build_library(bundle, stage, kind)
        destination.check()  # again, since much time may have passed
        stale = destination.stale_files(bundle, stage)
    files.remove(stale)
    for subfolder in {path.parent for path in stale} - {destination.folder}:
        with suppress(OSError):  # unless it has the user's files
            subfolder.rmdir()
    return [destination.folder / name for name in destination.outputs]


def _build_library(bundle: Bundle, stage: Path, kind: str) -> None:
    (folder, place), sources = working_in(stage), set(stage.iterdir())
    commands = Commands(bundle, place)
    target = f"the target '{bundle.unit.program.target.name}'"
    require(commands.can_build, f"nnkiln cannot build C++ for {target}", "use --lang c")
    is_possible = kind == "static" or commands.has_system
    require(is_possible, f"{target} has no shared libraries", "use --library static")
    for invocation in commands.library(kind):
        invocation.run(folder=folder)
    built = {stage / path.name for path in commands.library_files(kind)}
    require(all(map(Path.is_file, built)), "the compiler wrote no library", "check CC, CXX and AR")
    for by_product in set(stage.iterdir()) - sources - built:
        by_product.unlink()
