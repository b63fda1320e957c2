"""Outlines a Caffe net."""

from __future__ import annotations

from collections.abc import Iterable

from nnkiln.frontends.caffe.deploy import Deployment
from nnkiln.frontends.caffe.wiring import Blob
from nnkiln.frontends.outline import Layer, Listed, Outline


def outline_of(deployment: Deployment) -> Outline:
    inputs = (
        Listed(blob.name, "float32", None if shape is None else tuple(shape))
        for blob, shape in deployment.inputs.items()
    )
    outputs = (Listed(blob.name, "float32", None) for blob in deployment.outputs)
    layers = (
        Layer(step.layer.name, step.layer.type, _names(step.bottoms), _names(step.tops))
        for step in deployment.layer_steps
    )
    return Outline(tuple(inputs), tuple(outputs), tuple(layers))


def _names(blobs: Iterable[Blob]) -> tuple[str, ...]:
    return tuple(blob.name for blob in blobs)
