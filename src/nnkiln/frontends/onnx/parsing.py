"""Parses a model's file, and leaves the data of its large tensors where it is.

Protobuf copies all that it parses. So it gets a skeleton of the file, in which each large
`raw_data` is replaced by a reference: a mark, an offset in the file and a length.
"""

from __future__ import annotations

import secrets
import struct

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from nnkiln.support import files
from nnkiln.support.errors import NnkilnError

_MIN_REFERRED_BYTES = 1 << 16
_MAX_DEPTH = 100
"""Protobuf's own limit on messages within each other."""
_MARK = secrets.token_bytes(16)
"""Random, so that no tensor's own data can pass for a reference."""
_REFERENCE = struct.Struct("<16sQQ")
_RAW_DATA = TensorProto.DESCRIPTOR.fields_by_name["raw_data"]

_VARINT, _WITH_LENGTH = 0, 2
_FIXED_LENGTHS = {1: 8, 3: 0, 4: 0, 5: 4}
"""The other wire types: numbers of 64 bits, the start and the end of a group, and 32 bits."""


def parsed(data: files.Contents) -> ModelProto:
    """The model. Read its tensors' `raw_data` only through `referred`."""
    try:
        proto: ModelProto = ModelProto.FromString(skeleton(data))
    except DecodeError as error:
        raise _damaged() from error
    return proto


def skeleton(data: files.Contents) -> bytes:
    return _message(data, 0, len(data), ModelProto.DESCRIPTOR, depth=0)


def referred(tensor: TensorProto) -> slice | None:
    """Where in the model's file the tensor's data is, or None if the tensor holds it."""
    raw = tensor.raw_data
    if len(raw) != _REFERENCE.size or not raw.startswith(_MARK):
        return None
    _, offset, length = _REFERENCE.unpack(raw)
    return slice(offset, offset + length)


def _message(data: files.Contents, at: int, end: int, kind: Descriptor, depth: int) -> bytes:
    """The skeleton of the message in `data[at:end]`. Only its large fields are looked into."""
    pieces, copied = [], at
    while at < end:
        tag, after_tag = _varint(data, at, end)
        start, at = _extent(data, tag & 7, after_tag, end)
        if at - start < _MIN_REFERRED_BYTES or not (field := kind.fields_by_number.get(tag >> 3)):
            continue
        if field == _RAW_DATA:
            files.release_pages()
            short = _REFERENCE.pack(_MARK, start, at - start)
        elif field.message_type and depth < _MAX_DEPTH:
            short = _message(data, start, at, field.message_type, depth + 1)
        else:
            continue
        pieces += [data[copied:after_tag], _as_varint(len(short)), short]
        copied = at
    return b"".join((*pieces, data[copied:end]))


def _extent(data: files.Contents, wire_type: int, at: int, end: int) -> tuple[int, int]:
    """Where the value of a field starts and ends, given where its tag ends."""
    if wire_type == _VARINT:
        return at, _varint(data, at, end)[1]
    length = _FIXED_LENGTHS.get(wire_type)
    if wire_type == _WITH_LENGTH:
        length, at = _varint(data, at, end)
    if length is None or at + length > end:
        raise _damaged()
    return at, at + length


def _varint(data: files.Contents, start: int, end: int) -> tuple[int, int]:
    """A number, and where it ends. Each of up to ten bytes has seven bits, the lowest first."""
    number = 0
    for at in range(start, min(start + 10, end)):
        number |= (data[at] & 0x7F) << 7 * (at - start)
        if data[at] < 0x80:
            return number, at + 1
    raise _damaged()


def _as_varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _as_varint(number >> 7)


def _damaged() -> NnkilnError:
    return NnkilnError(
        "the file starts as an ONNX model, but is truncated or damaged",
        "download or export it again",
    )
