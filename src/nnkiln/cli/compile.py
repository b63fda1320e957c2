"""`nnkiln compile`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import nnkiln
from nnkiln.cli.options import ModelFile, TargetName, option, tuning_arguments, with_model_options
from nnkiln.request import ModelOptions
from nnkiln.tuning import Tuning


@with_model_options
def compile(
    model: ModelFile,
    options: ModelOptions,
    tuning: Tuning,
    output_dir: Annotated[Path, option("DIR", "Where to write the files.", "--output-dir", "-o")],
    name: Annotated[
        str, option("NAME", "Starts each file name and C identifier.", "--name")
    ] = "net",
    target: TargetName = "native",
    embed: Annotated[bool, typer.Option("--embed", help="Put the weights in the C file.")] = False,
    dump_ir: Annotated[
        Path | None, option("DIR", "Write the graph after each pass, as text and Graphviz.")
    ] = None,
) -> None:
    """Write a model as a C header, a C source file and a parameter file.

    Example: nnkiln compile model.onnx -o out --dim seq=1..512
    """
    written = nnkiln.generate(
        model,
        output_dir,
        name,
        target=target,
        **tuning_arguments(tuning),
        embed=embed,
        dump_ir=dump_ir,
        **options,
    )
    for path in written:
        print(f"wrote {typer.format_filename(path)} ({path.stat().st_size:,} bytes)")
