"""Checks nnkiln against files that Intel's plugin wrote.

A case is a folder with `model.gna`, the float `model.onnx` that it was made from, `case.json`, and
`data.npz`: the frames `in0`, the plugin's outputs `out0` and the float outputs `float0`.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import nnkiln
from nnkiln.ir.types import Array
from nnkiln.runtime.runner import Runner

_ALLOWED = {"I16": 1.0, "I8": 1.2}
"""Of the plugin's RMS error. With int8 weights, luck in rounding decides much of it."""


def outputs(runner: Runner, frames: Array) -> Array:
    (source,), (result,) = runner.inputs, runner.outputs
    return np.stack(
        [runner.run({source.name: x.reshape(source.shape)})[result.name] for x in frames]
    )


def is_exact(runner: Runner, frames: Array, expected: Array) -> bool:
    """Also after a reset."""
    first = outputs(runner, frames)
    runner.reset()
    return np.array_equal(first, expected) and np.array_equal(outputs(runner, frames), expected)


def export(model: Path, output: Path, *flags: str | Path) -> Path:
    command = (sys.executable, "-m", "nnkiln", "export", model, "-o", output, *flags)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return output


def check(case: Path, scratch: Path) -> bool:
    about, data = json.loads((case / "case.json").read_bytes()), np.load(case / "data.npz")
    model, version = case / "model.gna", about["header_version"]
    runners = {"interpreter": nnkiln.interpret(model), "C": nnkiln.compile(model)}
    for target in dict.fromkeys((version, "2.7")):
        rewritten = export(model, scratch / f"{target}.gna", "--gnam-version", target)
        runners[f"as {target}"] = nnkiln.interpret(rewritten)
    exact = {name: is_exact(runner, data["in0"], data["out0"]) for name, runner in runners.items()}

    np.savez(calibration := scratch / "calibration.npz", data["in0"])
    flags = [f"--gnam-version={version}", f"--weight-bits={about['weights'][1:]}"]
    flags += (f"--state={a}={b}" for a, b in about.get("onnx_states", {}).items())
    ours = export(case / "model.onnx", scratch / "ours.gna", "--calibration", calibration, *flags)
    found = outputs(nnkiln.interpret(ours), data["in0"])
    error, theirs = np.sqrt(np.mean((found - data["float0"]) ** 2)), about["plugin_rms_error"]

    verdicts = ", ".join(f"{name} {'exact' if ok else 'DIFFERS'}" for name, ok in exact.items())
    print(f"{case.name}: {verdicts}; export's RMS error {error:.6f}, the plugin's {theirs:.6f}")
    return all(exact.values()) and bool(error <= _ALLOWED[about["weights"]] * theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, metavar="CASE")
    cases = parser.parse_args().cases
    with tempfile.TemporaryDirectory() as folder:
        passed = [check(case, Path(folder)) for case in cases]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
