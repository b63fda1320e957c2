"""Functions of one tensor of bytes, which a table of 256 entries gives exactly."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.analysis.ranges import type_range
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, F64, I32, Array, DType
from nnkiln.ir.values import Value, constant, elementwise
from nnkiln.passes.integer.linear import Linear, Term, compact, largest

_ENTRY_BITS = 21
"""Of a table of real numbers. That many can be multiplied by a byte, or summed by the hundreds."""
_EXACT = frozenset(("neg", "abs", "min", "max", "select", "rint", "floor", "ceil", "trunc"))
_EXACT |= {"add", "sub", "mul", "div"}
"""The functions that IEEE 754 rounds correctly."""
_MAX_LIBRARY_ERROR = 2.0**-20
"""The relative error of any other function, and of what passes may rewrite it to."""
_MAX_CORRECTIONS = 4
_PRODUCTS = tuple(map(ops.Map, ("mul", "neg")))
_SUMS = tuple(map(ops.Map, ("add", "sub", "neg")))
_ARITHMETIC = (*_PRODUCTS, *_SUMS, ops.Map("div"))


@dataclass(frozen=True, eq=False)
class Table:
    """For each number that `source` can hold, from the lowest on, an element of the result."""

    source: Value | None
    """None for a constant."""
    entries: Array
    low: Array
    high: Array
    """Bounds on what compiled float arithmetic gives for each entry, however it rounds."""

    @staticmethod
    def of_bytes(source: Value) -> Table:
        low, high = type_range(source.dtype)
        entries = np.arange(low, high + 1).astype(source.dtype)
        return Table(source, entries, entries, entries)

    @staticmethod
    def of_number(number: Array) -> Table:
        return Table(None, *[number.reshape(1)] * 3)

    @staticmethod
    def of_op(op: ops.Map | ops.Cast, dtype: DType, operands: Sequence[Table]) -> Table | None:
        """None unless the operands have one source between them."""
        sources = {x.source for x in operands} - {None}
        if len(sources) != 1:
            return None

        def applied(arrays: Sequence[Array]) -> Array:
            # In float64, so that the entries do not depend on NumPy's kernels for this processor.
            return np.asarray(
                op.evaluate(*(x.astype(F64) if x.dtype == F32 else x for x in arrays))
            )

        with np.errstate(all="ignore"):
            entries = applied([x.entries for x in operands]).astype(dtype)
            # A C compiler may fuse a product into a sum, which then gets it unrounded. It may do
            # so past an op that it can drop, such as one with 0 or a power of two.
            numbers = (x.entries.item() for x in operands if x.source is None)
            is_trivial = op in _ARITHMETIC and any(
                abs(math.frexp(n)[0]) in (0, 0.5) for n in numbers
            )
            bounds = (x.bounds(may_be_unrounded=is_trivial or op in _SUMS) for x in operands)
            results = [entries, *map(applied, itertools.product(*bounds))]
            results = [x.astype(dtype) for x in results] + results * (is_trivial or op in _PRODUCTS)
            low, high = np.min(results, 0), np.max(results, 0)
            if dtype == F32 and isinstance(op, ops.Map) and op.function not in _EXACT:
                low, high = (
                    low - _MAX_LIBRARY_ERROR * abs(low),
                    high + _MAX_LIBRARY_ERROR * abs(high),
                )
        return Table(sources.pop(), entries, low, high)

    def bounds(self, may_be_unrounded: bool) -> tuple[Array, Array]:
        dtype = self.low.dtype if may_be_unrounded else self.entries.dtype
        return self.low.astype(dtype), self.high.astype(dtype)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())

    @property
    def is_affine(self) -> bool:
        """Whether the entries lie on a line, but for rounding."""
        if not self.is_finite:
            return False
        line = np.linspace(float(self.entries[0]), float(self.entries[-1]), len(self.entries))
        return largest(self.entries - line) <= 2.0**-20 * largest(line)

    def looked_up(self, formula: tuple[Value, Table] | None = None) -> Value:
        """The entry for each byte of the source.

        `formula` is float arithmetic that gives nearly the same, with its own table. Vectors
        compute that faster than they look up. The few entries that lie so near a tie that it might
        round them the other way are chosen explicitly. If there are more, it is not used.
        """
        assert self.source is not None
        lowest = type_range(self.source.dtype)[0]
        if formula:
            y, table = formula
            (doubtful,) = np.nonzero((table.low != self.entries) | (table.high != self.entries))
            if len(doubtful) <= _MAX_CORRECTIONS:
                for at in doubtful.tolist():
                    is_there = tensor.equal(self.source, at + lowest)
                    y = tensor.where(is_there, self.entries[at].item(), y)
                return y
        return tensor.take(constant(self.entries), self.source.astype(I32) - lowest, 0)

    def as_linear(self, real: Value | None) -> Linear | None:
        """Real entries in fixed point. `real` is the tensor of them, if it may be computed."""
        if not self.is_finite:
            return None
        exponent = _ENTRY_BITS - max(math.frexp(largest(self.entries))[1], -100)
        counts, low, high = (
            np.rint(np.ldexp(x.astype(F64), exponent)) for x in (self.entries, *self.bounds(False))
        )
        fixed, unit = Table(self.source, counts.astype(I32), low, high), 2.0**-exponent
        formula = None if real is None else (elementwise("nearest", real * 2.0**exponent), fixed)
        term = Term(fixed.looked_up(formula), int(largest(counts)), compact(unit))
        return Linear.of(term, unit / 2)
