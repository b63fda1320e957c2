"""`nnkiln run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

import nnkiln
from nnkiln.cli.options import ModelFile, TargetName, option, tuning_arguments, with_model_options
from nnkiln.request import ModelOptions
from nnkiln.tuning import Tuning


@with_model_options
def run(
    model: ModelFile,
    options: ModelOptions,
    tuning: Tuning,
    input_dir: Annotated[
        Path, option("DIR", "Holds NAME.dat or NAME.npy for each input, or utterances: .ark, .npz.")
    ] = Path(),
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

    Example: nnkiln run model.onnx --input-dir in --output-dir out
    """
    from nnkiln.cli import tensor_files, utterances

    if engine == "c":
        runner = nnkiln.compile(model, target=target, **tuning_arguments(tuning), **options)
    else:
        runner = nnkiln.interpret(model, **options)
    if paths := utterances.find(runner.inputs, input_dir):
        written = utterances.score(runner, paths, output_dir, format)
    else:
        outputs = runner.run(tensor_files.read_inputs(runner.inputs, input_dir))
        written = tensor_files.write_outputs(outputs, output_dir, format or "hdf5")
    for path in written:
        print(f"wrote {typer.format_filename(path)}")
