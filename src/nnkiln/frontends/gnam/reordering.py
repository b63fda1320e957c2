"""The small OpenVINO models with which version 2.9 reorders an input or an output."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import TopologicalSorter
from xml.etree import ElementTree

import numpy as np

from nnkiln.formats.gnam.binary import DAMAGED
from nnkiln.formats.gnam.records import Reordering
from nnkiln.ir.types import Array
from nnkiln.support.errors import NnkilnError, require

_MALFORMED = (ElementTree.ParseError, ValueError, LookupError, TypeError, OverflowError)


def positions(reordering: Reordering, count: int) -> Array:
    """Where each of `count` elements comes from: the model's result for 0, 1, 2, ..."""
    try:
        found = _result(reordering, count).ravel()
    except _MALFORMED as error:
        raise NnkilnError(f"the model that reorders it is not valid: {error}", DAMAGED) from error
    is_permutation = np.array_equal(np.sort(found), np.arange(count))
    require(is_permutation, f"the model that reorders it does not keep its {count} elements")
    return found


def _result(reordering: Reordering, count: int) -> Array:
    root = ElementTree.fromstring(reordering.xml)
    layers = {layer.attrib["id"]: layer for layer in root.iterfind("layers/layer")}
    sources: dict[str, list[str]] = {name: [] for name in layers}
    for edge in sorted(root.iterfind("edges/edge"), key=lambda edge: int(edge.attrib["to-port"])):
        sources[edge.attrib["to-layer"]].append(edge.attrib["from-layer"])
    arrays: dict[str, Array] = {}
    for name in TopologicalSorter(sources).static_order():
        data = {key: text for found in layers[name].iterfind("data") for key, text in found.items()}
        operands = [arrays[source] for source in sources[name]]
        arrays[name] = _apply(layers[name].attrib["type"], data, operands, reordering, count)
    (last,) = (name for name, layer in layers.items() if layer.get("type") == "Result")
    return arrays[last]


def _apply(
    kind: str, data: dict[str, str], operands: Sequence[Array], reordering: Reordering, count: int
) -> Array:
    shape = [int(size) for size in data.get("shape", "").split(",") if size.strip()]
    match kind, operands:
        case "Parameter", []:
            return np.arange(count).reshape(shape)
        case "Const", []:
            letter, bits = data["element_type"][0], int(data["element_type"][1:])
            stored = reordering.weights[int(data["offset"]) :][: int(data["size"])]
            return np.frombuffer(stored, f"<{letter}{bits // 8}").astype(np.int64).reshape(shape)
        case "Reshape", [x, sizes]:
            return x.reshape([size or x.shape[axis] for axis, size in enumerate(sizes)])
        case "Transpose", [x, order]:
            return x.transpose(order.tolist() or None)
        case "Gather", [x, indices, axis] if int(data.get("batch_dims", 0)) == 0:
            require(
                indices.size <= x.shape[axis.item()], "the model that reorders it repeats parts"
            )
            return np.take(x, indices, axis.item())
        case "Squeeze" | "Unsqueeze", [x, axes]:
            chosen = tuple(axes.ravel().tolist())
            return x.squeeze(chosen) if kind == "Squeeze" else np.expand_dims(x, chosen)
        case "Result", [x]:
            return x
    raise NnkilnError(f"the model that reorders it has a {kind!r} layer, which is not supported")
