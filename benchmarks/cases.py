"""What is timed: a model, several sets of inputs, and the outputs that are right for the first."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import nnkiln
from nnkiln.driver.options import Options
from nnkiln.frontends import detect
from nnkiln.ir.types import Array
from nnkiln.runtime.profiling import seeded_inputs

_MAX_SAMPLES = 8
_INTEGER_OPS = (
    b"QuantizeLinear",
    b"DequantizeLinear",
    b"QLinear",
    b"ConvInteger",
    b"MatMulInteger",
)


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    options: dict[str, Any]
    samples: list[dict[str, Array]]
    """Each has all the inputs that the file declares, the pinned ones too."""
    outputs: dict[str, Array]
    is_quantized: bool
    atol: float
    rtol: float = 0
    pinned: frozenset[str] = field(default_factory=frozenset)

    @cached_property
    def format(self) -> detect.Format:
        return Options.of(self.path, self.options).open().format

    @property
    def inputs(self) -> dict[str, Array]:
        return self.samples[0]

    def unpinned(self, sample: dict[str, Array]) -> dict[str, Array]:
        return {name: x for name, x in sample.items() if name not in self.pinned}

    def error(self, outputs: list[Array], slack: float = 0) -> str | None:
        """How the outputs are wrong, or None. `slack` is a share of each output's range."""
        if len(outputs) != len(self.outputs):
            return f"{len(outputs)} outputs"
        for got, want in zip(outputs, self.outputs.values(), strict=True):
            if got.size != want.size:
                return f"an output of shape {got.shape}"
            got, wide = got.reshape(want.shape).astype(np.float64), want.astype(np.float64)
            atol = self.atol + slack * _range(want)
            if not np.allclose(got, wide, self.rtol, atol, equal_nan=True):
                return f"off by {np.abs(got - wide).max():.3g}"
        return None


def find(path: Path) -> Iterator[Path]:
    """The model file itself, or each case folder in or below a folder."""
    if path.is_dir():
        yield from (spec.parent for spec in sorted(path.rglob("case.json")))
    else:
        yield path


def load(path: Path, options: dict[str, Any]) -> Case:
    return _recorded(path) if path.is_dir() else _seeded(path, options)


def _recorded(folder: Path) -> Case:
    spec: dict[str, Any] = json.loads((folder / "case.json").read_bytes())
    constants = spec.get("constants", {})
    shapes = {name: shape for name, shape in spec["input_shapes"].items() if name not in constants}
    with np.load(folder / "data.npz") as data:
        inputs, outputs = (
            {name: data[f"{key}{at}"] for at, name in enumerate(spec[f"{key}puts"])}
            for key in ("in", "out")
        )
    count = min(_MAX_SAMPLES, *map(len, inputs.values()))
    return Case(
        folder.name,
        folder / spec["model"],
        {"input_shapes": shapes, "constants": constants},
        [{name: np.array(x[at]) for name, x in inputs.items()} for at in range(count)],
        {name: np.array(y[0]) for name, y in outputs.items()},
        spec["kind"] != "float",
        spec["atol"],
        spec["rtol"],
        frozenset(constants),
    )


def _seeded(path: Path, options: dict[str, Any]) -> Case:
    """Random inputs, with the interpreter's outputs as the right ones."""
    reference = nnkiln.interpret(path, **options)
    inputs = seeded_inputs(reference.inputs)
    outputs = reference.run(inputs)
    data = path.read_bytes()
    is_quantized = any(info.scale for info in reference.inputs)
    is_quantized = is_quantized or any(name in data for name in _INTEGER_OPS)
    atol = max(map(_range, outputs.values())) * (0.02 if is_quantized else 1e-4)
    samples = [{name: np.array(np.roll(x, at)) for name, x in inputs.items()} for at in range(2)]
    return Case(str(path), path, options, samples, outputs, is_quantized, atol)


def _range(x: Array) -> float:
    if x.dtype.kind in "iu" and x.dtype.itemsize <= 2:
        return float(256**x.dtype.itemsize)
    return float(np.abs(x[np.isfinite(x)].astype(np.float64)).max(initial=0))
