"""The commands that build a model's files."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.parts import Part
from nnkiln.targets import Target, Toolchain
from nnkiln.toolchain.compilers import (
    ARCHIVER,
    C_COMPILER,
    CPP_COMPILER,
    LIBRARIAN,
    LIKE_GCC,
    Command,
    Invocation,
    Tool,
)
from nnkiln.toolchain.conventions import Conventions, command_line, host_system

FOR_FIRMWARE = ("-O2", "-ffunction-sections", "-fdata-sections")
"""With a section for each function, the linker can drop those that the firmware does not call."""


def conventions_for(target: Target, is_cpp: bool) -> Conventions:
    if not target.builds_here():
        return Conventions("unix")
    return Conventions.of((CPP_COMPILER if is_cpp else C_COMPILER).find() or ())


@dataclass(frozen=True)
class Commands:
    bundle: Bundle
    folder: Path

    @property
    def object_file(self) -> Path:
        return self.folder / f"{self.bundle.stem}{self._how.object_suffix}"

    @property
    def link_flags(self) -> Command:
        if self._toolchain.gcc:
            return ("-Wl,--gc-sections", "-lm")
        has_threads = self.bundle.unit.program.options.threads > 1
        libraries = self._how.system_libraries(has_threads)
        return tuple(flag for flag in libraries if self.has_system or flag != "-lm")

    @property
    def weights_object(self) -> Command:
        """The file of large weights, if the linker has to be given it."""
        is_linked = self._how.is_msvc and self.bundle.has_weights_file
        is_clang = any("clang" in word for word in self._invocation(self._compiler).command)
        return (self._path("weights"),) if is_linked and not is_clang else ()

    @property
    def source(self) -> str:
        return self._path("code")

    def library_files(self, kind: str) -> list[Path]:
        """The last is the one to link with."""
        return [self.folder / name for name in self._how.library_files(self.bundle.stem, kind)]

    def object(self) -> Invocation:
        """For a microcontroller it is gcc's, since the object has to link with the firmware's."""
        if not self._toolchain.gcc:
            return self._object()
        output = ("-o", _argument(self.object_file))
        return Invocation(
            C_COMPILER, self._toolchain.gcc, (*FOR_FIRMWARE, "-c", self.source, *output)
        )

    def firmware(self) -> str:
        """A line for the shell that links the object with a `main.c`, and the default start-up."""
        gcc, inputs = self._toolchain.gcc, ("main.c", _argument(self.object_file))
        flags = (*self._toolchain.gcc_link_flags, "-O2", f"-I{self.folder}")
        return command_line((*gcc, *flags, *inputs, *self.link_flags, "-o", "firmware.elf"))

    def library(self, kind: str) -> list[Invocation]:
        how, library = self._how, _argument(self.library_files(kind)[0])
        flags = how.position_independent * self.has_system
        objects = (_argument(self.object_file), *self.weights_object)
        if kind == "static":
            archiver = LIBRARIAN if how.is_msvc else ARCHIVER
            packing = self._invocation(archiver, *how.archiving(objects, library))
            return [self._object(*flags), packing]
        if how.system == "windows":
            flags += (f"-D{self.bundle.unit.name.upper()}_API=__declspec(dllexport)",)
        linking = how.linking_shared((*objects, *self.link_flags), library)
        return [self._object(*flags), self._build(*linking)]

    def self_test(self) -> str:
        """A line for the shell that builds it, and runs it if this machine can."""
        program = (self.folder / self.bundle.names["self-test"]).with_suffix(
            self._how.program_suffix
        )
        inputs = (self._path("self-test"), self.source, *self.weights_object, *self.link_flags)
        build = self._build(*self._how.linking(inputs, _argument(program)), is_program=True)
        params = () if self.bundle.unit.embed else (self._path("params"),)
        here = "" if program.is_absolute() else ".\\" if host_system() == "windows" else "./"
        run = command_line((f"{here}{program}", *params))
        return f"{build} && {run}" if self.bundle.unit.program.target.runs_here() else str(build)

    @property
    def has_system(self) -> bool:
        """Whether the target has an operating system, which runs programs and loads libraries."""
        return not self._toolchain.freestanding

    @property
    def can_build(self) -> bool:
        """The C++ class throws, and zig has no exceptions on a freestanding target."""
        return self.has_system or not self.bundle.wrapper

    @property
    def _is_cross(self) -> bool:
        return not self.bundle.unit.program.target.builds_here()

    @property
    def _toolchain(self) -> Toolchain:
        return self.bundle.unit.program.target.toolchain

    @property
    def _compiler(self) -> Tool:
        return CPP_COMPILER if self.bundle.wrapper else C_COMPILER

    @cached_property
    def _how(self) -> Conventions:
        return conventions_for(self.bundle.unit.program.target, bool(self.bundle.wrapper))

    def _object(self, *flags: str) -> Invocation:
        return self._build(*self._how.compiling(self.source, _argument(self.object_file), *flags))

    def _build(self, *arguments: str, is_program: bool = False) -> Invocation:
        """For another processor, a program is linked statically, and a library against glibc."""
        flags = self._toolchain.static_zig_flags if is_program else self._toolchain.zig_flags
        flags += LIKE_GCC * bool(self._toolchain.gcc)
        return self._invocation(self._compiler, *flags * self._is_cross, *arguments)

    def _invocation(self, tool: Tool, *arguments: str) -> Invocation:
        """A missing tool gets its usual name, since the user may build on another machine."""
        tool = replace(tool, is_cross=self._is_cross)
        return Invocation(tool, tool.find() or tool.names[:1], arguments)

    def _path(self, part: Part) -> str:
        return _argument(self.folder / self.bundle.names[part])


def _argument(path: Path) -> str:
    """The path, written so that no tool mistakes it for an option or a response file.

    Its slashes are forward ones, since the assembler takes backslashes in `__FILE__` for escapes.
    """
    text = path.as_posix()
    return f"./{text}" if text.startswith(("-", "@")) else text
