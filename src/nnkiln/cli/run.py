"""`nnkiln run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

import nnkiln
from nnkiln.cli import feedback
from nnkiln.cli.options import (
    InputFiles,
    ModelFile,
    TargetName,
    option,
    tuning_arguments,
    with_model_options,
)
from nnkiln.request import ModelOptions
from nnkiln.tuning import Tuning


@with_model_options
def run(
    model: ModelFile,
    options: ModelOptions,
    tuning: Tuning,
    input_dir: Annotated[
        Path, option("DIR", "Holds NAME.npy, .npz, .hdf5, .pb, .dat or .ark for each input.")
    ] = Path(),
    input_files: InputFiles = None,
    output_dir: Annotated[Path, option("DIR", "Where to write.", "--output-dir", "-o")] = Path(),
    engine: Annotated[
        Literal["c", "interpreter"], typer.Option(help="The interpreter needs no C compiler.")
    ] = "c",
    format: Annotated[
        Literal["hdf5", "npz", "dat", "ark"] | None,
        typer.Option(help="Of the output files: by default hdf5, or that of the utterances."),
    ] = None,
    target: TargetName = "native",
) -> None:
    """Run a model on tensors in files.

    A .dat file has the raw elements, row-major. In file names, each / of a tensor's name is _.
    An extra first axis counts samples, which run one after the other.

    Example: nnkiln run model.onnx --input-dir in --output-dir out
    """
    from nnkiln.cli import tensor_files, tensor_formats, utterances
    from nnkiln.cli.calibrating import check_output

    if engine == "c":
        runner = nnkiln.compile(model, target=target, **tuning_arguments(tuning), **options)
    else:
        runner = nnkiln.interpret(model, **options)
    located = tensor_files.locate(runner.inputs, input_dir, input_files or ())
    paths = list(filter(None, located))
    if tensor_files.are_utterances(runner.inputs, located):
        format_name = format or tensor_formats.format_of(paths[0])
        written = utterances.score(runner, paths, output_dir, format_name)
    else:
        samples = tensor_files.read_samples(runner.inputs, located)
        names = tensor_files.stems(info.name for info in runner.outputs)
        for stem in ["outputs"] if format == "npz" else names:
            check_output(output_dir / f"{stem}.{format or 'hdf5'}", paths)
        outputs = samples.run(runner)
        written = tensor_files.write_outputs(outputs, output_dir, format or "hdf5")
        if samples.are_many:
            feedback.say(f"ran {len(samples.each):,} samples")
    for path in written:
        feedback.say(f"wrote {typer.format_filename(path)}")
