"""Decides which work is worth running on several threads, and into how many shares it is cut.

Each thread owns a run of the shares. When it has done them it steals from its neighbours, since
cores seldom run at one speed. `nk_next_share` in `c/helpers/scalar.h` does that at run time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from nnkiln.backend.plan.loop_nest import Space
from nnkiln.backend.plan.statements import (
    Call,
    Guard,
    Repeat,
    Statement,
    children,
    flattened,
    reads,
)
from nnkiln.backend.plan.tiling import Tiling
from nnkiln.ir import ops
from nnkiln.ir.elements import extent
from nnkiln.ir.sizes import Size, Symbol, lower, product, substitute, upper
from nnkiln.targets import Machine

MIN_PARALLEL_CYCLES = 10_000
"""Below this, handing a kernel to the threads takes about as long as it saves."""
MIN_CYCLES_TO_STAY_PARALLEL = 2_000
"""The same limit for a kernel whose operands are in the caches of several cores already."""
FAIR_UTILIZATION = 0.8
"""The utilisation that suffices for a split in which each thread keeps to its own data."""
_MIN_SHARE_CYCLES = 8_000
_MAX_SHARES_A_THREAD = 12
_MACS_A_CYCLE = 16
_HEAVY_WEIGHTS_BYTES = 256 * 1024
_SHORT_RUN_DIVISOR = 32


def shares_for(cycles: float, threads: int) -> int:
    return threads * max(1, min(_MAX_SHARES_A_THREAD, int(cycles / threads / _MIN_SHARE_CYCLES)))


def parallel_guard(tilings: Sequence[Tiling], machine: Machine, min_cycles: int) -> Size:
    """A formula of the dynamic sizes that is negative where a kernel takes under `min_cycles`.

    Its work is taken to be proportional to them, but for loading its weights.
    """
    longest = max(tilings, key=lambda tiling: tiling.cycles)
    dynamic = product(n for n in map(extent, longest.nest.all_axes) if not isinstance(n, int))
    weights = {x.buffer for x in longest.nest.reduction_loads if x.buffer.space is Space.WEIGHTS}
    missing = min_cycles - sum(x.bytes for x in weights) / machine.memory_bandwidth
    least = math.ceil(upper(dynamic) * missing / sum(tiling.cycles for tiling in tilings))
    return 0 if least <= lower(dynamic) or isinstance(dynamic, int) else dynamic - least


def utilization(trips: int, threads: int, remainder: float = 0) -> float:
    """How much of the threads' time is work, if the first also does `remainder` of a trip."""
    longest = max(-(-trips // threads), trips // threads + remainder)
    return (trips + remainder) / (longest * threads) if longest else 0


def parallel_loops(statements: Sequence[Statement], threads: int) -> Iterator[tuple[Repeat, int]]:
    """The loops whose trips are independent, many and long, each with its number of shares.

    In such a loop a thread runs whole trips. In any other, the threads split each kernel.
    """
    short = _short_lengths(statements)

    def among(statements: Sequence[Statement]) -> Iterator[tuple[Repeat, int]]:
        for statement in statements:
            inside = children(statement)
            if isinstance(statement, Repeat) and (shares := _shares_of(statement, threads, short)):
                only = inside[0] if len(inside) == 1 else None
                if not (isinstance(only, Repeat) and _shares_of(only, threads, short) > shares):
                    yield statement, shares
                    continue
            yield from among(inside)

    return among(statements if threads > 1 else ())


def _short_lengths(statements: Sequence[Statement]) -> dict[Symbol, int]:
    """A short but usual value of each length that the data decides, such as the frames of a word.

    Its lower bound says only what range analysis could prove. That of an input is the user's own.
    """
    effects = (step.effect for step in flattened(statements) if isinstance(step, Guard))
    measured = (effect.symbol for effect in effects if isinstance(effect, ops.Measure))
    return {x: max(x.bounds[0], x.bounds[1] // _SHORT_RUN_DIVISOR) for x in measured}


def _shares_of(loop: Repeat, threads: int, short: Mapping[Symbol, int]) -> int:
    """0 if the loop is to stay sequential."""
    inside, trips = list(flattened(loop.body)), upper(extent(loop.counter))
    work = sum(x.macs + x.result.type.max_size for x in inside if isinstance(x, Call))
    # If the last two trips overlap, one share has to do both. With fewer shares than trips it does.
    shares = min(trips - loop.overlaps, _MAX_SHARES_A_THREAD * threads)
    # A single trip over large weights still gains from threads, but only if its kernels are split.
    weights = {x for step in inside for x in reads(step) if x.space is Space.WEIGHTS}
    is_heavy = sum(x.bytes for x in weights) >= _HEAVY_WEIGHTS_BYTES
    is_worth_it = (
        loop.is_independent
        and not (is_heavy and lower(substitute(extent(loop.counter), short)) < threads)
        and not any(isinstance(step, Guard) and step.can_fail for step in inside)
        and shares >= threads
        and utilization(trips, threads) >= FAIR_UTILIZATION
        and trips * work >= MIN_PARALLEL_CYCLES * _MACS_A_CYCLE
    )
    return shares if is_worth_it else 0
