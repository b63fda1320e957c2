"""Reads the flatbuffer. Nothing in it is trusted, and nothing after this module touches it."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from nnkiln.frontends.tflite.custom_options import DETECTION
from nnkiln.frontends.tflite.file_format import OPERATORS, SCHEMA, TENSOR_TYPES, DimensionType
from nnkiln.frontends.tflite.flatbuffer import Table
from nnkiln.frontends.tflite.schema import (
    Blockwise,
    File,
    Operator,
    Signature,
    Subgraph,
    Tensor,
    custom,
)
from nnkiln.frontends.tflite.sparse import Level, densify
from nnkiln.ir.types import DTYPES, F32, I8, I32, I64, U8, U64, Array
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, located, require
from nnkiln.support.limits import MAX_RANK

T = TypeVar("T")

# A resource is held as the number of its variable, and a complex number as its bits.
_STORAGE_TYPES = {"RESOURCE": I32, "COMPLEX64": U64, "INT4": I8, "UINT4": U8, "INT2": I8}
_DTYPES = {dtype.name.upper(): dtype for dtype in DTYPES} | _STORAGE_TYPES
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}


class _Buffer:
    """Tensors that read a buffer alike get the same array, so tied weights are stored once."""

    def __init__(self, raw: Array) -> None:
        self.raw = raw
        self._dense = cache(partial(_contents, raw, sparsity=None))

    def contents(self, kind: str, shape: tuple[int, ...], sparsity: Table | None) -> Array:
        return _contents(self.raw, kind, shape, sparsity) if sparsity else self._dense(kind, shape)


def read(data: files.Contents) -> File:
    try:
        return _file(data)
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        # These are what the flatbuffers package raises for an offset that leaves the file.
        raise NnkilnError(
            "the TFLite file is cut short or damaged", "convert or download the model again"
        ) from error


def _file(data: files.Contents) -> File:
    model = SCHEMA.root(data, "Model")
    version = model["version"]
    require(version == 3, f"the TFLite schema has version {version}, and nnkiln reads 3")
    names = [_operator_name(code) for code in model["operator_codes"]]
    buffers = [_Buffer(_buffer(table, data)) for table in model["buffers"]]
    subgraphs = [_subgraph(table, names, buffers) for table in model["subgraphs"]]
    require(subgraphs, "the model has no subgraph")
    signatures = {
        table["signature_key"] or "": _signature(table, subgraphs)
        for table in model["signature_defs"]
    }
    return File(tuple(subgraphs), signatures)


def _signature(table: Table, subgraphs: Sequence[Subgraph]) -> Signature:
    graph = _entry(subgraphs, table["subgraph_index"], "subgraph")

    def named(side: str) -> dict[str, Tensor]:
        # Tools that rewrite a graph leave stale entries here, which do not stop it from running.
        entries = ((entry["name"], entry["tensor_index"]) for entry in table[side])
        return {name: graph.tensors[at] for name, at in entries if name and at < len(graph.tensors)}

    return Signature(graph, named("inputs"), named("outputs"))


def _operator_name(table: Table) -> str:
    """Old writers set only the deprecated field, and some new ones only the other."""
    code = max(table["builtin_code"], table["deprecated_builtin_code"])
    name = OPERATORS.get(code, f"builtin {code} of a newer schema")
    return custom((table["custom_code"] or "")[:200]) if name == "CUSTOM" else name


def _buffer(table: Table, data: files.Contents) -> Array:
    if table["offset"] > 1:  # it is stored after the flatbuffer
        return np.frombuffer(data, U8, table["size"], table["offset"])
    return np.asarray(table.array("data"))


def _subgraph(table: Table, names: Sequence[str], buffers: Sequence[_Buffer]) -> Subgraph:
    tensors = [_tensor(entry, buffers) for entry in table["tensors"]]
    for at, entry in enumerate(table["tensors"]):
        if not tensors[at].unsupported and (details := _details(entry)):
            with located(f"tensor '{tensors[at].name}'"):
                tensors[at] = _with_blocks(tensors[at], details, tensors)
    entries = table["operators"]
    for entry in entries:
        if _entry(names, entry["opcode_index"], "operator code") == DETECTION:
            # Its kernel makes its outputs float, and old quantised files say otherwise.
            for at in entry["outputs"]:
                tensors[at] = replace(_entry(tensors, at, "tensor"), dtype=F32)

    def listed(parent: Table, field: str) -> tuple[Tensor, ...]:
        return tuple(_entry(tensors, at, "tensor") for at in parent[field])

    def operator(entry: Table) -> Operator:
        name = names[entry["opcode_index"]]
        given = entry["inputs"]
        inputs = tuple(None if at == -1 else _entry(tensors, at, "tensor") for at in given)
        results = listed(entry, "outputs"), listed(entry, "intermediates")
        return Operator(name, inputs, *results, *_options(entry), entry.blob("custom_options"))

    operators = tuple(map(operator, entries))
    return Subgraph(tuple(tensors), listed(table, "inputs"), listed(table, "outputs"), operators)


def _options(operator: Table) -> tuple[dict[str, Any], frozenset[str]]:
    """The options by name, and the names of those that differ from their defaults."""
    table = operator["builtin_options"] or operator["builtin_options_2"]
    if table is None:
        return {}, frozenset(_newer_fields(operator))
    options = {name: table[name] for name in table.fields}
    changed = (
        name for name, field in table.fields.items() if (options[name] or 0) != field.default
    )
    return options, frozenset({*changed, *_newer_fields(table), *_newer_fields(operator)})


def _tensor(table: Table, buffers: Sequence[_Buffer]) -> Tensor:
    name, shape, quantization = table["name"] or "", table["shape"], table["quantization"]
    kind = TENSOR_TYPES.get(table["type"], f"type {table['type']} of a newer schema")
    unsupported = _unsupported(table, kind)
    with located(f"tensor '{name}'"):
        require(len(shape) <= MAX_RANK, f"it has {len(shape)} axes")
        empty = _Buffer(np.zeros(0, U8))
        buffer = _entry(buffers, table["buffer"], "buffer") if table["buffer"] else empty
        is_stored = buffer.raw.size or 0 in shape or table["sparsity"]
        is_constant = is_stored and not (unsupported or table["is_variable"])
        data = buffer.contents(kind, shape, table["sparsity"]) if is_constant else None
    return Tensor(
        name=name,
        dtype=_DTYPES.get(kind, F32),
        scales=quantization.array("scale") if quantization else np.zeros(0, F32),
        zero_points=quantization.array("zero_point") if quantization else np.zeros(0, I64),
        axis=quantization["quantized_dimension"] if quantization else 0,
        shape=shape,
        free_axes=tuple(at for at, n in enumerate(table["shape_signature"][: len(shape)]) if n < 0),
        has_rank=table["has_rank"],
        data=data,
        packed_bits=_PACKED_BITS.get(kind),
        is_variable=table["is_variable"],
        is_complex=kind == "COMPLEX64",
        unsupported=unsupported,
    )


def _details(tensor: Table) -> Table | None:
    return tensor["quantization"]["details"] if tensor["quantization"] else None


def _with_blocks(tensor: Tensor, details: Table, tensors: Sequence[Tensor]) -> Tensor:
    """A tensor with its block-wise quantisation, whose parameters are tensors of their own."""
    shape, is_legacy = tensor.shape, not details["block_shape"]
    block = details["block_shape"] or (*(1 for _ in shape[1:]), details["block_size"])
    scales = _entry(tensors, details["scales"], "tensor").data
    at = details["zero_points"]
    zero_points = None if at < 0 else _entry(tensors, at, "tensor").data
    is_stored = (
        tensor.data is not None and scales is not None and (at < 0 or zero_points is not None)
    )
    if not (is_stored and tensor.dtype.kind in "iu") or scales is None:
        return replace(
            tensor, unsupported="BlockwiseQuantization of anything but constant integers"
        )
    fits = len(block) == len(shape) and min(block) > 0
    fits = fits and all(size % part == 0 for size, part in zip(shape, block, strict=True))
    require(fits, f"blocks of {list(block)} do not fill its shape {list(shape)}")
    counts = [size // part for size, part in zip(shape, block, strict=True)]
    fits = all(x is None or x.size == math.prod(counts) for x in (scales, zero_points))
    require(fits and scales.dtype.kind == "f", f"its scales do not fit its {counts} blocks")
    if zero_points is not None:
        zero_points = zero_points.reshape(counts) if zero_points.any() else None
    blockwise = Blockwise(block, scales.reshape(counts), zero_points, is_legacy)
    return replace(tensor, scales=np.zeros(0, F32), blockwise=blockwise)


def _unsupported(tensor: Table, kind: str) -> str | None:
    """The features of a tensor that nnkiln does not support, or None."""
    quantization = tensor["quantization"]
    found = [] if kind in _DTYPES else [kind.lower()]
    if (details := _details(tensor)) and details.kind != "BlockwiseQuantization":
        found.append(details.kind)
    elif details:
        found += _newer_fields(details)
    if tensor["external_buffer"]:
        found.append("external_buffer")
    for table in filter(None, (tensor, quantization, tensor["sparsity"])):
        found += _newer_fields(table)
    return ", ".join(found) or None


def _newer_fields(table: Table) -> list[str]:
    """Describe the set fields that our schema lacks. They go by number, as files store no names."""
    return [f"field {slot} of {table.kind}, of a newer schema" for slot in table.unknown_slots()]


def _contents(raw: Array, kind: str, shape: tuple[int, ...], sparsity: Table | None) -> Array:
    dtype, count = _DTYPES[kind], math.prod(shape)
    require(min(shape, default=0) >= 0, f"{list(shape)} is not the shape of a constant")
    if bits := _PACKED_BITS.get(kind):
        # The lowest bits come first. Moving each element to the top and back extends its sign.
        tops = np.stack([raw << shift for shift in range(8 - bits, -1, -bits)], axis=-1)
        raw = tops.ravel().view(dtype) >> (8 - bits)
    elif kind == "BOOL":
        raw = raw != 0
    elements = raw[: raw.size - raw.size % dtype.itemsize].view(dtype)
    if sparsity:
        levels = [_level(entry) for entry in sparsity["dim_metadata"]]
        return densify(elements, shape, levels, sparsity["traversal_order"], sparsity["block_map"])
    found = elements.size
    require(found >= count, f"it has data for {found} elements, but the shape {list(shape)}")
    return elements[:count].reshape(shape)


def _level(table: Table) -> Level:
    if table["format"] == DimensionType.DENSE:
        return int(table["dense_size"])
    is_known = table["format"] == DimensionType.SPARSE_CSR
    require(is_known, f"it has sparse format {table['format']} of a newer schema")
    segments, indices = table["array_segments"], table["array_indices"]
    require(all(v and v.fields for v in (segments, indices)), "its sparse index is missing")
    return segments.array("values").astype(I64), indices.array("values").astype(I64)


def _entry(entries: Sequence[T], number: int, kind: str) -> T:
    count = len(entries)
    require(0 <= number < count, f"the TFLite file is damaged: it names {kind} {number} of {count}")
    return entries[number]
