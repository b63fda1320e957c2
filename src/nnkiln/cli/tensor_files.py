"""Tensors in files, named as nnc's interpreter names them."""

from __future__ import annotations

import io
import math
import re
import tokenize
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from nnkiln import files
from nnkiln.errors import NnkilnError, located, require
from nnkiln.frontends.builder import unique_names
from nnkiln.ir.types import BOOL, Array
from nnkiln.runtime.inputs import TensorInfo

_LONGEST_STEM = 240
"""In bytes. File systems take 255, and a suffix has to fit."""


def stems(names: Iterable[str]) -> list[str]:
    """For each tensor, a file name of its own, less the suffix."""
    safe = (re.sub(r"[/\\\0]|\A\.\Z", "_", name).encode(errors="replace") for name in names)
    return unique_names((name[:_LONGEST_STEM].decode(errors="ignore") for name in safe), "tensor")


def read_inputs(inputs: Sequence[TensorInfo], folder: Path) -> dict[str, Array]:
    arrays = {}
    for info, stem in zip(inputs, stems(info.name for info in inputs), strict=True):
        raw, typed = folder / f"{stem}.dat", folder / f"{stem}.npy"
        with files.attempting(f"look in {folder}"):
            has_raw, has_typed = raw.exists(), typed.exists()
        require(
            has_raw or has_typed,
            f"input {info}, but there is no file for it",
            f"write its raw elements to {raw}, or save it with np.save as {typed}",
        )
        require(has_raw != has_typed, f"both {raw} and {typed} exist", "remove one of them")
        arrays[info.name] = _read_raw(raw, info) if has_raw else read_npy(typed)
    return arrays


def read_npy(path: Path) -> Array:
    try:
        return np.lib.format.read_array(io.BytesIO(files.read(path)))
    except (
        ValueError,
        TypeError,
        SyntaxError,
        OverflowError,
        MemoryError,
        tokenize.TokenError,
    ) as error:
        raise NnkilnError(
            f"{path}: this is not a whole .npy file of numbers: {error}", "save it with np.save"
        ) from error


def _read_raw(path: Path, info: TensorInfo) -> Array:
    data = files.read(path)
    fixed = [size for size in info.shape if isinstance(size, int)]
    unit, varying = math.prod(fixed) * info.dtype.itemsize, len(info.shape) - len(fixed)
    with located(str(path)):
        require(
            varying <= 1, f"input {info}, and raw data cannot tell its shape", "give a .npy file"
        )
        count = len(data) // unit if varying and unit else 1
        require(
            len(data) == count * unit,
            f"the file has {len(data)} bytes, but input {info}, "
            f"which takes {'a multiple of ' * varying}{unit} bytes",
            f"write the raw elements with x.astype(np.{info.dtype}).tofile(path)",
        )
    shape = [size if isinstance(size, int) else count for size in info.shape]
    if info.dtype == BOOL:
        return np.frombuffer(data, np.uint8).reshape(shape).astype(BOOL)
    return np.frombuffer(data, info.dtype).reshape(shape)


def write_outputs(outputs: Mapping[str, Array], folder: Path, format: str) -> list[Path]:
    """The files written: one for all outputs in the format `npz`, else one for each."""
    named = dict(zip(stems(outputs), outputs.values(), strict=True))
    groups = {"outputs": named} if format == "npz" else {s: {s: x} for s, x in named.items()}
    return write_groups(groups, folder, format)


def write_groups(
    groups: Mapping[str, Mapping[str, Array]], folder: Path, format: str
) -> list[Path]:
    """A file for each group, named by its key."""
    with files.staged(folder) as stage:
        for stem, arrays in groups.items():
            # "x" catches names that only a file system which ignores case takes for one.
            with (stage / f"{stem}.{format}").open("xb") as file:
                file.write(_ENCODERS[format](arrays))
    return [folder / f"{stem}.{format}" for stem in groups]


def _as_hdf5(arrays: Mapping[str, Array]) -> bytes:
    import h5py

    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.update(arrays)
    return buffer.getvalue()


def _as_npz(arrays: Mapping[str, Array]) -> bytes:
    """Not through `np.savez`, to which a tensor named `file` is an argument."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return buffer.getvalue()


def _as_raw(arrays: Mapping[str, Array]) -> bytes:
    return b"".join(array.tobytes() for array in arrays.values())


def _as_ark(arrays: Mapping[str, Array]) -> bytes:
    """Kaldi's binary matrices of float32."""
    import kaldiio

    buffer = io.BytesIO()
    for key, array in arrays.items():
        require(
            key.split() == [key], f"{key!r} cannot be a key in a Kaldi archive", "use --format npz"
        )
        matrix = array.reshape(math.prod(array.shape[:-1]), *array.shape[-1:] or (1,))
        kaldiio.save_ark(buffer, {key: matrix.astype(np.float32)})
    return buffer.getvalue()


_ENCODERS = {"ark": _as_ark, "hdf5": _as_hdf5, "npz": _as_npz, "dat": _as_raw}
