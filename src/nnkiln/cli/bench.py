"""`nnkiln bench`."""

from __future__ import annotations

import dataclasses
import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from nnkiln.cli import feedback
from nnkiln.cli.options import AsJson, ModelFile, option, with_options
from nnkiln.driver.options import TO_COMPILE, Options


@with_options(TO_COMPILE)
def bench(
    model: ModelFile,
    options: Options,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to time it.")] = 2,
    input_dir: Annotated[
        Path | None, option("DIR", "Inputs as for `nnkiln run`; it times the first sample.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Time a model, and each of its layers and steps.

    Example: nnkiln bench model.onnx --threads 2
    """
    from nnkiln.cli import tensor_files, timing_report
    from nnkiln.driver.measurement import measure
    from nnkiln.runtime.profiling import seeded_inputs

    given = partial(tensor_files.read_inputs, folder=input_dir) if input_dir else seeded_inputs
    result = measure(options, seconds, given)
    feedback.answer(
        json.dumps(dataclasses.asdict(result), indent=2)
        if as_json
        else timing_report.as_text(result)
    )
