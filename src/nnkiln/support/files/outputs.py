"""Decides which files a command may replace, and writes its outputs whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from nnkiln.support.errors import NnkilnError, require
from nnkiln.support.files.access import attempting, inputs
from nnkiln.support.files.replacing import is_stream, open_stream, replace_all
from nnkiln.support.files.temporary import temporary_folder

Recognizer: TypeAlias = Callable[[Path], object]
"""Tells by a regular file's content whether nnkiln wrote it."""

_HEAD_BYTES = 1 << 14


def head(path: Path) -> bytes:
    """The first bytes of a file, which are enough for most `Recognizer`s."""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def check_output(output: Path, sources: Iterable[Path] = ()) -> None:
    """Refuse to write over a folder or an input: one of `sources`, or a file read so far.

    Any other file may be replaced if the user named it. Call this before the long work starts.
    """
    with attempting(f"write {output}"):
        require(not output.is_dir(), f"cannot write {output}: it is a folder", "give a file's name")
        _check_is_no_file(output.parent)
        with suppress(FileNotFoundError):
            output.stat()  # fails for a loop of links
        if source := _same_input(output, sources):
            raise NnkilnError(
                f"the output would overwrite {source}, which is an input", "write it somewhere else"
            )


def check_folder(folder: Path, outputs: Mapping[str, Recognizer], force: bool) -> None:
    """Like `check_output`, for files whose names nnkiln chose: the keys of `outputs`.

    Unless `force` is set, it also refuses to replace a file that nnkiln did not write.
    """
    with attempting(f"write to {folder}"):
        _check_is_no_file(folder)
        with suppress(FileNotFoundError):
            folder.stat()
        for name in outputs:
            check_output(folder / name)
        foreign = [
            str(folder / name)
            for name, is_ours in outputs.items()
            if not force and (folder / name).exists() and not _is_ours(folder / name, is_ours)
        ]
    exist, it = ("exists", "it") if len(foreign) == 1 else ("exist", "them")
    require(
        not foreign,
        f"{', '.join(foreign)} {exist}, and as far as nnkiln can tell, it did not write {it}",
        f"name another output folder, move {it} away, or replace {it} with --force",
    )


def recognized(folder: Path, candidates: Mapping[str, Recognizer]) -> list[Path]:
    """The candidates that are safe to remove: written by nnkiln, and neither links nor inputs."""
    return [
        path
        for name, is_ours in candidates.items()
        if _is_ours(path := folder / name, is_ours) and not path.is_symlink()
        if not _same_input(path)
    ]


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with attempting(f"remove {path}, which is out of date"):
            path.unlink(missing_ok=True)


def write(path: Path, data: bytes) -> None:
    """Write a file that the user named."""
    check_output(path)
    with attempting(f"write {path}"):
        if is_stream(path):
            with open_stream(path) as stream:
                stream.write(data)
            return
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    with staged(target.parent) as stage:
        (stage / target.name).write_bytes(data)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a staging folder. Its files move to `folder` once all of them are complete."""
    check_folder(folder, {}, force=False)
    with attempting(f"write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        with temporary_folder(folder) as stage:
            yield stage
            staged_files = sorted(path for path in stage.rglob("*") if not path.is_dir())
            sources = {folder / file.relative_to(stage): file for file in staged_files}
            for place in sources:
                check_output(place)
            for place in sources:
                place.parent.mkdir(parents=True, exist_ok=True)
            replace_all(sources)


def _check_is_no_file(folder: Path) -> None:
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file, not a folder")


def _is_ours(path: Path, recognizer: Recognizer) -> bool:
    """Whether nnkiln wrote the file. An unreadable or malformed one counts as the user's."""
    with suppress(OSError, NnkilnError):
        return path.is_file() and bool(recognizer(path))
    return False


def _same_input(output: Path, sources: Iterable[Path] = ()) -> Path | None:
    """The input that is the same file as `output`, under any name or link, or None."""
    for source in (*sources, *inputs()) if output.is_file() else ():
        with suppress(OSError):
            if output.samefile(source):
                return source
    return None
