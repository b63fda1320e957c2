"""Adapts a network's inputs and outputs to the quirks of Intel's GNA plugin."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from nnkiln.formats.gnam.records import Convolution, Endpoint, Fragment, Network, Version
from nnkiln.ir.types import I16
from nnkiln.support.errors import require


def conform(network: Network, version: Version) -> Network:
    """An equivalent network, with endpoints that the plugin for `version` reads correctly."""
    if version.major == 1:
        # This version has one input and one output, and neither names nor shapes.
        is_narrow = any(output.tensor.dtype == I16 for output in network.outputs)
        require(
            not (is_narrow and isinstance(network.layers[-1], Convolution)),
            f"the plugin for version {version} misreads the int16 output of a last convolution",
            "use --gnam-version 2.7, or export the float model again",
        )
        return network
    return replace(network, inputs=_conformed(network.inputs), outputs=_conformed(network.outputs))


def _conformed(endpoints: Iterable[Endpoint]) -> tuple[Endpoint, ...]:
    """Sort by name, since the plugin matches input scales and outputs to the sorted names."""
    by_name = sorted(endpoints, key=lambda endpoint: endpoint.name)
    return tuple(_wholly_rotated(_reshaped(endpoint)) for endpoint in by_name)


def _reshaped(endpoint: Endpoint) -> Endpoint:
    """The plugin takes ranks 1 to 4, and reads rank 3 as one vector whatever its first axis is."""
    tensor, vectors = endpoint.tensor, endpoint.vectors
    if len(tensor.shape) in (1, 2, 4) or (len(tensor.shape) == 3 and vectors == 1):
        return endpoint
    return replace(endpoint, tensor=replace(tensor, shape=(vectors, tensor.size // vectors)))


def _wholly_rotated(endpoint: Endpoint) -> Endpoint:
    """The plugin refuses a rotation whose fragments do not cover the whole vector."""
    covered = sum(fragment.rows * fragment.columns for fragment in endpoint.rotation)
    rest = endpoint.tensor.size // endpoint.vectors - covered
    if not (covered and rest):
        return endpoint
    return replace(endpoint, rotation=(*endpoint.rotation, Fragment(1, rest, transposed=False)))
