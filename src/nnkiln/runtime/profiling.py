"""Measures a compiled model, and the CPU's peak throughput."""

from __future__ import annotations

import ctypes
import tempfile
import time
import timeit
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from nnkiln.backend.package.templating import template
from nnkiln.ir.types import Array
from nnkiln.runtime.inputs import TensorInfo
from nnkiln.runtime.runner import Runner
from nnkiln.targets import Target
from nnkiln.toolchain.compilers import SHARED_SUFFIX, build_library

_WARM_UP_RUNS, _MIN_RUNS = 2, 10
_CHAINS = 12
"""Independent accumulators: enough to hide an FMA's latency, and few enough for 16 registers."""


def seeded_inputs(inputs: Iterable[TensorInfo], seed: int = 0) -> dict[str, Array]:
    """Plausible data, at the largest sizes."""
    random = np.random.default_rng(seed)

    def seeded(info: TensorInfo) -> Array:
        if info.dtype.kind == "f":
            return np.array(random.uniform(-1, 1, info.max_shape), info.dtype)
        # Integers that are not quantised are likely to be indices or masks.
        low, high = (np.iinfo(info.dtype).min, np.iinfo(info.dtype).max) if info.scale else (0, 1)
        return np.array(random.integers(low, high, info.max_shape, endpoint=True), info.dtype)

    return {info.name: seeded(info) for info in inputs}


def timed_runs(runner: Runner, inputs: Mapping[str, Array], seconds: float) -> Iterator[float]:
    """Run repeatedly for about `seconds`, and yield the time of each run. Caches start empty."""
    has_caches = runner.cache_length is not None

    def timed() -> float:
        if has_caches:
            runner.reset()
        start = time.perf_counter()
        runner.run(inputs)
        return time.perf_counter() - start

    for _ in range(_WARM_UP_RUNS):
        timed()
    end, runs = time.perf_counter() + seconds, 0
    while time.perf_counter() < end or runs < _MIN_RUNS:
        yield timed()
        runs += 1


def peak_macs(target: Target) -> float:
    """Float multiply-adds a second on one core, in the target's widest registers."""
    rounds = 1_000_000
    source = template("peak.c.j2", __package__).render(target=target, chains=_CHAINS)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        file, library = Path(name, "peak.c"), Path(name, f"peak{SHARED_SUFFIX}")
        file.write_text(source, "ascii")
        build_library([file], library)
        spin = partial(ctypes.CDLL(str(library)).spin, rounds)
    return rounds * _CHAINS * target.lanes / min(timeit.repeat(spin, number=1, repeat=30))
