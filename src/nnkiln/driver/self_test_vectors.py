"""Makes the inputs and the expected outputs of a self-test."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from nnkiln.backend.package.self_test import Vectors, tolerance_of
from nnkiln.formats.nnmp.description import Endpoint, given_sizes
from nnkiln.ir.model import Model
from nnkiln.quantization.calibration.data import Sample
from nnkiln.quantization.calibration.jitter import jittered
from nnkiln.quantization.calibration.observers import run_over
from nnkiln.runtime.evidence import Strength, Tensors, assess
from nnkiln.runtime.inputs import TensorInfo, checked
from nnkiln.runtime.seeding import find_samples
from nnkiln.support.errors import NnkilnError, located, require

InputsFor: TypeAlias = Callable[[Sequence[TensorInfo]], Mapping[str, Any]]

_RUNS_WITH_STATE = 3
_JITTER = 0.01
"""The size of the noise that is added to each sum, as a fraction of the tolerance."""


def make_vectors(model: Model, given: bool | InputsFor) -> Vectors:
    """`model` is the optimised one, so its integer results are exactly those of the generated code.

    If `given` is a function, it supplies the inputs. Otherwise they are seeded.
    """
    # The same inputs may not fit a cache that has grown.
    repeats = _RUNS_WITH_STATE if model.states and not model.cache_lengths else 1
    names = [port.name for port in model.outputs]
    with located("the self-test"):
        if callable(given):
            inputs = given(_infos(model))
        else:
            (inputs,) = find_samples(model, range(1), may_mix=False, repeats=repeats).samples
        sample = as_sample(model, inputs)
        try:
            runs = list(run_over(model, [sample] * repeats, unit="run"))
        except NnkilnError as error:
            raise NnkilnError(str(error), "give it valid inputs with --input-dir") from error
        _check_evidence(model, [dict(zip(names, outputs, strict=True)) for outputs in runs])
    jitter = partial(jittered, size=_JITTER * tolerance_of(model), random=np.random.default_rng(0))
    try:
        jittered_runs = list(run_over(model, [sample] * repeats, jitter))
    except NnkilnError:  # A disturbed index may be out of range.
        jittered_runs = runs
    return Vectors(sample.inputs, sample.sizes, runs, jittered_runs)


def as_sample(model: Model, inputs: Mapping[str, Any]) -> Sample:
    """A sample that does not reset the state, and so continues from the previous one."""
    arrays, sizes = checked(inputs, _infos(model), given_sizes(model))
    return Sample(tuple(arrays), dict(zip(model.given_sizes, sizes, strict=True)), False)


def _infos(model: Model) -> list[TensorInfo]:
    return [TensorInfo.of(Endpoint.of(port)) for port in model.inputs]


def _check_evidence(model: Model, results: Sequence[Tensors]) -> None:
    """Each output needs numbers to compare, and they may not all be float zeros."""
    found = assess(model, [], results)
    lacking = {name: each for name, each in found.items() if each.strength is Strength.NONE}
    tensors = [outputs[name] for outputs in results for name in found]
    if all(y.dtype.kind == "f" and not y[np.isfinite(y)].any() for y in tensors):
        lacking = found
    require(
        not lacking,
        "it would pass wrong code, since its inputs give it nothing to compare",
        *(f"output '{name}' {each.flaw}" for name, each in lacking.items()),
        "give it typical inputs with --input-dir",
    )
