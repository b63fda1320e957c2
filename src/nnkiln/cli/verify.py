"""`nnkiln verify`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nnkiln.cli import feedback
from nnkiln.cli.options import InputFiles, ModelFile, TargetName, option, with_model_options
from nnkiln.errors import NnkilnError
from nnkiln.request import ModelOptions, Request
from nnkiln.tuning import Tuning

if TYPE_CHECKING:
    from nnkiln.frontends.options import Options
    from nnkiln.ir.types import Array
    from nnkiln.runtime.inputs import TensorInfo
    from nnkiln.verify.differences import Difference
    from nnkiln.verify.trial import Verdict


@with_model_options
def verify(
    model: ModelFile,
    options: ModelOptions,
    tuning: Tuning,
    target: TargetName = "native",
    input_dir: Annotated[
        Path | None, option("DIR", "Inputs as for `nnkiln run`, in place of seeded ones.")
    ] = None,
    input_files: InputFiles = None,
    samples: Annotated[int, typer.Option(min=1, help="How many seeded samples to try.")] = 3,
    seed: Annotated[int, typer.Option(min=0, help="Where their random numbers start.")] = 0,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="The error allowed, as a share of a tensor's largest magnitude."),
    ] = None,
) -> None:
    """Check the compiled C against the interpreter and the format's own runtime.

    Code for another processor runs in an emulator. A mismatch names the first layer that differs.

    Example: nnkiln verify model.tflite --target cortex-m4
    """
    from nnkiln import targets
    from nnkiln.cli import tensor_files
    from nnkiln.runtime.interpreted import InterpretedRunner
    from nnkiln.verify.trial import Trial

    request, chosen = Request.of(model, options), targets.find(target)
    inputs = InterpretedRunner(request).inputs
    if is_given := bool(input_dir or input_files):
        data = tensor_files.read_sequence(inputs, input_dir or Path(), input_files or ())
    else:
        data = list(_seeded(inputs, request.options, range(seed, seed + samples)))
    where = "" if chosen.runs_here() else ", in an emulator"
    count = f"{len(data)} {'given' if is_given else 'seeded'} sample{'s' * (len(data) > 1)}"
    feedback.say(f"C for {chosen.name}{where}, on {count}")

    failures: list[str] = []
    for verdict in Trial(request, chosen, tuning, data, tolerance).verdicts():
        feedback.say("\n".join(_lines(verdict)))
        failures += _complaint(verdict) if verdict.differs else ()
    if failures:
        raise NnkilnError(f"{model}: the compiled code differs", *failures)


def _seeded(
    inputs: Sequence[TensorInfo], options: Options, seeds: range
) -> Iterator[dict[str, Array]]:
    """Sizes that vary are at their highest, then at their lowest, then anywhere between."""
    import numpy as np

    from nnkiln.runtime.profiling import seeded_inputs

    for number, seed in enumerate(seeds):
        random = np.random.default_rng(seed)
        sizes: dict[int | str, int] = {
            name: (high, low, int(random.integers(low, high, endpoint=True)))[min(number, 2)]
            for name, (low, high) in options.dims.items()
        }
        shapes = (tuple(int(sizes.get(axis, axis)) for axis in info.shape) for info in inputs)
        sized = (
            dataclasses.replace(info, max_shape=shape)
            for info, shape in zip(inputs, shapes, strict=True)
        )
        yield seeded_inputs(sized, seed)


def _lines(verdict: Verdict) -> Iterator[str]:
    from nnkiln.cli.report import table

    if verdict.skipped:
        yield f"{verdict.reference}: not compared, since {verdict.skipped}"
        return
    yield f"{verdict.reference}: {'DIFFERS' if verdict.differs else 'agrees'}"
    yield table((("", name, _size(found)) for name, found in verdict.outputs.items()), "<<<")
    if verdict.layers:
        small, count = sum(found.is_small for found in verdict.layers.values()), len(verdict.layers)
        yield f"  layer by layer, from the same operands: {small:,} of {count:,} tensors agree"
    elif verdict.layers is not None:
        yield "  layer by layer: not compared, since not every tensor can be an output"


def _complaint(verdict: Verdict) -> Iterator[str]:
    for side, tensors in (("output", verdict.outputs), ("tensor", verdict.layers or {})):
        if wrong := [name for name, found in tensors.items() if not found.is_small]:
            yield f"from {verdict.reference}, in {side} '{wrong[0]}': {tensors[wrong[0]].place}"
            break
    if culprit := verdict.culprit:
        layers = " or ".join(f"'{layer.name}' ({layer.operator})" for layer in culprit.layers)
        yield f"  the first layer that differs is {layers}"
        yield f"  its tensor '{culprit.tensor}' is {_size(culprit.difference)}"


def _size(found: Difference) -> str:
    if not found.error:
        return "exact"
    how = " on average" * found.is_average
    return f"off by {found.error:.3g}{how}, where {found.allowed:.3g} is allowed"
