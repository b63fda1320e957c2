"""The `nnkiln` command."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import typer

import nnkiln
from nnkiln.cli import feedback
from nnkiln.cli.application import Command, launch, new_app
from nnkiln.cli.bench import bench
from nnkiln.cli.cache import cache
from nnkiln.cli.compile import compile
from nnkiln.cli.export import export
from nnkiln.cli.inspect import inspect
from nnkiln.cli.quantize import quantize
from nnkiln.cli.run import run
from nnkiln.cli.verify import verify

_EXAMPLES = """\b
Examples:
  nnkiln inspect model.onnx                see what is in it, and what it needs
  nnkiln compile model.onnx -o out         write net.h, net.c and net.params
  nnkiln verify model.onnx                 check the C against other engines
  nnkiln run model.onnx -i x.npy -o out    run it on your data

`nnkiln COMMAND --help` lists a command's options."""

app = new_app()
for command in (compile, run, inspect, verify, bench, quantize, export, cache):
    summary = str(command.__doc__).partition("\n")[0]
    app.command(cls=Command, short_help=summary)(feedback.with_feedback(command))


@app.callback(invoke_without_command=True, epilog=_EXAMPLES)
def top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
    cmake_dir: Annotated[
        bool, typer.Option("--cmake-dir", help="Show the folder for CMake's find_package and exit.")
    ] = False,
    quiet: feedback.Quiet = False,
    verbose: feedback.Verbose = False,
) -> None:
    """Compile a neural network (ONNX, TFLite, Caffe or GNAM) ahead of time to dependency-free C."""
    if cmake_dir:
        # CMake reads UTF-8, also on Windows, where a pipe would get the code page.
        typer.echo(os.fsencode(Path(nnkiln.__file__).with_name("cmake").as_posix()))
        raise typer.Exit
    if version or not context.invoked_subcommand:
        feedback.answer(f"nnkiln {nnkiln.__version__}" if version else context.get_help())
        raise typer.Exit
    feedback.choose(quiet, verbose)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    launch(app, "nnkiln", arguments, "see `nnkiln --help` and `nnkiln COMMAND --help`")
