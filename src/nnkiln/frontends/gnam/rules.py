"""What each kind of layer reads from the image, and what it writes to it."""

from __future__ import annotations

import dataclasses

import numpy as np

from nnkiln.formats.gnam import records
from nnkiln.formats.gnam.records import (
    COMPOUND_BIAS,
    Affine,
    Convolution,
    Copy,
    Diagonal,
    Layer,
    Tensor,
    Transpose,
    Weighted,
)
from nnkiln.frontends.gnam.activation import activate
from nnkiln.frontends.gnam.memory import Bounded, Memory
from nnkiln.frontends.gnam.sums import Sum, contract
from nnkiln.ir import tensor
from nnkiln.ir.sizes import fixed
from nnkiln.ir.static import known
from nnkiln.ir.types import I32
from nnkiln.ir.values import Value, constant, matmul
from nnkiln.nn import windows

_BUFFER_ELEMENTS = (12288, 12288, 12096, 12288, 12000, 12096, 12096, 12288)
"""The input buffer's size in elements, for batches of 1 to 8 vectors.

An affine layer saturates its sums to int32 after each full buffer.
"""


def run(layer: Layer, memory: Memory) -> Value:
    """Execute a layer on `memory` and return its output. It does all its reads before any write."""
    match layer:
        case Affine():
            return _store(layer, memory, _affine(layer, memory).mT)
        case Diagonal():
            return _store(layer, memory, _diagonal(layer, memory))
        case Convolution():
            return _store(layer, memory, _convolution(layer, memory))
        case Copy():
            return _copy(layer, memory)
        case Transpose():
            x, peak = memory.read(layer.input)
            memory.write(layer.output.offset, Bounded(x.mT, peak))
            return x.mT
    raise AssertionError(f"there is no rule for {layer.kind}")


def _affine(layer: Affine, memory: Memory) -> Value:
    weights = memory.read(layer.weights).value.mT
    width, vectors = layer.input.shape
    if (data := known(weights)) is not None:
        # Skip the zero columns that pad the width: they would read other layers' stale data.
        width = int(np.flatnonzero(data.any(axis=1)).max(initial=0)) + 1
    x, peak = memory.read(dataclasses.replace(layer.input, shape=(width, vectors)))
    total, gains = _biases(layer, memory)
    chunk = _BUFFER_ELEMENTS[vectors - 1] // vectors
    for first in range(0, width, chunk):

        def product(rows: Value, start: int, first: int = first) -> Value:
            return matmul(tensor.narrow(x.mT, 1, first + start, rows.shape[0]), rows, I32)

        part = tensor.narrow(weights, 0, first, min(chunk, width - first))
        total = (contract(product, peak, part, gains) + Sum.of(total)).saturated()
    return total.value


def _diagonal(layer: Diagonal, memory: Memory) -> Value:
    def column(vector: Bounded) -> Sum:
        return Sum.of(Bounded(tensor.unsqueeze(vector.value, 1), vector.peak))

    biases, gains = _biases(layer, memory)
    products = Sum.of(memory.read(layer.input)) * column(memory.read(layer.weights))
    if gains is not None:
        products *= column(gains)
    return (products + column(biases)).saturated().value


def _convolution(layer: Convolution, memory: Memory) -> Value:
    x, peak = memory.read(layer.input)
    stride, length = layer.stride, layer.weights.shape[1]
    count = records.count_positions(layer.input.size, length, stride, None)

    def product(rows: Value, start: int) -> Value:
        taps = fixed(rows.shape[0])
        channels = int(np.gcd(stride, taps))
        seen = tensor.narrow(x, 1, start, (count - 1) * stride + taps).reshape((1, -1, channels))
        filters = rows.reshape((-1, channels, rows.shape[1]))
        return windows.conv(seen, filters, [stride // channels], [1], [(0, 0)], dtype=I32)

    sums = contract(product, peak, memory.read(layer.weights).value.mT)
    sums += Sum.of(memory.read(layer.biases))
    if layer.pooling is None:
        return sums.saturated().value
    function, window, step = layer.pooling
    overhang = (layer.output.shape[1] - 1) * step + window - count
    geometry = ([window], [step], [1], [(0, max(overhang, 0))])
    if function == "max":
        return windows.max_pool(sums.saturated().value, *geometry)
    return sums.mapped(lambda y: windows.sum_pool(y, *geometry), window).saturated().value


def _copy(layer: Copy, memory: Memory) -> Value:
    def row(matrix: Tensor, number: int) -> Tensor:
        offset = matrix.offset + number * matrix.shape[1] * matrix.dtype.itemsize
        return Tensor(offset, (layer.columns,), matrix.dtype)

    rows = [memory.read(row(layer.input, number)) for number in range(layer.rows)]
    for number, copied in enumerate(rows):
        memory.write(row(layer.output, number).offset, copied)
    return tensor.stack([copied.value for copied in rows], 0)


def _biases(layer: Weighted, memory: Memory) -> tuple[Bounded, Bounded | None]:
    """The biases and, if they are compound, the multipliers of the weights."""
    if layer.biases.dtype != COMPOUND_BIAS:
        return memory.read(layer.biases), None
    pairs = _as_pairs(layer.biases, memory)
    biases, gains = tensor.select(pairs, 1, 0), tensor.select(pairs, 1, 1) & 0xFF
    if not pairs.node.is_static:
        return Bounded.of(biases), Bounded(gains, 0xFF)
    return Bounded.of(constant(known(biases))), Bounded.of(constant(known(gains)))


def _store(layer: Weighted, memory: Memory, sums: Value) -> Value:
    table = layer.activation
    y = activate(sums, _as_pairs(table, memory)) if table else Bounded.of(sums)
    memory.write(layer.output.offset, y)
    return y.value


def _as_pairs(place: Tensor, memory: Memory) -> Value:
    """Records of 8 bytes, as two int32 each."""
    return memory.read(Tensor(place.offset, (place.size, 2), I32)).value
