"""`nnkiln inspect`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nnkiln import files
from nnkiln.cli.options import TargetName, with_model_options
from nnkiln.errors import located
from nnkiln.frontends import detect
from nnkiln.request import ModelOptions, Request

if TYPE_CHECKING:
    from nnkiln.artifacts.params import Layout


@with_model_options
def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A model or a parameter file.")],
    options: ModelOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    target: TargetName = "native",
) -> None:
    """Show a model's inputs, outputs, state, memory and steps.

    Example: nnkiln inspect model.onnx --target avx2
    """
    from nnkiln.cli import report

    layout = _layout(file, options, target)
    print(json.dumps(report.as_data(layout), indent=2) if as_json else report.as_text(layout))


def _layout(file: Path, options: ModelOptions, target: str) -> Layout:
    from nnkiln import targets
    from nnkiln.artifacts import params
    from nnkiln.pipeline import compile_program

    data = files.read(file)
    if data.startswith(params.MAGIC):
        with located(str(file)):
            return params.read(memoryview(data))
    source, checked = detect.identify(data, file), Request.of(file, options).options
    return params.Layout.of(compile_program(source, checked, targets.find(target)))
