"""Replaces the contents of files, while keeping their links, owner and mode, and pipes as pipes."""

from __future__ import annotations

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from nnkiln.support.files.access import attempting, reserve_stdout

_STDOUT = 1


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor, rather than a regular file."""
    return path.exists() and (not path.is_file() or _descriptor(path) is not None)


def open_stream(path: Path) -> BinaryIO:
    descriptor = _descriptor(path)
    if descriptor is None:
        return path.open("wb")
    if descriptor == _STDOUT:
        sys.stdout.flush()
        reserve_stdout()
    # Opening the path again would truncate a file to which the shell appends.
    return os.fdopen(os.dup(descriptor), "wb")


def replace_all(sources: Mapping[Path, Path]) -> None:
    """Move each finished file (a value of `sources`) to its destination (its key).

    A rename is atomic and needs no space, so it is used wherever it can be. The copies come first,
    as they may fail half way; the files that they changed are then restored.
    """
    renames = {}
    with ExitStack() as undo:
        for place, source in sources.items():
            with attempting(f"write {place}"):
                if is_stream(place):
                    with source.open("rb") as new, open_stream(place) as stream:
                        shutil.copyfileobj(new, stream)
                elif _can_rename(source, place):
                    _copy_attributes(place, source)
                    renames[place] = source
                else:
                    _overwrite(place, source, undo)
        for place, source in renames.items():
            with attempting(f"write {place}"):
                try:
                    source.replace(os.path.realpath(place))
                except OSError as error:
                    if error.errno not in (errno.EBUSY, errno.EXDEV):
                        raise
                    _overwrite(place, source, undo)  # `place` is a bind mount, as in a container


def _descriptor(path: Path) -> int | None:
    """The number of the open file that a path such as /dev/stdout or /dev/fd/3 stands for."""
    while path.parent.resolve() != Path("/dev/fd").resolve():
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)


def _can_rename(source: Path, place: Path) -> bool:
    """False if a rename would detach `place` from its other hard links, or cross file systems."""
    if place.exists() and place.stat().st_nlink > 1:
        return False
    return Path(os.path.realpath(place)).parent.stat().st_dev == source.parent.stat().st_dev


def _copy_attributes(old: Path, new: Path) -> None:
    """Copy owner, mode and ACLs where permitted. The time is left new, so that make rebuilds."""
    if not old.exists():
        return
    if sys.platform != "win32":
        for user, group in ((-1, old.stat().st_gid), (old.stat().st_uid, -1)):
            with suppress(OSError):
                os.chown(new, user, group)
    with suppress(OSError):
        shutil.copystat(old, new)
    os.utime(new)


def _overwrite(place: Path, source: Path, undo: ExitStack) -> None:
    """Overwrite `place` in situ. Its old bytes are restored if `undo` exits with an exception."""
    backup = undo.enter_context(tempfile.TemporaryFile(dir=source.parent))  # noqa: SIM115
    existed = place.exists()
    if existed:
        with place.open("rb") as old:
            shutil.copyfileobj(old, backup)
        backup.seek(0)

    def restore(failure: object, *_: object) -> None:
        if failure:
            with suppress(OSError):
                _fill(place, backup) if existed else place.resolve().unlink()

    undo.push(restore)
    with source.open("rb") as new:
        _fill(place, new)


def _fill(place: Path, content: BinaryIO) -> None:
    """Write over `place` and truncate last, so that a full disk keeps room for the old bytes."""
    with place.open("r+b" if place.exists() else "wb") as file:
        shutil.copyfileobj(content, file)
        file.truncate()
