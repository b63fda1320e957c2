"""Finds seeded inputs on which a model's outputs are worth comparing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nnkiln.formats.nnmp.description import given_sizes
from nnkiln.ir.model import Model
from nnkiln.ir.scalars import convert
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import Array
from nnkiln.runtime.evidence import BEST, Evidence, Tensors, assess
from nnkiln.runtime.inputs import TensorInfo
from nnkiln.runtime.interpreted import InterpretedRunner
from nnkiln.runtime.profiling import seeded_inputs
from nnkiln.runtime.sizing import sized
from nnkiln.support.errors import NnkilnError


class Spread(NamedTuple):
    """The bounds of uniform random inputs."""

    reals: tuple[float, float]
    """For floats, and for the real values of quantised integers."""
    integers: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.reals[0]:g}..{self.reals[1]:g}"


_PROMPT = 4
# Ranges that suit logarithms and roots, thresholds, pixels, saturating layers, and audio samples.
_OTHER_SPREADS = (
    Spread((0, 1), (1, 1)),
    Spread((-10, 10), (0, 9)),
    Spread((1, 10), (1, 9)),
    Spread((0, 255), (0, 1)),
    Spread((-0.01, 0.01), (0, 1)),
    Spread((-1, 0), (0, 99)),
    Spread((-32768, 32767), (0, 1)),
)


class Seeded(NamedTuple):
    samples: Sequence[Tensors]
    spreads: Sequence[Spread] = ()
    """The ranges that were used other than the default one."""


def find_samples(model: Model, seeds: range, may_mix: bool, repeats: int = 1) -> Seeded:
    """A sample for each seed, from the default range or from another that gives better evidence.

    The samples are run as one sequence, `repeats` times over. With `may_mix`, the samples of
    several ranges are joined if different outputs need different ranges.
    """
    runner = InterpretedRunner(model)
    randoms, is_cached = map(np.random.default_rng, seeds), bool(model.cache_lengths)
    steps = {size.name: size.step for size in given_sizes(model)}
    choices = (partial(_size, is_cached, steps, *each) for each in enumerate(randoms))
    plans = list(zip(seeds, sized(runner.inputs, model, choices), strict=True))

    def assessed(seeded: Seeded) -> list[Evidence]:
        """Empty if a run on the samples fails."""
        runner.reset()
        try:
            results = [runner.run(sample) for _ in range(repeats) for sample in seeded.samples]
            return list(assess(model, seeded.samples, results).values())
        except NnkilnError:
            return []

    best = Seeded([seeded_inputs(inputs, seed) for seed, inputs in plans])
    best_evidence = assessed(best)
    for spread in _OTHER_SPREADS:
        if best_evidence and all(each == BEST for each in best_evidence):
            break
        other = Seeded([_random_inputs(inputs, seed, spread) for seed, inputs in plans], [spread])
        found = assessed(other)
        pairs = list(zip(found, best_evidence, strict=False))
        gains = any(new.strength > old.strength for new, old in pairs)
        loses = any(new.strength < old.strength for new, old in pairs)
        if may_mix and gains and loses:
            other = Seeded([*best.samples, *other.samples], [*best.spreads, spread])
            found = assessed(other)
        if sum(each.rank for each in found) > sum(each.rank for each in best_evidence):
            best, best_evidence = other, found
    return best


def _size(
    is_cached: bool,
    steps: Mapping[str, int],
    number: int,
    random: np.random.Generator,
    symbol: Symbol,
) -> int:
    """At its maximum, its minimum, and then random. Caches get a short prompt and single steps."""
    low, high = symbol.bounds
    between = int(random.integers(low, high, endpoint=True))
    between -= between % steps[symbol.name]
    order = (min(high, low + _PROMPT), low, low) if is_cached else (high, low, between)
    return order[min(number, 2)]


def _random_inputs(inputs: Sequence[TensorInfo], seed: int, spread: Spread) -> Tensors:
    random = np.random.default_rng(seed)

    def draw(info: TensorInfo) -> Array:
        if info.dtype.kind == "b":
            return np.asarray(random.integers(2, size=info.max_shape), bool)
        if info.dtype.kind != "f" and not info.scale:
            integers = random.integers(*spread.integers, info.max_shape, endpoint=True)
            return np.asarray(integers, info.dtype)
        x = np.asarray(random.uniform(*spread.reals, info.max_shape))
        x = np.rint(x / info.scale) + (info.zero_point or 0) if info.scale else x
        return np.asarray(convert(np.asarray(x), info.dtype))

    return {info.name: draw(info) for info in inputs}
