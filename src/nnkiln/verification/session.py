"""A whole verification: what the command and the Python function share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nnkiln.driver import engines
from nnkiln.driver.options import Options
from nnkiln.driver.self_test_vectors import as_sample
from nnkiln.ir.types import Array
from nnkiln.runtime.inputs import TensorInfo
from nnkiln.runtime.seeding import Seeded, find_samples
from nnkiln.support import progress
from nnkiln.support.errors import NnkilnError, located, require
from nnkiln.verification.compare import Comparison, Verdict
from nnkiln.verification.streams import Signals, StreamComparison


class Agreement(NamedTuple):
    """How close the compiled code is to one reference."""

    reference: str
    errors: Mapping[str, float]
    """The largest absolute error of each output."""
    skipped: str | None
    """Why it was not compared, if it was not."""

    @staticmethod
    def of(verdict: Verdict) -> Agreement:
        errors = {name: found.error for name, found in verdict.outputs.items()}
        return Agreement(verdict.reference, errors, verdict.skipped)


def check_tolerance(tolerance: float | None) -> None:
    hint = "it is a share of a tensor's largest magnitude, such as 0.001"
    if tolerance is not None:
        require(
            isinstance(tolerance, float | int) and tolerance >= 0,
            f"tolerance is {tolerance!r}",
            hint,
        )
        message = f"--tolerance {tolerance} would pass errors as large as the values themselves"
        require(tolerance < 1, message, hint)


def seeded_samples(options: Options, count: int, seed: int) -> Seeded:
    for name, number, least in (("samples", count, 1), ("seed", seed, 0)):
        is_whole = isinstance(number, int) and number >= least
        require(is_whole, f"{name} is {number!r}", f"give a whole number, {least} at least")
    if is_streamed := options.stream is not None:
        signals = Signals(options)
        options = signals.offline([signals.seeded_length()])
    with progress.stage("choosing samples"):
        model = options.load()
        count = 1 if is_streamed and model.states else count  # Each signal has to start afresh.
        return find_samples(model, range(seed, seed + count), may_mix=True)


def given_samples(options: Options, inputs: object) -> list[dict[str, Array]]:
    """One dict of inputs or a list of them, as arrays of the model's types."""
    samples = [inputs] if isinstance(inputs, Mapping) else inputs
    if not (isinstance(samples, list | tuple) and samples):
        raise NnkilnError(
            "inputs holds no samples", "give a dict of arrays, or a list of such dicts"
        )
    if options.stream is not None:
        signals = Signals(options)
        lengths = (signals.length_of(x if isinstance(x, Mapping) else {}) for x in samples)
        options = signals.offline(list(lengths))
    model, arrays = options.load(), []
    names = [port.name for port in model.inputs]
    for number, sample in enumerate(samples):
        with located(f"sample {number}"):
            arrays.append(dict(zip(names, as_sample(model, sample).inputs, strict=True)))
    return arrays


def sample_inputs(options: Options) -> Sequence[TensorInfo]:
    """What a sample has to hold. That of a streamed model is a whole signal."""
    inputs = engines.interpreted(options).inputs
    return inputs if options.stream is None else Signals(options).inputs(inputs)


def verdicts(
    options: Options, samples: Sequence[Mapping[str, Array]], tolerance: float | None
) -> Iterator[Verdict]:
    kind = Comparison if options.stream is None else StreamComparison
    return kind(options, samples, tolerance).verdicts()


def conclude(label: str, verdicts: Sequence[Verdict], is_given: bool) -> None:
    """Fail unless the code of the model `label` is verified. `is_given` is about the samples."""
    failures = [line for verdict in verdicts if verdict.differs for line in _complaint(verdict)]
    require(not failures, f"{label}: the compiled code differs", *failures)
    require(
        any(verdict.is_conclusive and not verdict.skipped for verdict in verdicts),
        f"{label}: the code is not verified, since the samples give too little to compare",
        *(f"output '{name}' {flaw}" for name, flaw in verdicts[0].flaws.items()),
        "give samples that exercise the whole model"
        if is_given
        else "other ranges of seeded inputs did no better; give typical ones with --input-dir",
    )


def _complaint(verdict: Verdict) -> Iterator[str]:
    for side, tensors in (("output", verdict.outputs), ("tensor", verdict.layers or {})):
        if wrong := [name for name, found in tensors.items() if not found.is_small]:
            yield f"from {verdict.reference}, in {side} '{wrong[0]}': {tensors[wrong[0]].place}"
            break
    if culprit := verdict.culprit:
        layers = " or ".join(f"'{layer.name}' ({layer.operator})" for layer in culprit.layers)
        yield f"  the first layer that differs is {layers}"
        yield f"  its tensor '{culprit.tensor}' is {culprit.difference}"
