"""Reads NumPy's `.npy` and `.npz` files."""

from __future__ import annotations

import io
import tokenize
import zipfile
import zlib

import numpy as np

from nnkiln.ir.types import Array
from nnkiln.support.errors import NnkilnError

_DAMAGE = (
    *(ValueError, TypeError, SyntaxError, OverflowError, MemoryError, EOFError, RuntimeError),
    *(OSError, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)
"""What NumPy and `zipfile` raise for a truncated or corrupt file."""


def read_arrays(content: bytes, suffix: str = "npz") -> dict[str, Array]:
    """The arrays by name. The single array of an `.npy` file gets the name ""."""
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        return {name: np.asarray(member) for name, member in loaded.items()}
    except _DAMAGE as error:
        raise NnkilnError(
            f"this is not a whole .{suffix} file of numbers: {error}", "save it again with NumPy"
        ) from error
