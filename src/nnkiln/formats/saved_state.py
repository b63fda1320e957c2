"""A model's state as bytes, in the form that the generated C also writes and reads."""

from __future__ import annotations

import itertools
import math
import struct
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from nnkiln.formats.nnmp.description import StateRegion
from nnkiln.ir.types import Array
from nnkiln.support.errors import require

MAGIC = b"NNMS"
VERSION = 1
COUNTER_BYTES = 8
HEADER = struct.Struct("<4sIqI")
"""The magic, the version, the model's identity, and the CRC-32 of the state bytes that follow."""


def pack(identity: int, states: Iterable[Array]) -> bytes:
    data = b"".join(state.tobytes() for state in states)
    return HEADER.pack(MAGIC, VERSION, identity, zlib.crc32(data)) + data


def unpack(saved: bytes, identity: int, regions: Sequence[StateRegion]) -> list[Array]:
    """Validate a saved state against the model's `identity`, and return its states."""
    is_state = len(saved) >= HEADER.size and saved.startswith(MAGIC)
    require(is_state, "this is not a saved state", "give the bytes that save_state() returned")
    _, version, owner, crc = HEADER.unpack_from(saved)
    require(version == VERSION, f"the saved state has version {version}, not {VERSION}")
    require(
        owner == identity,
        "the state was saved by another model",
        "restore it with the same model files, state pairs and constants that saved it",
    )
    is_intact = zlib.crc32(memoryview(saved)[HEADER.size :]) == crc
    damaged = "the saved state is damaged: its checksum is wrong"
    require(is_intact or not any(region.is_cache for region in regions), damaged)
    shapes = _shapes(saved, regions)
    dtypes = [np.dtype(region.dtype) for region in regions]
    sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in zip(shapes, dtypes, strict=True))
    *offsets, whole = itertools.accumulate(sizes, initial=HEADER.size)
    require(len(saved) == whole, f"the saved state has {len(saved):,} bytes, not {whole:,}")
    require(is_intact, damaged)
    places = zip(shapes, dtypes, offsets, strict=True)
    return [np.ndarray(shape, dtype, saved, offset) for shape, dtype, offset in places]


def _shapes(saved: bytes, regions: Sequence[StateRegion]) -> list[list[int]]:
    """A cache has the length that its counter gives. The counters are the first states."""
    shapes = [list(region.shape) for region in regions]
    for region, shape in zip(regions, shapes, strict=True):
        if region.is_cache:
            at = HEADER.size + region.counter * COUNTER_BYTES
            length = int.from_bytes(saved[at : at + COUNTER_BYTES], "little")
            require(
                length <= shape[region.axis],
                f"the saved cache '{region.name}' has {length:,} positions, "
                f"and this build has room for {shape[region.axis]:,}",
                f"raise the bound of '{regions[region.counter].name}' with --dim",
            )
            shape[region.axis] = length
    return shapes
