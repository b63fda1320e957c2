"""Hidden staging folders for outputs, and the clean-up of those that killed processes left.

A run holds a lock on a file in its folder. The system releases that lock however the run ends, so a
folder whose lock can be taken is abandoned.
"""

from __future__ import annotations

import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PREFIX = ".nnkiln-"
_LOCK = "nnkiln.lock"
_MAX_UNLOCKED_SECONDS = 60 * 60
"""Where the file system has no locks, a folder counts as abandoned after this long unchanged."""


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Yield an empty folder below `parent`, which is locked while in use and then removed."""
    _remove_abandoned(parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as name,
        Path(name, "locking").open("wb") as lock,
    ):
        with suppress(OSError):
            _lock(lock)
            # Rename only after locking, so that no other process finds the lock file unlocked.
            Path(lock.name).rename(Path(name, _LOCK))
        (folder := Path(name, "files")).mkdir()
        yield folder


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(_PREFIX + "[a-z0-9_]" * 8):
        with suppress(OSError):
            if _is_abandoned(folder):
                shutil.rmtree(folder)


def _is_abandoned(folder: Path) -> bool:
    if (folder / _LOCK).is_file():
        with (folder / _LOCK).open("r+b") as lock, suppress(BlockingIOError):
            _lock(lock)
            return True
        return False
    is_private = stat.S_IMODE(folder.lstat().st_mode) & 0o777 == 0o700  # as `tempfile` makes it
    changed = max(path.lstat().st_mtime for path in (folder, *folder.rglob("*")))
    return is_private and changed < time.time() - _MAX_UNLOCKED_SECONDS


def _lock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        raise OSError("there is no flock")
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
