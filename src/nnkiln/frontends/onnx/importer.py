"""Walks graphs and functions, and applies to each node its rule or its definition."""

from __future__ import annotations

import dataclasses
import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from nnkiln.frontends.onnx import graphs, schemas, sub_byte
from nnkiln.frontends.onnx.arguments import Site
from nnkiln.frontends.onnx.registry import find_rule
from nnkiln.frontends.onnx.sub_byte import SubByte
from nnkiln.frontends.onnx.tensors import SUB_BYTE_TYPES, Storage
from nnkiln.ir import tracing
from nnkiln.ir.values import Value, constant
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
    names: ChainMap[str, Value | SubByte | onnx.TensorProto | onnx.SparseTensorProto | None]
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
        self, graph: GraphProto, inputs: Mapping[str, Value], inner: Iterable[str] = ()
    ) -> list[Value]:
        """The graph's outputs, then the tensors that `inner` names."""
        names = self.names.new_child({**graphs.initializers(graph), **inputs})
        wanted = [*(entry.name for entry in graph.output), *inner]
        return self._nested(names=names)._run(graph.node, wanted)

    def _run_body(self, graph: GraphProto, inputs: Sequence[Value]) -> list[Value]:
        weights = graphs.initializers(graph)
        names = [entry.name for entry in graph.input if entry.name not in weights]
        require(len(names) == len(inputs), f"its body has {len(names)} inputs, not {len(inputs)}")
        return self.run_graph(graph, dict(zip(names, inputs, strict=True)))

    def _nested(self, **changes: Any) -> Scope:
        limits.check_nesting(self.depth + 1)
        return dataclasses.replace(self, depth=self.depth + 1, **changes)

    def _run(self, nodes: Iterable[NodeProto], outputs: Sequence[str]) -> list[Value]:
        for node in graphs.needed_nodes(nodes, outputs):
            limits.check_nodes(next(self.nodes_run) + 1)
            label = graphs.label(node)
            if self.is_standard:
                layer, place = self.caller, f"its step {node.op_type}"
                traced = tracing.origin(layer)
            else:
                layer = f"{self.caller}/{label}" if self.caller else label
                place = f"node '{label}' ({node.op_type})"
                traced = tracing.layer(layer, str(node.op_type))
            with traced, located(place):
                self._run_node(node, layer)
        found = [self._value(name) for name in outputs]
        for result in found:
            if isinstance(result, SubByte) and self.depth > 1:  # the caller would lose its type
                raise result.refusal()
        require(None not in found, "an output is omitted")
        return [result for result in map(_held, found) if result is not None]

    def _value(self, name: str) -> Value | SubByte | None:
        if not name:
            return None
        for names in self.names.maps:
            if name in names:
                found = names[name]
                if found is None or isinstance(found, Value | SubByte):
                    return found
                code = found.data_type if isinstance(found, onnx.TensorProto) else 0
                names[name] = read = _typed(constant(self.storage.read(found)), code)
                return read
        raise NnkilnError(f"nothing in the model defines the tensor '{name}'")

    def _run_node(self, node: NodeProto, layer: str) -> None:
        inputs = [self._value(name) for name in node.input]
        wanted = max((at + 1 for at, name in enumerate(node.output) if name), default=0)
        results = self._results(node, inputs, layer, wanted)
        require(wanted <= len(results), f"it has {wanted} outputs, but gives {len(results)}")
        self.names.update(pair for pair in zip(node.output, results, strict=False) if pair[0])

    def _results(
        self, node: NodeProto, given: Sequence[Value | SubByte | None], layer: str, wanted: int
    ) -> Sequence[Value | SubByte | None]:
        key, attributes = graphs.called(node), self._attributes(node)
        if key in self.functions and not self.is_standard:
            return self._call(self.functions[key], node, given, attributes, layer, False)
        attributes = {n: a for n, a in attributes.items() if not graphs.is_internal(a.proto)}
        domain, name, _ = key
        opset = self.opsets.get(domain, 0)
        schema, rule = schemas.find_schema(name, domain, opset), find_rule(name, opset, domain)
        protos = [attribute.proto for attribute in attributes.values()]
        schemas.check_node(schema, rule, node, protos)
        code = sub_byte.result_type(name, given, {proto.name: proto for proto in protos})
        inputs = list(map(_held, given))
        if rule and (schema or rule.is_extension):
            decoded = {keyword: _decoded(attribute) for keyword, attribute in attributes.items()}
            if code and name == "QuantizeLinear":  # its zero point's bytes do not tell its type
                decoded["output_dtype"] = code
            return [_typed(y, code) for y in rule(inputs, decoded, Site(layer, opset, wanted))]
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
        inputs: Sequence[Value | SubByte | None],
        attributes: Mapping[str, Attribute],
        layer: str,
        is_standard: bool,
    ) -> list[Value | None]:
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


def _typed(value: Value, code: int) -> Value | SubByte:
    return SubByte(value, code) if code in SUB_BYTE_TYPES else value


def _held(x: Value | SubByte | None) -> Value | None:
    return x.value if isinstance(x, SubByte) else x


def _decoded(attribute: Attribute) -> Any:
    proto, scope = attribute
    match proto.type:
        case AttributeProto.GRAPH:
            return partial(scope._run_body, proto.g)
        case AttributeProto.TENSOR:
            return scope.storage.read(proto.t)
        case AttributeProto.SPARSE_TENSOR:
            return scope.storage.read(proto.sparse_tensor)
        case AttributeProto.STRING:
            return proto.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in proto.strings]
    return onnx.helper.get_attribute_value(proto)
