"""Tensors stored in a model or beside it."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto

from nnkiln.frontends.onnx.element_types import STORED_AS, SUB_BYTE_TYPES, element_type, type_name
from nnkiln.frontends.onnx.parsing import referred
from nnkiln.ir.types import U8, Array
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, require
from nnkiln.support.limits import MAX_EVALUATED_BYTES


@dataclass(frozen=True)
class Storage:
    """Reads a model's tensors."""

    folders: tuple[Path, ...]
    """External data is named relative to the first, and has to lie within one of them."""
    model: files.Contents = b""
    """The model's file, in which `parsing` has left the large tensors."""

    @classmethod
    def of(cls, model: files.Contents, path: Path | None) -> Storage:
        """Also allows the folder of a link's target: download caches link both files into one."""
        return cls(() if path is None else (path.parent, path.resolve().parent), model)

    def read(self, tensor: TensorProto | SparseTensorProto, allows_codes: bool = False) -> Array:
        """With `allows_codes`, floats that nnkiln does not compute in are read as their bits."""
        if isinstance(tensor, SparseTensorProto):
            return self._densified(tensor)
        narrow = (STORED_AS if allows_codes else SUB_BYTE_TYPES).get(tensor.data_type)
        shape = list(tensor.dims)
        dtype, count = narrow.holder if narrow else element_type(tensor.data_type), math.prod(shape)
        type = type_name(tensor.data_type) if narrow else dtype
        damaged = f"the data of tensor '{tensor.name}' does not fit its type, {type}{shape}"
        require(min(shape, default=0) >= 0, damaged)
        try:
            size = (count * narrow.bits + 7) // 8 if narrow else count * dtype.itemsize
            if (data := self._raw_data(tensor, size)) is None:
                array = onnx.numpy_helper.to_array(tensor)
                is_float = narrow and tensor.data_type not in SUB_BYTE_TYPES
                array = array.view(dtype) if is_float else array.astype(dtype, copy=False)
            elif narrow and narrow.bits < 8:
                array = narrow.unpacked(data, count).reshape(shape)
            else:
                array = data.view(dtype.newbyteorder("<")).reshape(shape)
        except ValueError as error:
            raise NnkilnError(damaged) from error
        return array.view(np.uint8) != 0 if dtype.kind == "b" else array

    def file_of(self, tensor: TensorProto) -> Path:
        """The file that holds an external tensor. It must lie in one of `folders`."""
        location = _external_entries(tensor).get("location", "")
        about = f"tensor '{tensor.name}' is stored in {location!r}"
        require(
            self.folders,
            f"{about}, but a model in memory has no folder to look in",
            "pass the model's path, or load it together with its external data",
        )
        require(location and "\0" not in location, f"{about}, which is not a file's name")
        try:
            file = (self.folders[0] / location).resolve()
            require(
                any(file.is_relative_to(folder.resolve()) for folder in self.folders),
                f"{about}, which is outside the model's folder",
                "keep external data beside the model, or in a folder below it",
            )
            require(file.is_file(), f"{about}, which is missing", "put that file beside the model")
        except (OSError, RuntimeError) as error:
            raise NnkilnError(f"{about}, which cannot be reached: {error}") from error
        return file

    def _raw_data(self, tensor: TensorProto, size: int) -> Array | None:
        """The bytes of a tensor that does not hold them itself, which are to be `size` many.

        They are a view if their file is mapped, and may then lack their type's alignment. Otherwise
        they are a copy, so that the rest of the file can be freed.
        """
        files.release_pages()
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._external(tensor, size)
        if (place := referred(tensor)) is None:
            return None
        data = np.frombuffer(self.model, U8)[place]
        return data.copy() if isinstance(self.model, bytes) else data

    def _external(self, tensor: TensorProto, needed: int) -> Array:
        file, entries = self.file_of(tensor), _external_entries(tensor)
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
        require(length == needed, f"tensor '{tensor.name}' has {length} bytes, but needs {needed}")
        try:
            size = file.stat().st_size
            require(
                0 <= offset <= size - needed,
                f"tensor '{tensor.name}' is at bytes {offset}..{offset + needed} of "
                f"'{file.name}', which has {size}",
                "the file may be truncated; download or export it again",
            )
            if pages := files.mapped(file):
                return np.frombuffer(pages, U8, needed, offset)
            return np.fromfile(file, U8, needed, offset=offset)
        except OSError as error:
            raise NnkilnError(f"'{file}' cannot be read: {error.strerror}") from error

    def _densified(self, sparse: SparseTensorProto) -> Array:
        values, indices, shape = self.read(sparse.values), self.read(sparse.indices), sparse.dims
        about = f"sparse tensor '{sparse.values.name}' of shape {list(shape)}"
        fits = math.prod(shape) * values.itemsize <= MAX_EVALUATED_BYTES
        require(fits, f"{about} is too large to store densely")
        try:
            dense = np.zeros(tuple(shape), element_type(sparse.values.data_type))
            if indices.ndim == 1:
                dense.reshape(-1)[indices] = values
            else:
                dense[tuple(indices.T)] = values
        except (IndexError, TypeError, ValueError) as error:
            raise NnkilnError(f"the indices of {about} do not fit it") from error
        return dense


def _external_entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: os.fsdecode(entry.value) for entry in tensor.external_data}
