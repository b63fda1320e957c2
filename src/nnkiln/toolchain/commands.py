"""The commands that build a model's files."""

from __future__ import annotations

import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from nnkiln.backend.package.bundle import Bundle, library_name
from nnkiln.backend.package.parts import Part
from nnkiln.targets import Toolchain
from nnkiln.toolchain.compilers import (
    ARCHIVER,
    C_COMPILER,
    CPP_COMPILER,
    LIKE_GCC,
    Command,
    Invocation,
    Tool,
)

FOR_FIRMWARE = ("-O2", "-ffunction-sections", "-fdata-sections")
"""With a section for each function, the linker can drop those that the firmware does not call."""


@dataclass(frozen=True)
class Commands:
    bundle: Bundle
    folder: Path

    @property
    def object_file(self) -> Path:
        return self.folder / f"{self.bundle.stem}.o"

    @property
    def link_flags(self) -> Command:
        if self._toolchain.gcc:
            return ("-Wl,--gc-sections", "-lm")
        has_threads = self.bundle.unit.program.options.threads > 1
        return ("-lm",) * self.has_system + ("-pthread",) * has_threads

    @property
    def source(self) -> str:
        return self._path("code")

    def library_file(self, kind: str) -> Path:
        return self.folder / library_name(self.bundle.stem, kind)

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
        return shlex.join((*gcc, *flags, *inputs, *self.link_flags, "-o", "firmware.elf"))

    def library(self, kind: str) -> list[Invocation]:
        library = self.library_file(kind)
        if kind == "shared":
            naming = "-install_name" if sys.platform == "darwin" else "-soname"
            flags = ("-fPIC", "-shared", f"-Wl,{naming},{library.name}")
            return [self._compile(library, *flags, self.source, *self.link_flags)]
        packing = self._invocation(ARCHIVER, "rcs", _argument(library), _argument(self.object_file))
        return [self._object(*["-fPIC"] * self.has_system), packing]

    def self_test(self) -> str:
        """A line for the shell that builds it, and runs it if this machine can."""
        program = (self.folder / self.bundle.names["self-test"]).with_suffix("")
        sources = (self._path("self-test"), self.source)
        build = self._compile(program, *sources, *self.link_flags, is_program=True)
        params = () if self.bundle.unit.embed else (self._path("params"),)
        run = shlex.join((str(program) if program.is_absolute() else f"./{program}", *params))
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

    def _object(self, *flags: str) -> Invocation:
        return self._compile(self.object_file, *flags, "-c", self.source)

    def _compile(self, result: Path, *arguments: str, is_program: bool = False) -> Invocation:
        """For another processor, a program is linked statically, and a library against glibc."""
        compiler = CPP_COMPILER if self.bundle.wrapper else C_COMPILER
        flags = self._toolchain.static_zig_flags if is_program else self._toolchain.zig_flags
        flags += LIKE_GCC * bool(self._toolchain.gcc)
        cross = flags if self._is_cross else ()
        return self._invocation(compiler, *cross, "-O2", *arguments, "-o", _argument(result))

    def _invocation(self, tool: Tool, *arguments: str) -> Invocation:
        """A missing tool gets its usual name, since the user may build on another machine."""
        tool = replace(tool, is_cross=self._is_cross)
        return Invocation(tool, tool.find() or tool.names[:1], arguments)

    def _path(self, part: Part) -> str:
        return _argument(self.folder / self.bundle.names[part])


def _argument(path: Path) -> str:
    """The path, written so that no tool mistakes it for an option or a response file."""
    return f"./{path}" if str(path).startswith(("-", "@")) else str(path)
