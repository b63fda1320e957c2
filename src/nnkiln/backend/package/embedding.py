"""The weights for `--embed`: an array in the code or, if they are large, a file beside it."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from nnkiln.formats import coff
from nnkiln.formats.nnmp import params
from nnkiln.support.errors import require

MAX_ARRAY_BYTES = 1 << 22
_MAX_INCLUDED_BYTES = 2**31 - 1 - coff.DATA_OFFSET
_WORD_BYTES, _WORDS_PER_LINE = 8, 6
_CHUNK_BYTES = _WORD_BYTES * _WORDS_PER_LINE << 14


def needs_file(layout: params.Layout) -> bool:
    """Whether the weights are too large to write out in C. Refuses what no linker would take."""
    size = layout.preamble.weights_bytes
    require(
        layout.preamble.total_bytes <= _MAX_INCLUDED_BYTES,
        f"the weights take {size:,} bytes, and a program can hold less than 2 GiB",
        "compile without --embed, and map the parameter file",
    )
    return size > MAX_ARRAY_BYTES


def write_file(
    layout: params.Layout, weights: Iterable[memoryview], symbol: str, file: BinaryIO
) -> params.Preamble:
    """A parameter file within an object file. Compilers include the one, or link the other."""
    file.write(coff.header(layout.preamble.total_bytes))
    preamble = params.write(layout, weights, file)
    file.write(coff.trailer(symbol))
    return preamble


@dataclass
class Words:
    """The lines of a `uint64_t` array's initialiser, a chunk at a time, so as to save memory.

    Words compile many times faster than bytes do, and MSVC limits a string literal to 64 KiB.
    """

    pieces: Iterable[memoryview]
    """Together they are whole words."""
    checksum: int = 0
    """The CRC-32 of the bytes. It is complete once the iteration has ended."""

    def __iter__(self) -> Iterator[str]:
        pending = bytearray()
        for piece in self.pieces:
            self.checksum = zlib.crc32(piece, self.checksum)
            for start in range(0, len(piece), _CHUNK_BYTES):
                pending += piece[start : start + _CHUNK_BYTES]
                if len(pending) >= _CHUNK_BYTES:
                    yield _lines(pending[:_CHUNK_BYTES])
                    del pending[:_CHUNK_BYTES]
        yield _lines(pending)


def _lines(data: bytearray) -> str:
    words = [f"{word:#x}," for word in np.frombuffer(data, "<u8").tolist()]
    starts = range(0, len(words), _WORDS_PER_LINE)
    return "".join(f"{' '.join(words[at : at + _WORDS_PER_LINE])}\n" for at in starts)
