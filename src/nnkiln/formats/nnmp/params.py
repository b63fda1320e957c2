"""The NNMP parameter file, version 2. `docs/parameter-file.md` has its layout."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from nnkiln.formats.nnmp import records
from nnkiln.formats.nnmp.description import Description
from nnkiln.ir.sizes import round_up
from nnkiln.support import files
from nnkiln.support.errors import require

MAGIC = b"NNMP"
VERSION, MINOR_VERSION = 2, 4
_PREAMBLE = struct.Struct("<4sIIIIHHQQQ")
_CHECKED_FROM = 16
_COPY_AGAIN = "copy the file again, or make it anew with `nnkiln compile`"


class Preamble(NamedTuple):
    """The start of the header. The generated C reads this, and the description's identity."""

    magic: bytes
    version: int
    model_hash: int
    checksum: int
    """The CRC-32 of everything between this field and the weights."""
    weights_checksum: int
    header_bytes: int
    minor_version: int
    total_bytes: int
    weights_offset: int
    weights_bytes: int


@dataclass(frozen=True)
class Layout:
    """Everything in a parameter file except the weights."""

    preamble: Preamble
    description: Description

    @staticmethod
    def of(description: Description, model_hash: int, weights_bytes: int) -> Layout:
        """The checksums are left at 0, since nothing is packed until it is written."""
        described = _PREAMBLE.size + len(records.encode(description, _PREAMBLE.size))
        offset = round_up(described, description.alignment)
        size = round_up(weights_bytes, description.alignment)
        preamble = Preamble(
            MAGIC,
            VERSION,
            model_hash,
            checksum=0,
            weights_checksum=0,
            header_bytes=_PREAMBLE.size + records.size_of(Description),
            minor_version=MINOR_VERSION,
            total_bytes=offset + size,
            weights_offset=offset,
            weights_bytes=size,
        )
        return Layout(preamble, description)


def write(layout: Layout, weights: Iterable[memoryview], file: BinaryIO) -> Preamble:
    """Returns the preamble as it was written, with its checksums."""
    start, offset, crc = file.tell(), layout.preamble.weights_offset, 0
    file.seek(start + offset)
    for piece in weights:
        file.write(piece)
        crc = zlib.crc32(piece, crc)
    rest = records.encode(layout.description, _PREAMBLE.size).ljust(offset - _PREAMBLE.size, b"\0")
    preamble = layout.preamble._replace(weights_checksum=crc)
    checksum = zlib.crc32((_PREAMBLE.pack(*preamble) + rest)[_CHECKED_FROM:])
    preamble = preamble._replace(checksum=checksum)
    file.seek(start)
    file.write(_PREAMBLE.pack(*preamble) + rest)
    file.seek(start + preamble.total_bytes)
    return preamble


def read(data: memoryview) -> Layout:
    """Parse a file, after verifying its length and both its checksums."""
    size = len(data)
    require(data[:4] == MAGIC, "this is not a parameter file: it does not start with NNMP")
    version = int.from_bytes(data[4:8], "little")
    require(
        version == VERSION or size < 8,
        f"the parameter file has version {version}, and this nnkiln reads version {VERSION}",
        "version 1 is nnc's, which cannot be read without its C++" if version == 1 else _COPY_AGAIN,
    )
    require(size >= _PREAMBLE.size, f"the file is truncated: it has {size} bytes", _COPY_AGAIN)
    preamble = Preamble(*_PREAMBLE.unpack_from(data))
    start, total = preamble.weights_offset, preamble.total_bytes
    require(size == total, f"the file has {size:,} bytes, but should have {total:,}", _COPY_AGAIN)
    end = start + preamble.weights_bytes
    require(
        preamble.header_bytes <= start <= end <= size
        and zlib.crc32(data[_CHECKED_FROM:start]) == preamble.checksum
        and _crc32(data[start:end]) == preamble.weights_checksum,
        "the file is damaged: its checksum is wrong",
        _COPY_AGAIN,
    )
    record_bytes = preamble.header_bytes - _PREAMBLE.size
    description = records.decode(Description, bytes(data[:start]), _PREAMBLE.size, record_bytes)
    return Layout(preamble, description)


def _crc32(data: memoryview) -> int:
    crc = 0
    for chunk in files.chunks(data):
        crc = zlib.crc32(chunk, crc)
    return crc
