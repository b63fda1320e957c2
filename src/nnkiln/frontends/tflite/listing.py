"""Outlines a TFLite model."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nnkiln.frontends.builder import unique_names
from nnkiln.frontends.outline import Layer, Listed, Outline
from nnkiln.frontends.tflite.schema import Signature, Tensor


def outline_of(entry: Signature) -> Outline:
    graph = entry.subgraph
    inputs = dict(zip(graph.inputs, listed_inputs(entry), strict=True))
    listed = _listed(graph.outputs, entry.outputs, "output")
    outputs = dict(zip(graph.outputs, listed, strict=True))
    written = [tensor for operator in graph.operators for tensor in operator.outputs]
    names = dict(zip(written, unique_names((t.name for t in written), "tensor"), strict=True))
    names |= {tensor: listed.name for tensor, listed in (outputs | inputs).items()}

    def named(tensors: Iterable[Tensor | None]) -> tuple[str, ...]:
        return tuple(names[tensor] for tensor in tensors if tensor in names)

    layers = (
        Layer(operator.label(at), operator.name, named(operator.inputs), named(operator.outputs))
        for at, operator in enumerate(graph.operators)
    )
    return Outline(tuple(inputs.values()), tuple(outputs.values()), tuple(layers))


def listed_inputs(entry: Signature) -> list[Listed]:
    """With a name for each free axis: `tokens_axis1` for axis 1 of the input `tokens`.

    The name is made from the signature's name of the input, or else from the tensor's.
    """
    tensors = entry.subgraph.inputs
    inputs = _listed(tensors, entry.inputs, "input")
    stems = (re.sub(r"\W+", "_", (*port.aliases, port.name)[0], flags=re.ASCII) for port in inputs)

    def shape(tensor: Tensor, stem: str) -> tuple[int | str, ...]:
        sizes = enumerate(tensor.shape)
        return tuple(f"{stem}_axis{at}" if at in tensor.free_axes else n for at, n in sizes)

    return [
        replace(port, shape=shape(tensor, stem))
        for port, tensor, stem in zip(inputs, tensors, unique_names(stems, "input"), strict=True)
    ]


def _listed(tensors: Sequence[Tensor], signature: Mapping[str, Tensor], kind: str) -> list[Listed]:
    aliases = defaultdict(list)
    for alias, tensor in signature.items():
        aliases[tensor].append(alias)
    names = unique_names((tensor.name for tensor in tensors), kind)
    return [
        Listed(name, t.unsupported or t.dtype.name, t.shape, tuple(aliases.pop(t, ())))
        for name, t in zip(names, tensors, strict=True)
    ]
