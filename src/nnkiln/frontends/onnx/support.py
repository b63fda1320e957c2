"""Lists the supported operators, and reports all that a model lacks support for in one error."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import filterfalse

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from nnkiln.frontends.cutting import Cut, Step
from nnkiln.frontends.onnx import graphs, rules, schemas  # noqa: F401 (fills the table of rules)
from nnkiln.frontends.onnx.element_types import (
    ELEMENT_TYPES,
    MINIFLOATS,
    STORED_AS,
    SUB_BYTE_TYPES,
    TYPES_HINT,
    type_name,
)
from nnkiln.frontends.onnx.registry import FIRST_OPSET, MICROSOFT, RULES, find_rule
from nnkiln.support.errors import require

_REASONS = {
    "Optional": "optional values are not supported",
    "String": "strings are not supported",
    "Regex": "strings are not supported",
}
"""The reason for refusing an operator without a rule, keyed by a part of its name."""

_MACHINE_LAYOUT = (
    "a layout for one machine; have onnxruntime save the model at the level ORT_ENABLE_EXTENDED"
)
_DOMAIN_REASONS = {
    MICROSOFT: "not implemented",
    f"{MICROSOFT}.nchwc": _MACHINE_LAYOUT,
    "com.ms.internal.nhwc": _MACHINE_LAYOUT,
}

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_NARROW_RESULTS: dict[str, Collection[int]] = {
    "Constant": STORED_AS,
    "ConstantOfShape": (TensorProto.BFLOAT16,),
    "Cast": MINIFLOATS,
    "QuantizeLinear": {*SUB_BYTE_TYPES, *MINIFLOATS} - {TensorProto.BFLOAT16},
    "DequantizeLinear": (TensorProto.BFLOAT16,),
}
"""The types that these operators may give, besides those that nnkiln computes in."""


def supported() -> dict[str, str]:
    """Each operator that can be imported, with its opsets and limits.

    One of another domain than the default is named as `com.microsoft.Gelu` is.
    """
    notes: dict[str, str] = {}
    history = onnx.defs.get_all_schemas_with_history()
    for schema in sorted(history, key=lambda schema: (schema.name, schema.since_version)):
        name, opset = schema.name, max(schema.since_version, FIRST_OPSET)
        if not schema.domain and name not in notes and not _refusal(name, "", opset):
            notes[name] = "; ".join((f"opset {opset} on", *_limits("", name)))
    for (domain, name), found in RULES.items():
        if any(rule.is_extension for rule in found):
            origin = () if domain else ("in any opset, as in onnxruntime",)
            notes[_full_name(domain, name)] = "; ".join((*origin, *_limits(domain, name)))
    return notes


def _limits(domain: str, name: str) -> Iterable[str]:
    return dict.fromkeys(rule.limits for rule in RULES.get((domain, name), ()) if rule.limits)


def _full_name(domain: str, name: str) -> str:
    return f"{domain}.{name}" if domain else name


def check(model: ModelProto, wanted: Collection[str] = ()) -> list[str]:
    """The names of the model's outputs. It is refused if it needs anything unsupported.

    If tensors are `wanted` that come before all that, it is cut there and has them as outputs.
    """
    graph, opsets = model.graph, graphs.opsets(model)
    opset, latest = opsets.get("", FIRST_OPSET), onnx.defs.onnx_opset_version()
    require(
        opset <= latest,
        f"the model has opset {opset}, and the installed onnx package knows up to {latest}",
        "upgrade onnx",
    )
    outputs = [entry.name for entry in graph.output]
    places: dict[str, list[str]] = {}
    for problem, place in _Scan(model).model(graph, opsets):
        places.setdefault(problem, []).append(place)
    if not places:
        return outputs
    refusal = [
        "the model needs what nnkiln does not support:",
        *(
            f"{problem}, at {first}" + (f" and {len(others)} more" if others else "")
            for problem, (first, *others) in sorted(places.items())
        ),
        *([TYPES_HINT] if any("type" in problem.split() for problem in places) else []),
    ]
    require(
        not any(_declarations("input", graph.input)),
        *refusal,
        "look for a variant of the model that takes plain tensors, or start it after these "
        "inputs with onnx.utils.extract_model",
    )
    unread = {tensor.name for tensor in graph.initializer if any(_initializer(tensor))}
    unread.update(entry.name for entry in graph.output if any(_declarations("output", [entry])))

    def step(node: NodeProto) -> Step[str]:
        is_supported = unread.isdisjoint((*node.input, *node.output))
        is_supported = is_supported and not any(_Scan(model).nodes([node], opsets))
        return Step([*filter(None, graphs.reads(node))], [*filter(None, node.output)], is_supported)

    weights = graphs.initializers(graph)
    inputs = (entry.name for entry in graph.input if entry.name not in weights)
    steps = map(step, graphs.needed_nodes(graph.node, outputs))
    return Cut(inputs, steps, str).outputs(outputs, wanted, *refusal)


def _refusal(name: str, domain: str, opset: int) -> str | None:
    """Why an operator cannot be imported, if it cannot."""
    schema, rule = schemas.find_schema(name, domain, opset), find_rule(name, opset, domain)
    if schema is None:
        absent = "a custom operator" if domain else f"opset {opset} has no such operator"
        return None if rule and rule.is_extension else _DOMAIN_REASONS.get(domain, absent)
    first = schemas.find_schema(name, domain, max(opset, FIRST_OPSET))
    if not domain and first and first.since_version != schema.since_version:
        return f"in its form before opset {FIRST_OPSET}; onnx.version_converter can update it"
    if rule:
        return None
    otherwise = None if schemas.has_definition(schema) else "not implemented"
    return next((reason for word, reason in _REASONS.items() if word in name), otherwise)


class _Scan:
    """Walks graphs and functions, and yields `(problem, place)` for each unsupported feature."""

    def __init__(self, model: ModelProto) -> None:
        self.functions = graphs.functions(model)
        self.entered: set[graphs.FunctionKey] = set()

    def model(self, graph: GraphProto, opsets: Mapping[str, int]) -> Iterator[tuple[str, str]]:
        yield from _declarations("input", graph.input)
        yield from _declarations("output", graph.output)
        yield from self.graph(graph, opsets)

    def graph(self, graph: GraphProto, opsets: Mapping[str, int]) -> Iterator[tuple[str, str]]:
        nodes = graphs.needed_nodes(graph.node, (entry.name for entry in graph.output))
        read = {name for node in nodes for name in node.input}
        for tensor in graph.initializer:
            if tensor.name in read:
                yield from _initializer(tensor)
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


def _declarations(role: str, entries: Iterable[ValueInfoProto]) -> Iterator[tuple[str, str]]:
    for entry in entries:
        kind, place = entry.type.WhichOneof("value"), f"{role} '{entry.name}'"
        if kind not in (None, "tensor_type"):
            yield f"an {role} of {kind.replace('_', ' ')}", place
        yield from _element_type(entry.type.tensor_type.elem_type, place)


def _initializer(tensor: TensorProto) -> Iterator[tuple[str, str]]:
    if tensor.data_type not in STORED_AS:
        yield from _element_type(tensor.data_type, f"tensor '{tensor.name}'")


def _operator(node: NodeProto, opsets: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    (domain, name, _), place = graphs.called(node), f"node '{graphs.label(node)}'"
    opset = opsets.get(domain, 0)
    if reason := _refusal(name, domain, opset):
        yield f"operator {_full_name(domain, name)} ({reason})", place
        return
    schema, rule = schemas.find_schema(name, domain, opset), find_rule(name, opset, domain)
    for attribute in filterfalse(graphs.is_internal, node.attribute):
        code = attribute.i if attribute.name in _TYPE_ATTRIBUTES else attribute.t.data_type
        if schemas.attribute_type(schema, rule, str(attribute.name)) is None:
            yield f"attribute '{attribute.name}' of {name}", place
        elif code not in _NARROW_RESULTS.get(name, ()):
            yield from _element_type(code, place)


def _element_type(code: int, place: str) -> Iterator[tuple[str, str]]:
    if code and code not in ELEMENT_TYPES:
        yield f"element type {type_name(code)}", place
