"""Outlines a GNAM network. Its layers have no edges, so overlapping memory defines them."""

from __future__ import annotations

from nnkiln.formats.gnam.records import Endpoint, Network, Tensor
from nnkiln.frontends.outline import Layer, Listed, Outline


def outline_of(network: Network) -> Outline:
    written = [(endpoint.name, endpoint.tensor) for endpoint in network.inputs]
    layers: list[Layer] = []
    for number, layer in enumerate(network.layers):
        name = f"{layer.kind}{number}"
        read = [tensor for role, tensor in layer.operands.items() if role != "output"]
        sources = dict.fromkeys(source for tensor in read for source in _sources(tensor, written))
        shown = (each.name for each in network.outputs if _overlap(each.tensor, layer.output))
        layers.append(Layer(name, layer.kind, tuple(sources), (name, *shown)))
        written.append((name, layer.output))
    inputs, outputs = (tuple(map(_listed, side)) for side in (network.inputs, network.outputs))
    return Outline(inputs, outputs, tuple(layers))


def _listed(endpoint: Endpoint) -> Listed:
    return Listed(endpoint.name, "float32", endpoint.tensor.shape)


def _sources(tensor: Tensor, written: list[tuple[str, Tensor]]) -> list[str]:
    """The layers that wrote part of `tensor`, latest first, up to one that wrote all of it."""
    found = []
    for name, place in reversed(written):
        if _overlap(tensor, place):
            found.append(name)
            if place.offset <= tensor.offset and tensor.end <= place.end:
                break
    return found


def _overlap(a: Tensor, b: Tensor) -> bool:
    return a.offset < b.end and b.offset < a.end
