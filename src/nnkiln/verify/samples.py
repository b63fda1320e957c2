"""The seeded samples that are compared when the user gives none."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from nnkiln.driver import engines
from nnkiln.driver.options import Options
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import fixed_all
from nnkiln.runtime.evidence import Tensors
from nnkiln.runtime.inputs import TensorInfo
from nnkiln.runtime.seeding import Seeded, find_samples
from nnkiln.support import progress


def seeded_samples(options: Options, seeds: range) -> Seeded:
    runner = engines.interpreted(options)
    model = options.load()

    def run(samples: Sequence[Tensors]) -> list[Tensors]:
        runner.reset()
        return list(map(runner.run, samples))

    plans = list(zip(seeds, _sized(runner.inputs, model, seeds), strict=True))
    with progress.stage("choosing samples"):
        return find_samples(model, plans, run, may_mix=True)


def _sized(inputs: Sequence[TensorInfo], model: Model, seeds: range) -> Iterator[list[TensorInfo]]:
    """Input shapes for each seed: dynamic sizes at their maximum, their minimum, then random."""
    for number, seed in enumerate(seeds):
        random = np.random.default_rng(seed)
        sizes = {}
        for symbol in model.given_sizes:
            low, high = symbol.bounds
            between = int(random.integers(low, high, endpoint=True))
            sizes[symbol.name] = (high, low, between)[min(number, 2)]
        shapes = (fixed_all(info.shape_at(sizes)) for info in inputs)
        yield [
            dataclasses.replace(info, max_shape=shape)
            for info, shape in zip(inputs, shapes, strict=True)
        ]
