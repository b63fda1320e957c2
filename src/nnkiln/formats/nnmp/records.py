"""Lays out frozen dataclasses as little-endian records, and reads them back with every check.

A field is an `int` (i64), a `float` (f64), a `str` (u32 offset and length of UTF-8 text) or a
`tuple` (a table: u32 offset, count and record size). Offsets count from the start of the file.
A table states its record size, so a reader skips the fields of a newer file, and gives those that
an older file lacks their defaults.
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


@cache
def size_of(kind: Any) -> int:
    """The bytes that a field or a record takes, without the text and tables that it points to."""
    if _is_record(kind):
        return sum(map(size_of, _members(kind).values()))
    return _FIELDS[get_origin(kind) or kind].size


def encode(record: Any, offset: int) -> bytes:
    """The bytes of a record for file position `offset`, then the text and tables it points to."""
    root: Any = type(record)
    out = bytearray(offset + size_of(root))

    def put(value: Any, kind: Any, at: int) -> None:
        if _is_record(kind):
            for name, member in _members(kind).items():
                put(getattr(value, name), member, at)
                at += size_of(member)
        elif kind is str:
            text = value.encode(errors="surrogatepass")
            _FIELDS[str].pack_into(out, at, len(out), len(text))
            out.extend(text)
        elif get_origin(kind) is tuple:
            item = get_args(kind)[0]
            start, size = len(out), size_of(item)
            _FIELDS[tuple].pack_into(out, at, start, len(value), size)
            out.extend(bytes(len(value) * size))
            for number, entry in enumerate(value):
                put(entry, item, start + number * size)
        else:
            _FIELDS[kind].pack_into(out, at, value)

    put(record, root, offset)
    return bytes(out[offset:])


def decode(kind: type[T], data: bytes, offset: int, size: int) -> T:
    """The record of `size` bytes at `offset`."""
    unclaimed = len(data)

    def table(item: Any, start: int, count: int, size: int) -> tuple[Any, ...]:
        require(size >= _min_size(item), f"the records at byte {start} are too short")
        claim(start, count * size)
        return tuple(get(item, start + number * size, size) for number in range(count))

    def claim(start: int, size: int) -> None:
        # No byte may be referenced twice, so a damaged file cannot make decoding exceed its size.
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
