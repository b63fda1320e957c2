"""A content-addressed build cache: one folder for each build, created atomically and then fixed.

Processes share it without locks. A folder is filled under a private name and then renamed; if two
build the same thing, one rename fails and nothing is lost. An entry that cannot be opened, because
it is damaged or was just evicted, is built again.

Windows cannot rename or remove a folder while a process has a file of it open. So an entry is
renamed before it is removed: one that is in use then stays whole.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import platformdirs

from nnkiln.support.errors import NnkilnError, require, warn
from nnkiln.support.files import attempting
from nnkiln.toolchain.conventions import host_system

T = TypeVar("T")

_MAX_ENTRIES = 1000
_DEFAULT_MEGABYTES = 2048
_ENTRY, _UNFINISHED = ".build", ".unfinished"
_ABANDONED_AFTER_SECONDS = 24 * 60 * 60


class Entry(NamedTuple):
    used: float
    """When it was last used."""
    bytes: int
    path: Path


def folder() -> Path:
    chosen = os.environ.get("NNKILN_CACHE_DIR")
    return Path(chosen or platformdirs.user_cache_path("nnkiln")).absolute() / "builds"


def find(key: str, open: Callable[[Path], T]) -> T | None:
    """`open` the entry of `key`, if it is intact. The result must survive the folder's eviction."""
    entry = _entry(key)
    try:
        opened = open(entry)
    except (NnkilnError, OSError):
        return None
    with suppress(OSError):
        os.utime(entry)
    return opened


def add(key: str, build: Callable[[Path], None], open: Callable[[Path], T]) -> T:
    """Have `build` fill the entry of `key`, in place of any that is there, and `open` it."""
    entry, max_bytes = _entry(key), limit()
    _remove(entry)
    hint = "free some space, or set NNKILN_CACHE_DIR to another folder"
    with attempting(f"build the model in {entry.parent}", hint), _staging_folder() as name:
        build(Path(name))
        if 0 < max_bytes < (size := _bytes_in(Path(name))):
            warn(
                f"the build takes {(size >> 20) + 1} MB, which is too much for the cache, so it "
                "will be made again each time; set NNKILN_CACHE_MB higher to keep it"
            )
        opened = _publish(Path(name), entry, open)
    _evict(max_bytes)
    return opened


def limit() -> int:
    """In bytes."""
    text = os.environ.get("NNKILN_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    require(text.isdecimal(), f"NNKILN_CACHE_MB is '{text}', not a whole number of megabytes")
    return int(text) << 20


def entries() -> list[Entry]:
    """The most recently used come first."""
    return _listed(_ENTRY)


def clear() -> list[Entry]:
    """Remove every entry, and return them. Builds in progress or, on Windows, in use stay."""
    removed = [entry for entry in entries() if _remove(entry.path)]
    _evict(0)
    if host_system() != "windows" and (left := entries()):
        raise NnkilnError(f"cannot remove {left[0].path}", "check that you may write to its folder")
    return removed


def _publish(built: Path, entry: Path, open: Callable[[Path], T]) -> T:
    """Opens the build, and moves it to `entry` unless another process was there first."""
    if host_system() == "windows":
        with suppress(OSError):
            built.rename(entry)
        if not built.exists():
            return open(entry)
        return find(entry.stem, open) or open(built)
    # Opened first, it cannot be evicted in between.
    opened = open(built)
    with suppress(OSError):
        built.rename(entry)
    return opened


def _remove(entry: Path) -> bool:
    """False if it is in use on Windows, or already gone."""
    try:
        doomed = entry.rename(entry.with_name(f"{uuid.uuid4().hex}{_UNFINISHED}"))
    except OSError:
        return False
    shutil.rmtree(doomed, ignore_errors=True)
    return True


def _entry(key: str) -> Path:
    return folder() / f"{key}{_ENTRY}"


def _staging_folder() -> tempfile.TemporaryDirectory[str]:
    """Where to build: in the cache, or among the temporary files if that is read-only."""
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(_UNFINISHED, dir=folder(), ignore_cleanup_errors=True)
    return tempfile.TemporaryDirectory(_UNFINISHED, "nnkiln-", ignore_cleanup_errors=True)


def _listed(suffix: str) -> list[Entry]:
    found = []
    with suppress(OSError):
        for path in folder().glob(f"*{suffix}"):
            with suppress(OSError):
                found.append(Entry(path.stat().st_mtime, _bytes_in(path), path))
    return sorted(found, reverse=True)


def _bytes_in(entry: Path) -> int:
    return sum(file.stat().st_size for file in entry.iterdir())


def _evict(max_bytes: int) -> None:
    """Remove the least recently used entries, and the unfinished builds of killed processes."""
    for unfinished in _listed(_UNFINISHED):
        if unfinished.used < time.time() - _ABANDONED_AFTER_SECONDS:
            shutil.rmtree(unfinished.path, ignore_errors=True)
    kept_bytes = kept = 0
    for entry in entries():
        if kept_bytes + entry.bytes <= max_bytes and kept < _MAX_ENTRIES:
            kept_bytes, kept = kept_bytes + entry.bytes, kept + 1
        else:
            _remove(entry.path)
