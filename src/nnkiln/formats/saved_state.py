"""A model's state as bytes, in the form that the generated C also writes and reads."""

from __future__ import annotations

import struct
import zlib

from nnkiln.support.errors import require

MAGIC = b"NNMS"
VERSION = 1
HEADER = struct.Struct("<4sIqI")
"""The magic, the version, the model's identity, and the CRC-32 of the state bytes that follow."""


def pack(identity: int, states: bytes) -> bytes:
    return HEADER.pack(MAGIC, VERSION, identity, zlib.crc32(states)) + states


def unpack(saved: bytes, identity: int, size: int) -> bytes:
    """Validate a saved state against the model's `identity`, and return its `size` bytes."""
    is_state = len(saved) >= HEADER.size and saved.startswith(MAGIC)
    require(is_state, "this is not a saved state", "give the bytes that save_state() returned")
    _, version, owner, crc = HEADER.unpack_from(saved)
    require(version == VERSION, f"the saved state has version {version}, not {VERSION}")
    require(
        owner == identity,
        "the state was saved by another model",
        "restore it with the same model files, state pairs and constants that saved it",
    )
    states = saved[HEADER.size :]
    whole = HEADER.size + size
    require(len(states) == size, f"the saved state has {len(saved):,} bytes, not {whole:,}")
    require(zlib.crc32(states) == crc, "the saved state is damaged: its checksum is wrong")
    return states
