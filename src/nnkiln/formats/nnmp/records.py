"""Lays out frozen dataclasses as little-endian records, and reads them back with every check.

A field is an `int` (i64), a `float` (f64), a `str` (u32 offset and length of UTF-8 text) or a
`tuple` (a table: u32 offset, count and record size). Offsets count from the start of the file.
A table states its record size, so a reader skips the fields of a newer file, and gives those that
an older file lacks their defaults. Equal texts and tables are stored once.
"""

from __future__ import annotations

import dataclasses
import struct
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from nnkiln.support.errors import NnkilnError, require

T = TypeVar("T")

_FIELDS = {
    int: struct.Struct("<q"),
    float: struct.Struct("<d"),
    str: struct.Struct("<II"),
    tuple: struct.Struct("<III"),
}
_MAX_SHARING = 32
"""How many times larger a file may be with a copy for each pointer. It bounds the work that a
damaged file can ask of a reader."""


@cache
def size_of(kind: Any) -> int:
    """The bytes that a field or a record takes, without the text and tables that it points to."""
    if _is_record(kind):
        return sum(map(size_of, _members(kind).values()))
    return _FIELDS[get_origin(kind) or kind].size


def encode(record: Any, offset: int) -> bytes:
    """The bytes of a record for file position `offset`, then the text and tables it points to."""
    root: Any = type(record)
    out, places = bytearray(offset + size_of(root)), dict[bytes, int]()
    unshared = len(out)

    def place(data: bytes) -> int:
        nonlocal unshared
        unshared += len(data)
        if data not in places or unshared > _MAX_SHARING * len(out):
            places[data] = len(out)
            out.extend(data)
        return places[data]

    def packed(value: Any, kind: Any) -> bytes:
        if _is_record(kind):
            return b"".join(packed(getattr(value, name), x) for name, x in _members(kind).items())
        if kind is str:
            text = value.encode(errors="surrogatepass")
            return _FIELDS[str].pack(place(text), len(text))
        if get_origin(kind) is tuple:
            item = get_args(kind)[0]
            start = place(b"".join(packed(entry, item) for entry in value))
            return _FIELDS[tuple].pack(start, len(value), size_of(item))
        return _FIELDS[kind].pack(value)

    return packed(record, root) + out[offset + size_of(root) :]


def decode(kind: type[T], data: bytes, offset: int, size: int) -> T:
    """The record of `size` bytes at `offset`."""
    unclaimed = _MAX_SHARING * len(data)

    def table(item: Any, start: int, count: int, size: int) -> tuple[Any, ...]:
        require(size >= _min_size(item), f"the records at byte {start} are too short")
        claim(start, count * size)
        return tuple(get(item, start + number * size, size) for number in range(count))

    def claim(start: int, size: int) -> None:
        nonlocal unclaimed
        unclaimed -= size
        fits = start + size <= len(data) and unclaimed >= 0
        require(fits, f"{size:,} bytes at byte {start:,} do not fit the description")

    def get(kind: Any, at: int, size: int) -> Any:
        if _is_record(kind):
            values, end = [], at + size
            for member in _members(kind).values():
                if at + size_of(member) <= end:
                    values.append(get(member, at, size_of(member)))
                at += size_of(member)
            return kind(*values)
        field = _FIELDS[get_origin(kind) or kind].unpack_from(data, at)
        if get_origin(kind) is tuple:
            return table(get_args(kind)[0], *field)
        return text(*field) if kind is str else field[0]

    def text(start: int, size: int) -> str:
        claim(start, size)
        try:
            return data[start : start + size].decode(errors="surrogatepass")
        except UnicodeDecodeError as error:
            raise NnkilnError(f"the text at byte {start:,} is not UTF-8") from error

    record: T = table(kind, offset, 1, size)[0]
    return record


@cache
def _min_size(kind: Any) -> int:
    """Without the fields that have defaults."""
    if not _is_record(kind):
        return size_of(kind)
    required = (x.name for x in dataclasses.fields(kind) if x.default is dataclasses.MISSING)
    return sum(size_of(_members(kind)[name]) for name in required)


def _is_record(kind: Any) -> bool:
    return (get_origin(kind) or kind) not in _FIELDS


@cache
def _members(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind)
