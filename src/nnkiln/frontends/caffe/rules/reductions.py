"""Layers that sum or rank along axes."""

from __future__ import annotations

from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.frontends.caffe.rules.blobs import flattened
from nnkiln.ir import tensor
from nnkiln.ir.sizes import at_most
from nnkiln.ir.values import Value, elementwise
from nnkiln.support.errors import require


@caffe_layer("Reduction", "reduction_param")
def reduction(x: Value, *, operation: str = "SUM", axis: int = 0, coeff: float = 1.0) -> Value:
    axes = range(x.axis(axis), x.rank)
    if operation == "MEAN":
        return coeff * tensor.mean(x, axes)
    terms = {"SUM": x, "ASUM": elementwise("abs", x), "SUMSQ": x * x}[operation]
    return coeff * tensor.reduce("add", terms, axes)


@caffe_layer("ArgMax", "argmax_param", "positions are floats; the last of equal values wins")
def argmax(
    x: Value, *, out_max_val: bool = False, top_k: int = 1, axis: int | None = None
) -> Value:
    if axis is not None:
        positions, values = _highest(x, axis, top_k)
        return values if out_max_val else positions
    positions, values = _highest(flattened(x, 1), 1, top_k)
    result = tensor.stack([positions, values] if out_max_val else [positions], 1)
    return result.reshape(result.shape + (1,) * (x.rank - 3))


def _highest(x: Value, axis: int, count: int) -> tuple[Value, Value]:
    size = x.shape[x.axis(axis)]
    require(count and at_most(count, size), f"top_k is {count}, but there are {size} values")
    if count == 1:
        positions = tensor.argreduce("max", x, axis, keep=True, last=True)
    else:
        positions = tensor.narrow(tensor.argsort(x, axis), axis, size - 1, count, -1)
    return positions.astype(x.dtype), tensor.take_along(x, positions, axis)
