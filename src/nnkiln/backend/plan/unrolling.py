"""Which loops of a tile are unrolled: the trade between the speed and the size of a kernel."""

from __future__ import annotations

from dataclasses import dataclass

from nnkiln.backend.plan.tiling import Tiling
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, extent
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.targets import Machine

_LONG_EPILOGUE = 8
"""Instructions for each vector, from which a copy of the epilogue for each row is much code."""
_LONG_REDUCTION, _LONG_REDUCTION_FOR_LESS_CODE = 32, 4
"""Steps from which it costs little time to pass the accumulators through memory."""


@dataclass(frozen=True)
class Unrolling:
    steps: int = 1
    """How many steps of the reduction one iteration makes, for each accumulator of a cell."""
    keeps_loops: bool = False
    """Whether the C compiler is told to unroll nothing."""
    loops_in_full_tiles: bool = False
    loops_in_edge_tiles: bool = False
    """Whether one copy of the epilogue serves all rows, in a loop."""

    def loops_over_epilogue(self, tiling: Tiling, rows: int, vectors: int) -> bool:
        is_edge = rows * vectors < tiling.rows * tiling.vectors
        return rows > 2 and (self.loops_in_edge_tiles if is_edge else self.loops_in_full_tiles)


def choose_unrolling(tiling: Tiling, machine: Machine) -> Unrolling:
    nest, reduction = tiling.nest, tiling.nest.reduction
    if reduction is None:
        return Unrolling(keeps_loops=machine.small_code)
    length, steps = extent(reduction.axes[-1]), 1
    if tiling.dot and machine.single_issue and isinstance(length, int):
        # Counting and branching take cycles of their own there, so a few steps share them.
        steps = max(count for count in (1, 2, 3, 4) if length % (count * tiling.depth) == 0)
    epilogue = (e.function for e in nest.elements if isinstance(e, Apply) and e.reduction)
    is_long = sum(FUNCTIONS[name].cost for name in epilogue if name in FUNCTIONS) >= _LONG_EPILOGUE
    all_steps = sizes.upper(sizes.product(map(extent, reduction.axes))) // tiling.depth
    is_transposed = any(tiling.together(access) > 1 for access in nest.accesses)
    in_edge = is_long and not is_transposed and all_steps >= _LONG_REDUCTION_FOR_LESS_CODE
    in_full = in_edge and (machine.small_code or all_steps >= _LONG_REDUCTION)
    return Unrolling(steps, machine.small_code, in_full, in_edge)
