"""Runs the back end's test models on other processors."""

import dataclasses
import platform

from backend import harness
from needs import need

from nnkiln.runtime.emulated import EmulatedRunner
from nnkiln.toolchain.emulators import emulator_for
from nnkiln.toolchain.emulators.boards import bare_metal
from nnkiln.toolchain.emulators.emulator import Qemu


def old_x86(cpu, compiler="gcc"):
    """The system's compiler is used, which spares zig the building of one more C library."""
    need(missing=["use an x86-64 machine"] * (platform.machine() != "x86_64"), programs=[compiler])
    emulator = Qemu(harness.C99, (compiler,), command=("qemu-x86_64", "-cpu", cpu))
    return dataclasses.replace(emulator, support=(*emulator.support, "-lm"))


def strict_board(target, compiler, *flags):
    """gcc links the program, whichever compiler builds the model."""
    need(programs=target.toolchain.gcc[:1])
    board = bare_metal(target, compiler)
    alignment = "-Wcast-align=strict" if compiler == "gcc" else "-Wcast-align"
    return dataclasses.replace(board, flags=(*board.flags, *harness.C99, alignment, *flags))


def strict_emulator(target):
    """It has no more than the target may assume, and its compiler allows no warning."""
    if target.name == "x86-64":
        return old_x86("Nehalem")
    if target.toolchain.gcc:
        return strict_board(target, "gcc")
    emulator = dataclasses.replace(
        emulator_for(target), flags=(*target.toolchain.static_zig_flags, *harness.C99)
    )
    if target.name == "neon":
        return dataclasses.replace(emulator, command=("qemu-aarch64", "-cpu", "cortex-a53"))
    return emulator


def runner_for(program, emulator=None):
    emulator = emulator or strict_emulator(program.target)
    need(missing=emulator.missing())
    return EmulatedRunner(program, emulator)


def results(runner, runs):
    names = [info.name for info in runner.inputs]
    return [runner.run(dict(zip(names, inputs, strict=True))) for inputs in runs]


def executed(program, runs, compiler=None):
    """As `harness.executed`."""
    return results(runner_for(program), runs)
