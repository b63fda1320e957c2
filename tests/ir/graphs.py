"""Builds a graph from a function over values, and interprets it."""

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.graph import Graph
from nnkiln.ir.tracing import collecting_effects
from nnkiln.ir.types import F32, TensorType
from nnkiln.ir.values import Value, apply


def argument(*shape, dtype=F32):
    return apply(ops.Input("x", TensorType(np.dtype(dtype), shape)))


def traced(function, *arguments):
    with collecting_effects() as effects:
        results = function(*arguments)
    outputs = (results,) if isinstance(results, Value) else tuple(results)
    return Graph(arguments, outputs, tuple(effects))


def evaluated(function, *arrays):
    """The one result of `function` on arrays, whose shapes are fixed."""
    graph = traced(function, *(argument(*x.shape, dtype=x.dtype) for x in arrays))
    (result,) = graph.run(arrays, {})
    return result


def counting(*shape, dtype=F32):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
