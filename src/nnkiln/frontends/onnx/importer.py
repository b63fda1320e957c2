"""Walks graphs and functions, and applies to each node its rule or its definition."""

from __future__ import annotations

import dataclasses
import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from nnkiln.frontends.onnx import forks, graphs, narrow, schemas
from nnkiln.frontends.onnx.arguments import Site
from nnkiln.frontends.onnx.narrow import Narrow
from nnkiln.frontends.onnx.registry import find_rule
from nnkiln.frontends.onnx.tensors import Storage
from nnkiln.ir import tracing
from nnkiln.ir.values import Value, constant
from nnkiln.nn.lists import Datum
from nnkiln.support import limits
from nnkiln.support.errors import NnkilnError, located, require


class Attribute(NamedTuple):
    """An attribute, and the scope in which it was written; a subgraph sees that scope's names."""

    proto: AttributeProto
    scope: Scope


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph, or of one call of a function, can see."""

    storage: Storage
    functions: Mapping[graphs.FunctionKey, FunctionProto]
    opsets: Mapping[str, int]
    names: ChainMap[str, Datum | Narrow | onnx.TensorProto | onnx.SparseTensorProto | None]
    """An initialiser is read when it is first used. None is an omitted input of a function."""
    attributes: Mapping[str, Attribute]
    """The attributes of the function call that this scope is in."""
    caller: str = ""
    is_standard: bool = False
    """Whether this is the function body of a standard operator, and so has no user's layers."""
    depth: int = 0
    nodes_run: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    @classmethod
    def of_model(cls, model: ModelProto, storage: Storage) -> Scope:
        return cls(storage, graphs.functions(model), graphs.opsets(model), ChainMap(), {})

    def run_graph(
        self, graph: GraphProto, inputs: Mapping[str, Datum], wanted: Sequence[str]
    ) -> list[Datum]:
        names = self.names.new_child({**graphs.initializers(graph), **inputs})
        return self._nested(names=names)._run(graph.node, wanted)

    def child(self) -> Scope:
        """A scope whose new names stay its own."""
        return dataclasses.replace(self, names=self.names.new_child())

    def _nested(self, **changes: Any) -> Scope:
        limits.check_nesting(self.depth + 1)
        return dataclasses.replace(self, depth=self.depth + 1, **changes)

    def _run(self, nodes: Iterable[NodeProto], outputs: Sequence[str]) -> list[Datum]:
        forks.run(self, graphs.needed_nodes(nodes, outputs), outputs, ends=True)
        return self.results(outputs)

    def results(self, names: Sequence[str]) -> list[Datum]:
        found = [self._value(name) for name in names]
        for result in found:
            if isinstance(result, Narrow) and self.depth > 1:  # the caller would lose its type
                raise result.refusal()
        require(None not in found, "an output is omitted")
        return [result for result in map(_held, found) if result is not None]

    def located(self, node: NodeProto) -> AbstractContextManager[None]:
        if self.is_standard:
            return located(f"its step {node.op_type}")
        return located(f"node '{graphs.label(node)}' ({node.op_type})")

    def _value(self, name: str) -> Datum | Narrow | None:
        if not name:
            return None
        for names in self.names.maps:
            if name in names:
                found = names[name]
                if found is None or isinstance(found, Datum | Narrow):
                    return found
                code = found.data_type if isinstance(found, onnx.TensorProto) else 0
                stored = constant(self.storage.read(found, allows_codes=True))
                names[name] = read = _typed(narrow.from_codes(stored, code), code)
                return read
        raise NnkilnError(f"nothing in the model defines the tensor '{name}'")

    def run_node(self, node: NodeProto) -> None:
        limits.check_nodes(next(self.nodes_run) + 1)
        if self.is_standard:
            layer, traced = self.caller, tracing.origin(self.caller)
        else:
            layer = f"{self.caller}/{graphs.label(node)}" if self.caller else graphs.label(node)
            traced = tracing.layer(layer, str(node.op_type))
        with traced, self.located(node):
            inputs = [self._value(name) for name in node.input]
            wanted = max((at + 1 for at, name in enumerate(node.output) if name), default=0)
            results = self._results(node, inputs, layer, wanted)
            require(wanted <= len(results), f"it has {wanted} outputs, but gives {len(results)}")
        self.names.update(pair for pair in zip(node.output, results, strict=False) if pair[0])

    def _results(
        self, node: NodeProto, given: Sequence[Datum | Narrow | None], layer: str, wanted: int
    ) -> Sequence[Datum | Narrow | None]:
        key, attributes = graphs.called(node), self._attributes(node)
        if key in self.functions and not self.is_standard:
            return self._call(self.functions[key], node, given, attributes, layer, False)
        attributes = {n: a for n, a in attributes.items() if not graphs.is_internal(a.proto)}
        domain, name, _ = key
        opset = self.opsets.get(domain, 0)
        schema, rule = schemas.find_schema(name, domain, opset), find_rule(name, opset, domain)
        protos = [attribute.proto for attribute in attributes.values()]
        schemas.check_node(schema, rule, node, protos)
        code = narrow.result_type(name, given, {proto.name: proto for proto in protos})
        inputs = list(map(_held, given))
        if rule and (schema or rule.is_extension):
            decoded = {keyword: _decoded(attribute) for keyword, attribute in attributes.items()}
            if code and name == "QuantizeLinear":  # its zero point does not tell its type
                decoded["output_dtype"] = code
            types = [x.code if isinstance(x, Narrow) else 0 for x in given]
            site = Site(layer, opset, wanted, types)
            results = rule(inputs, decoded, site)
            if "value" in attributes and isinstance(results[0], Value):  # a constant of its type
                results = [narrow.from_codes(results[0], attributes["value"].proto.t.data_type)]
            return [_typed(y, code) for y in results]
        if schema is None or not schemas.has_definition(schema):
            raise NnkilnError("the operator is not supported")
        present = ["" if x is None else str(n) for n, x in zip(node.input, inputs, strict=True)]
        outputs = map(str, node.output)
        resolved = NodeProto(op_type=name, input=present, output=outputs, attribute=protos)
        function = schemas.definition(schema, opset, resolved, inputs)
        return self._call(function, node, inputs, attributes, layer, True)

    def _attributes(self, node: NodeProto) -> dict[str, Attribute]:
        """A node's attributes, with references to those of its function resolved."""
        found = {}
        for proto in node.attribute:
            if not proto.ref_attr_name:
                found[proto.name] = Attribute(proto, self)
            elif source := self.attributes.get(proto.ref_attr_name):
                renamed = AttributeProto()
                renamed.CopyFrom(source.proto)
                renamed.name = str(proto.name)
                found[proto.name] = Attribute(renamed, source.scope)
        return found

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Datum | Narrow | None],
        attributes: Mapping[str, Attribute],
        layer: str,
        is_standard: bool,
    ) -> list[Datum | None]:
        require(len(inputs) <= len(function.input), "it has more inputs than its function")
        defaults = {proto.name: Attribute(proto, self) for proto in function.attribute_proto}
        given = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        scope = self._nested(
            opsets={**self.opsets, **graphs.opsets(function)},
            names=ChainMap(given),
            attributes={**defaults, **attributes},
            caller=layer,
            is_standard=is_standard,
        )
        pairs = list(zip(function.output, node.output, strict=False))
        results = iter(scope._run(function.node, [inner for inner, outer in pairs if outer]))
        return [next(results) if outer else None for _, outer in pairs]


