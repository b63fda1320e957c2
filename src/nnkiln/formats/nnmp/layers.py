"""Groups the steps of a compiled model under the layers of the source model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from nnkiln.formats.nnmp.description import Description

_MAX_NAME_LENGTH = 56


@dataclass(frozen=True)
class Layer:
    name: str | None
    """None for the steps that come from no layer, such as copies of the state."""
    operator: str
    """Its kind, as its format calls it. A parameter file of version 2.0 does not say."""
    steps: list[int] = field(default_factory=list)
    """The numbers of the steps that name it first. Each step is listed under one layer only."""
    fused_into: list[int] = field(default_factory=list)
    """The numbers of the other layers' steps that compute a part of it."""

    @property
    def has_steps(self) -> bool:
        return bool(self.steps or self.fused_into)

    @property
    def title(self) -> str:
        """Such as `CONV_2D 'block1/conv;...'`. TFLite joins the names of fused layers with `;`."""
        if self.name is None:
            return "(no layer)"
        name, joined, _ = self.name.partition(";")
        if len(name) > _MAX_NAME_LENGTH:
            name = f"...{name[3 - _MAX_NAME_LENGTH :]}"
        return f"{self.operator} '{name}{';...' if joined else ''}'".lstrip()


def layers_of(description: Description, kinds: Mapping[str, str] | None = None) -> list[Layer]:
    """In the source model's order. With its `layer_kinds`, also the layers that have no step."""
    kinds = kinds or {layer.name: layer.kind for layer in description.layers}
    layers: dict[str | None, Layer] = {name: Layer(name, kind) for name, kind in kinds.items()}
    for number, step in enumerate(description.steps):
        for position, name in enumerate(step.layers or [None]):
            layer = layers.setdefault(name, Layer(name, ""))
            (layer.fused_into if position else layer.steps).append(number)
    return list(layers.values())
