"""Lists the supported operators, and reports all that a model lacks support for in one error."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import filterfalse

import onnx
from onnx import GraphProto, ModelProto, NodeProto

from nnkiln.frontends.onnx import graphs, rules, schemas  # noqa: F401 (fills the table of rules)
from nnkiln.frontends.onnx.registry import FIRST_OPSET, RULES, find_rule
from nnkiln.frontends.onnx.tensors import ELEMENT_TYPES, TYPES_HINT, type_name
from nnkiln.support.errors import NnkilnError, require

_REASONS = {
    "Sequence": "sequences are not supported",
    "Optional": "optional values are not supported",
    "String": "strings are not supported",
    "Regex": "strings are not supported",
    "Random": "a compiled model draws no random numbers",
    "Bernoulli": "a compiled model draws no random numbers",
    "Multinomial": "a compiled model draws no random numbers",
}
"""The reason for refusing an operator without a rule, keyed by a part of its name."""

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def supported() -> dict[str, str]:
    """Each operator of the default domain that can be imported, with its opsets and limits."""
    notes: dict[str, str] = {}
    history = onnx.defs.get_all_schemas_with_history()
    for schema in sorted(history, key=lambda schema: (schema.name, schema.since_version)):
        name, opset = schema.name, max(schema.since_version, FIRST_OPSET)
        if not schema.domain and name not in notes and not _refusal(name, "", opset):
            limits = dict.fromkeys(rule.limits for rule in RULES.get(name, ()) if rule.limits)
            notes[name] = "; ".join((f"opset {opset} on", *limits))
    return notes


def check(model: ModelProto) -> None:
    """Refuse a model that needs anything unsupported, in any subgraph or function."""
    opset, latest = graphs.opsets(model).get("", FIRST_OPSET), onnx.defs.onnx_opset_version()
    require(
        opset <= latest,
        f"the model has opset {opset}, and the installed onnx package knows up to {latest}",
        "upgrade onnx, or export the model with an earlier opset",
    )
    places: dict[str, list[str]] = {}
    for problem, place in _Scan(model).graph(model.graph, graphs.opsets(model)):
        places.setdefault(problem, []).append(place)
    if places:
        lines = [
            f"{problem}, at {first}" + (f" and {len(others)} more" if others else "")
            for problem, (first, *others) in sorted(places.items())
        ]
        raise NnkilnError(
            "the model needs what nnkiln does not support:",
            *lines,
            *([TYPES_HINT] if any("type" in problem.split() for problem in places) else []),
            "export the model without these, or cut them off with onnx.utils.extract_model",
        )


def _refusal(name: str, domain: str, opset: int) -> str | None:
    """Why an operator cannot be imported, if it cannot."""
    schema = schemas.find_schema(name, domain, opset)
    if schema is None:
        return "a custom operator" if domain else f"opset {opset} has no such operator"
    first = schemas.find_schema(name, domain, max(opset, FIRST_OPSET))
    if not domain and first and first.since_version != schema.since_version:
        return f"in its form before opset {FIRST_OPSET}; onnx.version_converter can update it"
    if not domain and find_rule(name, opset):
        return None
    otherwise = None if schemas.has_definition(schema) else "not implemented"
    return next((reason for word, reason in _REASONS.items() if word in name), otherwise)


class _Scan:
    """Walks graphs and functions, and yields `(problem, place)` for each unsupported feature."""

    def __init__(self, model: ModelProto) -> None:
        self.functions = graphs.functions(model)
        self.entered: set[graphs.FunctionKey] = set()

    def graph(self, graph: GraphProto, opsets: Mapping[str, int]) -> Iterator[tuple[str, str]]:
        for role, entries in (("input", graph.input), ("output", graph.output)):
            for entry in entries:
                kind, place = entry.type.WhichOneof("value"), f"{role} '{entry.name}'"
                if kind not in (None, "tensor_type"):
                    yield f"a value of {kind.replace('_', ' ')}", place
                yield from _element_type(entry.type.tensor_type.elem_type, place)
        nodes = graphs.needed_nodes(graph.node, (entry.name for entry in graph.output))
        read = {name for node in nodes for name in node.input}
        for tensor in graph.initializer:
            if tensor.name in read:
                yield from _element_type(tensor.data_type, f"tensor '{tensor.name}'")
        yield from self.nodes(nodes, opsets)

    def nodes(
        self, nodes: Iterable[NodeProto], opsets: Mapping[str, int]
    ) -> Iterator[tuple[str, str]]:
        for node in nodes:
            key = graphs.called(node)
            if key not in self.functions:
                yield from _operator(node, opsets)
            elif key not in self.entered:
                self.entered.add(key)
                function = self.functions[key]
                needed = graphs.needed_nodes(function.node, function.output)
                yield from self.nodes(needed, {**opsets, **graphs.opsets(function)})
            for graph in graphs.subgraphs(node):
                yield from self.graph(graph, opsets)


def _operator(node: NodeProto, opsets: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    (domain, name, _), place = graphs.called(node), f"node '{graphs.label(node)}'"
    opset = opsets.get(domain, 0)
    schema = schemas.find_schema(name, domain, opset)
    if (reason := _refusal(name, domain, opset)) or schema is None:
        yield f"operator {domain + '.' if domain else ''}{name} ({reason})", place
        return
    rule = None if domain else find_rule(name, opset)
    for attribute in filterfalse(graphs.is_internal, node.attribute):
        defined = attribute.name in schemas.attribute_types(schema)
        if not defined or (rule and not rule.takes(attribute.name)):
            yield f"attribute '{attribute.name}' of {name}", place
        elif attribute.name in _TYPE_ATTRIBUTES:
            yield from _element_type(attribute.i, place)
        elif attribute.HasField("t"):
            yield from _element_type(attribute.t.data_type, place)


def _element_type(code: int, place: str) -> Iterator[tuple[str, str]]:
    if code and code not in ELEMENT_TYPES:
        yield f"element type {type_name(code)}", place
