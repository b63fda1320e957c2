"""Builds a program for another processor, and runs it in an emulator."""

from __future__ import annotations

from nnkiln.support.errors import require
from nnkiln.targets import Target
from nnkiln.toolchain.emulators.boards import BOARDS, bare_metal
from nnkiln.toolchain.emulators.emulator import Emulator, Qemu, Wasmtime

_HOSTED: dict[str | None, Emulator] = {
    "x86_64": Qemu(command=("qemu-x86_64", "-cpu", "max")),
    "aarch64": Qemu(command=("qemu-aarch64", "-cpu", "max")),
    "wasm32": Wasmtime(),
}


def emulator_for(target: Target) -> Emulator:
    if target.isa.architecture in BOARDS:
        return bare_metal(target)
    require(
        target.isa.architecture in _HOSTED,
        f"the target '{target.name}' has no emulator",
        "its code runs on this machine as it is",
    )
    return _HOSTED[target.isa.architecture]
