"""Run case folders on other processors, in emulators, and compare with this processor.

    python tools/check_target.py FOLDER... --target neon --target wasm [--samples N]

A case folder has a `case.json`, the model that it names, and a `data.npz` with the inputs `in0`,
`in1`, ... and the expected outputs `out0`, ..., each with a leading axis of samples. Outputs have
to be within the case's tolerance, and integers must have the bits that `native` gives.

For a microcontroller it also prints the instructions, flash, stack and RAM of a build by gcc, or
by `--compiler clang`. `--flags=-Os` adds flags for the model. Flash is always that of gcc at -O2.
"""

from __future__ import annotations

import argparse
import json
import shlex
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import nnkiln
from nnkiln import targets
from nnkiln.backend.emit import Program
from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.footprint import ram
from nnkiln.backend.package.unit import Unit
from nnkiln.driver.options import Options
from nnkiln.driver.pipeline import compile_program
from nnkiln.ir.types import Array
from nnkiln.runtime.emulated import EmulatedRunner
from nnkiln.runtime.runner import Runner
from nnkiln.toolchain.emulators.boards import bare_metal
from nnkiln.toolchain.firmware import linked_bytes

Results = list[dict[str, Array]]


class Case:
    def __init__(self, folder: Path, most_samples: int) -> None:
        self.spec: dict[str, Any] = json.loads((folder / "case.json").read_text())
        self.data = dict(np.load(folder / "data.npz"))
        self.model = folder / self.spec["model"]
        self.samples = range(min(self.spec["samples"], most_samples))
        self.constants = self.spec.get("constants", {})
        shapes = self._free(self.spec["input_shapes"])
        self.options = {"input_shapes": shapes, "constants": self.constants}

    def _free(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {name: x for name, x in inputs.items() if name not in self.constants}

    def stored(self, prefix: str, side: str) -> Results:
        names = list(enumerate(self.spec[side]))
        return [{name: self.data[f"{prefix}{at}"][n] for at, name in names} for n in self.samples]

    def results(self, runner: Runner) -> Iterator[dict[str, Array]]:
        for inputs in self.stored("in", "inputs"):
            if not self.spec["sequence"]:
                runner.reset()
            yield runner.run(self._free(inputs))

    def is_matched_by(self, found: Results) -> bool:
        """A case may have a second set of right answers, from another runtime."""
        return any(
            all(self._is_close(got, want) for got, want in pairs(found, stored))
            for prefix in ("out", "alt")
            if f"{prefix}0" in self.data
            for stored in [self.stored(prefix, "outputs")]
        )

    def _is_close(self, got: Array, want: Array) -> bool:
        got, want = got.astype(np.float64), want.astype(np.float64)
        return (
            got.shape == want.shape
            and np.allclose(got, want, self.spec["rtol"], self.spec["atol"], equal_nan=True)
            and not np.abs(got - want).mean() > self.spec.get("mean_atol", np.inf)
        )


def pairs(found: Results, expected: Results) -> Iterator[tuple[Array, Array]]:
    for outputs, wanted in zip(found, expected, strict=True):
        yield from ((outputs[name], want) for name, want in wanted.items())


def check(case: Case, target: str, native: Results, build: argparse.Namespace) -> tuple[bool, str]:
    request = Options.of(case.model, case.options | {"target": target})
    program = compile_program(request.open(), request)
    board = bare_metal(program.target, build.compiler) if program.target.toolchain.gcc else None
    runner = EmulatedRunner(program, board and replace(board, flags=(*board.flags, *build.flags)))
    found = list(case.results(runner))
    if not case.is_matched_by(found):
        return False, "differs from the stored outputs"
    if any(a.dtype.kind != "f" and not np.array_equal(a, b) for a, b in pairs(found, native)):
        return False, "has other integers than native"
    return True, f"ok; {costs(program, runner)}" if board else "ok"


def costs(program: Program, runner: EmulatedRunner) -> str:
    (instructions, stack_bytes), unit = runner.cost, Unit(program, "net", embed=True)
    each = instructions / max(sum(step.macs for step in program.steps), 1)
    with tempfile.TemporaryDirectory() as folder:
        (bundle := Bundle(unit, "net")).write(Path(folder))
        flash = linked_bytes(bundle, Path(folder))
    sizes = {"flash": flash, "stack": stack_bytes, "RAM": ram(unit).total}
    listed = ", ".join(f"{name} {size:,}" for name, size in sizes.items() if size)
    return f"{instructions:,} instructions, {each:.2f} a MAC; {listed}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--target", action="append", required=True, choices=targets.NAMES)
    parser.add_argument("--samples", type=int, default=sys.maxsize, help="at most so many a case")
    parser.add_argument("--compiler", choices=("gcc", "clang"))
    parser.add_argument("--flags", type=shlex.split, default=[])
    arguments = parser.parse_args()
    specs = [spec for folder in arguments.folders for spec in sorted(folder.rglob("case.json"))]
    passed = 0
    for spec in specs:
        case = Case(spec.parent, arguments.samples)
        native = list(case.results(nnkiln.compile(case.model, **case.options)))
        for target in arguments.target:
            try:
                is_right, verdict = check(case, target, native, arguments)
            except nnkiln.NnkilnError as error:
                is_right, verdict = False, str(error)
            passed += is_right
            print(f"{spec.parent.name:30} {target:10} {verdict}", flush=True)
    print(f"{passed}/{len(specs) * len(arguments.target)} match")
    return 0 if 0 < passed == len(specs) * len(arguments.target) else 1


if __name__ == "__main__":
    sys.exit(main())
