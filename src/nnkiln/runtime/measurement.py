"""Where a compiled model's time goes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln import targets
from nnkiln.artifacts.description import Step
from nnkiln.ir.types import Array
from nnkiln.request import Request
from nnkiln.runtime import profiling
from nnkiln.runtime.compiled import CompiledRunner
from nnkiln.runtime.inputs import TensorInfo
from nnkiln.tuning import Tuning

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


@dataclass(frozen=True)
class TimedStep(Step):
    seconds: float
    """The median, over runs, of all the time that a run spends in it."""


@dataclass(frozen=True)
class Measurement:
    target: str
    threads: int
    runs: int
    latency_seconds: dict[str, float]
    peak_macs_per_second: float
    """Of as many cores as there are threads."""
    steps: list[TimedStep]


def measure(
    request: Request,
    target_name: str,
    tuning: Tuning,
    seconds: float,
    inputs_for: Callable[[Sequence[TensorInfo]], Mapping[str, Array]],
) -> Measurement:
    """Half the time goes to the latency, and half to a second build that has a clock in it."""
    plain = CompiledRunner(request, target_name, tuning)
    inputs = inputs_for(plain.inputs)
    latencies = list(profiling.timed_runs(plain, inputs, seconds / 2))
    target = targets.find(target_name).picked_here()
    clocked = StepClock(request, target.name, dataclasses.replace(tuning, timed=True))
    samples = [clocked.last_run() for _ in profiling.timed_runs(clocked, inputs, seconds / 2)]
    return Measurement(
        target.name,
        tuning.threads,
        len(latencies),
        {name: float(np.percentile(latencies, rank)) for name, rank in _PERCENTILES.items()},
        profiling.peak_macs(target) * tuning.threads,
        [
            TimedStep(**vars(step), seconds=float(taken))
            for step, taken in zip(clocked.steps, np.median(samples, axis=0), strict=True)
        ],
    )


class StepClock(CompiledRunner):
    """A runner whose code was built with `Tuning.timed`."""

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._library.layout.description.steps

    def last_run(self) -> Array:
        """The seconds that each step took."""
        nanoseconds = np.zeros(len(self.steps), np.int64)
        self._library.functions.bridge_step_times(nanoseconds.ctypes)
        return nanoseconds / 1e9
