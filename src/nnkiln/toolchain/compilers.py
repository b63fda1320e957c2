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

Command: TypeAlias = tuple[str, ...]

ZIG = (sys.executable, "-m", "ziglang")
LIKE_GCC = ("-fno-unwind-tables", "-fshort-enums", "-fno-sanitize=undefined")
"""Without these, zig's objects for a microcontroller do not link cleanly with gcc's."""


@dataclass(frozen=True)
class Tool:
    title: str
    variable: str
    names: tuple[str, ...]
    """Its usual program names. The first is also zig's subcommand for it."""
    zig_flags: Command = ()
    is_cross: bool = False
    """Whether it is for another kind of processor, and so has to be zig's."""

    def find(self) -> Command | None:
        """The environment variable's command, else the system's tool, else that of `ziglang`."""
        if self.is_cross:
            return (*ZIG, self.names[0])
        if chosen := os.environ.get(self.variable, "").strip():
            try:
                return (chosen,) if shutil.which(chosen) else tuple(shlex.split(chosen))
            except ValueError as error:
                message = f"{self.variable} is not a command: {error}"
                raise NnkilnError(message, self._hint) from error
        for name in filter(shutil.which, self.names):
            return (name,)
        has_zig = importlib.util.find_spec("ziglang")
        return (*ZIG, self.names[0], *self.zig_flags) if has_zig else None

    def run(self, command: Command, *arguments: str) -> str:
        """Run it, and return what it prints."""
        with self.started(command, *arguments) as wait:
            return wait()

    @contextmanager
    def started(self, command: Command, *arguments: str) -> Iterator[Callable[[], str]]:
        """Gives a function that waits for the tool's output. Leaving the block ends the tool."""
        name = f"the {self.title} `{shlex.join(command)}`"
        with attempting(f"run {name}", self._hint):
            process = subprocess.Popen(
                (*command, *arguments),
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


# zig defaults to -march=native. Only the generated code's attributes may enable instructions.
C_COMPILER = Tool("C compiler", "CC", ("cc", "gcc", "clang"), ("-mcpu=baseline",))
CPP_COMPILER = Tool("C++ compiler", "CXX", ("c++", "g++", "clang++"), ("-mcpu=baseline",))
ARCHIVER = Tool("archiver", "AR", ("ar",))


@dataclass(frozen=True)
class Invocation:
    tool: Tool
    command: Command
    arguments: Command = ()

    def __str__(self) -> str:
        return shlex.join((*self.command, *self.arguments))

    def run(self, *more: str) -> str:
        return self.tool.run(self.command, *self.arguments, *more)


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
    return compiler.run("--version")


def processors() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def build_library(
    sources: Sequence[Path], library: Path, meanwhile: Callable[[], object] = lambda: None
) -> None:
    """Compiles the sources side by side, while this thread calls `meanwhile`."""
    compiler, flags = find_compiler(), ("-O2", "-fPIC", "-pthread")
    objects = [source.with_suffix(".o") for source in sources]
    with ExitStack() as running:
        steps = (
            (*flags, "-c", str(x), "-o", str(y)) for x, y in zip(sources, objects, strict=True)
        )
        waits = [running.enter_context(C_COMPILER.started(compiler.command, *x)) for x in steps]
        meanwhile()
        for wait in waits:
            wait()
    compiler.run(*flags, "-shared", "-o", str(library), *map(str, objects), "-lm")
    for path in objects:
        path.unlink(missing_ok=True)
