"""Computes each quantised tensor from the integers that it comes from, with no float in between.

This defines the bits of a quantised ONNX model, so the interpreter runs it too. They differ from
those of float arithmetic only where that comes within `_MAX_ERROR` of a tie.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from nnkiln.analysis.ranges import type_range
from nnkiln.ir import ops, tensor
from nnkiln.ir.control import all_graphs
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model
from nnkiln.ir.rescale import Rescale
from nnkiln.ir.static import known
from nnkiln.ir.types import F32, DType
from nnkiln.ir.values import Value, apply, constant, elementwise
from nnkiln.passes.integer.linear import Linear, compact, largest, unit_for
from nnkiln.passes.integer.reals import Reals, selects
from nnkiln.passes.quantized.dequantize import DEQUANTIZE, scalar_in
from nnkiln.passes.rewriting import Uses, rewrite
from nnkiln.targets import Target

_MAX_ERROR = 2.0**-7
"""In steps, at the very worst. Arithmetic that cannot be proved so precise stays in float."""
_BIAS_ERROR = 2.0**-13
"""In steps: what rounding a bias to the scale of its accumulator may cost."""
_MAX_DEPTH = 32
_COARSE_BITS = 8


@dataclass(frozen=True)
class _Grid:
    """The quantiser `clip(rint(scaling(y, operand)) + zero_point, low, high)`."""

    scaling: str
    operand: float
    zero_point: int
    dtype: DType
    low: int
    high: int

    @property
    def gain(self) -> float:
        return self.operand if self.scaling == "mul" else 1 / self.operand

    def in_floats(self, y: Value) -> Value:
        steps = elementwise("rint", elementwise(self.scaling, y, self.operand))
        if (self.low, self.high) != type_range(self.dtype):
            steps = tensor.clip(steps, self.low - self.zero_point, self.high - self.zero_point)
        return (steps + self.zero_point).astype(self.dtype)

    def quickly(self, y: Value) -> Value:
        """Nearly the same in fewer instructions, for a finite `y`."""
        steps = tensor.clip(y * self.gain, self.low - self.zero_point, self.high - self.zero_point)
        return (elementwise("nearest", steps) + self.zero_point).astype(self.dtype)

    def clamped(self, function: str, bound: Value) -> _Grid:
        """Rounding is monotonic, so a `min` or a `max` in front of it merges with its clip."""
        end = known(self.in_floats(bound))
        assert end is not None
        return (
            replace(self, high=end.item()) if function == "min" else replace(self, low=end.item())
        )


def in_integers(model: Model) -> Model:
    """The model with the bits that compiled code gives. One that quantises nothing is unchanged."""
    if not _quantizes(model.graph):
        return model
    return model.with_graph(requantize(rewrite(model.graph, (), DEQUANTIZE)))


def _quantizes(graph: Graph) -> bool:
    nodes = (node for each in all_graphs(graph) for node in each.nodes)
    return any(isinstance(node.op, ops.Saturate) and not node.is_static for node in nodes)


def requantize(graph: Graph, target: Target | None = None) -> Graph:
    """The result is the same for any target, or none. Only the way to compute it may differ."""
    reals = Reals(has_fast_floats=bool(target and target.has_fast_floats))

    @cache
    def quantized(y: Value, grid: _Grid, depth: int = _MAX_DEPTH) -> Value | None:
        """`grid.in_floats(y)`, in integers. It goes in front of what only selects elements."""
        if y.node.is_static:
            return grid.in_floats(y)
        match y:
            case Value(ops.Map("min" | "max" as function), (x, bound)) if depth:
                if x.shape == y.shape and not math.isnan(scalar_in(bound, math.nan)):
                    return quantized(x, grid.clamped(function, bound), depth - 1)
            case _ if depth and selects(y):
                if (found := moved(y, grid, depth)) is not None:
                    return found
        linear, table = reals[y]
        if table and not table.is_affine:
            return tabulated(y, grid, table.is_finite)
        found = _rounded(linear.scaled(grid.gain), grid) if linear else None
        return None if found is None else tensor.broadcast_to(found, y.shape)

    def tabulated(y: Value, grid: _Grid, is_finite: bool) -> Value:
        exact, quick = map(reals.table_of, (grid.in_floats(y), computed := grid.quickly(y)))
        assert exact and quick
        return exact.looked_up((computed, quick) if is_finite and reals.has_fast_floats else None)

    def moved(y: Value, grid: _Grid, depth: int) -> Value | None:
        args = [quantized(x, grid, depth - 1) if x.dtype == F32 else x for x in y.args]
        found = [x for x in args if x is not None]
        return y.with_args(*found) if len(found) == len(args) else None

    def requantize(value: Value, uses: Uses) -> Value | None:
        if value.node.is_static or not (found := _as_quantizer(value)):
            return None
        return quantized(*found)

    return rewrite(graph, (), [requantize]) if _quantizes(graph) else graph


def _as_quantizer(value: Value) -> tuple[Value, _Grid] | None:
    """The real tensor and the grid of a quantisation that has one scale and one zero point."""
    if not isinstance(value.op, ops.Saturate) or value.dtype.itemsize > 2:
        return None
    (steps,), zero_point = value.args, 0.0
    if steps.op == ops.Map("add"):
        steps, zero_point = steps.args[0], scalar_in(steps.args[1], math.nan)
    if math.isnan(zero_point) or steps.op != ops.Map("rint") or steps.shape != value.shape:
        return None
    grid = _Grid("mul", 1, int(zero_point), value.dtype, *type_range(value.dtype))
    match steps.args[0]:
        case Value(ops.Map("mul" | "div" as scaling), (y, scale)) if y.shape == value.shape:
            if 0 < (operand := scalar_in(scale, 0)) < math.inf:
                return y, replace(grid, scaling=scaling, operand=operand)
    return steps.args[0], grid


def _rounded(steps: Linear, grid: _Grid) -> Value | None:
    """`steps` as the grid's integers. None if fixed point is not precise enough for that."""
    if not 0 < steps.magnitude < 2.0**100:
        return None
    # Float32 itself is less precise on a grid of 16 bits.
    allowed = _MAX_ERROR * (1 if grid.dtype.itemsize == 1 else 8)
    # What saturates may be further off.
    allowed += steps.relative_error * max(steps.magnitude - 256**grid.dtype.itemsize, 0)
    if (whole := steps.with_bias(_BIAS_ERROR) or _coarse(steps)) and whole.error <= allowed:
        if _is_identity(steps, grid):
            return steps.terms[0].integers
        # Vectors are faster if a float32 holds the integers. Those of an approximation, or of a
        # product of 16 bits, have low bits to spare.
        is_wide = whole.terms[0].reach > 2**24 and (steps.error or grid.dtype.itemsize > 1)
        (term,) = (whole.coarser(2.0**-23 * 256**grid.dtype.itemsize) if is_wide else whole).terms
        op = Rescale(grid.zero_point, grid.low, grid.high, term.reach)
        return apply(op, term.integers, constant(term.scale, F32)).astype(grid.dtype)
    # A sum of several terms meets a tie only by chance, so adding a half and flooring will do.
    raised = steps + Linear((), compact(grid.zero_point + 0.5))
    whole = raised.in_units(unit := min(unit_for([raised]), 1))
    if whole.error > allowed or whole.terms[0].reach >= 2**31:
        return None
    floored = whole.terms[0].integers >> -int(math.log2(unit))
    return tensor.clip(floored, grid.low, grid.high).astype(grid.dtype)


def _coarse(steps: Linear) -> Linear | None:
    """Exactly, if all numbers are multiples of a large power of two. Ties are then frequent."""
    numbers = (steps.offset, *(term.scale for term in steps.terms))
    for unit in (2.0**-bits for bits in range(_COARSE_BITS + 1)):
        if all(largest(x / unit - np.rint(x / unit)) < 2.0**-30 for x in numbers):
            return steps.in_units(unit) if unit >= unit_for([steps]) else None
    return None


def _is_identity(steps: Linear, grid: _Grid) -> bool:
    """Whether it quantises a tensor to the grid that it was dequantised from."""
    term = steps.terms[0]
    is_whole_type = (grid.low, grid.high) == type_range(grid.dtype)
    if len(steps.terms) > 1 or term.integers.dtype != grid.dtype or not is_whole_type:
        return False
    return max(largest(term.scale - 1), largest(steps.offset + grid.zero_point)) < 2.0**-30
