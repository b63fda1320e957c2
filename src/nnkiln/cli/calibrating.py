"""A check for the commands that read some files and write others."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from nnkiln import files
from nnkiln.errors import require


def check_output(output: Path, sources: Iterable[Path]) -> None:
    """Refuse, before the long work starts, to write over a folder or a file that is read."""
    with files.attempting(f"write {output}"):
        require(
            not output.is_dir(), f"cannot write {output}: it is a folder", "give -o a file name"
        )
        for source in filter(Path.exists, sources) if output.exists() else ():
            require(
                not output.samefile(source), f"-o would overwrite {source}", "give another name"
            )
