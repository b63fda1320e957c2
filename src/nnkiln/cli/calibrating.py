"""What the commands share that run a model over a data set and write one file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from nnkiln import files
from nnkiln.errors import require

T = TypeVar("T")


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


def tracked(items: Sequence[T], stage: str) -> Iterable[T]:
    """The items, with a progress bar if there is a terminal to show it."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, stage, console=console, transient=True) if console.is_terminal else items
