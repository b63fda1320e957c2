"""What the commands that calibrate share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from nnkiln import files
from nnkiln.cli.options import option
from nnkiln.errors import located
from nnkiln.frontends.detect import refuse_stand_in

if TYPE_CHECKING:
    from nnkiln.calibration.data import Data
    from nnkiln.ir.model import Model

CALIBRATION = option("DATA", "Typical inputs: an .npz with an array for each, or a Kaldi .ark.")


def read_data(path: Path, model: Model) -> Data:
    from nnkiln.calibration.data import from_bytes

    content = files.read(path)
    with located(str(path)):
        refuse_stand_in(content, "calibration data")
        return from_bytes(content, model)
