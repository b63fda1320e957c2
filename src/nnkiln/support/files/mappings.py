"""Maps large files into memory, so that their bytes are not copied and need not stay resident.

A mapping shows whatever happens to its file later. So files are mapped only within `mapping`, a
scope for one piece of work, which fails if one of them changes. Outside of it they are read, and
what is made of them may live for as long as it likes.
"""

from __future__ import annotations

import hashlib
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from nnkiln.support.errors import require
from nnkiln.support.files.access import attempting, note_inputs, read

Contents: TypeAlias = bytes | mmap.mmap
"""Both can be indexed, sliced and searched with `find`, but `in` does not search a mapping."""

MIN_MAPPED_BYTES = 1 << 25
_CHUNK_BYTES = 1 << 25
_SECONDS_BETWEEN_RELEASES = 0.01


@dataclass(frozen=True)
class _Mapped:
    pages: mmap.mmap
    status: os.stat_result
    """The file's, when it was mapped."""

    def check(self, path: Path) -> None:
        """A file that was removed, or replaced by a rename, lives on unchanged in its mapping."""
        then = self.status
        with attempting(f"read {path}"):
            now = path.stat() if path.exists() else then
        is_same = (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns)
        require(
            is_same or not os.path.samestat(now, then),
            f"{path} changed while it was being read",
            "try again once it is completely written",
        )


@dataclass
class _Scope:
    files: dict[Path, _Mapped] = field(default_factory=dict)
    next_release: float = 0


_scope: ContextVar[_Scope] = ContextVar("mapping")


@contextmanager
def mapping() -> Iterator[None]:
    """Within this scope, large files are mapped. Nothing may read their bytes after it."""
    token = _scope.set(_Scope())
    try:
        yield
    finally:
        _scope.reset(token)


def mapped(path: Path) -> mmap.mmap | None:
    """The file's mapping, or None if it is to be read. A pipe or a device has a size of 0."""
    scope = _scope.get(None)
    if scope is None:
        return None
    if path not in scope.files:
        note_inputs([path])
        with attempting(f"read {path}", "check the path, and that it names a file you may read"):
            status = path.stat()
            if status.st_size < MIN_MAPPED_BYTES:
                return None
            with path.open("rb") as file:
                pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        scope.files[path] = _Mapped(pages, status)
    return scope.files[path].pages


def contents(path: Path) -> Contents:
    return mapped(path) or read(path)


def check_unchanged() -> None:
    """Call this before keeping anything that was computed from mapped files."""
    for path, file in _scope.get(_Scope()).files.items():
        file.check(path)


def release_pages() -> None:
    """Give back the mapped pages that have been read. Reading them again fetches them anew.

    Call it between steps that may each read some weights; most calls return at once. It also
    notices a truncated file, whose missing pages could not be read without a crash.
    """
    scope = _scope.get(None)
    if scope and time.monotonic() >= scope.next_release:
        check_unchanged()
        for file in scope.files.values():
            _release(file.pages)
        scope.next_release = time.monotonic() + _SECONDS_BETWEEN_RELEASES


def chunks(data: Contents | memoryview) -> Iterator[memoryview]:
    """The bytes in order. Of a read-only mapping, one chunk at a time is resident."""
    view = memoryview(data)
    for start in range(0, len(view), _CHUNK_BYTES):
        if start and isinstance(view.obj, mmap.mmap):
            check_unchanged()
            _release(view.obj)
        yield view[start : start + _CHUNK_BYTES]


def sha256(data: Contents) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks(data):
        digest.update(chunk)
    return digest.digest()


def file_sha256(path: Path) -> bytes:
    if pages := mapped(path):
        return sha256(pages)
    with attempting(f"read {path}"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _release(pages: mmap.mmap) -> None:
    if hasattr(mmap, "MADV_DONTNEED"):
        pages.madvise(mmap.MADV_DONTNEED)
