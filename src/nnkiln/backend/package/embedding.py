"""The weights for `--embed`: a C string literal or, if they are large, a file that C includes."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from nnkiln.formats.nnmp.params import Layout
from nnkiln.support.errors import require

MAX_LITERAL_BYTES = 1 << 22
_MAX_INCLUDED_BYTES = 2**31 - 1
_BYTES_PER_LINE = 28
"""At four characters for a byte at most, a line stays within 120."""
_BYTES_PER_CHUNK = 1 << 20


def needs_file(layout: Layout) -> bool:
    """Whether the weights are too large for a literal. Refuses what no linker would take."""
    size = layout.preamble.weights_bytes
    require(
        layout.preamble.total_bytes <= _MAX_INCLUDED_BYTES,
        f"the weights take {size:,} bytes, and a program can hold less than 2 GiB",
        "compile without --embed, and map the parameter file",
    )
    return size > MAX_LITERAL_BYTES


@dataclass
class StringLiteral:
    """Yields its lines a chunk at a time, so that large weights are never in memory as text."""

    pieces: Iterable[memoryview]
    checksum: int = 0
    """The CRC-32 of the bytes. It is complete once the iteration has ended."""

    def __iter__(self) -> Iterator[str]:
        for piece in self.pieces:
            self.checksum = zlib.crc32(piece, self.checksum)
            for start in range(0, len(piece), _BYTES_PER_CHUNK):
                yield _lines(piece[start : start + _BYTES_PER_CHUNK])


def _escaped(byte: int) -> bytes:
    """Three octal digits end an escape whatever follows, and `?` could start a trigraph."""
    is_plain = 32 <= byte < 127 and byte not in b'"\\?'
    return bytes([byte]) if is_plain else b"\\%03o" % byte


_ESCAPES = np.array([_escaped(byte) for byte in range(256)], "S4")


def _lines(data: memoryview) -> str:
    """Vectorised: each byte fills a NUL-padded cell of four characters, and the NULs then go."""
    cells = np.zeros(len(data) + -len(data) % _BYTES_PER_LINE, "S4")
    cells[: len(data)] = _ESCAPES[np.frombuffer(data, np.uint8)]
    lines = np.empty((len(cells) // _BYTES_PER_LINE, _BYTES_PER_LINE + 2), "S4")
    lines[:, 0], lines[:, 1:-1], lines[:, -1] = b'"', cells.reshape(len(lines), -1), b'"\n'
    return lines.tobytes().translate(None, b"\0").decode("ascii")
