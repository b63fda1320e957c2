"""Keeps builds by content: one folder each, which appears whole and never changes.

Processes share it without locks. A folder is filled under a private name and then renamed; if two
build the same thing, one rename fails and nothing is lost. An entry that cannot be opened, because
it is damaged or was just evicted, is built again.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import platformdirs

from nnkiln.errors import NnkilnError, require
from nnkiln.files import attempting

T = TypeVar("T")

_MOST_ENTRIES = 1000
_DEFAULT_MEGABYTES = 2048
_ENTRY, _UNFINISHED = ".build", ".unfinished"
_ABANDONED_AFTER = 24 * 60 * 60


def folder() -> Path:
    chosen = os.environ.get("NNKILN_CACHE_DIR")
    return Path(chosen or platformdirs.user_cache_path("nnkiln")).absolute() / "builds"


def find(key: str, open: Callable[[Path], T]) -> T | None:
    """`open` the entry of `key`, if there is a sound one. The result must not need the folder."""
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
    entry, limit = _entry(key), _limit()
    shutil.rmtree(entry, ignore_errors=True)
    hint = "free some space, or set NNKILN_CACHE_DIR to another folder"
    with attempting(f"build the model in {entry.parent}", hint), _workshop() as name:
        build(Path(name))
        opened = open(Path(name))
        with suppress(OSError):
            Path(name).rename(entry)
    _evict(limit)
    return opened


def _entry(key: str) -> Path:
    return folder() / f"{key}{_ENTRY}"


def _workshop() -> tempfile.TemporaryDirectory[str]:
    """In the cache, or among the temporary files if the cache cannot be written."""
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(_UNFINISHED, dir=folder(), ignore_cleanup_errors=True)
    return tempfile.TemporaryDirectory(_UNFINISHED, "nnkiln-", ignore_cleanup_errors=True)


def _limit() -> int:
    text = os.environ.get("NNKILN_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    require(text.isdecimal(), f"NNKILN_CACHE_MB is '{text}', not a whole number of megabytes")
    return int(text) << 20


def _evict(limit: int) -> None:
    """Remove the entries that were used longest ago, and what killed processes left."""
    entries = []
    with suppress(OSError):
        for path in folder().iterdir():
            with suppress(OSError):
                used = path.stat().st_mtime
                if path.suffix == _ENTRY:
                    entries.append((used, sum(f.stat().st_size for f in path.iterdir()), path))
                elif path.suffix == _UNFINISHED and used < time.time() - _ABANDONED_AFTER:
                    shutil.rmtree(path, ignore_errors=True)
    kept_bytes = kept = 0
    for _, size, path in sorted(entries, reverse=True):
        if kept_bytes + size <= limit and kept < _MOST_ENTRIES:
            kept_bytes, kept = kept_bytes + size, kept + 1
        else:
            shutil.rmtree(path, ignore_errors=True)
