"""Checks one build for a range of sizes against onnxruntime, and times it beside fixed builds.

    python -m benchmarks.ranges MODEL... --dim height=64..256 --dim samples=2000..48000

Each model takes the sizes that it has. Its float inputs are random, and its integers are 1.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import nnkiln
from benchmarks.timing import medians
from nnkiln.cli.options import parsed
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.types import Array
from nnkiln.runtime.runner import Runner

_CHECKED_SIZES = 24
_TOLERANCE = 1e-3
"""Of an output's largest magnitude."""
_TIMED_SHARES = (0.0, 0.37, 1.0)
"""Where in each range the builds are timed. The middle one is seldom a round number."""


def _inputs(runner: Runner, sizes: Mapping[str, int]) -> dict[str, Array]:
    random, arrays = np.random.default_rng(0), {}
    for info in runner.inputs:
        shape = fixed_all(info.shape_at(sizes))
        data = random.standard_normal(shape) if info.dtype.kind == "f" else np.ones(shape)
        arrays[info.name] = data.astype(info.dtype)
    return arrays


def _error(runner: Runner, session: onnxruntime.InferenceSession, sizes: dict[str, int]) -> float:
    inputs, errors = _inputs(runner, sizes), []
    for got, wanted in zip(runner.run(inputs).values(), session.run(None, inputs), strict=True):
        if got.shape != wanted.shape:
            raise SystemExit(f"at {sizes}, an output is {got.shape} and not {wanted.shape}")
        errors.append(np.abs(got - wanted).max() / np.abs(wanted).max())
    if not np.max(errors) <= _TOLERANCE:
        raise SystemExit(f"at {sizes}, an output is off by {np.max(errors):.2g} of its range")
    return float(np.max(errors))


def _report(model: Path, given: Mapping[str, tuple[int, int]], target: str, seconds: float) -> None:
    session = onnxruntime.InferenceSession(model)
    axes = {size for entry in session.get_inputs() for size in entry.shape}
    dims = {name: bounds for name, bounds in given.items() if name in axes}
    ranged, random = nnkiln.compile(model, dims=dims, target=target), np.random.default_rng(0)
    timed = [
        {name: round(low + share * (high - low)) for name, (low, high) in dims.items()}
        for share in _TIMED_SHARES
    ]
    drawn = (
        {name: int(random.integers(low, high + 1)) for name, (low, high) in dims.items()}
        for _ in range(_CHECKED_SIZES)
    )
    error = max(_error(ranged, session, sizes) for sizes in (*timed, *drawn))
    del session
    print(f"{model.name}: off by at most {error:.1g} of the range")
    for sizes in timed:
        fixed, inputs = nnkiln.compile(model, dims=sizes, target=target), _inputs(ranged, sizes)
        ours, best = medians([partial(x.run, inputs) for x in (ranged, fixed)], seconds, 1)
        print(f"  {sizes}: {ours * 1e3:.3g} ms, {ours / best:.2f} of a fixed build's", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--dim", action="append", required=True, help="NAME=1..512")
    parser.add_argument("--target", default="native")
    parser.add_argument("--seconds", type=float, default=1.0)
    arguments = parser.parse_args()
    dims = parsed({"dims": arguments.dim})["dims"]
    for model in arguments.models:
        _report(model, dims, arguments.target, arguments.seconds)


if __name__ == "__main__":
    main()
