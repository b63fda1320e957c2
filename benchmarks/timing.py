"""Times calls side by side, and measures what the CPU can do at best."""

from __future__ import annotations

import ctypes
import statistics
import tempfile
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from nnkiln.runtime.toolchain import find_compiler
from nnkiln.targets import Target

_BATCH_SECONDS = 0.02
_LEAST_ROUNDS = 7
_CHAINS = 12
"""Independent sums: enough to hide an FMA's latency, and few enough for 16 registers."""


def medians(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Each call's median time. They take turns, so that a slow spell hits all of them alike."""
    timers = [timeit.Timer(call) for call in calls]
    costs = [min(timer.repeat(3, 1)) for timer in timers]
    counts = [max(1, round(_BATCH_SECONDS / cost)) for cost in costs]
    one_round = sum(cost * count for cost, count in zip(costs, counts, strict=True))
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(max(_LEAST_ROUNDS, round(seconds / one_round))):
        for timer, count, times in zip(timers, counts, samples, strict=True):
            times.append(timer.timeit(count) / count)
    return [statistics.median(times) for times in samples]


def peak_macs(target: Target) -> float:
    """Float multiply-adds a second, on the target's widest registers and with no memory."""
    rounds, chains = 1_000_000, range(_CHAINS)
    features = ",".join(target.features)
    widening = f"__attribute__((vector_size({4 * target.lanes})))" if target.lanes > 1 else ""
    source = f"""
        typedef float vector {widening};
        {f'__attribute__((target("{features}")))' if features else ""}
        float spin(int rounds)
        {{
            volatile vector seed = {{0}};
            const vector a = seed + 0.5f, b = seed + 1.0f;
            {" ".join(f"vector sum{i} = seed;" for i in chains)}
            while (rounds--) {{ {" ".join(f"sum{i} = sum{i} * a + b;" for i in chains)} }}
            seed = {" + ".join(f"sum{i}" for i in chains)};
            return 0;
        }}
    """
    with tempfile.TemporaryDirectory() as name:
        file, library = Path(name, "peak.c"), Path(name, "peak.so")
        file.write_text(source)
        find_compiler().build_library(file, library)
        spin = ctypes.CDLL(str(library)).spin
    return (
        rounds
        * _CHAINS
        * target.lanes
        / min(timeit.repeat(partial(spin, rounds), number=1, repeat=30))
    )
