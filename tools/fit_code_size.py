"""Fit a target's `CodeSize.per_operation` to what its gcc makes of some models.

    python tools/fit_code_size.py FOLDER... --target cortex-m4

The folders hold cases, as for check_target.py. For each, at three prices of flash, it prints the
bytes of code that gcc links at -O2 and the estimate by the target's present numbers. It ends with
new numbers: the least-squares fit, raised until it is `--margin` above every case. It exits with 1
if an estimate is too low.
"""

from __future__ import annotations

import argparse
import itertools
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from check_target import Case

from nnkiln import targets
from nnkiln.backend.c import code_size
from nnkiln.backend.package import footprint
from nnkiln.driver.generate import generate
from nnkiln.driver.options import Options
from nnkiln.ir.types import Array
from nnkiln.toolchain.firmware import linked_bytes

_NO_LIBRARIES = ("-nostdlib", "-Wl,--unresolved-symbols=ignore-all")
_PRICES = (1 / 16, 1, 1024)
"""Of flash: the usual one, and the ends of the range that `--max-flash` searches."""
_MIN_BYTES = 1.0
"""No kind of operation is free, even if the cases cannot tell it from another."""


class Sample(NamedTuple):
    operations: targets.Operations
    own_bytes: int
    """Of the code without the routines of libraries, which are not fitted."""
    is_covered: bool


def samples(specs: list[Path], target: str) -> Iterator[Sample]:
    for spec, price in itertools.product(specs, _PRICES):
        case = Case(spec.parent, 0)
        options = Options.of(case.model, case.options | {"target": target, "embed": True})
        with tempfile.TemporaryDirectory() as folder:
            bundle, _ = generate(replace(options, flash_price=price), Path(folder))
            whole, own = (linked_bytes(bundle, Path(folder), *x) for x in ((), _NO_LIBRARIES))
        if whole is None or own is None:
            sys.exit(f"gcc for {target} is missing, or cannot link {spec.parent.name}")
        flash, ((module, helpers),) = footprint.flash(bundle.unit), bundle.unit.program.modules
        code = whole - flash.weights
        print(f"{spec.parent.name:30} {price:6} {code:8,} {flash.code:8,} {flash.code / code:6.2f}")
        own -= flash.weights + footprint.INTERFACE_BYTES
        yield Sample(code_size.operations(module, helpers), own, code <= flash.code)


def fit(found: list[Sample], margin: float) -> Array:
    """Minimises the relative errors by multiplicative updates, which keep the numbers positive."""
    counts = np.array([np.divide(sample.operations, sample.own_bytes) for sample in found])
    numbers = np.ones(counts.shape[1])
    for _ in range(10_000):
        step = counts.sum(0) / np.maximum(counts.T @ counts @ numbers, 1e-12)
        numbers = np.maximum(numbers * step, _MIN_BYTES)
    return np.asarray(numbers * (1 + margin) / np.min(counts @ numbers))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--target", required=True, choices=targets.NAMES)
    parser.add_argument("--margin", type=float, default=0.05)
    arguments = parser.parse_args()
    specs = [spec for folder in arguments.folders for spec in sorted(folder.rglob("case.json"))]
    found = list(samples(specs, arguments.target))
    if not found:
        sys.exit("there are no cases in these folders")
    print(f"Operations({', '.join(f'{x:.1f}' for x in fit(found, arguments.margin))})")
    return int(not all(sample.is_covered for sample in found))


if __name__ == "__main__":
    sys.exit(main())
