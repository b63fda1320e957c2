"""Reads ONNX models, from opset 7 on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from nnkiln.frontends.builder import Declared, Inner, Result, Variables, build_model
from nnkiln.frontends.onnx import graphs, listing, ports, support
from nnkiln.frontends.onnx.element_types import element_type
from nnkiln.frontends.onnx.importer import Scope
from nnkiln.frontends.onnx.parsing import parsed, skeleton
from nnkiln.frontends.onnx.support import supported
from nnkiln.frontends.onnx.tensors import Storage
from nnkiln.frontends.options import ModelOptions
from nnkiln.frontends.outline import Outline
from nnkiln.ir.model import Model
from nnkiln.ir.values import Value
from nnkiln.nn.lists import tensors
from nnkiln.support import files
from nnkiln.support.errors import require

__all__ = ["companions", "load", "outline", "recognizes", "supported"]


def recognizes(data: files.Contents) -> bool:
    """A model starts with field 1, its IR version, and goes on with another of its fields."""
    fields = onnx.ModelProto.DESCRIPTOR.fields_by_number
    return len(data) > 2 and data[0] == 0x08 and 0 < data[1] < 0x80 and data[2] >> 3 in fields


def load(data: files.Contents, path: Path | None, options: ModelOptions) -> Model:
    proto, storage = parsed(data), Storage.of(data, path)
    _check_form(proto)
    graph, outputs = proto.graph, support.check(proto, options.output_tensors)
    # An input that has an initialiser is a weight, unless the user has another use for it.
    used = {*options.constants, *options.state}
    weights = {name for name in graphs.initializers(graph) if str(name) not in used}
    inputs = [entry for entry in graph.input if entry.name not in weights]
    wanted = options.output_tensors
    graphs.keep_unchanged_caches(graph, options.state)
    inner = graphs.computed_names(graph, outputs, wanted) if wanted else []
    nodes = graphs.needed_nodes(graph.node, outputs)
    grids = ports.grids_of(nodes, [entry.name for entry in inputs], outputs)
    settings = dict.fromkeys(name for each in grids.values() for x in each for name in x if name)

    def compute(values: list[Value], _: Variables) -> Sequence[Result]:
        given = {entry.name: value for entry, value in zip(inputs, values, strict=True)}
        names = [*outputs, *inner, *settings]
        results = Scope.of_model(proto, storage).run_graph(graph, given, names)
        settings.update(zip(reversed(settings), reversed(results), strict=False))
        own = map(Result, map(str, outputs), tensors(results[: len(outputs)]))
        pairs = zip(inner, results[len(outputs) :], strict=False)
        return [*own, *(Inner(str(name), x) for name, x in pairs if isinstance(x, Value))]

    model = build_model([_declared(entry) for entry in inputs], options, compute)
    takes, gives = (
        tuple(ports.described(port, grids.get(port.name, ()), settings) for port in side)
        for side in (model.inputs, model.outputs)
    )
    kinds = _in_file_order(model.layer_kinds, graph)
    return replace(model, inputs=takes, outputs=gives, layer_kinds=kinds)


def _in_file_order(kinds: Mapping[str, str], graph: onnx.GraphProto) -> dict[str, str]:
    """Nodes are imported depth first. Those of a subgraph or function stay after their caller."""
    in_file = {graphs.label(node): at for at, node in enumerate(graph.node)}
    at = 0
    positions = {name: (at := in_file.get(name, at)) for name in kinds}
    return {name: kinds[name] for name in sorted(kinds, key=positions.__getitem__)}


def outline(data: files.Contents, path: Path | None, options: ModelOptions) -> Outline:
    proto = parsed(data)
    _check_form(proto)
    return listing.outline_of(proto.graph)


def companions(data: files.Contents, path: Path | None, options: ModelOptions) -> list[Path]:
    """The files of external data."""
    if b"\x0a\x08location" not in skeleton(data):
        return []
    storage, tensors = Storage.of(data, path), graphs.all_tensors(parsed(data))
    return sorted({storage.file_of(t) for t in tensors if t.data_location == t.EXTERNAL})


def _check_form(proto: onnx.ModelProto) -> None:
    require(
        proto.HasField("graph") and proto.opset_import,
        "the ONNX model lacks its graph or its opset version",
        "the file may be truncated; download or export it again",
    )
    graphs.check_size(proto)


def _declared(entry: onnx.ValueInfoProto) -> Declared:
    dtype = element_type(entry.type.tensor_type.elem_type)
    return Declared(str(entry.name), dtype, listing.declared_shape(entry))
