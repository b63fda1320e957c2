"""Lowers windowed ops (products with weights, maxima), to convolution layers where possible.

`taps[k, p]` is the element of a form that tap `k` of the window reads at output position `p`.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from nnkiln.formats.gnam import records, version1
from nnkiln.formats.gnam.records import Pooling, Version
from nnkiln.ir.sizes import round_up
from nnkiln.ir.types import F32, Array
from nnkiln.quantization.gnam import arithmetic
from nnkiln.quantization.gnam.signals import Conv1d, Curve, Form, Product, Signal, zero_matrix

_FILTER_STEP = 4
"""A convolution's number of filters must be a multiple of this."""


def weighted(form: Form, taps: Array, weights: Array) -> Form:
    """Multiply each window by `weights[k, filters]`, as the dense matrix of an affine layer."""
    # Store the form first: the product of two matrices can be far larger than its factors.
    form = arithmetic.curved(form, None) if form.matrices else form
    positions, filters = taps.shape[1], weights.shape[1]
    matrix = zero_matrix(positions * filters, form.size)
    for block, window in zip(np.split(matrix, positions), taps.T, strict=True):
        block[:, window] = weights.T
    return form.mixed(matrix)


def convolved(form: Form, taps: Array, weights: Array, version: Version) -> Form | None:
    """Like `weighted`, but as a convolution layer. None if the windows do not fit one."""
    bias = np.zeros(weights.shape[1])
    if pick := form.lone_pick:
        gains, shifts = pick.gain[taps], form.bias[taps]
        if np.all(gains == gains[:, :1]) and np.all(shifts == shifts[:, :1]):
            bias, weights = shifts[:, 0] @ weights, weights * gains[:, :1]
            form = Form.of(pick.signal, pick.places)
    pick = form.selection
    # If the pick transposes an input, store it instead: the endpoint's rotation does that at no
    # cost, and the filters get shorter.
    if pick and (pick.signal.definition or not pick.rotation):
        layer = _layer(pick.signal, pick.places[taps], weights, bias, version)
        if layer is not None:
            return layer
    if not form.sources:
        return None
    signal, lead = _without_padding(form)
    return _layer(signal, taps - lead, weights, bias, version)


def greatest(form: Form, taps: Array) -> Form:
    """The maximum of each position's window."""
    is_padding = np.isneginf(form.bias[taps])
    taps = np.where(is_padding, np.where(is_padding, 0, taps).max(axis=0), taps)
    if (pooled := _pooled(form, taps)) is not None:
        return pooled
    while len(taps) > 1:
        half = (len(taps) + 1) // 2
        form = arithmetic.maximum(form.take(taps[:half].ravel()), form.take(taps[-half:].ravel()))
        taps = np.arange(form.size).reshape(half, -1)
    return form.take(taps[0])


def _without_padding(form: Form) -> tuple[Signal, int]:
    """Store the form without its zero padding. Also returns the number of leading zeros."""
    terms = (*(pick.gain for pick in form.picks), *(m.any(axis=1) for m in form.matrices.values()))
    live = np.flatnonzero(np.any((form.bias, *terms), axis=0))
    count = live[-1] + 1 - live[0]
    signal = arithmetic.stored(form.take(live[0] + np.arange(count)))
    # A diagonal layer also writes its padding elements, and only a linear one leaves zeros there.
    is_linear = signal.curve is None and not isinstance(signal.definition, Product)
    is_followed_by_zeros = is_linear or count % records.WIDTH_STEP == 0
    if live[-1] + 1 < form.size and not (signal.size == count and is_followed_by_zeros):
        signal = Signal(count, Form.of(signal, np.arange(count)))
    return signal, int(live[0])


def _layer(
    source: Signal, addresses: Array, weights: Array, bias: Array, version: Version
) -> Form | None:
    """A convolution layer over the windows `addresses[k, p]`, or None if they do not fit one.

    The layer computes a window at every multiple of the stride, and the form that is returned
    selects the wanted ones.
    """
    starts = addresses[0] - addresses[0].min()
    first_window = addresses[:, starts.argmin()]
    stride = int(np.gcd.reduce(starts))
    if stride == 0 or not np.array_equal(addresses, first_window[:, None] + starts):
        return None
    start = int(first_window.min())
    start -= start % (records.ALIGNMENT // 2)
    is_old = version.major == 1
    step = math.lcm(records.WIDTH_STEP, stride if is_old else 1)
    shortest = max(stride, version1.MIN_COEFFICIENTS if is_old else 0)
    length = round_up(max(int(first_window.max()) + 1 - start, shortest), step)
    width = round_up(int(starts.max()) + length, step)
    if length > records.MAX_COEFFICIENTS or width > records.MAX_INPUTS:
        return None

    count = len(bias)
    filters = np.zeros((round_up(count, _FILTER_STEP), length), F32)
    np.add.at(filters[:count].T, first_window - start, weights)
    bias = np.pad(bias, (0, len(filters) - count))
    layer = Conv1d(source, start, width, filters, bias, stride)
    places = (starts[:, None] // stride * len(filters) + np.arange(count)).ravel()
    return Form.of(Signal(layer.positions * len(filters), layer, used=places), places)


def _pooled(form: Form, taps: Array) -> Form | None:
    """Fuse a max pool into the convolution before it. GNAM pools before the activation."""
    if not (form.lone_pick and len(taps) <= records.MAX_POOLED):
        return None
    form = form.take(taps.ravel())
    pick = (arithmetic.into_convolution(form, None) or form).selection
    layer = pick.signal.definition if pick else None
    if not (pick and isinstance(layer, Conv1d) and layer.pooling is None):
        return None
    window, count = len(taps), len(layer.bias)
    addresses = pick.places.reshape(taps.shape)
    starts, filters = np.divmod(addresses[0], count)
    neighbours = np.minimum(starts + np.arange(window)[:, None], layer.positions - 1)
    if not (
        np.array_equal(addresses, neighbours * count + filters)
        and _is_non_decreasing(pick.signal.curve)
    ):
        return None
    step = max(n for n in range(1, window + 1) if not np.any(starts % n))
    layer = layer._replace(pooling=Pooling("max", window, step))
    places = starts // step * count + filters
    size = layer.positions * count
    return Form.of(
        dataclasses.replace(pick.signal, size=size, definition=layer, used=places), places
    )


def _is_non_decreasing(curve: Curve | None) -> bool:
    """Whether the curve is non-decreasing, so that it commutes with a maximum."""
    magnitudes = np.geomspace(1e-6, 1e6, 4096)
    x = np.concatenate((-magnitudes[::-1], magnitudes))
    return curve is None or bool(np.all(np.diff(curve(x)) >= -1e-9))
