"""What the commands that calibrate share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Annotated, TypeAlias

import typer

from nnkiln.cli.options import option

CALIBRATION = option("DATA", "Typical inputs: an .npz with an array for each, or a Kaldi .ark.")
KeepOutliers: TypeAlias = Annotated[
    bool,
    typer.Option("--keep-outliers", help="Cover every sample, even a few far beyond the rest."),
]


def warning_lines(warnings: Iterable[str]) -> Iterator[str]:
    return (line for text in warnings for line in f"warning: {text}".splitlines())
