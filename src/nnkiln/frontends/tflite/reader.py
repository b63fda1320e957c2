"""Reads the flatbuffer. Nothing in it is trusted, and nothing after this module touches it."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import flatbuffers
import numpy as np
import tflite

from nnkiln.errors import NnkilnError, located, require
from nnkiln.frontends.tflite.schema import File, Operator, Subgraph, Tensor
from nnkiln.frontends.tflite.sparse import Level, densify
from nnkiln.ir.types import DTYPES, F32, I8, I32, I64, U64, Array, DType
from nnkiln.limits import MOST_RANK

T = TypeVar("T")


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _TYPES = _names(tflite.BuiltinOperator), _names(tflite.TensorType)
_OPTIONS, _MORE_OPTIONS = _names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2)
_INDEX_VECTORS = _names(tflite.SparseIndexVector)

# A resource is held as the number of its variable, and a complex number as its bits.
_STAND_INS = {"RESOURCE": I32, "COMPLEX64": U64, "INT4": I8}
_DTYPES = {dtype.name.upper(): dtype for dtype in DTYPES} | _STAND_INS


def read(data: bytes) -> File:
    try:
        return _Reader(data).file()
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        # These are what the flatbuffers package raises for an offset that leaves the file.
        raise NnkilnError(
            "the TFLite file is cut short or damaged", "convert or download the model again"
        ) from error


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.root = data, tflite.Model.GetRootAs(data)
        self.entries_left = len(data)
        """Tables may be shared, so that a small file could describe an endless model."""

    def file(self) -> File:
        version = self.root.Version()
        require(version == 3, f"the TFLite schema has version {version}, and nnkiln reads 3")
        names = [_operator_name(code) for code in self.tables(self.root, "OperatorCodes")]
        buffers = [self.buffer(table) for table in self.tables(self.root, "Buffers")]
        subgraphs = [self.subgraph(t, names, buffers) for t in self.tables(self.root, "Subgraphs")]
        require(subgraphs, "the model has no subgraph")
        signatures = {
            self.text(table.SignatureKey()): _entry(subgraphs, table.SubgraphIndex(), "subgraph")
            for table in self.tables(self.root, "SignatureDefs")
        }
        return File(tuple(subgraphs), signatures)

    def spend(self, entries: int) -> None:
        self.entries_left -= entries
        require(self.entries_left >= 0, "the TFLite file is damaged: it lists more than it holds")

    def tables(self, parent: Any, field: str) -> Iterator[Any]:
        count = getattr(parent, f"{field}Length")()
        self.spend(count)
        return map(getattr(parent, field), range(count))

    def numbers(self, table: Any, field: str) -> tuple[int, ...]:
        vector = _vector(table, field, I64)
        self.spend(vector.size)
        return tuple(vector.tolist())

    def text(self, raw: bytes | None) -> str:
        self.spend(len(raw or b"") // 16)
        return (raw or b"").decode(errors="replace")

    def buffer(self, table: Any) -> Array:
        if table.Offset() > 1:  # it is stored after the flatbuffer
            return np.frombuffer(self.data, np.uint8, table.Size(), table.Offset())
        return _vector(table, "Data", np.dtype(np.uint8))

    def subgraph(self, table: Any, names: Sequence[str], buffers: Sequence[Array]) -> Subgraph:
        tensors = [self.tensor(entry, buffers) for entry in self.tables(table, "Tensors")]

        def listed(parent: Any, field: str) -> tuple[Tensor, ...]:
            return tuple(_entry(tensors, at, "tensor") for at in self.numbers(parent, field))

        def operator(entry: Any) -> Operator:
            name = _entry(names, entry.OpcodeIndex(), "operator code")
            given = self.numbers(entry, "Inputs")
            inputs = tuple(None if at == -1 else _entry(tensors, at, "tensor") for at in given)
            results = listed(entry, "Outputs"), listed(entry, "Intermediates")
            return Operator(name, inputs, *results, *self.options(entry))

        operators = tuple(map(operator, self.tables(table, "Operators")))
        return Subgraph(listed(table, "Inputs"), listed(table, "Outputs"), operators)

    def tensor(self, table: Any, buffers: Sequence[Array]) -> Tensor:
        name, shape = self.text(table.Name()), self.numbers(table, "Shape")
        kind = _TYPES.get(table.Type(), f"type {table.Type()}")
        dtype, quantisation = _DTYPES.get(kind, F32), table.Quantization()
        unsupported = None if kind in _DTYPES else kind.lower()
        if quantisation and quantisation.DetailsType():
            unsupported = "block-wise or custom quantisation"
        if _unknown_fields(table):
            unsupported = "data in another file, or a field of a newer schema"
        with located(f"tensor '{name}'"):
            require(len(shape) <= MOST_RANK, f"it has {len(shape)} axes")
            raw = _entry(buffers, table.Buffer(), "buffer") if table.Buffer() else buffers[:0]
            data = None
            if not (unsupported or table.IsVariable()) and (len(raw) or 0 in shape):
                data = self.contents(table, np.asarray(raw, np.uint8), kind, shape)
        scales = _vector(quantisation, "Scale", F32)
        zero_points = _vector(quantisation, "ZeroPoint", I64)
        axis = quantisation.QuantizedDimension() if quantisation else 0
        return Tensor(
            name,
            dtype,
            scales,
            zero_points,
            axis,
            shape,
            data,
            table.IsVariable(),
            kind == "COMPLEX64",
            unsupported,
        )

    def contents(self, table: Any, raw: Array, kind: str, shape: tuple[int, ...]) -> Array:
        dtype, count = _DTYPES[kind], math.prod(shape)
        require(min(shape, default=0) >= 0, f"{list(shape)} is not the shape of a constant")
        if kind == "INT4":
            raw = np.stack([raw << 4, raw], axis=-1).ravel().view(I8) >> 4
        elif kind == "BOOL":
            raw = raw != 0
        elements = raw[: raw.size - raw.size % dtype.itemsize].view(dtype)
        if sparsity := table.Sparsity():
            levels = [_level(entry) for entry in self.tables(sparsity, "DimMetadata")]
            order, blocked = (self.numbers(sparsity, f) for f in ("TraversalOrder", "BlockMap"))
            return densify(elements, shape, levels, order, blocked)
        found = elements.size
        require(found >= count, f"it has data for {found} elements, but the shape {list(shape)}")
        return elements[:count].reshape(shape)

    def options(self, operator: Any) -> tuple[dict[str, Any], frozenset[str]]:
        kinds, code, union = _OPTIONS, operator.BuiltinOptionsType(), operator.BuiltinOptions()
        if not code:
            kinds, code = _MORE_OPTIONS, operator.BuiltinOptions2Type()
            union = operator.BuiltinOptions2()
        if not (code and union):
            return {}, frozenset()
        if code not in kinds:
            return {}, frozenset({f"table {code} of a newer schema"})
        table = _opened(kinds[code], union)
        options, defaults = self.fields(table), self.fields(_defaults(kinds[code]))
        changed = {name for name, value in options.items() if value != defaults[name]}
        return options, frozenset({*changed, *_unknown_fields(table)})

    def fields(self, table: Any) -> dict[str, Any]:
        def field(accessor: str) -> Any:
            if hasattr(table, f"{accessor}AsNumpy"):
                return self.numbers(table, accessor)
            value = getattr(table, accessor)()
            return self.text(value) if isinstance(value, bytes) else value

        return {
            name: field(accessor) for name, accessor in _accessors(type(table).__name__).items()
        }


def _entry(entries: Sequence[T], number: int, kind: str) -> T:
    count = len(entries)
    require(0 <= number < count, f"the TFLite file is damaged: it names {kind} {number} of {count}")
    return entries[number]


def _vector(table: Any, field: str, dtype: DType) -> Array:
    vector = getattr(table, f"{field}AsNumpy")() if table else None
    return vector if isinstance(vector, np.ndarray) else np.zeros(0, dtype)


def _operator_name(table: Any) -> str:
    code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
    if code == tflite.BuiltinOperator.CUSTOM:
        return f"'{(table.CustomCode() or b'')[:200].decode(errors='replace')}' (custom)"
    return _OPERATORS.get(code, f"builtin {code}")


def _level(table: Any) -> Level:
    if table.Format() == tflite.DimensionType.DENSE:
        return int(table.DenseSize())
    unions = (
        (table.ArraySegmentsType(), table.ArraySegments()),
        (table.ArrayIndicesType(), table.ArrayIndices()),
    )
    require(all(c and c in _INDEX_VECTORS and u for c, u in unions), "its sparse index is missing")
    segments, indices = (_vector(_opened(_INDEX_VECTORS[c], u), "Values", I64) for c, u in unions)
    return segments.astype(I64), indices.astype(I64)


def _opened(kind: str, union: Any) -> Any:
    table = getattr(tflite, kind)()
    table.Init(union.Bytes, union.Pos)
    return table


@cache
def _accessors(kind: str) -> dict[str, str]:
    """The fields of a kind of table: the schema's name for each, and the package's."""
    adders = (name for name in vars(tflite) if name.startswith(f"{kind}Add"))
    fields = (name.removeprefix(f"{kind}Add") for name in adders)
    return {re.sub(r"(?<=.)([A-Z])", r"_\1", field).lower(): field for field in fields}


@cache
def _defaults(kind: str) -> Any:
    """A table with no field set."""
    builder = flatbuffers.Builder(0)
    builder.StartObject(0)
    builder.Finish(builder.EndObject())
    return getattr(tflite, kind).GetRootAs(builder.Output())


@cache
def _slots(kind: str) -> int:
    """How many fields the schema that we read gives a kind of table, retired ones included."""
    builder = flatbuffers.Builder(0)
    getattr(tflite, f"{kind}Start")(builder)
    return len(builder.current_vtable)


def _unknown_fields(table: Any) -> list[str]:
    """The fields that are set past those. A schema grows by few at a time."""
    first = _slots(type(table).__name__)
    slots = (slot for slot in range(first, first + 4) if table._tab.Offset(4 + 2 * slot))
    return [f"field {slot} of a newer schema" for slot in slots]
