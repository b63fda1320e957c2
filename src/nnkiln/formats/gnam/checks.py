"""Validates a network: its shapes agree, and every offset lies inside the memory image."""

from __future__ import annotations

import math

from nnkiln.formats.gnam import records
from nnkiln.formats.gnam.binary import DAMAGED
from nnkiln.formats.gnam.records import (
    COMPOUND_BIAS,
    SEGMENT,
    Affine,
    Convolution,
    Copy,
    Endpoint,
    Header,
    Layer,
    Network,
    Tensor,
    Weighted,
)
from nnkiln.ir.types import I8, I16, I32, DType
from nnkiln.support.errors import located, require


def check_header(header: Header) -> None:
    require(header.layer_count, "it has no layers", DAMAGED)
    for side, endpoints in (("input", header.inputs), ("output", header.outputs)):
        for endpoint in endpoints:
            with located(f"{side} '{endpoint.name}'"):
                _check_endpoint(endpoint, header.image_bytes)
                is_narrow = endpoint.tensor.dtype == I16
                require(is_narrow or side == "output", "it is not int16", DAMAGED)


def check_network(network: Network) -> None:
    """Check the rotations, the layers and the states. `check_header` has checked the rest."""
    for endpoint in (*network.inputs, *network.outputs):
        covered = sum(fragment.rows * fragment.columns for fragment in endpoint.rotation)
        width = endpoint.tensor.size // endpoint.vectors
        require(
            covered <= width and all(f.rows and f.columns for f in endpoint.rotation),
            f"the rotation of '{endpoint.name}' covers {covered} elements, but it has {width}",
            DAMAGED,
        )
    for number, layer in enumerate(network.layers):
        with located(layer.label(number)):
            for role, tensor in layer.operands.items():
                _check_inside(f"its {role}", tensor.offset, tensor.end, len(network.image))
            _check_layer(layer)
    for state in network.states:
        end = state.offset + state.size
        _check_inside(f"state '{state.name}'", state.offset, end, len(network.image))
    total = sum(state.size for state in network.states)
    require(total <= len(network.image), "its states together are larger than its image", DAMAGED)


def _check_endpoint(endpoint: Endpoint, image_bytes: int) -> None:
    scale = endpoint.scale
    require(math.isfinite(scale) and scale > 0, f"its scale factor is {scale}", DAMAGED)
    _check_inside("it", endpoint.tensor.offset, endpoint.tensor.end, image_bytes)


def _check_inside(what: str, start: int, end: int, image_bytes: int) -> None:
    require(start < end, f"{what} would be empty", DAMAGED)
    require(start % 2 == 0, f"{what} would start at the odd offset {start:,}", DAMAGED)
    about = f"{what} would take bytes {start:,} to {end:,} of an image of {image_bytes:,}"
    require(end <= image_bytes, about, DAMAGED)


def _check_layer(layer: Layer) -> None:
    x, y = layer.input, layer.output
    _check_matrix("input", x)
    if isinstance(layer, Convolution):
        _check_convolution(layer)
    elif isinstance(layer, Weighted):
        width, vectors = x.shape
        _check_range("number of vectors", vectors, 1, records.MAX_VECTORS)
        _check_range("number of inputs", width, 1, records.MAX_INPUTS)
        weights = (*y.shape[:1], width) if isinstance(layer, Affine) else (width,)
        _check_sums(layer, weights, (weights[0], vectors), layer.weights.dtype == I8)
    elif isinstance(layer, Copy):
        _check_matrix("output", y)
        most_rows, most_columns = map(min, x.shape, y.shape)
        _check_range("number of rows", layer.rows, 1, min(most_rows, records.MAX_VECTORS))
        _check_range("number of columns", layer.columns, 1, most_columns)
    else:
        _check_tensor("output", y, x.shape[::-1], I16)


def _check_convolution(layer: Convolution) -> None:
    _check_matrix("weights", layer.weights)
    (vectors, width), (filters, length) = layer.input.shape, layer.weights.shape
    _check_range("number of vectors", vectors, 1, 1)
    _check_range("filter length", length, 1, min(width, records.MAX_COEFFICIENTS))
    _check_range("stride", layer.stride, 1, records.MAX_INPUTS)
    if layer.pooling:
        _check_range("pooling window", layer.pooling.window, 1, records.MAX_POOLED)
        _check_range("pooling stride", layer.pooling.stride, 1, records.MAX_POOLED)
    positions = records.count_positions(width, length, layer.stride, layer.pooling)
    _check_sums(layer, (filters, length), (1, positions, filters), is_compound=False)


def _check_sums(
    layer: Weighted, weights: tuple[int, ...], output: tuple[int, ...], is_compound: bool
) -> None:
    _check_tensor("weights", layer.weights, weights, I8 if is_compound else I16)
    _check_tensor("biases", layer.biases, weights[:1], COMPOUND_BIAS if is_compound else I32)
    _check_tensor("output", layer.output, output, I16 if layer.activation else I32)
    if layer.activation:
        _check_tensor("activation", layer.activation, (layer.activation.size,), SEGMENT)
        _check_range("number of segments", layer.activation.size, 2, records.MAX_SEGMENTS)


def _check_matrix(role: str, tensor: Tensor) -> None:
    fits = len(tensor.shape) == 2 and tensor.dtype == I16
    require(fits, f"its {role} has to be a matrix of int16, not {type_text(tensor)}")


def _check_tensor(role: str, tensor: Tensor, shape: tuple[int, ...], dtype: DType) -> None:
    wanted = Tensor(tensor.offset, shape, dtype)
    about = f"its {role} has to be {type_text(wanted)}, not {type_text(tensor)}"
    require(tensor == wanted, about, DAMAGED)


def _check_range(what: str, number: int, low: int, high: int) -> None:
    require(low <= number <= high, f"its {what} is {number}, outside {low}..{high}", DAMAGED)


def type_text(tensor: Tensor) -> str:
    names = {COMPOUND_BIAS: "compound", SEGMENT: "segment"}
    return f"{names.get(tensor.dtype, tensor.dtype)}{list(tensor.shape)}"
