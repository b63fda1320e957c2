"""A model as its file lists it. That much can be told of one that cannot be imported."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Listed:
    """An input or an output. What the file does not say is None."""

    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    aliases: tuple[str, ...] = ()
    """Other names that options may give it: those of a TFLite signature."""


@dataclass(frozen=True)
class Layer:
    name: str
    """As the nodes and the steps that come from it have it."""
    operator: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    """A name that is written again stands for the later tensor from then on."""


@dataclass(frozen=True)
class Outline:
    inputs: tuple[Listed, ...]
    outputs: tuple[Listed, ...]
    layers: tuple[Layer, ...]
    """Those of the main graph, in the file's order."""

    @property
    def writers(self) -> dict[str, Layer]:
        """The last layer to write each tensor, in the order of those layers."""
        found: dict[str, Layer] = {}
        for layer in self.layers:
            for name in layer.writes:
                found.pop(name, None)
                found[name] = layer
        return found

    @property
    def input_aliases(self) -> dict[str, str]:
        """The input that each alias stands for. An input's own name is never an alias."""
        return _aliases(self.inputs, {listed.name for listed in self.inputs})

    @property
    def output_aliases(self) -> dict[str, str]:
        """The output that each alias stands for, unless a computed tensor has that name."""
        return _aliases(self.outputs, {*self.writers, *(listed.name for listed in self.outputs)})


def _aliases(ports: tuple[Listed, ...], taken: set[str]) -> dict[str, str]:
    return {alias: port.name for port in ports for alias in port.aliases if alias not in taken}
