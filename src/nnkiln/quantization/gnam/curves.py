"""Finds chains of elementwise ops that are a scalar function of one tensor, their root.

However many ops such a function takes, it becomes one piecewise-linear activation.
"""

from __future__ import annotations

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.static import known
from nnkiln.ir.types import F64, Array
from nnkiln.ir.values import Value, in_order
from nnkiln.quantization.gnam.signals import Curve


class Curves:
    def __init__(self) -> None:
        self._roots: dict[Value, Value] = {}

    def root(self, value: Value) -> Value | None:
        """The earliest value that this is a scalar function of. Call it in topological order."""
        if not isinstance(value.op, ops.Map | ops.Cast):
            return None
        constants = [known(arg) for arg in value.args if arg.node.is_static]
        roots = {self._roots.get(arg, arg) for arg in value.args if not arg.node.is_static}
        is_uniform = all(data is not None and len(np.unique(data)) == 1 for data in constants)
        if is_uniform and len(roots) == 1 and (root := roots.pop()).shape == value.shape:
            self._roots[value] = root
        return self._roots.get(value)

    def curve(self, value: Value) -> Curve:
        """The function from the value's root to the value, in double precision."""
        root = self._roots[value]
        nodes = in_order([value.node], skip=lambda node: node is root.node or node.is_static)

        def evaluate(x: Array) -> Array:
            arrays = {root: x if root.type.is_float else np.rint(x).astype(root.dtype)}
            with np.errstate(all="ignore"):
                for node in nodes:
                    operands = (arrays[a] if a in arrays else _number(a) for a in node.args)
                    arrays[node.results[0]] = node.op.evaluate(*operands)
            return np.asarray(arrays[value], F64)

        return evaluate


def _number(constant: Value) -> Array:
    return np.asarray(np.asarray(known(constant)).flat[0])
