"""Writes a model's C files into a folder."""

from __future__ import annotations

from pathlib import Path

from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.unit import Unit
from nnkiln.support import files


def write(unit: Unit, folder: Path) -> list[Path]:
    """Write the files and return their paths. Old files are replaced once all are complete."""
    bundle = Bundle(unit, unit.name)
    with files.staged(folder) as stage:
        bundle.write(stage)
    return [folder / name for name in bundle.names.values()]
