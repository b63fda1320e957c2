"""`nnkiln verify`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nnkiln.cli import feedback
from nnkiln.cli.options import InputFiles, ModelFile, option, with_options
from nnkiln.driver.options import TO_COMPILE, Options
from nnkiln.support import progress
from nnkiln.support.errors import require

if TYPE_CHECKING:
    from nnkiln.ir.types import Array
    from nnkiln.verification.compare import Verdict
    from nnkiln.verification.differences import Difference


@with_options(TO_COMPILE)
def verify(
    model: ModelFile,
    options: Options,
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
    from nnkiln.driver import engines
    from nnkiln.runtime.seeding import find_samples
    from nnkiln.verification.compare import Comparison

    require(
        tolerance is None or tolerance < 1,
        f"--tolerance {tolerance} would pass errors as large as the values themselves",
        "it is a share of a tensor's largest magnitude, such as 0.001",
    )
    options, chosen = options.canonical(), targets.find(options.target, options.precision)
    data: Sequence[Mapping[str, Array]]
    if is_given := bool(input_dir or input_files):
        inputs = engines.interpreted(options).inputs
        data = tensor_files.read_sequence(inputs, input_dir or Path(), input_files or ())
        ranges = ""
    else:
        with progress.stage("choosing samples"):
            data, spreads = find_samples(options.load(), range(seed, seed + samples), may_mix=True)
        ranges = f", with inputs in {' and '.join(map(str, spreads))}" * bool(spreads)
    where = "" if chosen.runs_here() else ", in an emulator"
    count = f"{len(data)} {'given' if is_given else 'seeded'} sample{'s' * (len(data) > 1)}"
    feedback.say(f"C for {chosen.name}{where}, on {count}{ranges}")

    verdicts = []
    for verdict in Comparison(options, data, tolerance).verdicts():
        feedback.say("\n".join(_lines(verdict)))
        verdicts.append(verdict)
    failures = [line for verdict in verdicts if verdict.differs for line in _complaint(verdict)]
    require(not failures, f"{model}: the compiled code differs", *failures)
    require(
        any(verdict.is_conclusive and not verdict.skipped for verdict in verdicts),
        f"{model}: the code is not verified, since the samples give too little to compare",
        *(f"output '{name}' {flaw}" for name, flaw in verdicts[0].flaws.items()),
        "give samples that exercise the whole model"
        if is_given
        else "other ranges of seeded inputs did no better; give typical ones with --input-dir",
    )


_OTHER_DRAWS = "  outputs: not compared, since it draws other random numbers"


def _lines(verdict: Verdict) -> Iterator[str]:
    from nnkiln.cli.report import table

    if verdict.skipped:
        yield f"{verdict.reference}: not compared, since {verdict.skipped}"
        return
    outcome = "agrees" if verdict.is_conclusive else "INCONCLUSIVE"
    yield f"{verdict.reference}: {'DIFFERS' if verdict.differs else outcome}"
    notes = {name: f", but it {flaw}" for name, flaw in verdict.flaws.items()}
    rows = (("", name, _size(d) + notes.get(name, "")) for name, d in verdict.outputs.items())
    yield table(rows, "<<<") if verdict.outputs else _OTHER_DRAWS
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
