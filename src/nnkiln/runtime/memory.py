"""Memory for weights and arenas."""

from __future__ import annotations

import mmap
from contextlib import suppress
from pathlib import Path

import numpy as np

from nnkiln.ir.sizes import round_up
from nnkiln.ir.types import Array
from nnkiln.support.errors import NnkilnError, require

_HUGE_PAGE = 2 << 20


def mapped(path: Path) -> mmap.mmap:
    """A file mapped read-only, so that all runners share it. A copy in huge pages is no faster."""
    require(path.stat().st_size, f"{path} is empty")
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def allocate(size: int, sparse: int = 0) -> Array:
    """Zeroed, page-aligned memory. A large block uses huge pages if the system has them.

    The first `sparse` bytes do not, so that they take memory only where they are written.
    """
    wants_huge = size >= _HUGE_PAGE // 8 and hasattr(mmap, "MADV_HUGEPAGE")
    page = _HUGE_PAGE if wants_huge else mmap.PAGESIZE
    try:
        # A private mapping, so that a forked process has a state of its own.
        pages = mmap.mmap(-1, round_up(size, page) + page, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError) as error:
        raise NnkilnError(
            f"the model needs {size:,} bytes in one piece, and the system does not have them",
            "lower the bounds given with --dim, or the sizes of the inputs",
        ) from error
    whole = np.frombuffer(pages, np.uint8)
    start = -whole.ctypes.data % page
    if wants_huge:
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE, start + sparse // page * page)
    return whole[start:][:size]
