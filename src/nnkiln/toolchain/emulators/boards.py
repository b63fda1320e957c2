"""QEMU's boards for the microcontrollers, and the programs that run on them with no system."""

from __future__ import annotations

import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from nnkiln.targets import Target
from nnkiln.toolchain.compilers import LIKE_GCC, Command
from nnkiln.toolchain.emulators.emulator import PROGRAM, SOURCES, ZIG_CC, Qemu, cross_compile

# With `-icount shift=0` each instruction takes a nanosecond, so that a board can count them.
_HEADLESS = "-display none -serial none -monitor none -nic none -icount shift=0 -semihosting"
_MEMORY = "MEMORY {{ BOOT : ORIGIN = {:#x}, LENGTH = 4K  RAM : ORIGIN = {:#x}, LENGTH = {}M }}\n"


class Board(NamedTuple):
    qemu: str
    package: str
    core: Command
    """The source that implements `core.h`, and its flags."""
    memory: tuple[int, int, int]
    """The address that the core starts from, that of the RAM, and the RAM's megabytes."""
    zig_targets: tuple[str, str]
    """With gcc's calling convention. The second names Linux only so that zig supplies libm."""
    zig_core: str


def _cortex_m(machine: str, megahertz: int, ram: tuple[int, int], abi: str, zig_core: str) -> Board:
    core = (str(SOURCES / "cortex_m.c"), f"-DCLOCK_MHZ={megahertz}")
    triples = f"thumb-freestanding-{abi}", f"thumb-linux-musl{abi}"
    return Board(
        f"qemu-system-arm -M {machine}", "qemu-system-arm", core, (0, *ram), triples, zig_core
    )


BOARDS: dict[str | None, Board] = {
    "thumbv6m": _cortex_m(
        f"microbit -global nrf51-soc.sram-size={64 << 20}",
        16,
        (0x20000000, 64),
        "eabi",
        "cortex_m0",
    ),
    "thumb": _cortex_m("mps2-an386", 25, (0x21000000, 16), "eabihf", "cortex_m4+vfp4d16sp"),
    "thumbv8.1m.main": _cortex_m(
        "mps3-an547", 32, (0x60000000, 256), "eabihf", "cortex_m55+mve_fp"
    ),
    "riscv32": Board(
        "qemu-system-riscv32 -M virt -bios none -cpu lowrisc-ibex",
        "qemu-system-misc",
        (str(SOURCES / "riscv.c"),),
        (0x80000000, 0x80001000, 120),
        ("riscv32-freestanding", "riscv32-linux-musl"),
        "generic_rv32+m+c",
    ),
}
"""By architecture."""


@dataclass(frozen=True, kw_only=True)
class BareMetal(Qemu):
    """`compiler` and `flags` are for the model's file alone."""

    board: Board
    linker: Command
    """It builds the rest, and supplies the C library."""

    def build(self, folder: Path, target: Target) -> None:
        model, script = str(folder / "net.o"), folder / "board.ld"
        memory = _MEMORY.format(*self.board.memory)
        script.write_text(memory + (SOURCES / "bare_metal.ld").read_text("ascii"), "ascii")
        flags = ("-O2", "-g0", *(self.flags or ()))
        cross_compile(self.compiler, *flags, "-c", str(folder / "net.c"), "-o", model)
        sources = (str(SOURCES / "driver.c"), str(SOURCES / "bare_metal.c"), *self.board.core)
        options = ("-O2", "-g0", "-I", str(folder), "-T", str(script), "-o", str(folder / PROGRAM))
        cross_compile(self.linker, *options, *sources, model, "-lm")


def bare_metal(target: Target, compiler: Literal["gcc", "clang"] | None = None) -> BareMetal:
    """By default gcc builds the model if it is installed, and otherwise zig's clang."""
    board, gcc = BOARDS[target.isa.architecture], target.toolchain.gcc
    core = (f"-mcpu={board.zig_core}", "-ffreestanding", *LIKE_GCC)
    clang, with_libm = (("-target", x, *core) for x in board.zig_targets)
    uses_gcc = compiler == "gcc" or (compiler is None and _links(gcc))
    return BareMetal(
        compiler=gcc[:1] if uses_gcc else ZIG_CC,
        flags=gcc[1:] if uses_gcc else clang,
        linker=(*gcc, "-nostartfiles") if _links(gcc) else (*ZIG_CC, *with_libm),
        command=(*board.qemu.split(), *_HEADLESS.split(), "-kernel"),
        package=board.package,
        board=board,
    )


@cache
def _links(gcc: Command) -> bool:
    """Whether it is installed, with a C library for this core."""
    try:
        with tempfile.TemporaryDirectory(prefix="nnkiln-") as folder:
            command = (*gcc, "-nostartfiles", "-xc", "-", "-lm")
            done = subprocess.run(
                command, input=b"#include <math.h>", cwd=folder, capture_output=True
            )
    except OSError:
        return False
    return not done.returncode
