"""`nnkiln run`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from nnkiln.cli import feedback
from nnkiln.cli.options import InputFiles, ModelFile, option, with_options
from nnkiln.driver.options import TO_COMPILE, Options
from nnkiln.support import files


@with_options(TO_COMPILE, also=("force",))
def run(
    model: ModelFile,
    options: Options,
    input_dir: Annotated[
        Path, option("DIR", "Holds NAME.npy, .npz, .hdf5, .pb, .dat or .ark for each input.")
    ] = Path(),
    input_files: InputFiles = None,
    output_dir: Annotated[
        Path | None, option("DIR", "Where to write, if not here.", "--output-dir", "-o")
    ] = None,
    engine: Annotated[
        Literal["c", "interpreter"], typer.Option(help="The interpreter needs no C compiler.")
    ] = "c",
    format: Annotated[
        Literal["hdf5", "npz", "dat", "ark"] | None,
        typer.Option(help="Of the output files: by default hdf5, or that of the utterances."),
    ] = None,
    reset_state: Annotated[
        bool, typer.Option("--reset-state", help="Start each sample from the initial state.")
    ] = False,
) -> None:
    """Run a model on tensors in files.

    A .dat file has the raw elements, row-major. In file names, each / of a tensor's name is _.
    An extra first axis counts samples, which run one after the other. A model's state is carried
    from each to the next, as in a stream; give --reset-state if they are independent.

    Example: nnkiln run model.onnx --input-dir in --output-dir out
    """
    from nnkiln.cli import output_files, tensor_files, utterances
    from nnkiln.driver import engines
    from nnkiln.formats import tensor_formats

    runner = engines.compiled(options) if engine == "c" else engines.interpreted(options)
    located = tensor_files.locate(runner.inputs, input_dir, input_files or ())
    paths = list(filter(None, located))
    are_utterances = tensor_files.are_utterances(runner.inputs, located)
    suffix = format or (tensor_formats.format_of(paths[0]) if are_utterances else "hdf5")
    if model.is_file() and (options.force or suffix == "dat"):
        # In these cases any file may be replaced, so the model's other files have to be noted as
        # inputs, which a cached build has not done. It is skipped otherwise, as it is slow.
        files.note_inputs(options.open().companions(options))
    folder = output_dir or Path()
    check = partial(output_files.check, runner.outputs, output_dir, suffix, options.force)
    if are_utterances:
        features = utterances.read(paths)
        check(features)
        groups = tensor_files.score_groups(utterances.score(runner, features, paths[0]), suffix)
        written = tensor_files.write_groups(groups, folder, suffix)
    else:
        samples = tensor_files.read_samples(runner.inputs, located)
        check()
        written = tensor_files.write_outputs(samples.run(runner, reset_state), folder, suffix)
        if samples.are_many:
            feedback.say(samples.summary(runner, reset_state))
    for path in written:
        feedback.say(f"wrote {typer.format_filename(path)}")
