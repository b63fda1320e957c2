"""Fourier transforms, as products with constant matrices, and the mel filter bank."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnkiln.errors import require
from nnkiln.frontends.onnx.arguments import Int, Scalar, Site, numbers, ranked
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.frontends.onnx.rules.reductions import widened
from nnkiln.frontends.onnx.tensors import element_type
from nnkiln.ir import tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F64, Array, replaced
from nnkiln.ir.values import Value, constant, elementwise, size_value

_LONGEST_DIRECT = 64
"""A longer transform is split in two, if its length has factors."""
_LONGEST_PRIME = 4096
_LONGEST = 2**24


class _Complex(NamedTuple):
    real: Value
    imaginary: Value | None

    def each(self, function: Callable[[Value], Value]) -> _Complex:
        real, imaginary = self
        return _Complex(function(real), None if imaginary is None else function(imaginary))

    def times(self, roots: Array, product: Callable[[Value, Value], Value]) -> _Complex:
        a, b = self
        c, d = (constant(part, a.dtype) for part in (roots.real, roots.imag))
        if b is None:
            return _Complex(product(a, c), product(a, d))
        return _Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    """`exp(sign * 2j * pi * row * column / length)`, exact on the axes."""
    turns = np.outer(np.arange(rows), np.arange(columns)) % length
    roots = np.exp(sign * 2j * np.pi * turns / length)
    return np.asarray(np.where(4 * turns % length == 0, roots.round(), roots))


def _transform(x: _Complex, length: int, sign: int) -> _Complex:
    """The transform of the last axis, by Cooley and Tukey's factoring."""
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length <= _LONGEST_DIRECT or rows == 1:
        require(
            length <= _LONGEST_PRIME,
            f"its length has the prime factor {length}, and the most is {_LONGEST_PRIME}",
            "pad the signal to a length with small factors",
        )
        return x.times(_roots(length, length, length, sign), Value.__matmul__)
    columns, outer = length // rows, x.real.shape[:-1]
    x = _transform(x.each(lambda part: part.reshape((*outer, rows, columns)).mT), rows, sign)
    x = x.times(_roots(columns, rows, length, sign), Value.__mul__)
    x = _transform(x.each(lambda part: part.mT), columns, sign)
    return x.each(lambda part: part.mT.reshape((*outer, length)))


def _fitted(x: Value, length: int) -> Value:
    """The last axis cut, or filled with zeros, to `length`."""
    none = (0,) * x.rank
    return tensor.pad(x, none, replaced(none, x.rank - 1, length - x.shape[-1]))


def _fixed(size: Size) -> int:
    return int(numbers(size_value(size)))


@onnx_op("DFT", limits="a fixed length")
def dft(
    x: Value,
    dft_length: Int | None = None,
    axis: Int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    site: Site,
) -> Value:
    axis = x.axis((-2 if site.opset >= 20 else 1) if axis is None else axis)
    fits = axis < x.rank - 1 and x.shape[-1] in (1, 2) and x.type.is_float
    require(fits, f"axis {axis} of {x.type} is not a real or a complex signal")
    parts = tensor.move_axis(widened(x), axis, -2)
    imaginary = tensor.select(parts, -1, 1) if x.shape[-1] == 2 else None
    signal, to_real = _Complex(tensor.select(parts, -1, 0), imaginary), inverse and onesided
    if dft_length is None:
        dft_length = _fixed(2 * (x.shape[axis] - 1) if to_real else x.shape[axis])
    length, half = dft_length, dft_length // 2 + 1
    require(0 < length <= _LONGEST, f"its length is {length}, not in 1..{_LONGEST}")
    if to_real:
        # The missing half mirrors the given one, so it doubles the real part of each term.
        doubled = constant(np.where(2 * np.arange(half) % length, 2, 1), parts.dtype)
        signal = signal.each(lambda part: _fitted(part, half) * doubled)
    signal = signal.each(lambda part: _fitted(part, length))
    real, imaginary = _transform(signal, length, 1 if inverse else -1)
    y = tensor.stack([real] if to_real or imaginary is None else [real, imaginary], -1)
    y = y / length if inverse else tensor.narrow(y, -2, 0, half if onesided else length)
    return tensor.move_axis(y, -2, axis).astype(x.dtype)


@onnx_op("STFT")
def stft(
    signal: Value,
    frame_step: Int,
    window: Value | None = None,
    frame_length: Int | None = None,
    *,
    onesided: int = 1,
    site: Site,
) -> Value:
    # PyTorch leaves out the last axis of a real signal.
    signal = tensor.unsqueeze(signal, 2) if ranked(signal, "the signal", 2, 3).rank == 2 else signal
    if frame_length is None:
        frame_length = _fixed(signal.shape[1] if window is None else window.type.size)
    require(min(frame_step, frame_length) > 0, "its frames need a step and a length above 0")
    starts = tensor.iota((signal.shape[1] - frame_length) // frame_step + 1) * frame_step
    frames = tensor.take(signal, tensor.unsqueeze(starts, 1) + tensor.iota(frame_length), 1)
    if window is not None:
        frames *= window.reshape((frame_length, 1))
    return dft(frames, frame_length, 2, onesided=onesided, site=site)


@onnx_op("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: Int,
    dft_length: Int,
    sample_rate: Scalar,
    lower_edge_hertz: Scalar,
    upper_edge_hertz: Scalar,
    *,
    output_datatype: int = 1,
) -> Value:
    """Triangles whose corners are evenly spaced in mels, and rounded down to bins."""
    low, high = (
        elementwise("log", 1 + edge.astype(F64) / 700)
        for edge in (lower_edge_hertz, upper_edge_hertz)
    )
    mels = low + tensor.iota(num_mel_bins + 2).astype(F64) * ((high - low) / (num_mel_bins + 2))
    hertz = 700 * (elementwise("exp", mels) - 1)
    corners = elementwise("floor", hertz * (dft_length + 1) / sample_rate.astype(F64))
    left, peak, right = (tensor.narrow(corners, 0, at, num_mel_bins) for at in range(3))
    bins = tensor.unsqueeze(tensor.iota(dft_length // 2 + 1), 1).astype(F64)
    slopes = tensor.where(
        bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak)
    )
    weights = tensor.where(tensor.equal(bins, peak), 1, tensor.maximum(slopes, 0))
    return weights.astype(element_type(output_datatype))
