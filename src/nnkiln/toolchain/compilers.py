"""Finds a C compiler, and builds a shared library with it."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeAlias

from nnkiln.support import progress
from nnkiln.support.errors import NnkilnError
from nnkiln.support.files import attempting
from nnkiln.toolchain.conventions import Conventions, command_line, host_system

Command: TypeAlias = tuple[str, ...]

ZIG = (sys.executable, "-m", "ziglang")
SHARED_SUFFIX = Conventions(host_system()).shared_suffix
LIKE_GCC = ("-fno-unwind-tables", "-fshort-enums", "-fno-sanitize=undefined")
"""Without these, zig's objects for a microcontroller do not link cleanly with gcc's."""


@dataclass(frozen=True)
class Tool:
    title: str
    variable: str
    names: tuple[str, ...]
    """Its usual program names. The first is also zig's subcommand for it."""
    zig_flags: Command = ()
    on_windows: tuple[str, ...] = ()
    """Its names among Microsoft's tools, which are tried last."""
    is_cross: bool = False
    """Whether it is for another kind of processor, and so has to be zig's."""

    def find(self) -> Command | None:
        """The environment variable's command, else the system's tool, else that of `ziglang`."""
        if self.is_cross:
            return (*ZIG, self.names[0])
        if chosen := os.environ.get(self.variable, "").strip():
            # To `shlex`, a backslash would be an escape.
            chosen = chosen.replace("\\", "/") if host_system() == "windows" else chosen
            try:
                return (chosen,) if shutil.which(chosen) else tuple(shlex.split(chosen))
            except ValueError as error:
                message = f"{self.variable} is not a command: {error}"
                raise NnkilnError(message, self._hint) from error
        for name in filter(_is_installed, self.names):
            return (name,)
        if importlib.util.find_spec("ziglang"):
            return (*ZIG, self.names[0], *self.zig_flags)
        last = self.on_windows if host_system() == "windows" else ()
        return next(((name,) for name in last if shutil.which(name)), None)

    def run(self, command: Command, *arguments: str, folder: Path | None = None) -> str:
        """Run it, in `folder` if that is given, and return what it prints."""
        with self.started(command, *arguments, folder=folder) as wait:
            return wait()

    @contextmanager
    def started(
        self, command: Command, *arguments: str, folder: Path | None = None
    ) -> Iterator[Callable[[], str]]:
        """Gives a function that waits for the tool's output. Leaving the block ends the tool."""
        name = f"the {self.title} `{command_line(command)}`"
        with attempting(f"run {name}", self._hint):
            process = subprocess.Popen(
                (*command, *arguments),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )

        def wait() -> str:
            with progress.stage(f"running {name}"):
                output, _ = process.communicate()
            if status := process.returncode:
                lines = [line[:300] for line in output.splitlines()[:12]]
                raise NnkilnError(f"{name} failed with status {status}", *lines, self._hint)
            return output

        with process:
            try:
                yield wait
            finally:
                process.kill()

    @property
    def _hint(self) -> str:
        if self.is_cross:
            return "building for another processor takes `pip install ziglang`"
        return f"set {self.variable} to a working {self.title}, or unset it to let nnkiln find one"


def _is_installed(name: str) -> bool:
    """macOS has stubs in /usr/bin, which only offer to install its developer tools."""
    path = shutil.which(name)
    is_stub = path and host_system() == "macos" and path.startswith("/usr/bin/")
    if is_stub and shutil.which("xcode-select"):
        return subprocess.run(("xcode-select", "-p"), capture_output=True).returncode == 0
    return bool(path)


# zig defaults to -march=native. Only the generated code's attributes may enable instructions.
_BASELINE, _MICROSOFTS = ("-mcpu=baseline",), ("clang-cl", "cl")
C_COMPILER = Tool("C compiler", "CC", ("cc", "gcc", "clang"), _BASELINE, _MICROSOFTS)
CPP_COMPILER = Tool("C++ compiler", "CXX", ("c++", "g++", "clang++"), _BASELINE, _MICROSOFTS)
ARCHIVER = Tool("archiver", "AR", ("ar", "llvm-ar"))
LIBRARIAN = Tool("archiver", "AR", ("lib", "llvm-lib"))
"""The archiver that goes with a compiler like MSVC."""


@dataclass(frozen=True)
class Invocation:
    tool: Tool
    command: Command
    arguments: Command = ()

    def __str__(self) -> str:
        return command_line((*self.command, *self.arguments))

    def run(self, *more: str, folder: Path | None = None) -> str:
        return self.tool.run(self.command, *self.arguments, *more, folder=folder)


def working_in(folder: Path) -> tuple[Path | None, Path]:
    """Where a tool runs if its files are in `folder`, and the path of `folder` from there.

    Many tools of Windows cannot take a path with letters outside its code page. Elsewhere they run
    in the user's folder, so that a relative path in `CC` keeps its meaning.
    """
    return (folder, Path()) if host_system() == "windows" else (None, folder)


def find_compiler() -> Invocation:
    if command := C_COMPILER.find():
        return Invocation(C_COMPILER, command)
    raise NnkilnError(
        "no C compiler was found",
        "install one with `pip install ziglang`, or install gcc or clang, or set CC",
        "nnkiln.interpret and `nnkiln run --engine interpreter` need none",
    )


@cache
def version_of(compiler: Invocation) -> str:
    """Microsoft's compiler has no option for this, and prints its version when given nothing."""
    return compiler.run(*["--version"] * (Path(compiler.command[0]).stem.lower() != "cl"))


def processors() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def build_library(
    sources: Sequence[Path], library: Path, meanwhile: Callable[[], object] = lambda: None
) -> None:
    """Compiles the sources, which are beside `library`, at once while this calls `meanwhile`."""
    compiler, (folder, place) = find_compiler(), working_in(library.parent)
    how = Conventions.of(compiler.command)
    flags = (*how.position_independent, *["-pthread"] * (how.system != "windows"))
    objects = [place / f"{source.stem}{how.object_suffix}" for source in sources]
    with ExitStack() as running:
        pairs = zip(sources, objects, strict=True)
        steps = (how.compiling(str(place / x.name), str(y), *flags) for x, y in pairs)
        started = (C_COMPILER.started(compiler.command, *step, folder=folder) for step in steps)
        waits = list(map(running.enter_context, started))
        meanwhile()
        for wait in waits:
            wait()
    inputs = (*map(str, objects), *how.system_libraries(has_threads=True))
    compiler.run(*how.linking_shared(inputs, str(place / library.name)), folder=folder)
    by_products = (library.with_suffix(suffix) for suffix in (".exp", ".lib", ".pdb"))
    for path in (*objects, *by_products):
        library.with_name(path.name).unlink(missing_ok=True)
