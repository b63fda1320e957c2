"""The `nnkiln` command, and how it reports mistakes."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import nnkiln
from nnkiln.cli.bench import bench
from nnkiln.cli.compile import compile
from nnkiln.cli.export import export
from nnkiln.cli.inspect import inspect
from nnkiln.cli.quantize import quantize
from nnkiln.cli.run import run
from nnkiln.errors import NnkilnError

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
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
    try:
        status = app(arguments, prog_name="nnkiln", standalone_mode=False)
    except NnkilnError as error:
        _fail(str(error), 1)
    except typer.TyperException as error:
        _fail(f"{error.format_message()}\n  see `nnkiln --help` and `nnkiln COMMAND --help`", 2)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
