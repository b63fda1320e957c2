"""What differs between systems and compilers: the names of files, and the spelling of options."""

from __future__ import annotations

import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

System: TypeAlias = Literal["windows", "macos", "unix"]
_HOSTS: dict[str, System] = {"win32": "windows", "darwin": "macos"}

_LIKE_MSVC = re.compile(r"(?i)(.*[/\\])?(clang-)?cl(-\d+)?(\.exe)?|--driver-mode=cl")
_FOR_WINDOWS = re.compile(r"[^/\\]*-(mingw32|windows)\b[^/\\]*$")
_FOR_MACOS = re.compile(r"[^/\\]*-(macos|apple-darwin)[^/\\]*$")


def host_system() -> System:
    return _HOSTS.get(sys.platform, "unix")


def command_line(words: Iterable[str]) -> str:
    """As a user of this system types it."""
    return subprocess.list2cmdline(words) if host_system() == "windows" else shlex.join(words)


@dataclass(frozen=True)
class Conventions:
    """Each method that builds something gives the arguments for the tool."""

    system: System
    """The one that the code is built for."""
    is_msvc: bool = False
    """Whether the compiler takes the options of Microsoft's `cl`, and not those of gcc."""

    @staticmethod
    def of(compiler: Sequence[str]) -> Conventions:
        """A cross compiler has its system in its name or in a flag."""
        if any(map(_LIKE_MSVC.fullmatch, compiler)):
            return Conventions("windows", is_msvc=True)
        if any(map(_FOR_WINDOWS.search, compiler)):
            return Conventions("windows")
        return Conventions("macos" if any(map(_FOR_MACOS.search, compiler)) else host_system())

    @property
    def object_suffix(self) -> str:
        return ".obj" if self.is_msvc else ".o"

    @property
    def program_suffix(self) -> str:
        return ".exe" if self.system == "windows" else ""

    @property
    def shared_suffix(self) -> str:
        return {"windows": ".dll", "macos": ".dylib", "unix": ".so"}[self.system]

    def library_files(self, stem: str, kind: str) -> tuple[str, ...]:
        """The library and, if a program links with another file than it loads, that one too."""
        if kind == "static":
            return (f"lib{stem}.lib" if self.is_msvc else f"lib{stem}.a",)
        if self.system == "windows":
            return (f"{stem}.dll", f"{stem}.lib")
        return (f"lib{stem}{self.shared_suffix}",)

    @property
    def position_independent(self) -> tuple[str, ...]:
        return () if self.system == "windows" else ("-fPIC",)

    def system_libraries(self, has_threads: bool) -> tuple[str, ...]:
        return () if self.system == "windows" else ("-lm", *["-pthread"] * has_threads)

    def compiling(self, source: str, result: str, *flags: str) -> tuple[str, ...]:
        if self.is_msvc:
            return (*self._for_msvc([source]), *flags, "-c", source, f"-Fo{result}")
        return ("-O2", *flags, "-c", source, "-o", result)

    def linking(self, inputs: Sequence[str], result: str) -> tuple[str, ...]:
        """`inputs` are sources, objects and flags."""
        if self.is_msvc:
            return (*self._for_msvc(inputs), *inputs, f"-Fe{result}")
        return ("-O2", *inputs, "-o", result)

    def linking_shared(self, inputs: Sequence[str], result: str) -> tuple[str, ...]:
        if self.is_msvc:
            return self.linking(("-LD", *inputs), result)
        name = result.rpartition("/")[2]
        naming = {
            "windows": f"-Wl,--out-implib={result.removesuffix('.dll')}.lib",
            "macos": f"-Wl,-install_name,{name}",
            "unix": f"-Wl,-soname,{name}",
        }
        return self.linking(("-shared", naming[self.system], *inputs), result)

    def archiving(self, objects: Sequence[str], result: str) -> tuple[str, ...]:
        return (
            ("-nologo", f"-out:{result}", *objects) if self.is_msvc else ("rcs", result, *objects)
        )

    def _for_msvc(self, inputs: Sequence[str]) -> tuple[str, ...]:
        has_exceptions = any(name.endswith(".cpp") for name in inputs)
        return ("-nologo", "-O2", "-MD", *["-EHsc"] * has_exceptions)


def every_library_file(stem: str) -> set[str]:
    """Whatever name a library of this model may have."""
    every = (Conventions("unix"), Conventions("macos"), Conventions("windows", is_msvc=True))
    kinds = ("static", "shared")
    return {name for each in every for kind in kinds for name in each.library_files(stem, kind)}
