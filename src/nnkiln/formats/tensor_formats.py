"""Reads and writes files of tensors: NumPy, HDF5, ONNX protobuf, Kaldi and raw bytes."""

from __future__ import annotations

import io
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from nnkiln.formats import kaldi
from nnkiln.formats.numpy_files import read_arrays
from nnkiln.frontends.detect import refuse_failed_download
from nnkiln.ir.types import Array
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, located, require

_SEAL = b"written by nnkiln, CRC-32 %08x"
"""A trailer that marks HDF5 and .npz files as ours. Its CRC covers all the bytes before it."""
_SEAL_BYTES = len(_SEAL % 0)


def format_of(path: Path) -> str:
    return path.suffix[1:].lower()


def read(path: Path) -> dict[str, Array]:
    """The tensors in a file, by the names that it gives them, if any."""
    data = files.read(path)
    with located(str(path)):
        refuse_failed_download(data, "a tensor")
        require(
            format_of(path) in DECODERS,
            "its suffix names no kind of tensor file",
            f"nnkiln reads {', '.join(f'.{format}' for format in (*DECODERS, 'dat', 'ark'))}",
        )
        return DECODERS[format_of(path)](data)


def read_one(path: Path) -> Array:
    arrays = list(read(path).values())
    require(len(arrays) == 1, f"{path} holds {len(arrays)} tensors, not one")
    return arrays[0]


def encode(arrays: Mapping[str, Array], format: str) -> bytes:
    """The bytes of a file. HDF5 and .npz get the `_SEAL` trailer, which their readers ignore."""
    data = ENCODERS[format](arrays)
    if format == "npz":
        # The seal is the archive's comment, whose length is the archive's last field.
        data = data[:-2] + _SEAL_BYTES.to_bytes(2, "little")
    return data + _SEAL % zlib.crc32(data) if format in ("npz", "hdf5") else data


def is_sealed(path: Path) -> bool:
    """Whether `encode` made the file, and nothing has changed it since."""
    with path.open("rb") as file:
        left = file.seek(max(file.seek(0, os.SEEK_END) - _SEAL_BYTES, 0))
        seal, crc = file.read(), 0
        if not seal.startswith(_SEAL.partition(b"%")[0]):
            return False
        file.seek(0)
        while block := file.read(min(left, 1 << 20)):
            left, crc = left - len(block), zlib.crc32(block, crc)
    return seal == _SEAL % crc


def _from_hdf5(data: bytes) -> dict[str, Array]:
    """Read the datasets at any depth. External and virtual ones live in other files: skip them."""
    import h5py

    arrays = {}

    def take(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
            arrays[str(name)] = np.asarray(item[()])

    try:
        with h5py.File(io.BytesIO(data), "r") as file:
            file.visititems(take)
    except (OSError, RuntimeError, ValueError, TypeError, KeyError, OverflowError, MemoryError):
        raise NnkilnError("this is not a whole HDF5 file", "copy or save it again") from None
    return arrays


def _from_protobuf(data: bytes) -> dict[str, Array]:
    from google.protobuf.message import DecodeError
    from onnx import TensorProto

    from nnkiln.frontends.onnx.tensors import Storage

    problem = ("this is not a whole ONNX tensor", "save it with onnx.save_tensor")
    try:
        proto = TensorProto.FromString(data)
    except DecodeError as error:
        raise NnkilnError(*problem) from error
    require(proto.data_type, *problem)
    return {str(proto.name): Storage(()).read(proto)}


def _as_hdf5(arrays: Mapping[str, Array]) -> bytes:
    import h5py

    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.update(arrays)
    return buffer.getvalue()


def _as_npz(arrays: Mapping[str, Array]) -> bytes:
    """Avoids `np.savez`, which would mistake a tensor named `file` for its own parameter."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            is_text = name == name.encode(errors="replace").decode()
            require(is_text, f"{name!r} is not UTF-8, as a key in an .npz is", "use --format ark")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return buffer.getvalue()


def _as_raw(arrays: Mapping[str, Array]) -> bytes:
    return b"".join(array.tobytes() for array in arrays.values())


def _as_ark(arrays: Mapping[str, Array]) -> bytes:
    """A tensor's last axis gives the columns of its matrix, and all others the rows."""
    return kaldi.write_archive(
        {
            key: array.reshape(math.prod(array.shape[:-1]), *array.shape[-1:] or (1,))
            for key, array in arrays.items()
        }
    )


DECODERS: dict[str, Callable[[bytes], dict[str, Array]]] = {
    "npy": partial(read_arrays, suffix="npy"),
    "npz": read_arrays,
    "hdf5": _from_hdf5,
    "h5": _from_hdf5,
    "pb": _from_protobuf,
}
ENCODERS = {"ark": _as_ark, "hdf5": _as_hdf5, "npz": _as_npz, "dat": _as_raw}
