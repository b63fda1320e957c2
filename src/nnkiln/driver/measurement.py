"""Where a compiled model's time goes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln import targets
from nnkiln.driver import engines
from nnkiln.driver.options import Options
from nnkiln.formats.nnmp.description import StepRecord
from nnkiln.formats.nnmp.layers import Layer, layers_of
from nnkiln.ir.types import Array
from nnkiln.runtime import profiling
from nnkiln.runtime.inputs import TensorInfo
from nnkiln.runtime.library import Library
from nnkiln.runtime.sizing import sized

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


@dataclass(frozen=True)
class TimedStep(StepRecord):
    seconds: float
    """The median, over runs, of all the time that a run spends in it."""


@dataclass(frozen=True)
class Measurement:
    target: str
    threads: int
    runs: int
    latency_seconds: dict[str, float]
    peak_macs_per_second: float
    """The float peak of one core, times the number of threads."""
    steps: list[TimedStep]
    layers: list[Layer]


def measure(
    options: Options,
    seconds: float,
    inputs_for: Callable[[Sequence[TensorInfo]], Mapping[str, Array]],
) -> Measurement:
    """Half the time goes to the latency, and half to a second build that times each step."""
    plain = engines.compiled(options)
    infos: Sequence[TensorInfo] = plain.inputs
    if plain.cache_length is not None:
        (infos,) = sized(infos, options.load(), [lambda symbol: symbol.bounds[1]])
    inputs = inputs_for(infos)
    latencies = list(profiling.timed_runs(plain, inputs, seconds / 2))
    target = targets.find(options.target, options.precision).picked_here()
    steps, layers = timed_steps(
        dataclasses.replace(options, **targets.spelled(target, options.precision)),
        seconds / 2,
        inputs,
    )
    return Measurement(
        target.name,
        options.threads,
        len(latencies),
        {name: float(np.percentile(latencies, rank)) for name, rank in _PERCENTILES.items()},
        profiling.peak_macs(target) * options.threads,
        steps,
        layers,
    )


def timed_steps(
    options: Options, seconds: float, inputs: Mapping[str, Array]
) -> tuple[list[TimedStep], list[Layer]]:
    """Runs a build that has a clock in it. Gives its steps, and the layers that they belong to."""
    runner = engines.compiled(dataclasses.replace(options, timed=True))
    samples = [_step_seconds(runner.library) for _ in profiling.timed_runs(runner, inputs, seconds)]
    description = runner.library.layout.description
    timed = zip(description.steps, np.median(samples, axis=0), strict=True)
    steps = [TimedStep(**vars(step), seconds=float(taken)) for step, taken in timed]
    return steps, layers_of(description)


def _step_seconds(timed: Library) -> Array:
    """What each step took in the last run, for code that was built with the option `timed`."""
    nanoseconds = np.zeros(len(timed.layout.description.steps), np.int64)
    timed.functions.bridge_step_times(nanoseconds.ctypes)
    return nanoseconds / 1e9
