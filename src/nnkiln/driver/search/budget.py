"""`--max-ram` and `--max-flash`: compiles a model in ever thriftier ways, until one fits.

A strategy is a set of options that decides the RAM. Within each, a bisection finds the lowest
price of flash at which the program is small enough. What has no budget is weighed as usual.
"""

from __future__ import annotations

import bisect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from nnkiln.backend.emit import Program
from nnkiln.backend.package import footprint
from nnkiln.backend.package.unit import Unit
from nnkiln.driver.options import Options
from nnkiln.driver.search.refusals import too_much_flash, too_much_ram
from nnkiln.passes.options import CodeOptions
from nnkiln.support.errors import NnkilnError, located
from nnkiln.targets import Target
from nnkiln.toolchain.firmware import measured_flash

_PRICES = (1 / 16, 1 / 4, 1 / 2, 1, 2, 4, 16, 64, 1024)
"""The prices of flash that are tried. At the last, size is all that counts."""


def within_budget(
    build: Callable[[CodeOptions], Program], budget: Options, target: Target, label: str
) -> Program:
    """The fastest program that fits. `build` gives it again for the options that it holds."""
    attempts = list[_Attempt]()

    def attempt(strategy: Options, price: float) -> _Attempt:
        program = build(replace(strategy, flash_price=price))
        attempts.append(_Attempt(Unit(program, "net", budget.embed), budget))
        return attempts[-1]

    def fitting(strategies: Iterable[Options]) -> Iterator[Program]:
        for strategy in strategies:
            price = budget.price_of_flash(target)
            if found := _fastest_fit(cache(partial(attempt, strategy)), price):
                yield found.unit.program

    *usual, leanest = _strategies(budget, target)
    found = list(itertools.islice(fitting(usual), 1))
    # Line buffers compute only the rows that are read, so they may be faster than whole tensors.
    # Only where no cache matters can the two plans' cycles be compared.
    if not found or (target.machine.single_issue and not found[0].options.favours_memory(target)):
        found += fitting([leanest])
    if found:
        return min(found, key=lambda program: program.cycles)
    with located(label):
        raise _refusal(attempts, budget)


def _strategies(budget: Options, target: Target) -> Iterator[Options]:
    """From the fastest to the one that can take the least memory."""
    is_lean, limits_ram = budget.favours_memory(target), budget.max_ram is not None
    if is_lean and (budget.optimize == "memory" or not limits_ram):
        yield replace(budget, max_ram=None)
    else:
        yield (fast := replace(budget, optimize="speed") if is_lean else budget)
        if limits_ram and fast.allows_winograd(target):
            yield replace(fast, winograd=False)
    # Line buffers take code, so a budget of flash alone may be met only with whole tensors.
    yield replace(budget, optimize="memory", max_ram=budget.max_ram if limits_ram else sys.maxsize)


@dataclass(frozen=True)
class _Attempt:
    unit: Unit
    budget: Options

    @cached_property
    def flash(self) -> footprint.Flash:
        return measured_flash(self.unit) or footprint.flash(self.unit)

    @property
    def fits_ram(self) -> bool:
        return self.budget.max_ram is None or footprint.ram(self.unit).total <= self.budget.max_ram

    @property
    def fits(self) -> bool:
        """The C compiler is asked last, and only if the weights leave any room."""
        if (limit := self.budget.max_flash) is None:
            return self.fits_ram
        has_room = self.unit.program.weights_bytes < limit
        return self.fits_ram and has_room and self.flash.total <= limit


def _fastest_fit(attempt: Callable[[float], _Attempt], usual_price: float) -> _Attempt | None:
    """`attempt` builds one strategy at a price of flash."""
    usual = attempt(usual_price)
    if usual.fits and usual.budget.max_flash is None:
        return usual
    if usual.fits:
        prices = [*(price for price in _PRICES if price < usual_price), usual_price]
    elif usual.fits_ram and attempt(_PRICES[-1]).fits:
        prices = [price for price in _PRICES if price > usual_price]
    else:
        return None
    at = bisect.bisect_left(prices, True, hi=len(prices) - 1, key=lambda x: attempt(x).fits)
    return attempt(prices[at])


def _refusal(attempts: list[_Attempt], budget: Options) -> NnkilnError:
    if within_ram := [x for x in attempts if x.fits_ram]:
        least = min(within_ram, key=lambda x: x.flash.total)
        return too_much_flash(least.unit, least.flash, budget)
    return too_much_ram(
        min((x.unit for x in attempts), key=lambda x: footprint.ram(x).total), budget
    )
