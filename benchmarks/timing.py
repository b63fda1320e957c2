"""Times calls side by side."""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Callable, Sequence

_BATCH_SECONDS = 0.02
_MIN_ROUNDS = 7


def medians(calls: Sequence[Callable[[], object]], seconds: float, threads: int) -> list[float]:
    """Each call's median time. They take turns, so that a slow spell hits all of them alike."""
    timers = [timeit.Timer(call) for call in calls]
    costs = [min(timer.repeat(3, 1)) for timer in timers]
    counts = [max(1, round(_BATCH_SECONDS / cost)) for cost in costs]
    one_round = sum(cost * count for cost, count in zip(costs, counts, strict=True))
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(max(_MIN_ROUNDS, round(seconds / one_round))):
        for timer, count, times in zip(timers, counts, samples, strict=True):
            if threads > 1:
                _let_workers_fall_asleep()
                timer.timeit(1)
            times.append(timer.timeit(count) / count)
    return [statistics.median(times) for times in samples]


def _let_workers_fall_asleep() -> None:
    """Those of the last engine spin for a while, on the cores that the next one needs."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return
