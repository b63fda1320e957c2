"""The non-linear operations on forms, which need new signals: activations, products, maxima."""

from __future__ import annotations

import numpy as np

from nnkiln.ir.types import Array
from nnkiln.quantization.gnam.signals import Conv1d, Curve, Form, Product, Signal


def stored(form: Form, order: Array | None = None, curve: Curve | None = None) -> Signal:
    """Materialise a form: a signal with `curve(form[i])` at position `order[i]`, or else at `i`."""
    order = np.arange(form.size) if order is None else order
    pick = form.selection
    if pick and curve is None and np.array_equal(pick.places, order):
        return pick.signal
    rows = np.full(order.max() + 1, -1)
    rows[order] = np.arange(form.size)
    return Signal(len(rows), form.take(rows), curve, order)


def curved(form: Form, curve: Curve | None) -> Form:
    """Apply an activation. The result is a form that only selects elements of one signal."""
    if (fused := into_convolution(form, curve)) is not None:
        return fused
    order = _cheapest_order(form)
    return Form.of(stored(form, order, curve), order)


def multiplied(a: Form, b: Form) -> Form:
    if not (a.sources and b.sources):
        return a * b.bias if a.sources else b * a.bias
    order = _cheapest_order(a if a.picks else b)
    size = int(order.max()) + 1
    product = Product(stored(a, order), stored(b, order), size)
    return Form.of(Signal(size, product, used=order), order)


def maximum(a: Form, b: Form) -> Form:
    """`a + relu(b - a)`. `a` is computed twice, so it is the operand with fewer matrices."""
    a, b = sorted((a, b), key=lambda form: len(form.matrices))
    return a + curved(b - a, lambda x: np.maximum(x, 0))


def minimum(a: Form, b: Form) -> Form:
    return maximum(a * -1.0, b * -1.0) * -1.0


def into_convolution(form: Form, curve: Curve | None) -> Form | None:
    """Fuse `curve(form)` into a convolution, if the form only scales and shifts each filter."""
    pick = form.lone_pick
    layer = pick.signal.definition if pick and pick.signal.curve is None else None
    if not (pick and isinstance(layer, Conv1d)):
        return None
    filters = pick.places % len(layer.bias)
    gains, shifts = np.zeros((2, len(layer.bias)))
    gains[filters], shifts[filters] = pick.gain, form.bias
    fits = np.array_equal(gains[filters], pick.gain) and np.array_equal(shifts[filters], form.bias)
    if not fits or (layer.pooling and np.any(gains < 0)):
        return None
    layer = layer._replace(weights=layer.weights * gains[:, None], bias=layer.bias * gains + shifts)
    return Form.of(Signal(pick.signal.size, layer, curve, pick.places), pick.places)


def _cheapest_order(form: Form) -> Array:
    """An element order that a source of the form already has, so that a diagonal layer suffices."""
    for _, places, gain in form.picks:
        if gain.all() and len(np.unique(places)) == form.size:
            return places
    return np.arange(form.size)
