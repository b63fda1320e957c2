"""Finds a C compiler, and builds a shared library with it."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nnkiln.errors import NnkilnError
from nnkiln.files import attempting

_OTHER_COMPILER = "set CC to a working C compiler, or unset it to let nnkiln find one"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]

    @property
    def version(self) -> str:
        return _version(self.command)

    def build_library(self, source: Path, library: Path) -> None:
        flags = ("-O2", "-fPIC", "-shared", "-pthread", "-o", str(library), str(source), "-lm")
        _output_of(self.command, *flags)


def find_compiler() -> Compiler:
    """`$CC`, else the system's compiler, else the one in the `ziglang` package."""
    if chosen := os.environ.get("CC", "").strip():
        try:
            return Compiler((chosen,) if shutil.which(chosen) else tuple(shlex.split(chosen)))
        except ValueError as error:
            raise NnkilnError(f"CC is not a command: {error}", _OTHER_COMPILER) from error
    for name in ("cc", "gcc", "clang"):
        if path := shutil.which(name):
            return Compiler((path,))
    if importlib.util.find_spec("ziglang"):
        # zig builds for this very CPU unless told not to; the target alone is to decide that.
        return Compiler((sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"))
    raise NnkilnError(
        "no C compiler was found",
        "install one with `pip install 'nnkiln[ziglang]'`, or install gcc or clang, or set CC",
        "nnkiln.interpret and `nnkiln run --engine interpreter` need none",
    )


@cache
def _version(command: tuple[str, ...]) -> str:
    return _output_of(command, "--version")


def _output_of(command: tuple[str, ...], *arguments: str) -> str:
    name = shlex.join(command)
    with attempting(f"run the C compiler `{name}`", _OTHER_COMPILER):
        done = subprocess.run(
            (*command, *arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    if done.returncode:
        said = [line[:300] for line in done.stdout.splitlines()[:12]]
        message = f"the C compiler `{name}` failed with status {done.returncode}"
        raise NnkilnError(message, *said, _OTHER_COMPILER)
    return done.stdout
