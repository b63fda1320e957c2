r"""Reads and writes Kaldi's archives of matrices and vectors.

An archive is a run of entries, each a key, white space and an object. A text object is its numbers
between `[` and `]`, a row on each line. A binary object is `\0B`, a token that names its kind, a
space, and little-endian fields:

    FM, DM    rows, columns, then the float32 or float64 elements, row by row
    FV, DV    length, then the elements
    CM2, CM3  minimum, range, rows, columns, then a 16-bit or 8-bit code for each element
    CM        the same header, four 16-bit quantiles for each column, then 8-bit codes by column

The sizes of FM, DM, FV and DV are each an int32 behind a byte that holds its width, 4.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from nnkiln.ir.types import Array
from nnkiln.support.errors import NnkilnError, located, require

# Joining files with `cat` leaves byte order marks between entries too.
_GAP = re.compile(rb"(?:\s|\xef\xbb\xbf)*+")
_ENTRY = re.compile(rb"(?P<key>[^\x00-\x20]++)(?:[ \t](?P<binary>\0B)|\s++\[)")
_KEY = re.compile(rb"[^\x00-\x20]+")
_ROW_END = re.compile(rb"[\r\n;]")
_REWRITE = "write the archive again, for example with copy-feats"

_QUANTILE_CODES = np.array([0, 64, 192, 255])
"""The codes that stand for a column's minimum, lower quartile, upper quartile and maximum."""


class _Cursor:
    """Reads an archive in order. It checks each size against the file before it allocates."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        if found := pattern.match(self.data, self.at):
            self.at = found.end()
        return found

    def array(self, dtype: str, *shape: int) -> Array:
        require(min(shape) >= 0, f"its shape is {list(shape)}", _REWRITE)
        count, start = math.prod(shape), self.at
        self.at += count * np.dtype(dtype).itemsize
        require(
            self.at <= len(self.data),
            f"it is cut short: the file ends at byte {len(self.data)}, not at {self.at} or later",
            _REWRITE,
        )
        return np.frombuffer(self.data, dtype, count, start).reshape(shape)

    def size(self) -> int:
        (width,) = self.array("u1", 1)
        require(width == 4, f"byte {self.at - 1} does not start a size", _REWRITE)
        return int(self.array("<i4", 1)[0])


def is_archive(data: bytes) -> bool:
    """Whether `data` starts like a Kaldi archive."""
    cursor = _Cursor(data)
    return bool(cursor.match(_GAP) and cursor.match(_ENTRY))


def read_archive(data: bytes) -> list[tuple[str, Array]]:
    """Each utterance's key and its frames, one a row. A vector is one frame."""
    cursor, utterances = _Cursor(data), []
    while cursor.match(_GAP) and cursor.at < len(data):
        entry = cursor.match(_ENTRY)
        if entry is None:
            raise NnkilnError(
                f"what starts at byte {cursor.at} is not a key and a matrix",
                "an archive is binary, or UTF-8 text like: key [ 0.5 1.5 ]",
                _REWRITE,
            )
        key = entry["key"].decode(errors="surrogateescape")
        with located(f"utterance '{key}'"):
            frames = _read_binary(cursor) if entry["binary"] else _read_text(cursor)
        utterances.append((key, frames))
    return utterances


def write_archive(matrices: Mapping[str, Array]) -> bytes:
    """Encode an archive of binary float32 matrices, which every Kaldi reader accepts."""
    parts = []
    for key, matrix in matrices.items():
        encoded = key.encode(errors="surrogateescape")
        require(
            _KEY.fullmatch(encoded),
            f"{key!r} cannot be a key in a Kaldi archive",
            "use --format npz",
        )
        rows, columns = matrix.shape if matrix.size else (0, 0)  # Kaldi's only empty shape
        parts += [encoded, b" \0BFM ", struct.pack("<BiBi", 4, rows, 4, columns)]
        parts.append(matrix.astype("<f4").tobytes())
    return b"".join(parts)


def _read_text(cursor: _Cursor) -> Array:
    data, start = cursor.data, cursor.at
    end = data.find(b"]", start)
    require(
        end >= 0 and data.find(b"[", start, end) < 0,
        f"it is cut short: no ] closes the [ at byte {start - 1}",
        _REWRITE,
    )
    cursor.at = end + 1
    rows: list[Array] = []
    for words in filter(None, map(bytes.split, _ROW_END.split(data[start:end]))):
        rows.append(_numbers(words, len(rows)))
        if len(words) != len(rows[0]):
            raise NnkilnError(
                f"frame {len(rows) - 1} has {len(words)} values, but frame 0 has {len(rows[0])}"
            )
    return np.array(rows) if rows else np.empty((0, 0))


def _numbers(words: list[bytes], frame: int) -> Array:
    numbers = []
    for word in words:
        try:
            numbers.append(float(word))
        except ValueError:
            raise NnkilnError(
                f"frame {frame} holds {word[:40].decode(errors='replace')!r}, not a number",
                "write numbers like -1234.5, with spaces between them",
            ) from None
    return np.array(numbers)


def _read_binary(cursor: _Cursor) -> Array:
    start = cursor.at
    for token, read in _BINARY_KINDS.items():
        if cursor.data.startswith(token, start):
            cursor.at += len(token)
            with np.errstate(all="ignore"):  # a damaged header may overflow, or hold NaN
                return read(cursor)
    cursor.array("u1", max(map(len, _BINARY_KINDS)))  # reports a file that ends within the token
    raise NnkilnError(
        f"what starts at byte {start} is not a matrix or a vector of floats",
        "give an archive of features, not of alignments, lattices or waveforms",
    )


def _read_matrix(dtype: str, cursor: _Cursor) -> Array:
    return cursor.array(dtype, cursor.size(), cursor.size())


def _read_vector(dtype: str, cursor: _Cursor) -> Array:
    return cursor.array(dtype, 1, cursor.size())


def _read_evenly_coded(dtype: str, cursor: _Cursor) -> Array:
    """CM2 and CM3: the codes divide the range of the whole matrix into equal steps."""
    minimum, span = cursor.array("<f4", 2)
    codes = cursor.array(dtype, *cursor.array("<i4", 2).tolist())
    step = np.float32(float(span) / np.iinfo(dtype).max)
    return np.asarray(minimum + codes * step)


def _read_coded_by_column(cursor: _Cursor) -> Array:
    """CM: the codes interpolate linearly between their column's quantiles."""
    minimum, span = cursor.array("<f4", 2)
    rows, columns = cursor.array("<i4", 2).tolist()
    quantiles = minimum + span * np.float32(1 / 65535) * cursor.array("<u2", columns, 4)
    codes = cursor.array("u1", columns, rows)
    piece = np.searchsorted(_QUANTILE_CODES[1:-1], codes)
    low, high = (np.take_along_axis(quantiles, piece + side, axis=1) for side in (0, 1))
    steps = (codes - _QUANTILE_CODES[piece]).astype(np.float32)
    values = low + (high - low) * steps / np.diff(_QUANTILE_CODES)[piece]
    return np.ascontiguousarray(values.T, np.float32)


_BINARY_KINDS: dict[bytes, Callable[[_Cursor], Array]] = {
    b"FM ": partial(_read_matrix, "<f4"),
    b"DM ": partial(_read_matrix, "<f8"),
    b"FV ": partial(_read_vector, "<f4"),
    b"DV ": partial(_read_vector, "<f8"),
    b"CM ": _read_coded_by_column,
    b"CM2 ": partial(_read_evenly_coded, "<u2"),
    b"CM3 ": partial(_read_evenly_coded, "u1"),
}
