"""The seeded samples that are compared when the user gives none."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from nnkiln import progress
from nnkiln.request import Request
from nnkiln.runtime.evidence import Tensors
from nnkiln.runtime.inputs import TensorInfo
from nnkiln.runtime.interpreted import InterpretedRunner
from nnkiln.runtime.seeding import Seeded, find_samples


def seeded_samples(request: Request, seeds: range) -> Seeded:
    runner = InterpretedRunner(request)
    model = request.open().load(request.options)

    def run(samples: Sequence[Tensors]) -> list[Tensors]:
        runner.reset()
        return list(map(runner.run, samples))

    plans = list(zip(seeds, _sized(runner.inputs, request, seeds), strict=True))
    with progress.stage("choosing samples"):
        return find_samples(model, plans, run, may_mix=True)


def _sized(
    inputs: Sequence[TensorInfo], request: Request, seeds: range
) -> Iterator[list[TensorInfo]]:
    """Sizes that vary are at their highest, then at their lowest, then anywhere between."""
    for number, seed in enumerate(seeds):
        random = np.random.default_rng(seed)
        sizes: dict[int | str, int] = {
            name: (high, low, int(random.integers(low, high, endpoint=True)))[min(number, 2)]
            for name, (low, high) in request.options.dims.items()
        }
        shapes = (tuple(int(sizes.get(axis, axis)) for axis in info.shape) for info in inputs)
        yield [
            dataclasses.replace(info, max_shape=shape)
            for info, shape in zip(inputs, shapes, strict=True)
        ]
