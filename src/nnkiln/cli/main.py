"""The `nnkiln` command."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import nnkiln
from nnkiln.cli.application import launch, new_app
from nnkiln.cli.bench import bench
from nnkiln.cli.compile import compile
from nnkiln.cli.export import export
from nnkiln.cli.inspect import inspect
from nnkiln.cli.quantize import quantize
from nnkiln.cli.run import run

app = new_app()
for command in (compile, run, inspect, bench, quantize, export):
    app.command()(command)


@app.callback(invoke_without_command=True)
def top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Compile a neural network (ONNX, TFLite, Caffe or GNAM) ahead of time to dependency-free C."""
    if version or not context.invoked_subcommand:
        print(f"nnkiln {nnkiln.__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    launch(app, "nnkiln", arguments, "see `nnkiln --help` and `nnkiln COMMAND --help`")
