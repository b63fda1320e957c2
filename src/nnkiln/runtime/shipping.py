"""Compiles a model to the files that a user takes away, and builds a library of them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from nnkiln import files, ir_dumps, targets
from nnkiln.artifacts import cpp, footprint, names
from nnkiln.artifacts.bundle import Bundle, parts_of
from nnkiln.artifacts.unit import Unit
from nnkiln.errors import located, require
from nnkiln.pipeline import compile_program
from nnkiln.request import Request
from nnkiln.runtime.destination import Destination
from nnkiln.runtime.recipes import Recipes
from nnkiln.runtime.vectors import InputsFor, make_vectors
from nnkiln.tuning import Tuning


@dataclass(frozen=True)
class Order:
    """What a user can choose about the files."""

    name: str = "net"
    lang: str = "c"
    embed: bool = False
    cmake: bool = False
    library: str | None = None
    self_test: bool | InputsFor = False
    """A function gives the inputs, in place of seeded ones."""
    max_ram: int | None = None
    dump_ir: Path | None = None
    force: bool = False
    """Whether to replace files that nnkiln did not write."""

    def __post_init__(self) -> None:
        names.check(self.name, self.lang == "c++", self.cmake)
        require(self.lang in ("c", "c++"), f"there is no language {self.lang!r}", "choose c or c++")
        if self.lang == "c++":
            cpp.check_namespace(self.name)
        is_kind = self.library in (None, "shared", "static")
        require(is_kind, f"a library is shared or static, not {self.library!r}")
        is_size = self.max_ram is None or (isinstance(self.max_ram, int) and self.max_ram >= 0)
        require(is_size, f"max_ram is {self.max_ram!r}", "give a whole number of bytes")


def generate(
    request: Request, target_name: str, tuning: Tuning, order: Order, folder: Path
) -> tuple[Bundle, list[Path]]:
    """Compile the model into `folder`. Gives the code, and the files written."""
    parts = parts_of(order.embed, bool(order.self_test), order.cmake)
    destination = Destination(
        folder, order.name, parts, order.lang == "c++", order.library, order.dump_ir, order.force
    )
    bundle = prepare(request, target_name, tuning, order, destination)
    return bundle, deliver(bundle, destination)


def prepare(
    request: Request,
    target_name: str,
    tuning: Tuning,
    order: Order,
    destination: Destination | None = None,
) -> Bundle:
    """A `destination` is checked before the long work starts."""
    target, source = targets.find(target_name), request.open()
    files.note_inputs(source.companions(request.options))
    if destination:
        destination.check()
    with ir_dumps.dumping(order.dump_ir, order.force) as observe:
        program = compile_program(source, request.options, target, tuning, observe)
    unit, wrapper = Unit(program, order.name, order.embed), None
    with located(source.label):
        names.check_code(unit, order.lang == "c++")
        if order.max_ram is not None:
            is_frugal = tuning.favours_memory(target)
            footprint.check_ram(unit.layout.description, order.max_ram, is_frugal)
        if order.lang == "c++":
            outputs = [port.name for port in program.model.outputs]
            own = [name for name in outputs if name not in request.options.output_tensors]
            main = outputs[0] if outputs and len(own) <= 1 else None
            wrapper = cpp.Wrapper(unit, main, order.name)
    vectors = make_vectors(program.model, order.self_test) if order.self_test else None
    return Bundle(unit, order.name, wrapper, vectors, order.cmake)


def deliver(bundle: Bundle, destination: Destination) -> list[Path]:
    """The files written. Files that were there are replaced only once all are complete."""
    with files.staged(destination.folder) as stage:
        bundle.write(stage)
        if destination.library:
            _build(Recipes(bundle, stage), destination.library)
        destination.check()  # again, since much time may have passed
        stale = destination.stale_files(bundle, stage)
    files.remove(stale)
    return [destination.folder / name for name in destination.outputs]


def _build(recipes: Recipes, kind: str) -> None:
    target = f"the target '{recipes.bundle.unit.program.target.name}'"
    require(recipes.can_build, f"nnkiln cannot build C++ for {target}", "use --lang c")
    is_possible = kind == "static" or recipes.has_system
    require(is_possible, f"{target} has no shared libraries", "use --library static")
    for task in recipes.library(kind):
        task.run()
    recipes.object_file.unlink(missing_ok=True)
    is_built = recipes.library_file(kind).is_file()
    require(is_built, "the compiler wrote no library", "check CC, CXX and AR")
