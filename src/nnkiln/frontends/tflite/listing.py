"""Outlines a TFLite model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nnkiln.frontends.builder import unique_names
from nnkiln.frontends.outline import Layer, Listed, Outline
from nnkiln.frontends.tflite.schema import Signature, Tensor


def outline_of(entry: Signature) -> Outline:
    graph = entry.subgraph
    inputs = dict(zip(graph.inputs, listed_inputs(entry), strict=True))
    listed = _listed(graph.outputs, "output")
    # A tensor may be several outputs. Layers and aliases refer to it by the first one's name.
    outputs = dict(zip(graph.outputs[::-1], listed[::-1], strict=True))
    written = [tensor for operator in graph.operators for tensor in operator.outputs]
    names = dict(zip(written, unique_names((t.name for t in written), "tensor"), strict=True))
    names |= {tensor: port.name for tensor, port in (outputs | inputs).items()}

    def named(tensors: Iterable[Tensor | None]) -> tuple[str, ...]:
        return tuple(names[tensor] for tensor in tensors if tensor in names)

    layers = (
        Layer(operator.label(at), operator.name, named(operator.inputs), named(operator.outputs))
        for at, operator in enumerate(graph.operators)
    )
    return Outline(
        tuple(inputs.values()),
        tuple(listed),
        tuple(layers),
        _aliases(entry.inputs, inputs, {tensor.name for tensor in inputs}),
        _aliases(entry.outputs, outputs, {tensor.name for tensor in (*written, *outputs)}),
    )


def listed_inputs(entry: Signature) -> list[Listed]:
    """The inputs, with a name for each dynamic axis: `tokens_axis1` for axis 1 of `tokens`.

    The name is made from the signature's name of the input, or else from the tensor's.
    """
    tensors = entry.subgraph.inputs
    inputs = _listed(tensors, "input")
    aliases = {tensor: alias for alias, tensor in entry.inputs.items()}
    names = (aliases.get(tensor, port.name) for tensor, port in zip(tensors, inputs, strict=True))
    stems = (re.sub(r"\W+", "_", name, flags=re.ASCII) for name in names)

    def shape(tensor: Tensor, stem: str) -> tuple[int | str, ...]:
        sizes = enumerate(tensor.shape)
        return tuple(f"{stem}_axis{at}" if at in tensor.free_axes else n for at, n in sizes)

    return [
        replace(port, shape=shape(tensor, stem))
        for port, tensor, stem in zip(inputs, tensors, unique_names(stems, "input"), strict=True)
    ]


def _listed(tensors: Sequence[Tensor], kind: str) -> list[Listed]:
    names = unique_names((tensor.name for tensor in tensors), kind)
    return [
        Listed(name, tensor.unsupported or tensor.dtype.name, tensor.shape)
        for name, tensor in zip(names, tensors, strict=True)
    ]


def _aliases(
    signature: Mapping[str, Tensor], ports: Mapping[Tensor, Listed], taken: set[str]
) -> dict[str, str]:
    """The port that each of a signature's names stands for, unless a tensor has that name."""
    taken = taken | {port.name for port in ports.values()}
    entries = signature.items()
    return {alias: ports[t].name for alias, t in entries if t in ports and alias not in taken}
