"""Tells the output files of an earlier `run` from the user's own files of the same name."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from nnkiln.cli.tensor_files import groups_of, score_groups
from nnkiln.formats import kaldi, tensor_formats
from nnkiln.ir.types import Array
from nnkiln.runtime.inputs import TensorInfo, fits
from nnkiln.support import files

_MAX_UNSEALED_BYTES = 1 << 28
"""A seal is the checksum that nnkiln appends to an HDF5 or .npz file. A larger file without one is
assumed to be the user's, and is not loaded."""


def check(
    outputs: Sequence[TensorInfo],
    folder: Path | None,
    format: str,
    force: bool,
    utterances: Collection[str] | None = None,
) -> None:
    """Refuse to write `outputs` over the user's files. `folder` is None unless the user named it.

    `utterances` has their keys, if the files are to hold scores.
    """
    if format == "dat" and folder:
        force = True  # Nothing in a raw file shows who wrote it.
    if utterances is None:
        groups = groups_of({info.name: info for info in outputs}, format)
    else:
        groups = score_groups({x.name: dict.fromkeys(utterances, x) for x in outputs}, format)
    is_ours = partial(
        _is_earlier_output,
        format=format,
        has_matrices=format == "ark" or utterances is not None,
        any_keys=bool(folder) and utterances is not None,
    )
    recognizers: dict[str, files.Recognizer] = {
        f"{stem}.{format}": partial(is_ours, expected=group) for stem, group in groups.items()
    }
    files.check_folder(folder or Path(), recognizers, force)


def _is_earlier_output(
    path: Path, expected: Mapping[str, TensorInfo], format: str, has_matrices: bool, any_keys: bool
) -> bool:
    """Whether the file is sealed, or has the names, types and shapes that this run would write.

    Kaldi archives and the files of version 0.1 have no seal.
    """
    if format == "dat":
        return False
    if tensor_formats.is_sealed(path):
        return True
    arrays = _unsealed_arrays(path, format)
    if not arrays or not (any_keys or arrays.keys() == expected.keys()):
        return False
    could_be = _could_be_matrix_of if has_matrices else _could_be_tensor_of
    first = next(iter(expected.values()))
    return all(could_be(array, expected.get(key, first)) for key, array in arrays.items())


def _unsealed_arrays(path: Path, format: str) -> dict[str, Array]:
    """The file's arrays if encoding them reproduces the file exactly, and otherwise none."""
    if format == "ark":
        data = path.read_bytes() if kaldi.is_archive(files.head(path)) else b""
        arrays = dict(kaldi.read_archive(data))
    elif path.stat().st_size <= _MAX_UNSEALED_BYTES:
        arrays = tensor_formats.DECODERS[format](data := path.read_bytes())
    else:
        return {}
    if any(array.dtype.kind not in "biuf" for array in arrays.values()):
        return {}
    return arrays if tensor_formats.ENCODERS[format](arrays) == data else {}


def _could_be_tensor_of(array: Array, info: TensorInfo) -> bool:
    """Whether the array fits the output, as one result or as the results of many samples."""
    shapes = (array.shape, array.shape[1:], (1, *array.shape[1:]))
    return array.dtype == info.dtype and any(fits(shape, info) for shape in shapes)


def _could_be_matrix_of(array: Array, info: TensorInfo) -> bool:
    """A row is the output's last axes, or the samples of an output that is a single number."""
    widths = {math.prod(info.max_shape[axis:]) for axis in range(len(info.shape) + 1)}
    has_any_width = info.shape != info.max_shape or widths == {1}
    return array.ndim == 2 and (has_any_width or array.shape[1] in widths)