@dataclass(frozen=True)
class _Subgraph:
    """The `Body` that a rule gets for an attribute."""

    scope: Scope
    graph: GraphProto

    @cached_property
    def _inputs(self) -> list[onnx.ValueInfoProto]:
        weights = graphs.initializers(self.graph)
        return [entry for entry in self.graph.input if entry.name not in weights]

    @property
    def ranks(self) -> list[int]:
        return [len(entry.type.tensor_type.shape.dim) for entry in self._inputs]

    @property
    def outputs(self) -> int:
        return len(self.graph.output)

    def __call__(self, inputs: Sequence[Datum], wanted: Iterable[int] | None = None) -> list[Datum]:
        names = [entry.name for entry in self._inputs]
        require(len(names) == len(inputs), f"its body has {len(names)} inputs, not {len(inputs)}")
        positions = range(self.outputs) if wanted is None else wanted
        outputs = [self.graph.output[at].name for at in positions]
        return self.scope.run_graph(self.graph, dict(zip(names, inputs, strict=True)), outputs)

    def operators(self, output: int) -> set[str]:
        return {str(node.op_type) for node in self._sources(output)}

    def passes_on(self, input: int, output: int) -> bool:
        nodes = self._sources(output)
        first = nodes[0].input[:] if nodes else [self.graph.output[output].name]
        is_copied = all(graphs.called(node) == ("", "Identity", "") for node in nodes)
        return is_copied and first == [self._inputs[input].name]

    def _sources(self, output: int) -> list[NodeProto]:
        return graphs.needed_nodes(self.graph.node, [self.graph.output[output].name])


def _typed(value: Datum, code: int) -> Datum | Narrow:
    return Narrow(value, code) if narrow.is_followed(code) and isinstance(value, Value) else value


def _held(x: Datum | Narrow | None) -> Datum | None:
    return x.value if isinstance(x, Narrow) else x


def _decoded(attribute: Attribute) -> Any:
    proto, scope = attribute
    match proto.type:
        case AttributeProto.GRAPH:
            return _Subgraph(scope, proto.g)
        case AttributeProto.TENSOR:
            return scope.storage.read(proto.t, allows_codes=True)
        case AttributeProto.SPARSE_TENSOR:
            return scope.storage.read(proto.sparse_tensor)
        case AttributeProto.STRING:
            return proto.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in proto.strings]
    return onnx.helper.get_attribute_value(proto)
