"""One ONNX graph while it is being written: its nodes, its names and its sizes."""

from __future__ import annotations

import itertools
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from nnkiln.frontends.onnx.graphs import subgraphs
from nnkiln.ir.sizes import Atom, Formula, Minimum, Quotient, Size, Symbol, lower
from nnkiln.ir.types import I8, I64, Array, DType, TensorType

_SMALL = 64
"""Constants of up to this many elements are deduplicated by content."""


class Names:
    """Gives out names that nothing else in the model has."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}_{next(self._numbers[stem])}"
        self._taken.add(name)
        return name


@dataclass
class Scope:
    names: Names
    layer: str = ""
    """The layer of the user's model that is being written, after which nodes are named."""
    nodes: list[NodeProto] = field(default_factory=list)
    sizes: ChainMap[Size, str] = field(default_factory=ChainMap)
    """The names of the int64[1] tensors that hold dynamic sizes, here or in an outer graph."""
    stored: dict[object, tuple[str, Array]] = field(default_factory=dict)
    """Each graph has its own initialisers: onnxruntime's fusions look for weights nowhere else."""

    def nested(self) -> Scope:
        return Scope(self.names, self.layer, sizes=self.sizes.new_child())

    def fresh(self, role: str) -> str:
        return self.names.fresh(f"{self.layer}/{role}" if self.layer else role)

    def many(self, kind: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs."""
        outputs = [self.fresh(kind) for _ in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, outputs[0], **attributes))
        return outputs

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.many(kind, inputs, 1, **attributes)[0]

    def cast(self, x: str, dtype: DType) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def constant(self, data: Any, dtype: DType | None = None) -> str:
        array = np.asarray(data, dtype)
        # onnxruntime may rewrite int8 weights and zero points, and fails if layers share them.
        is_shared = array.size <= _SMALL and array.dtype != I8
        key = (array.dtype, array.shape, array.tobytes()) if is_shared else id(array)
        if key not in self.stored:
            name = self.names.fresh("constant") if is_shared else self.fresh(str(array.dtype))
            self.stored[key] = name, array
        return self.stored[key][0]

    def vector(self, sizes: Sequence[Size]) -> str:
        """Sizes as an int64 vector."""
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, I64)
        parts = [self._size(size) for size in sizes]
        return self.add("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def scalar(self, size: Size) -> str:
        if isinstance(size, int):
            return self.constant(size, I64)
        return self.add("Squeeze", self._size(size), self.vector([0]))

    def bind(self, symbol: Symbol, scalar: str) -> None:
        self.sizes[symbol.size] = self.add("Unsqueeze", scalar, self.vector([0]))

    def _size(self, size: Size) -> str:
        if not isinstance(size, Formula):
            return self.vector([size])
        if size not in self.sizes:
            terms = []
            for atoms, factor in size.terms:
                scale = [] if atoms and factor == 1 else [self.vector([factor])]
                terms.append(self._joined("Mul", [*map(self._atom, atoms), *scale]))
            self.sizes[size] = self._joined("Add", terms)
        return self.sizes[size]

    def _atom(self, atom: Atom) -> str:
        match atom:
            case Minimum(a=a, b=b):
                return self.add("Min", self._size(a), self._size(b))
            case Quotient(numerator=a, denominator=b):
                top, bottom = self._size(a), self._size(b)
                if lower(a) < 0:  # Div rounds toward zero, but a quotient rounds down
                    top = self.add("Sub", top, self.add("Mod", top, bottom))
                return self.add("Div", top, bottom)
        return self.sizes[atom.size]

    def _joined(self, kind: str, operands: Sequence[str]) -> str:
        return reduce(lambda a, b: self.add(kind, a, b), operands)

    def finished(
        self, inputs: Sequence[ValueInfoProto], outputs: Sequence[tuple[str, ValueInfoProto]]
    ) -> GraphProto:
        """Build the graph. Each tensor in `outputs` is renamed as its declaration says."""
        unnamed = {name for node in self.nodes for name in node.output}
        renames = {}
        for tensor, info in outputs:
            if tensor in unnamed:
                unnamed.remove(tensor)
                renames[tensor] = info.name
            elif tensor != info.name:
                self.nodes.append(helper.make_node("Identity", [tensor], [info.name]))
        declared = [info for _, info in outputs]
        stored = [numpy_helper.from_array(data, name) for name, data in self.stored.values()]
        graph = helper.make_graph(self.nodes, self.layer or "main", inputs, declared, stored)
        _rename(graph, renames)
        return graph


def described(name: str, type: TensorType) -> ValueInfoProto:
    shape = [size if isinstance(size, int) else _dim_param(size) for size in type.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(type.dtype), shape)


def _dim_param(size: Formula) -> str:
    """The `dim_param` for a size: a symbol's name, or a formula with `//` for floor division."""
    is_name = isinstance(size.atoms[0], Symbol) and size == size.atoms[0].size
    return str(size) if is_name else str(size).replace("/", "//")


def _rename(graph: GraphProto, renames: dict[str, str]) -> None:
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [renames.get(name, name) for name in names]
        for body in subgraphs(node):
            _rename(body, renames)
