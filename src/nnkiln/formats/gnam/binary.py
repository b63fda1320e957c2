"""Byte-level parts that all versions share: the start of the header, and a checked reader."""

from __future__ import annotations

from struct import Struct
from typing import Any, NamedTuple

from nnkiln.formats.gnam.records import Fragment, Version
from nnkiln.ir.types import I16, I32, DType
from nnkiln.support.errors import NnkilnError, require

MAGIC = b"GNAM"
U32, U64, FLOAT = Struct("<I"), Struct("<Q"), Struct("<f")
DAMAGED = "the file is truncated or damaged; copy or export it again"

_PREAMBLE = Struct("<4sIHIQQIII")
PREAMBLE_BYTES = _PREAMBLE.size


class Cursor:
    """Reads a file from its start, and never past its end."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, size: int, what: str) -> bytes:
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise NnkilnError(
                f"the file ends at byte {len(self.data):,}, before the end of {what} "
                f"at byte {self.at:,}",
                DAMAGED,
            )
        return self.data[start : self.at]

    def unpack(self, layout: Struct, what: str) -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size, what))

    def number(self, what: str, layout: Struct = U32) -> int:
        return int(self.unpack(layout, what)[0])

    def string(self, what: str) -> str:
        return (
            self.take(self.number(what), what).removesuffix(b"\0").decode(errors="backslashreplace")
        )

    def leave_header(self, size: int) -> None:
        """Skip what a header of `size` bytes has beyond the fields that were read."""
        require(size >= self.at, f"the header claims {size} bytes, but has {self.at}", DAMAGED)
        self.take(size - self.at, "the header")


def pack_string(text: str, end: bytes = b"\0") -> bytes:
    data = text.encode(errors="replace") + end
    return U32.pack(len(data)) + data


class Preamble(NamedTuple):
    """The fields that every version's header starts with."""

    header_bytes: int
    version: Version
    image_bytes: int
    layer_count: int
    grouping: int = 1
    rotation: Fragment = Fragment(0, 0)

    @staticmethod
    def read(cursor: Cursor) -> Preamble:
        magic, size, major, minor, image, layers, grouping, rows, columns = cursor.unpack(
            _PREAMBLE, "the header"
        )
        require(magic == MAGIC, "this is not a GNAM file")
        version = Version(major, minor)
        return Preamble(size, version, image, layers, grouping, Fragment(rows, columns))

    def pack(self) -> bytes:
        counts = (self.image_bytes, self.layer_count, self.grouping)
        return _PREAMBLE.pack(MAGIC, self.header_bytes, *self.version, *counts, *self.rotation[:2])

    def grouped(self, count: int) -> tuple[int, int]:
        """The shape `[vectors, width]` for an endpoint whose record has only an element count."""
        fits = self.grouping and count % self.grouping == 0
        require(fits, f"its {count} elements do not make {self.grouping} vectors", DAMAGED)
        return self.grouping, count // self.grouping


def sample_type(size: int) -> DType:
    """The type of an input's or an output's elements, from their size in bytes."""
    require(size in (2, 4), f"it has elements of {size} bytes, and only 2 and 4 are supported")
    return I16 if size == 2 else I32
