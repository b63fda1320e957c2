"""For each architecture, how a program is built for it and what runs that."""

from __future__ import annotations

import importlib.util
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nnkiln.support.errors import NnkilnError, require
from nnkiln.support.files import attempting
from nnkiln.targets import Target
from nnkiln.toolchain.compilers import C_COMPILER, ZIG

PROGRAM, INPUT_FILE, OUTPUT_FILE = "program", "input.bin", "output.bin"
"""The files in an emulator's working folder. `driver.c` describes the last two."""

_SOURCES = Path(__file__).parent
_ZIG = (*ZIG, "cc")


@dataclass(frozen=True)
class Emulator(ABC):
    flags: tuple[str, ...] | None = None
    """Compiler flags. The default is the target's `static_zig_flags`."""
    compiler: tuple[str, ...] = _ZIG
    support: tuple[str, ...] = (str(_SOURCES / "hosted.c"),)
    """The sources and linker flags that implement `platform.h`."""

    def missing(self) -> list[str]:
        """For each tool that is not installed, how to get it."""
        lacks_zig = self.compiler == _ZIG and not importlib.util.find_spec("ziglang")
        return ["install the compiler with `pip install ziglang`"] * lacks_zig

    def build(self, folder: Path, target: Target) -> None:
        """Build the program from the folder's `net.c` and `exchange.h`."""
        sources = (str(folder / "net.c"), str(_SOURCES / "driver.c"), *self.support)
        options = ("-O2", "-g0", "-DNDEBUG", "-I", str(folder), "-o", str(folder / PROGRAM))
        flags = target.toolchain.static_zig_flags if self.flags is None else self.flags
        replace(C_COMPILER, is_cross=True).run(self.compiler, *options, *flags, *sources)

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


# With `-icount shift=0` each instruction takes a nanosecond, so the board's timer counts them.
_BOARD = "-M mps2-an386 -display none -serial none -monitor none -nic none -icount shift=0"

_BY_ARCHITECTURE: dict[str | None, Emulator] = {
    "x86_64": Qemu(command=("qemu-x86_64", "-cpu", "max")),
    "aarch64": Qemu(command=("qemu-aarch64", "-cpu", "max")),
    "wasm32": Wasmtime(),
    "thumb": Qemu(
        # The program is bare-metal. Naming Linux is only how zig is made to supply libm.
        ("-target", "thumb-linux-musleabihf", "-mcpu=cortex_m4", "-ffreestanding"),
        support=(str(_SOURCES / "mps2.c"), f"-Wl,-T,{_SOURCES / 'mps2.ld'}"),
        command=("qemu-system-arm", *_BOARD.split(), "-semihosting", "-kernel"),
        package="qemu-system-arm",
    ),
}


def emulator_for(target: Target) -> Emulator:
    require(
        target.isa.architecture in _BY_ARCHITECTURE,
        f"the target '{target.name}' has no emulator",
        "its code runs on this machine as it is",
    )
    return _BY_ARCHITECTURE[target.isa.architecture]
