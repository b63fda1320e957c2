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
from nnkiln.ir.values import Value, constant
from nnkiln.passes.integer.linear import Linear, Term, compact, largest

_ENTRY_BITS = 21
"""Of a table of real numbers. That many can be multiplied by a byte, or summed by the hundreds."""
_EXACT = frozenset(("neg", "abs", "min", "max", "select", "rint", "floor", "ceil", "trunc"))
_EXACT |= {"add", "sub", "mul", "div"}
"""The functions that IEEE 754 rounds correctly."""
_MAX_LIBRARY_ERROR = 2.0**-20
"""The relative error of any other function, and of what passes may rewrite it to."""
_MAX_CORRECTIONS = 4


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
            corners = list(map(applied, itertools.product(*((x.low, x.high) for x in operands))))
            # A C compiler may round a result, or fuse it into the next operation.
            results = [entries, *corners, *(x.astype(dtype) for x in corners)]
            low, high = np.min(results, 0), np.max(results, 0)
            if dtype == F32 and isinstance(op, ops.Map) and op.function not in _EXACT:
                low, high = (
                    low - _MAX_LIBRARY_ERROR * abs(low),
                    high + _MAX_LIBRARY_ERROR * abs(high),
                )
        return Table(sources.pop(), entries, low, high)

    @property
    def is_affine(self) -> bool:
        """Whether the entries lie on a line, but for rounding."""
        if not np.isfinite(self.entries).all():
            return False
        line = np.linspace(float(self.entries[0]), float(self.entries[-1]), len(self.entries))
        return largest(self.entries - line) <= 2.0**-20 * largest(line)

    def looked_up(self, entries: Array | None = None) -> Value:
        assert self.source is not None
        positions = self.source.astype(I32) - type_range(self.source.dtype)[0]
        return tensor.take(constant(self.entries if entries is None else entries), positions, 0)

    def as_linear(self) -> Linear | None:
        """Real entries, from a table in fixed point."""
        if not np.isfinite(self.entries).all():
            return None
        unit = math.ldexp(1, math.frexp(largest(self.entries))[1] - _ENTRY_BITS)
        counts = np.rint(self.entries.astype(F64) / unit).astype(I32)
        return Linear.of(
            Term(self.looked_up(counts), int(largest(counts)), compact(unit)), unit / 2
        )

    def corrected(self, computed: Value) -> Value | None:
        """The entries, from the float arithmetic that they were made of.

        Vectors do that faster than they look up. The few entries that lie so near a tie that it
        might round them the other way are chosen explicitly. None if there are more than a few.
        """
        assert self.source is not None
        (doubtful,) = np.nonzero(self.low != self.high)
        if len(doubtful) > _MAX_CORRECTIONS:
            return None
        for at in doubtful.tolist():
            is_there = tensor.equal(self.source, at + type_range(self.source.dtype)[0])
            computed = tensor.where(is_there, self.entries[at].item(), computed)
        return computed
