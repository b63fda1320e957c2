"""How a program is built for another processor, and what runs it."""

from __future__ import annotations

import importlib.util
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nnkiln.support.errors import NnkilnError
from nnkiln.support.files import attempting
from nnkiln.targets import Target
from nnkiln.toolchain.compilers import C_COMPILER, ZIG, Command

PROGRAM, INPUT_FILE, OUTPUT_FILE = "program", "input.bin", "output.bin"
"""The files in an emulator's working folder. `driver.c` describes the last two."""

SOURCES = Path(__file__).parent
ZIG_CC = (*ZIG, "cc")


def cross_compile(compiler: Command, *arguments: str) -> None:
    replace(C_COMPILER, is_cross=True).run(compiler, *arguments)


@dataclass(frozen=True)
class Emulator(ABC):
    flags: tuple[str, ...] | None = None
    """Compiler flags. The default is the target's `static_zig_flags`."""
    compiler: tuple[str, ...] = ZIG_CC
    support: tuple[str, ...] = (str(SOURCES / "hosted.c"),)
    """The sources and linker flags that implement `platform.h`."""

    def missing(self) -> list[str]:
        """For each tool that is not installed, how to get it."""
        lacks_zig = self.compiler == ZIG_CC and not importlib.util.find_spec("ziglang")
        if not shutil.which(self.compiler[0]):
            return [f"install {self.compiler[0]}"]
        return ["install the compiler with `pip install ziglang`"] * lacks_zig

    def build(self, folder: Path, target: Target) -> None:
        """Build the program from the folder's `net.c` and `exchange.h`."""
        sources = (str(folder / "net.c"), str(SOURCES / "driver.c"), *self.support)
        options = ("-O2", "-g0", "-DNDEBUG", "-I", str(folder), "-o", str(folder / PROGRAM))
        flags = target.toolchain.static_zig_flags if self.flags is None else self.flags
        cross_compile(self.compiler, *options, *flags, *sources)

    @abstractmethod
    def load(self, folder: Path) -> Callable[[], None]:
        """A function that runs the folder's program once, on its input file."""


@dataclass(frozen=True, kw_only=True)
class Qemu(Emulator):
    command: tuple[str, ...]
    package: str = "qemu-user"

    def missing(self) -> list[str]:
        advice = f"install {self.command[0]}, which Debian and Ubuntu have in {self.package}"
        return super().missing() + [advice] * (not shutil.which(self.command[0]))

    def load(self, folder: Path) -> Callable[[], None]:
        return partial(self._run, folder)

    def _run(self, folder: Path) -> None:
        with attempting(f"run {self.command[0]}"):
            done = subprocess.run(
                (*self.command, folder / PROGRAM),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
            )
        if done.returncode:
            message = f"the program ended with status {done.returncode} in {self.command[0]}"
            raise NnkilnError(message, *done.stderr.splitlines()[:6])


@dataclass(frozen=True)
class Wasmtime(Emulator):
    def missing(self) -> list[str]:
        advice = "install wasmtime with `pip install wasmtime`"
        return super().missing() + [advice] * (not importlib.util.find_spec("wasmtime"))

    def load(self, folder: Path) -> Callable[[], None]:
        import wasmtime

        engine = wasmtime.Engine()
        module, linker = (
            wasmtime.Module.from_file(engine, folder / PROGRAM),
            wasmtime.Linker(engine),
        )
        linker.define_wasi()

        def run() -> None:
            system = wasmtime.WasiConfig()
            system.preopen_dir(str(folder), ".")
            with wasmtime.Store(engine) as store:
                store.set_wasi(system)
                start = linker.instantiate(store, module).exports(store)["_start"]
                assert isinstance(start, wasmtime.Func)
                try:
                    start(store)
                except (wasmtime.Trap, wasmtime.WasmtimeError) as error:
                    raise NnkilnError(f"the program failed in wasmtime: {error}") from error

        return run
