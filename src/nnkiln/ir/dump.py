"""Prints a graph as text and as Graphviz, for `--dump-ir`."""

from __future__ import annotations

import enum
import itertools
import json
from collections.abc import Iterator

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.types import short_name
from nnkiln.ir.values import Node, Value


def as_text(graph: Graph) -> str:
    """One line per node, such as `%4: f32[1,8] = map(%3, 0.0, function="max") # "relu1"`."""
    return "".join(f"{line}\n" for line in _lines(graph, itertools.count()))


def as_graphviz(graph: Graph) -> str:
    lines = ["digraph model {", "  node [shape=box fontname=Helvetica];"]
    return "".join(f"{line}\n" for line in (*lines, *_boxes(graph, itertools.count()), "}"))


def _lines(graph: Graph, numbers: Iterator[int]) -> Iterator[str]:
    names: dict[Value, str] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Literal):
            names[node.results[0]] = str(node.op.evaluate())
            continue
        names.update((value, f"%{next(numbers)}") for value in node.results)
        results = ", ".join(f"{names[value]}: {_formatted(value.type)}" for value in node.results)
        operands = ", ".join((*(names[arg] for arg in node.args), *_attributes(node)))
        comment = f"  # {', '.join(map(_formatted, node.origin))}" if node.origin else ""
        yield f"{results}{' = ' if results else ''}{node.op.name}({operands}){comment}"
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield from ("{", *(f"  {line}" for line in _lines(body, numbers)), "}")
    yield f"return {', '.join(names[value] for value in graph.outputs)}"


def _boxes(graph: Graph, numbers: Iterator[int]) -> Iterator[str]:
    names = {node: f"n{next(numbers)}" for node in graph.nodes}
    for node, name in names.items():
        rows = (node.op.name, *_attributes(node), *(_formatted(x.type) for x in node.results))
        label = "\\n".join(map(_escaped, (*rows, *map(_formatted, node.origin))))
        is_output = any(value in graph.outputs for value in node.results)
        yield f'  {name} [label="{label}"{" peripheries=2" if is_output else ""}];'
        yield from (f"  {names[arg.node]} -> {name};" for arg in node.args)
        for number, body in enumerate(node.op.bodies if isinstance(node.op, Control) else ()):
            yield f'  subgraph cluster_{name}_{number} {{ label="{node.op.name} {name}";'
            yield from (*(f"  {line}" for line in _boxes(body, numbers)), "  }")


def _attributes(node: Node) -> list[str]:
    """Without those that are not set: None, or a flag that is off."""
    return [
        f"{name}={_formatted(value)}"
        for name, value in node.op.attributes.items()
        if name not in ("bodies", "data", "make", "type") and not (value is None or value is False)
    ]


def _formatted(value: object) -> str:
    match value:
        case str():
            return json.dumps(value)
        case tuple():
            return f"[{','.join(map(_formatted, value))}]"
        case np.dtype():
            return short_name(value)
        case enum.Enum():
            return value.name.lower()
    return json.dumps(str(value))[1:-1]


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
