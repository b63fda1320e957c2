"""Builds the workload with one compiler and one set of flags, runs it, and compares."""

import dataclasses
import tempfile
from functools import cache
from pathlib import Path

from backend import harness
from compilers import workload
from targets import emulated

from nnkiln import targets

LEVELS = ("-O0", "-Os", "-O3", "-Ofast")
LANGUAGES = {"c": ("-std=c99", "-pedantic"), "c++": ("-xc++", "-std=c++17")}
_FLAGS = (*harness.WARNINGS, "-Wno-unknown-warning-option", "-Wno-deprecated-ofast")
_WITHOUT_AVX = ("qemu-x86_64", "-cpu", "Nehalem")


@cache
def _workload():
    model, runs = workload.model_and_runs()
    return model, runs, harness.interpreted(model, runs)


@cache
def _program(target):
    model = _workload()[0]
    return harness.with_variants(model) if target == "x86-64" else harness.compiled(model, target)


def faults_here(compiler, level, language, target):
    """For a target of this machine's architecture. One that it cannot run is only built."""
    _, runs, expected = _workload()
    program, faults = _program(target), {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        harness.write(program, folder)
        flags = (level, *LANGUAGES[language], *_FLAGS, "-fPIC")
        harness.output_of(*compiler, *flags, "-c", "net.c", "-o", "net.o", cwd=folder)
        # With -Ofast, the program starts by turning denormals off.
        harness.link_driver(program, folder, "cc", level, "net.o")
        for emulator in [()] * program.target.runs_here() + [_WITHOUT_AVX] * bool(program.variants):
            found = workload.faults(harness.driven(program, runs, folder, emulator), expected)
            faults |= {" ".join((name, *emulator[-1:])): fault for name, fault in found.items()}
    return faults


def faults_elsewhere(level, target):
    """For a target of another architecture, built by the installed ziglang and emulated."""
    _, runs, expected = _workload()
    emulator = emulated.strict_emulator(targets.find(target))
    flags = (*emulator.flags, level, *_FLAGS)
    runner = emulated.runner_for(_program(target), dataclasses.replace(emulator, flags=flags))
    return workload.faults(emulated.results(runner, runs), expected)
