"""Walks a file's subgraphs, and applies each operator's rule."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nnkiln.frontends.builder import Declared, Inner, Result, Variables, build_model
from nnkiln.frontends.options import ModelOptions
from nnkiln.frontends.outline import Listed
from nnkiln.frontends.tflite.custom_options import with_custom_options
from nnkiln.frontends.tflite.listing import listed_inputs
from nnkiln.frontends.tflite.rules import FORMS, Operand, Site, form_of, invoke
from nnkiln.frontends.tflite.schema import File, Operator, Subgraph, Tensor
from nnkiln.frontends.tflite.state import Store
from nnkiln.frontends.tflite.unsupported import supported_part
from nnkiln.ir import tracing
from nnkiln.ir.model import Model
from nnkiln.ir.tensor import clip
from nnkiln.ir.values import Value, constant
from nnkiln.support import limits
from nnkiln.support.errors import located, require

_MOVEMENTS = """
    CONCATENATION DENSIFY DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EXPAND_DIMS GATHER IF READ_VARIABLE
    RESHAPE SLICE SQUEEZE STABLEHLO_COMPOSITE STRIDED_SLICE TRANSPOSE WHILE
"""
"""The operators that may pass on elements of 2 or 4 bits."""
_BLOCKWISE_INPUTS = {"FULLY_CONNECTED": 1, "EMBEDDING_LOOKUP": 1, "DEQUANTIZE": 0}
"""The operators that take a tensor that is quantised by blocks, and as which input."""


class Importer:
    store: Store
    use_counts: Counter[Tensor]
    """How often each tensor is an input or an output, of an operator or of a subgraph."""

    def __init__(self, file: File, options: ModelOptions) -> None:
        self.file, self.options = file, options
        self.resources: list[tuple[str, str]] = []
        """A resource variable's handle is its position here."""
        self._constants: dict[int, Value] = {}
        """By the identity of their arrays, which tensors may share."""
        self._depth = self._applied = 0

    def model(self) -> Model:
        entry = self.file.entry(self.options.signature)
        main = supported_part(self.file, entry.subgraph, self.options.output_tensors)
        self.use_counts = Counter(
            tensor for graph in self.file.reachable(main) for tensor in graph.uses
        )

        def compute(inputs: list[Value], variables: Variables) -> list[Result]:
            self.store = Store(variables)
            for tensor in self.use_counts:
                if tensor.is_variable and tensor not in main.inputs:
                    self.store.declare_blank(tensor, tensor, tensor.shape)
            values = self._run(main, inputs)
            outputs = [
                Result(t.name, self._value(t, values), *_port_encoding(t)) for t in main.outputs
            ]
            self.store.finish()
            inner = (t for operator in main.operators for t in operator.outputs if not t.is_complex)
            return [*outputs, *(Inner(t.name, values[t], *_port_encoding(t)) for t in inner)]

        ports = zip(entry.subgraph.inputs, listed_inputs(entry), strict=True)
        declared = [self._declared(t, listed, main) for t, listed in ports if not t.unsupported]
        with np.errstate(all="ignore"):
            return build_model(declared, self.options, compute)

    def _declared(self, tensor: Tensor, listed: Listed, graph: Subgraph) -> Declared:
        """Declare an input. As in LiteRT, one of unknown rank is a scalar unless it is resized."""
        name, shape = listed.name, listed.shape
        if not (tensor.shape or tensor.has_rank):
            if name in self.options.input_shapes or name in self.options.constants:
                shape = None
            elif any(other.has_rank for other in graph.tensors):
                tracing.warn(
                    f"input '{name}' has no rank in the file, and was taken as a scalar",
                    f"give its shape with --input-shape {shlex.quote(f'{name}=1,3')}",
                )
        sizes = zip(shape or (), tensor.shape, strict=True)
        placeholders = {axis: size for axis, size in sizes if isinstance(axis, str)}
        return Declared(name, tensor.dtype, shape, *_port_encoding(tensor), placeholders)

    def subgraph(self, number: int) -> Subgraph:
        return self.file.subgraph(number)

    def call(self, graph: Subgraph, arguments: Sequence[Value]) -> list[Value]:
        values = self._run(graph, arguments)
        return [self._value(tensor, values) for tensor in graph.outputs]

    def _run(self, graph: Subgraph, arguments: Sequence[Value]) -> dict[Tensor, Value]:
        given, wanted = len(arguments), len(graph.inputs)
        require(given == wanted, f"a subgraph with {wanted} inputs is given {given}")
        limits.check_nesting(self._depth + 1)
        limits.check_nodes(self._applied + len(graph.operators))
        values = dict(zip(graph.inputs, arguments, strict=True))
        self._depth += 1
        for position, operator in enumerate(graph.operators):
            name = operator.label(position)
            with tracing.layer(name, operator.name), located(f"node '{name}' ({operator.name})"):
                values.update(zip(operator.outputs, self._apply(operator, values), strict=True))
        self._depth -= 1
        return values

    def _apply(self, operator: Operator, values: dict[Tensor, Value]) -> list[Value]:
        self._applied += 1
        rule = FORMS[form_of(operator)][operator.name]
        reader = _BLOCKWISE_INPUTS.get(operator.name)
        for at, t in enumerate(operator.inputs):
            if t and t.blockwise:
                require(at == reader, f"it cannot take '{t.name}', which is quantised by blocks")
        operands = [Operand.of(t, self._value(t, values)) if t else None for t in operator.inputs]
        results = invoke(rule, operands, Site(with_custom_options(operator), self))
        found, wanted = len(results), len(operator.outputs)
        require(found == wanted, f"it gives {found} outputs, but the file lists {wanted}")
        for tensor, value in zip(operator.outputs, results, strict=True):
            require(value.dtype == tensor.dtype, f"it gives {value.type}, not {tensor.dtype}")
        return [
            _within_type(*pair, operator) for pair in zip(results, operator.outputs, strict=True)
        ]

    def _value(self, tensor: Tensor, values: dict[Tensor, Value]) -> Value:
        if tensor in values:
            return values[tensor]
        if tensor in self.store.values:
            return self.store.values[tensor]
        require(tensor.data is not None, f"tensor '{tensor.name}' is read, but nothing computes it")
        if id(tensor.data) not in self._constants:
            self._constants[id(tensor.data)] = constant(tensor.data)
        return self._constants[id(tensor.data)]


def _within_type(value: Value, output: Tensor, operator: Operator) -> Value:
    """Keep a 2-bit or 4-bit result in range: it is held in bytes, so casts do not saturate it."""
    if not output.packed_bits:
        return value
    if operator.name in ("QUANTIZE", "CAST"):
        return clip(value, *output.packed_limits)
    sources = (t for t in operator.inputs if t and t.dtype == output.dtype)
    only_moves = operator.name in _MOVEMENTS.split() and all(
        t.packed_bits == output.packed_bits for t in sources
    )
    require(only_moves, f"it cannot give a result of {output.packed_bits} bits")
    return value


def _port_encoding(tensor: Tensor) -> tuple[float | None, int | None]:
    require(
        not tensor.is_complex, f"'{tensor.name}' is complex, which an input or an output cannot be"
    )
    if tensor.dtype.kind in "iu" and tensor.scales.size == 1 and tensor.scales[0] != 0:
        return float(tensor.scale), tensor.zero_point
    return None, None
