"""`nnkiln inspect`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nnkiln.cli.options import AsJson, TargetName, with_model_options
from nnkiln.errors import located
from nnkiln.frontends.detect import Source
from nnkiln.frontends.options import Options
from nnkiln.request import ModelOptions, Request
from nnkiln.tuning import Tuning

if TYPE_CHECKING:
    from nnkiln.artifacts.params import Layout


@with_model_options
def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A model or a parameter file.")],
    options: ModelOptions,
    tuning: Tuning,
    as_json: AsJson = False,
    target: TargetName = "native",
) -> None:
    """Show a model's inputs, outputs, state, memory and steps.

    Example: nnkiln inspect model.onnx --target avx2
    """
    from nnkiln.cli import gnam_report, report

    request = Request.of(file, options)
    source, extra = request.open(), {}
    if source.data.startswith(b"GNAM"):
        with located(source.label):
            if as_json:
                extra["gnam"] = gnam_report.as_data(source.data)
            else:
                # One after the other, so that a file which is cut short still shows its header.
                print(gnam_report.header_text(source.data), end="\n\n")
                print(gnam_report.body_text(source.data), end="\n\n")
    layout = _layout(source, request.options, target, tuning)
    print(
        json.dumps(report.as_data(layout) | extra, indent=2) if as_json else report.as_text(layout)
    )


def _layout(source: Source, options: Options, target: str, tuning: Tuning) -> Layout:
    from nnkiln import targets
    from nnkiln.artifacts import params
    from nnkiln.pipeline import compile_program

    if source.data.startswith(params.MAGIC):
        with located(source.label):
            return params.read(memoryview(source.data))
    return params.Layout.of(compile_program(source, options, targets.find(target), tuning))
