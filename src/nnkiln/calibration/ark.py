"""Reads the matrices of a Kaldi archive."""

from __future__ import annotations

import io
import re
import struct
import warnings

import numpy as np
from kaldiio import matio

from nnkiln.errors import NnkilnError, require
from nnkiln.ir.types import Array

_ENTRY = re.compile(rb"\s*([^\x00-\x20]+) (?=(\0B)|\s*\[)")
_END = re.compile(rb"\s*\Z")


def is_archive(data: bytes) -> bool:
    return _ENTRY.match(data) is not None


def read_archive(data: bytes) -> list[tuple[str, Array]]:
    """Each utterance's key and its frames, one a row.

    Only kaldiio's two matrix readers are called: its `load_ark` would also unpickle an entry.
    """
    file, utterances = io.BytesIO(data), []
    while not _END.match(data, file.tell()):
        entry = _ENTRY.match(data, file.tell())
        if entry is None:
            raise NnkilnError(f"what starts at byte {file.tell()} is not a key and a matrix")
        key = entry[1].decode(errors="replace")
        file.seek(entry.end())
        try:
            with warnings.catch_warnings(action="ignore"):
                matrix = (matio.read_matrix_or_vector if entry[2] else matio.read_ascii_mat)(file)
        except (AssertionError, OverflowError, RuntimeError, ValueError, struct.error) as error:
            raise NnkilnError(
                f"utterance '{key}' is cut short, or is not a matrix of numbers",
                "write the archive again, for example with copy-feats",
            ) from error
        require(matrix.size, f"utterance '{key}' is empty")
        utterances.append((key, np.atleast_2d(matrix)))
    return utterances
