"""A model's inputs, outputs and layers as its file lists them, even if it cannot be imported."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Listed:
    """An input or an output. What the file does not say is None."""

    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class Layer:
    name: str
    """The name that `Node.origin` and the plan's steps use for this layer."""
    operator: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    """A layer may write a name again, which from then on means the newer tensor."""


@dataclass(frozen=True)
class Outline:
    inputs: tuple[Listed, ...]
    outputs: tuple[Listed, ...]
    layers: tuple[Layer, ...]
    """The layers of the main graph, in the file's order."""
    input_aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names that options may give inputs, such as a TFLite signature's."""
    output_aliases: Mapping[str, str] = field(default_factory=dict)

    @property
    def writers(self) -> dict[str, Layer]:
        """The last layer to write each tensor, in the order of those layers."""
        found: dict[str, Layer] = {}
        for layer in self.layers:
            for name in layer.writes:
                found.pop(name, None)
                found[name] = layer
        return found
