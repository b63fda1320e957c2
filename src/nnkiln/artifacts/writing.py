"""Writes a model's files into a folder."""

from __future__ import annotations

from pathlib import Path

from nnkiln import files
from nnkiln.artifacts import params
from nnkiln.artifacts.header import header
from nnkiln.artifacts.source import source
from nnkiln.artifacts.unit import Unit


def write(unit: Unit, folder: Path) -> list[Path]:
    """The files written. Files that were there are replaced only once all are complete."""
    names = [f"{unit.name}.h", f"{unit.name}.c"]
    with files.staged(folder) as stage:
        (stage / names[0]).write_bytes(header(unit).encode())
        with (stage / names[1]).open("wb") as file:
            file.writelines(source(unit))
        if not unit.embed:
            names.append(f"{unit.name}.params")
            with (stage / names[2]).open("wb") as file:
                params.write(unit.program, unit.layout, file)
    return [folder / name for name in names]
