"""Reads the user's files, and writes ours so that they appear whole or not at all."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nnkiln.errors import NnkilnError, require
from nnkiln.limits import within_memory


@contextmanager
def attempting(action: str, *hints: str) -> Iterator[None]:
    """Report an `OSError` raised inside as "cannot <action>: <the system's reason>"."""
    try:
        with within_memory():
            yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise NnkilnError(f"cannot {action}: {reason}", *hints) from error


def read(path: Path) -> bytes:
    with attempting(f"read {path}", "check the path, and that it names a file you may read"):
        return path.read_bytes()


def check_output(output: Path, sources: Iterable[Path]) -> None:
    """Refuse, before the long work starts, to write over a folder or a file that is read."""
    with attempting(f"write {output}"):
        require(not output.is_dir(), f"cannot write {output}: it is a folder", "give a file's name")
        for source in filter(Path.exists, sources) if output.exists() else ():
            problem = f"the output would overwrite {source}"
            require(not output.samefile(source), problem, "give another name")


def write(path: Path, data: bytes) -> None:
    with staged(path.parent) as stage:
        (stage / path.name).write_bytes(data)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """An empty folder to write in. Its files move to `folder` once all of them are complete."""
    with attempting(f"write to {folder}"):
        require(folder.is_dir() or not folder.exists(), f"{folder} is a file, not a folder")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".nnkiln-", dir=folder) as stage:
            yield Path(stage)
            moves = {file: folder / file.name for file in Path(stage).iterdir()}
            for place in moves.values():
                require(not place.is_dir(), f"cannot write {place}: it is a folder")
            for file, place in moves.items():
                file.replace(place)
