"""Which loops of a tile are unrolled: the trade between the speed and the size of a kernel."""

from __future__ import annotations

from dataclasses import dataclass

from nnkiln.backend.plan.tiling import Tiling
from nnkiln.ir.elements import extent
from nnkiln.targets import Machine


@dataclass(frozen=True)
class Unrolling:
    steps: int = 1
    """How many steps of the reduction one iteration makes, for each accumulator of a cell."""
    keeps_loops: bool = False
    """Whether the C compiler is told to unroll nothing."""


def choose_unrolling(tiling: Tiling, machine: Machine) -> Unrolling:
    reduction, steps = tiling.nest.reduction, 1
    length = extent(reduction.axes[-1]) if reduction else None
    if tiling.dot and machine.single_issue and isinstance(length, int):
        # Counting and branching take cycles of their own there, so a few steps share them.
        steps = max(count for count in (1, 2, 3, 4) if length % (count * tiling.depth) == 0)
    return Unrolling(steps, machine.small_code)
