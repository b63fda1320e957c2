"""Fit the numbers of the cost model to this machine, from the measured time of each kernel.

    python -m benchmarks.fit CASES... [--target avx2] [--worst 10]

It prints the fields for the target's `Machine`, the error before and after, and the kernels that
the model still gets most wrong. New numbers lead to other tiles, so it may be worth running twice.
"""

from __future__ import annotations

import argparse
import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import cases
from nnkiln import targets
from nnkiln.backend.plan.cost_model import CostModel, Shape
from nnkiln.backend.plan.estimate import Demand, demands
from nnkiln.backend.plan.kernels import Body, Kernel
from nnkiln.backend.plan.plan import Planner
from nnkiln.backend.plan.schedule import launches
from nnkiln.backend.plan.statements import Call, RoutineCall, flattened
from nnkiln.backend.plan.weights import Weights
from nnkiln.driver import measurement, pipeline
from nnkiln.driver.options import Options
from nnkiln.ir.types import Array
from nnkiln.runtime.profiling import peak_macs
from nnkiln.targets import Machine, Target

_FITTED = (
    *("loop_cycles", "tile_cycles", "shuffle_cycles", "second_level_load", "far_line_cycles"),
    *("overlap", "cache_bandwidth", "memory_bandwidth", "memory_overlap", "write_cost"),
    "scalar_cycles",
)
_MIN_SECONDS = 2e-6
"""A shorter call is lost in the time of reading the clock."""
_PASSES = 4
_ROUNDS, _STEP, _CAUTION = 5, 0.05, 0.15
"""Of Gauss-Newton steps on the logarithms. Caution pulls each number towards where it was."""


@dataclass(frozen=True)
class Sample:
    name: str
    kernel: Kernel
    demand: Demand
    seconds: float

    def cycles(self, machine: Machine) -> float:
        tilings = (nest.tiling for nest in self.kernel.nests)
        computing = sum(CostModel(x, machine).cost(Shape.of(x)).cycles for x in tilings)
        return self.demand.cycles(computing, machine)


def samples_of(found: list[cases.Case], target: Target, seconds: float) -> Iterator[Sample]:
    """Each kernel's least time in several passes, since a machine has slow spells."""
    requests = [Options.of(case.path, case.options | {"target": target.name}) for case in found]
    passes = [
        [
            measurement.timed_steps(options, seconds, case.unpinned(case.inputs))[0]
            for case, options in zip(found, requests, strict=True)
        ]
        for _ in range(_PASSES)
    ]
    for case, options, runs in zip(found, requests, zip(*passes, strict=True), strict=True):
        model = pipeline.optimized(options.load(), target, options=options)
        planner = Planner(model, (target,), options, Weights(target.isa.alignment))
        calls = (x for x in flattened(planner.statements) if isinstance(x, Call | RoutineCall))
        steps = dict(zip(calls, launches(planner.plan().schedules[0].actions), strict=True))
        first: dict[Kernel | str, tuple[Demand, float]] = {}
        for demand in demands(planner.statements, target.machine, cache(Body)):
            launch = steps[demand.call]
            taken = min(timed[launch.step].seconds for timed in runs)
            # A kernel with a dynamic size is priced at its bound, but has run at another.
            if not launch.sizes and taken > _MIN_SECONDS * demand.repeats:
                first.setdefault(launch.function, (demand, taken))
        for kernel, (demand, taken) in first.items():
            if isinstance(kernel, Kernel):
                yield Sample(f"{case.name}/{kernel.name}", kernel, demand, taken)


def changed(machine: Machine, numbers: Mapping[str, float]) -> Machine:
    fields = dict(numbers)
    cycles = {**machine.cycles, 1: fields.pop("scalar_cycles")}
    return dataclasses.replace(machine, cycles=cycles, **fields)  # type: ignore[arg-type]


def fitted(samples: list[Sample], machine: Machine, hertz: float) -> tuple[dict[str, float], Array]:
    """The numbers, and the logarithm of each sample's estimate over its time after each round."""
    start = np.log([getattr(machine, name, machine.cycles[1]) for name in _FITTED])
    measured = np.log([sample.seconds * hertz for sample in samples])

    def errors(logs: Array) -> Array:
        trial = changed(machine, dict(zip(_FITTED, np.exp(logs), strict=True)))
        return np.asarray(np.log([sample.cycles(trial) for sample in samples]) - measured)

    logs, history, axes = start, [errors(start)], np.eye(len(start))
    caution = _CAUTION * math.sqrt(len(samples)) / len(start)
    for _ in range(_ROUNDS):
        slopes = np.transpose([(errors(logs + _STEP * x) - history[-1]) / _STEP for x in axes])
        # Huber's weights keep a few kernels that the model misunderstands from deciding it.
        weights = 1 / np.sqrt(np.maximum(np.abs(history[-1]) / 0.2, 1))
        matrix = np.vstack([slopes * weights[:, None], caution * axes])
        wanted = np.concatenate([-history[-1] * weights, caution * (start - logs)])
        logs = logs + np.linalg.lstsq(matrix, wanted)[0].clip(-0.7, 0.7)
        history.append(errors(logs))
    return dict(zip(_FITTED, np.exp(logs), strict=True)), np.array(history)


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.fit",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("paths", nargs="+", type=Path, help="model files and case folders")
    parser.add_argument("--target", default="native", choices=targets.NAMES)
    parser.add_argument("--seconds", type=float, default=0.1, help="of timing for each model")
    parser.add_argument("--worst", type=int, default=10, help="how many kernels to list")
    arguments = parser.parse_args()
    target = targets.find(arguments.target).picked_here()
    # The cycle is defined by the target's own time for a multiply-add.
    hertz = (
        max(peak_macs(target) for _ in range(3))
        / target.lanes
        * target.machine.cycles[target.lanes]
    )
    found = [cases.load(path, {}) for given in arguments.paths for path in cases.find(given)]
    samples = list(samples_of(found, target, arguments.seconds))
    numbers, history = fitted(samples, target.machine, hertz)
    print(*(f"{name}={number:.3g}," for name, number in numbers.items()), sep="\n")
    before, after = np.expm1(np.median(np.abs(history[[0, -1]]), axis=1))
    print(f"\n{len(samples)} kernels at {hertz / 1e9:.2f} GHz")
    print(f"The median error was {before:.0%}, and is {after:.0%}. The estimate over the time:")
    for at in np.argsort(-np.abs(history[-1]))[: arguments.worst]:
        sample = samples[at]
        print(f"{math.exp(history[-1, at]):6.2f}  {sample.seconds * 1e6:9.1f} us  {sample.name}")


if __name__ == "__main__":
    main()
