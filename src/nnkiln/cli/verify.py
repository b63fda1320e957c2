"""`nnkiln verify`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nnkiln.cli import feedback
from nnkiln.cli.options import InputFiles, ModelFile, option, with_options
from nnkiln.driver.options import TO_COMPILE, Options

if TYPE_CHECKING:
    from nnkiln.ir.types import Array
    from nnkiln.verification.compare import Verdict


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
    from nnkiln.verification import session

    session.check_tolerance(tolerance)
    options, chosen = options.canonical(), targets.find(options.target, options.precision)
    data: Sequence[Mapping[str, Array]]
    if is_given := bool(input_dir or input_files):
        inputs = session.sample_inputs(options)
        data = tensor_files.read_sequence(inputs, input_dir or Path(), input_files or ())
        ranges = ""
    else:
        data, spreads = session.seeded_samples(options, samples, seed)
        ranges = f", with inputs in {' and '.join(map(str, spreads))}" * bool(spreads)
    where = "" if chosen.runs_here() else ", in an emulator"
    where += ", in blocks against offline runs" * (options.stream is not None)
    kind = "sample" if options.stream is None else "signal"
    count = f"{len(data)} {'given' if is_given else 'seeded'} {kind}{'s' * (len(data) > 1)}"
    feedback.say(f"C for {chosen.name}{where}, on {count}{ranges}")

    verdicts = []
    for verdict in session.verdicts(options, data, tolerance):
        feedback.say("\n".join(_lines(verdict)))
        verdicts.append(verdict)
    session.conclude(str(model), verdicts, is_given)


_OTHER_DRAWS = "  outputs: not compared, since it draws other random numbers"


def _lines(verdict: Verdict) -> Iterator[str]:
    from nnkiln.cli.report import table

    if verdict.skipped:
        yield f"{verdict.reference}: not compared, since {verdict.skipped}"
        return
    outcome = "agrees" if verdict.is_conclusive else "INCONCLUSIVE"
    yield f"{verdict.reference}: {'DIFFERS' if verdict.differs else outcome}"
    notes = {name: f", but it {flaw}" for name, flaw in verdict.flaws.items()}
    rows = (("", name, str(d) + notes.get(name, "")) for name, d in verdict.outputs.items())
    yield table(rows, "<<<") if verdict.outputs else _OTHER_DRAWS
    if verdict.layers:
        small, count = sum(found.is_small for found in verdict.layers.values()), len(verdict.layers)
        yield f"  layer by layer, from the same operands: {small:,} of {count:,} tensors agree"
    elif verdict.layers is not None:
        yield "  layer by layer: not compared, since not every tensor can be an output"
