"""The structure of ONNX graphs: what contains what, and what reads what.

Protobuf gives a name that is not UTF-8 as `bytes`. The frontend keeps it so, to keep such names
distinct, and applies `str` only for the user.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
)

from nnkiln.ir.values import topological_sort
from nnkiln.support import limits
from nnkiln.support.errors import require

FunctionKey: TypeAlias = tuple[str, str, str]
"""A domain, a name and an overload."""


def label(node: NodeProto) -> str:
    """A node's name, or that of its first output."""
    return str(next(filter(None, (node.name, *node.output)), node.op_type))


def domain(name: str) -> str:
    """Normalise a domain's name: "ai.onnx" is the default domain, ""."""
    return "" if name == "ai.onnx" else str(name)


def opsets(owner: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain(entry.domain): entry.version for entry in owner.opset_import}


def functions(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(domain(f.domain), str(f.name), str(f.overload)): f for f in model.functions}


def called(node: NodeProto) -> FunctionKey:
    return domain(node.domain), str(node.op_type), str(node.overload)


def initializers(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    return {
        **{tensor.name: tensor for tensor in graph.initializer},
        **{tensor.values.name: tensor for tensor in graph.sparse_initializer},
    }


def is_internal(attribute: AttributeProto) -> bool:
    """Tools keep notes in attributes whose names start with `__`. An operator ignores them."""
    return str(attribute.name).startswith("__")


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def check_size(model: ModelProto) -> None:
    """Enforce the limits on nodes and nesting. It counts level by level, without inlining calls."""
    known, total, depth = functions(model), 0, 0
    level: list[tuple[GraphProto | FunctionProto, int]] = [(model.graph, 1)]
    while level:
        depth += 1
        total += sum(len(body.node) * times for body, times in level)
        limits.check_nesting(depth)
        limits.check_nodes(total)
        nodes = [(node, times) for body, times in level for node in body.node]
        calls = Counter[FunctionKey]()
        for node, times in nodes:
            calls[called(node)] += times
        level = [(graph, times) for node, times in nodes for graph in subgraphs(node)]
        level += [(known[key], times) for key, times in calls.items() if key in known]


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor stored in an initialiser or an attribute, in any subgraph or function."""
    bodies: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for body in bodies:
        attributes = [attribute for node in body.node for attribute in node.attribute]
        sparse = [a.sparse_tensor for a in attributes if a.HasField("sparse_tensor")]
        if isinstance(body, GraphProto):
            yield from body.initializer
            sparse += body.sparse_initializer
        yield from (a.t for a in attributes if a.HasField("t"))
        yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))
        bodies += [a.g for a in attributes if a.HasField("g")]


def needed_nodes(nodes: Iterable[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that `outputs` depend on, in topological order. A cycle is refused."""
    listed = list(nodes)
    producers = {name: at for at, node in enumerate(listed) for name in node.output if name}
    entered: set[int] = set()

    def sources(at: int) -> list[int]:
        require(at not in entered, f"node '{label(listed[at])}' depends on its own output")
        entered.add(at)
        return [producers[name] for name in reads(listed[at]) if name in producers]

    roots = (producers[name] for name in outputs if name in producers)
    return [listed[at] for at in topological_sort(roots, sources, lambda _: False)]


def computed_names(graph: GraphProto, outputs: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """The results of the nodes that `outputs` and `wanted` depend on, constants aside."""
    in_file = {str(name): name for node in graph.node for name in node.output}
    roots = [*outputs, *(in_file.get(name, name) for name in wanted)]
    nodes = needed_nodes(graph.node, roots)
    return [name for node in nodes if node.op_type != "Constant" for name in node.output if name]


def keep_unchanged_caches(graph: GraphProto, state: Mapping[str, str]) -> None:
    """Make a branch give a state itself, where it gives an empty constant as its next value.

    That is how a merged decoder says that a step leaves the cross-attention cache as it is.
    """
    sources = {output: name for name, output in state.items()}
    for node in (node for node in graph.node if called(node) == ("", "If", "")):
        for branch in subgraphs(node):
            stored = [
                (x.output[:], a.t)
                for x in branch.node
                if x.op_type == "Constant"
                for a in x.attribute
            ]
            stored += (([tensor.name], tensor) for tensor in branch.initializer)
            empty = {name for names, tensor in stored if tensor.dims[:1] == [0] for name in names}
            for outer, inner in zip(node.output, branch.output, strict=False):
                if outer in sources and inner.name in empty:
                    inner.name = sources[outer]


def reads(node: NodeProto) -> Iterator[str]:
    """A node's inputs, and the outer names that its subgraphs use."""
    yield from node.input
    for graph in subgraphs(node):
        own = {entry.name for entry in graph.input}.union(
            initializers(graph), *(inner.output for inner in graph.node)
        )
        used = [name for inner in graph.node for name in reads(inner)]
        used += [entry.name for entry in graph.output]
        yield from (name for name in used if name not in own)
