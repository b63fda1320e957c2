"""Outlines a TFLite model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nnkiln.frontends.builder import unique_names
from nnkiln.frontends.outline import Layer, Listed, Outline
from nnkiln.frontends.tflite.schema import Subgraph, Tensor


def outline_of(graph: Subgraph) -> Outline:
    inputs, outputs = _listed(graph.inputs, "input"), _listed(graph.outputs, "output")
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


def _listed(tensors: Sequence[Tensor], kind: str) -> dict[Tensor, Listed]:
    names = unique_names((tensor.name for tensor in tensors), kind)
    return {
        tensor: Listed(name, tensor.unsupported or tensor.dtype.name, tensor.shape)
        for name, tensor in zip(names, tensors, strict=True)
    }
