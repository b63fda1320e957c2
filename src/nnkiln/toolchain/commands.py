"""The commands that build a model's files."""

from __future__ import annotations

import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from nnkiln.backend.package.bundle import Bundle, Part, library_name
from nnkiln.toolchain.compilers import ARCHIVER, C_COMPILER, CPP_COMPILER, Command, Invocation, Tool


@dataclass(frozen=True)
class Commands:
    bundle: Bundle
    folder: Path

    @property
    def object_file(self) -> Path:
        return self.folder / f"{self.bundle.stem}.o"

    @property
    def link_flags(self) -> Command:
        has_threads = self.bundle.unit.program.options.threads > 1
        return ("-lm",) * self.has_system + ("-pthread",) * has_threads

    def library_file(self, kind: str) -> Path:
        return self.folder / library_name(self.bundle.stem, kind)

    def object(self, *flags: str) -> Invocation:
        return self._compile(self.object_file, *flags, "-c", self._path("code"))

    def library(self, kind: str) -> list[Invocation]:
        library = self.library_file(kind)
        if kind == "shared":
            naming = "-install_name" if sys.platform == "darwin" else "-soname"
            flags = ("-fPIC", "-shared", f"-Wl,{naming},{library.name}")
            return [self._compile(library, *flags, self._path("code"), *self.link_flags)]
        packing = self._invocation(ARCHIVER, "rcs", _argument(library), _argument(self.object_file))
        return [self.object(*["-fPIC"] * self.has_system), packing]

    def self_test(self) -> str:
        """A line for the shell that builds it, and runs it if this machine can."""
        program = (self.folder / self.bundle.names["self-test"]).with_suffix("")
        sources = (self._path("self-test"), self._path("code"))
        build = self._compile(program, *sources, *self.link_flags, is_program=True)
        params = () if self.bundle.unit.embed else (self._path("params"),)
        run = shlex.join((str(program) if program.is_absolute() else f"./{program}", *params))
        return f"{build} && {run}" if self.bundle.unit.program.target.runs_here() else str(build)

    @property
    def has_system(self) -> bool:
        """Whether the target has an operating system, which runs programs and loads libraries."""
        return not self.bundle.unit.program.target.toolchain.freestanding

    @property
    def can_build(self) -> bool:
        """The C++ class throws, and zig has no exceptions on a freestanding target."""
        return self.has_system or not self.bundle.wrapper

    @property
    def _is_cross(self) -> bool:
        return not self.bundle.unit.program.target.builds_here()

    def _compile(self, result: Path, *arguments: str, is_program: bool = False) -> Invocation:
        """For another processor, a program is linked statically, and a library against glibc."""
        compiler = CPP_COMPILER if self.bundle.wrapper else C_COMPILER
        target = self.bundle.unit.program.target
        flags = target.toolchain.static_zig_flags if is_program else target.toolchain.zig_flags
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
