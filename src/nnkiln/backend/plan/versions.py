"""Versions of a kernel by run-time size: the tile for many rows is slow on one or two.

Both versions read the same packed weights, so the one for small sizes is whole panels wide.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from nnkiln.backend.plan.cost_model import CostModel, Shape
from nnkiln.backend.plan.loop_nest import LoopNest
from nnkiln.backend.plan.tile_search import Surcharge, cheapest, choose_tiling, plain_tilings
from nnkiln.backend.plan.tiling import Tiling
from nnkiln.backend.plan.weights import can_pack
from nnkiln.ir.elements import extent
from nnkiln.ir.sizes import Size, lower, product, upper
from nnkiln.targets import Target

_MIN_GAIN, _MIN_SAVED_CYCLES = 1.08, 20
"""What a second version has to gain at the lower bounds."""
_STEPS = (0, 1, 2, 4, 8, 16, 32)
"""How far above the lower bounds the two versions are compared, to find where they cross."""


class Version(NamedTuple):
    tiling: Tiling
    guard: Size = 0
    """The version runs where this is not negative."""


def choose_versions(
    nest: LoopNest, target: Target, repeats: int, surcharge: Surcharge | None = None
) -> list[Version]:
    main = choose_tiling(nest, target, repeats, surcharge)
    dynamic = [size for size in map(extent, nest.all_axes) if not isinstance(size, int)]
    if not (dynamic and nest.reduction) or target.machine.small_code:
        return [Version(main)]
    plains, panel = list(plain_tilings(nest, target)), None
    if any(can_pack(load, main.nest) for load in main.nest.reduction_loads):
        plains = [Tiling(main.nest, main.vector, main.along, dot=main.dot)]
        panel = main.panel if main.columns else None
    samples = [partial(_above_lower_bound, step) for step in _STEPS]
    small = cheapest(plains, target, repeats, samples[:1], panel)

    def cycles(tiling: Tiling, sample: Callable[[Size], int]) -> float:
        model = CostModel(replace(tiling, assumed=sample), target.machine)
        return model.cost(Shape.of(tiling)).cycles

    worthwhile = max(_MIN_GAIN * small.cycles, small.cycles + _MIN_SAVED_CYCLES)
    if cycles(main, samples[0]) < worthwhile and len(small.streamed) <= len(main.streamed):
        return [Version(main)]
    wins = itertools.takewhile(lambda x: cycles(small, x) <= cycles(main, x), samples)
    most = max(math.prod(map(sample, dynamic)) for sample in (samples[0], *wins))
    return [Version(small, most - product(dynamic)), Version(main, product(dynamic) - most - 1)]


def _above_lower_bound(step: int, size: Size) -> int:
    return min(max(lower(size), 1) + step, upper(size))
