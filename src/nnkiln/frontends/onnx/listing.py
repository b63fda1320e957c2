"""Outlines an ONNX model."""

from __future__ import annotations

import onnx

from nnkiln.frontends.onnx import graphs
from nnkiln.frontends.onnx.element_types import ELEMENT_TYPES, type_name
from nnkiln.frontends.outline import Layer, Listed, Outline


def outline_of(graph: onnx.GraphProto) -> Outline:
    weights = graphs.initializers(graph)
    return Outline(
        tuple(_listed(entry) for entry in graph.input if entry.name not in weights),
        tuple(map(_listed, graph.output)),
        tuple(map(_layer, graph.node)),
    )


def declared_shape(entry: onnx.ValueInfoProto) -> tuple[int | str | None, ...] | None:
    type = entry.type.tensor_type
    shape = tuple(
        size.dim_value if size.HasField("dim_value") else str(size.dim_param) or None
        for size in type.shape.dim
    )
    return shape if type.HasField("shape") else None


def _listed(entry: onnx.ValueInfoProto) -> Listed:
    code = entry.type.tensor_type.elem_type
    dtype = str(ELEMENT_TYPES.get(code, type_name(code))) if code else None
    return Listed(str(entry.name), dtype, declared_shape(entry))


def _layer(node: onnx.NodeProto) -> Layer:
    domain, name, _ = graphs.called(node)
    reads, writes = (tuple(map(str, filter(None, x))) for x in (graphs.reads(node), node.output))
    return Layer(graphs.label(node), f"{domain}.{name}" if domain else name, reads, writes)
