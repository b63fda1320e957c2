"""Reads the tables of a flatbuffer by field name, given a description of its schema."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import number_types

from nnkiln.support import files
from nnkiln.support.errors import require

_SCALARS = {
    "bool": number_types.BoolFlags,
    "i8": number_types.Int8Flags,
    "u8": number_types.Uint8Flags,
    "u16": number_types.Uint16Flags,
    "i32": number_types.Int32Flags,
    "u32": number_types.Uint32Flags,
    "i64": number_types.Int64Flags,
    "u64": number_types.Uint64Flags,
    "f32": number_types.Float32Flags,
}
_FIELD = re.compile(r"(?P<name>\w+):(?P<vector>\[?)(?P<type>\w+)\]?(=(?P<default>-?\d+))?")


@dataclass(frozen=True)
class Field:
    slot: int
    type: str
    is_vector: bool
    default: int


class Schema:
    """Each table is a list of its fields in slot order, as `name:type` or `name:type=default`.

    A type is a scalar such as `i32`, `string`, a table, a union, or `[type]` for a vector of
    scalars or of tables. A union takes two slots: `name_type:u8` says which member `name` holds.
    """

    def __init__(self, tables: Mapping[str, str], unions: Mapping[str, Mapping[int, str]]) -> None:
        self.unions = unions
        self.tables = {
            kind: {
                match["name"]: Field(
                    slot, match["type"], bool(match["vector"]), int(match["default"] or 0)
                )
                for slot, match in enumerate(_FIELD.finditer(fields))
            }
            for kind, fields in tables.items()
        }

    def root(self, data: files.Contents, kind: str) -> Table:
        start = flatbuffers.table.Table(data, 0).Indirect(0)
        return Table(_Buffer(data, self), kind, start)


class _Buffer:
    def __init__(self, data: files.Contents, schema: Schema) -> None:
        self.data, self.schema, self.entries_left = data, schema, len(data)

    def spend(self, entries: int) -> None:
        """Charge reads to a budget. Tables can be shared, so a small file could take forever."""
        self.entries_left -= entries
        require(self.entries_left >= 0, "the file is damaged: it lists more than it holds")


class Table:
    """A table. An offset outside the file raises `struct.error`, `TypeError` or `ValueError`."""

    def __init__(self, buffer: _Buffer, kind: str, position: int) -> None:
        self.kind = kind
        self.fields = buffer.schema.tables.get(kind, {})
        self._buffer, self._raw = buffer, flatbuffers.table.Table(buffer.data, position)

    def __getitem__(self, name: str) -> Any:
        """An absent field is its default, an empty vector, or None for a string or a table."""
        field, raw = self.fields[name], self._raw
        offset = self._offset(field.slot)
        if field.type in _SCALARS and not field.is_vector:
            flags = _SCALARS[field.type]
            return raw.Get(flags, raw.Pos + offset) if offset else flags.py_type(field.default)
        if field.is_vector:
            count = raw.VectorLen(offset) if offset else 0
            self._buffer.spend(count)
            if field.type in _SCALARS:
                return tuple(self.array(name).tolist())
            first = raw.Vector(offset) if count else 0
            return tuple(self._child(field.type, first + 4 * at) for at in range(count))
        if not offset:
            return None
        if field.type == "string":
            return self.blob(name).decode(errors="backslashreplace")
        if field.type in self._buffer.schema.unions:
            member = self[f"{name}_type"]
            kind = self._buffer.schema.unions[field.type].get(member, f"{field.type} {member}")
            return self._child(kind, raw.Pos + offset) if member else None
        return self._child(field.type, raw.Pos + offset)

    def array(self, name: str) -> Any:
        """A vector of scalars as a NumPy view of the file."""
        field = self.fields[name]
        flags, offset = _SCALARS[field.type], self._offset(field.slot)
        if offset:
            return self._raw.GetVectorAsNumpy(flags, offset)
        return np.zeros(0, number_types.to_numpy_type(flags))

    def blob(self, name: str) -> bytes:
        """A copy of a string or of a vector of bytes."""
        offset = self._offset(self.fields[name].slot)
        if not offset:
            return b""
        view = self._raw.GetVectorAsNumpy(number_types.Uint8Flags, offset)
        self._buffer.spend(len(view) // 16)
        return bytes(view)

    def unknown_slots(self) -> list[int]:
        """The slots that are set, although the schema has no field for them."""
        raw = self._raw
        vtable = raw.Pos - raw.Get(number_types.SOffsetTFlags, raw.Pos)
        slots = range(len(self.fields), raw.Get(number_types.VOffsetTFlags, vtable) // 2 - 2)
        self._buffer.spend(len(slots))
        return [slot for slot in slots if self._offset(slot)]

    def _offset(self, slot: int) -> int:
        """A field's offset in the table, or 0 if absent. A vtable has a header of two entries."""
        return int(self._raw.Offset(2 * (slot + 2)))

    def _child(self, kind: str, reference: int) -> Table:
        return Table(self._buffer, kind, self._raw.Indirect(reference))
