"""What the commands that calibrate share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from nnkiln.cli.options import option
from nnkiln.frontends.detect import refuse_failed_download
from nnkiln.support import files
from nnkiln.support.errors import located, require

if TYPE_CHECKING:
    from nnkiln.ir.model import Model
    from nnkiln.quantization.calibration.data import Data

CALIBRATION = option("DATA", "Typical inputs: an .npz with an array for each, or a Kaldi .ark.")
KeepOutliers: TypeAlias = Annotated[
    bool,
    typer.Option("--keep-outliers", help="Cover every sample, even a few far beyond the rest."),
]
_MAX_LISTED = 10


def read_data(path: Path, model: Model) -> Data:
    from nnkiln.quantization.calibration.data import from_bytes

    require(
        not model.cache_lengths,
        "a model with caches cannot be calibrated",
        "leave out --state, and give the caches as inputs; or compile it with --weights int8",
    )
    content = files.read(path)
    with located(str(path)):
        refuse_failed_download(content, "calibration data")
        return from_bytes(content, model)


def outlier_warning(outliers: Sequence[int]) -> Iterator[str]:
    if outliers:
        listed = ", ".join(map(str, outliers[:_MAX_LISTED]))
        more = f" and {len(outliers) - _MAX_LISTED:,} more" * (len(outliers) > _MAX_LISTED)
        yield f"warning: left out of calibration as outliers: sample {listed}{more}"
        yield "  they saturate, since covering them would cost the other samples their precision"
        yield "  if such samples matter, give more of them or add --keep-outliers"
