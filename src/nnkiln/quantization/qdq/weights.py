"""Turns the weights and the bias of a product into integers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.formats.onnx_writer.operators import kind_of
from nnkiln.ir.sizes import Symbol, fixed
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, F64, Array
from nnkiln.ir.values import Node, Value
from nnkiln.quantization.calibration.observers import Execution
from nnkiln.quantization.qdq import grids
from nnkiln.quantization.qdq.grids import Grid

_FILTER_AXES: dict[str | None, int] = {"Conv": 0, "ConvTranspose": 1, "Gemm": 1}


@dataclass
class _Sum:
    total: Array
    count: int
    sizes: dict[Symbol, int]


class WeightQuantizer:
    """Quantises weights, with bias correction: the bias cancels the mean error of each filter.

    A product is linear, so its mean error is the weights' rounding error times the mean input.
    """

    def __init__(self) -> None:
        self._sums: dict[Node, _Sum] = {}

    def observe(self, step: Execution) -> None:
        """Accumulate each layer's input for its mean, skipping any unlike the first in shape."""
        if step.results and kind_of(step.node.results[0]) in _FILTER_AXES and step.results[0].size:
            x = step.operands[0]
            if step.node not in self._sums:
                self._sums[step.node] = _Sum(np.zeros(x.shape, F64), 0, dict(step.sizes))
            if (seen := self._sums[step.node]).total.shape == x.shape:
                seen.total += x
                seen.count += 1

    def stored(self, node: Node, data: Grid | None) -> dict[int, Value]:
        """A product's quantised constants, by operand position. `data` is the input's grid."""
        found = {at: array for at, arg in enumerate(node.args) if (array := known(arg)) is not None}
        axis = _FILTER_AXES.get(kind_of(node.results[0]))
        if axis is None or data is None or 1 not in found:
            return {at: grids.weight_grid(w, None).stored(w) for at, w in found.items() if at < 2}
        w, bias = found[1], found.get(2, np.zeros(fixed(node.results[0].shape[1]), F32))
        # The groups of a ConvTranspose share one axis of filters.
        min_scale = grids.min_weight_scale(bias, data).reshape(-1, w.shape[axis]).max(0)
        grid = grids.weight_grid(w, axis, min_scale)
        corrected = bias - self._mean_result(node, grid.rounding_error(w), np.zeros_like(bias))
        return {1: grid.stored(w), 2: grids.bias_grid(data, grid, len(bias)).stored(corrected)}

    def _mean_result(self, node: Node, w: Array, bias: Array) -> Array:
        seen = self._sums[node]
        operands = ((seen.total / seen.count).astype(F32), w, bias)
        result = node.op.execute(seen.sizes, *operands[: len(node.args)])
        return np.asarray(result.mean((0, *range(2, result.ndim)), F64))
