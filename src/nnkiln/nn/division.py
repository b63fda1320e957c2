"""Integer division that rounds down, as Python's does. The core's rounds toward zero, as C's."""

from __future__ import annotations

import operator
from collections.abc import Callable

from nnkiln.ir import tensor
from nnkiln.ir.sizes import Size, at_most, product, upper
from nnkiln.ir.static import known, known_sizes
from nnkiln.ir.symbolic import MAX_ITEMS
from nnkiln.ir.values import Value, common_shape, elementwise


def floor_divide(a: Value, b: Value) -> Value:
    on_sizes = _on_sizes(operator.floordiv, a, b)
    if on_sizes is not None:
        return on_sizes
    return a / b - _overshoots(elementwise("rem", a, b), b).astype(a.dtype)


def floor_mod(a: Value, b: Value) -> Value:
    """The remainder with the sign of `b`, for floats too."""
    on_sizes = _on_sizes(operator.mod, a, b)
    if on_sizes is not None:
        return on_sizes
    remainder = elementwise("rem", a, b)
    return tensor.where(_overshoots(remainder, b), remainder + b, remainder)


def _on_sizes(function: Callable[[Size, Size], Size], a: Value, b: Value) -> Value | None:
    """The size algebra rounds down itself, so that formulas need no case for each sign."""
    if a.dtype.kind != "i" or a.dtype != b.dtype or (known(a) is not None and known(b) is not None):
        return None
    shape = common_shape(a.shape, b.shape)
    if upper(product(shape)) > MAX_ITEMS or not (a.node.is_static and b.node.is_static):
        return None
    dividends, divisors = (known_sizes(tensor.broadcast_to(x, shape)) for x in (a, b))
    if not (dividends and divisors and all(at_most(1, size) for size in divisors)):
        return None
    results = list(map(function, dividends, divisors))
    return tensor.size_vector(results).reshape(shape).astype(a.dtype)


def _overshoots(remainder: Value, divisor: Value) -> Value:
    """Whether a quotient that was rounded toward zero is above the floor."""
    return tensor.where(divisor < 0, remainder > 0, remainder < 0)
