"""`nnkiln run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from nnkiln import files
from nnkiln.cli import feedback
from nnkiln.cli.options import InputFiles, ModelFile, TargetName, option, with_model_options
from nnkiln.request import ModelOptions, Request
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
    from nnkiln.runtime.compiled import CompiledRunner
    from nnkiln.runtime.interpreted import InterpretedRunner

    request = Request.of(model, options)
    runner = (
        CompiledRunner(request, target, tuning) if engine == "c" else InterpretedRunner(request)
    )
    located = tensor_files.locate(runner.inputs, input_dir, input_files or ())
    paths = list(filter(None, located))
    are_utterances = tensor_files.are_utterances(runner.inputs, located)
    suffix = format or (tensor_formats.format_of(paths[0]) if are_utterances else "hdf5")
    stems = tensor_files.stems(info.name for info in runner.outputs)
    for stem in ["outputs"] if suffix == "npz" and not are_utterances else stems:
        files.check_output(output_dir / f"{stem}.{suffix}", paths)
    if are_utterances:
        written = tensor_files.write_scores(utterances.score(runner, paths), output_dir, suffix)
    else:
        samples = tensor_files.read_samples(runner.inputs, located)
        written = tensor_files.write_outputs(samples.run(runner), output_dir, suffix)
        if samples.are_many:
            feedback.say(f"ran {len(samples.each):,} samples")
    for path in written:
        feedback.say(f"wrote {typer.format_filename(path)}")
