"""The data of a program that checks a build of the model against stored inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnkiln.backend.package.tolerance import MIN_MAGNITUDE, Magnitudes
from nnkiln.ir import ops
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import F16, F64, Array

_NOISE_MARGIN = 2


@dataclass(frozen=True)
class Vectors:
    """Inputs, and the outputs of each of several runs on them, which differ by the state."""

    inputs: Sequence[Array]
    sizes: Mapping[Symbol, int]
    runs: Sequence[Sequence[Array]]
    jittered_runs: Sequence[Sequence[Array]]
    """The same runs with a small error added to each sum: how far correct code may deviate."""


class Expected(NamedTuple):
    """What one output has to be after one run."""

    values: Array
    magnitudes: Magnitudes | None
    """None for integers, which have to be equal."""


@dataclass(frozen=True)
class SelfTest:
    """What `self_test.c.j2` reads."""

    model: Model
    vectors: Vectors

    @property
    def tolerance(self) -> float:
        return tolerance_of(self.model)

    @property
    def has_float16(self) -> bool:
        return _has_float16(self.model)

    @property
    def has_floats(self) -> bool:
        return any(each.magnitudes and each.values.size for run in self.runs for each in run)

    @property
    def needs_math(self) -> bool:
        """Firmware may have no C library, so <math.h> is included only if it has to be."""
        return self.has_float16 or not all(np.isfinite(x).all() for x in self.arrays.values())

    @property
    def arrays(self) -> dict[str, Array]:
        """The stored inputs and expected outputs, by their C names."""
        arrays = {f"nk_input{at}": x for at, x in enumerate(self.vectors.inputs)}
        for run, outputs in enumerate(self.vectors.runs):
            arrays |= {f"nk_run{run}_output{at}": y for at, y in enumerate(outputs) if y.size}
        return arrays

    @property
    def sizes(self) -> dict[Symbol, str]:
        """The C for each dynamic size: a number if it is given, a variable if it is measured."""
        given = {symbol: str(self.vectors.sizes[symbol]) for symbol in self.model.given_sizes}
        return given | {symbol: f"size{at}" for at, symbol in enumerate(self.model.measured_sizes)}

    @cached_property
    def runs(self) -> list[list[Expected]]:
        pairs = zip(self.vectors.runs, self.vectors.jittered_runs, strict=True)
        return [list(map(self._expected, outputs, jittered)) for outputs, jittered in pairs]

    def _expected(self, y: Array, jittered: Array) -> Expected:
        if y.dtype.kind != "f":
            return Expected(y, None)
        magnitudes = Magnitudes.of([y], self.tolerance)
        gain, low, high = magnitudes
        # Where rounding alone moves an element by more than its tolerance, raise the floor.
        if jittered.shape == y.shape:
            with np.errstate(all="ignore"):
                noise = np.abs(jittered.astype(F64) - y) / self.tolerance
            noise = noise[np.isfinite(noise) & (noise > magnitudes.at(y))]
            low = min(max(low, _NOISE_MARGIN * noise.max(initial=0)), max(high, MIN_MAGNITUDE))
        return Expected(y, Magnitudes(gain, low, max(low, high)))


def tolerance_of(model: Model) -> float:
    return 2e-2 if _has_float16(model) or _rounds_to_bfloat16(model.graph) else 1e-3


def _rounds_to_bfloat16(graph: Graph) -> bool:
    bodies = (body for x in graph.nodes if isinstance(x.op, Control) for body in x.op.bodies)
    is_here = any(node.op == ops.Map("round_bf16") for node in graph.nodes)
    return is_here or any(map(_rounds_to_bfloat16, bodies))


def _has_float16(model: Model) -> bool:
    return any(port.type.dtype == F16 for port in model.outputs)
