"""Finds how often a loop runs, from the counters that its condition compares with limits."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from nnkiln.ir import ops, sizes, symbolic, tabulation
from nnkiln.ir.control import UNBOUNDED, If
from nnkiln.ir.scalars import UndecidedError
from nnkiln.ir.sizes import Dimension, Size
from nnkiln.ir.static import known
from nnkiln.ir.tracing import collecting_effects, current_max_length, limiting_lengths
from nnkiln.ir.types import BOOL, I64
from nnkiln.ir.values import Value
from nnkiln.nn import lengths
from nnkiln.support.errors import NnkilnError

_HORIZONS = (2**23, 2**16, 2**12, 2**8)
"""The numbers of trips for which the condition is traced, until its tensors are not too large.
Converters compare counters as float32, which holds the first."""


class Trips(NamedTuple):
    most: Size
    is_exact: bool = True
    """Otherwise the loop may end sooner."""

    def __and__(self, other: Trips) -> Trips:
        return Trips(sizes.minimum(self.most, other.most), self.is_exact and other.is_exact)


_ENDLESS, _UNKNOWN = Trips(UNBOUNDED), Trips(UNBOUNDED, is_exact=False)


def trip_count(starts: Value, limit: Value | None, goes_on: Callable[[Size], Value]) -> Trips:
    """For a loop that `starts` if that is true, and runs at most `limit` times.

    `goes_on(trip)` traces whether another trip follows this one. Its nodes are thrown away.
    """
    limited = _ENDLESS if limit is None else _limited(limit)
    counted = _counted(goes_on, sizes.upper(limited.most))
    count, flag = sizes.maximum(counted.most, 1), lengths.formula_of(starts)
    if flag is None:
        return Trips(count, is_exact=False) & limited
    count = (Trips(count) & limited).most
    count = sizes.minimum(count, sizes.upper(count) * flag)
    # Mostly the loop starts exactly where its own condition and its limit would have let it.
    plain = sizes.maximum((counted & limited).most, 0)
    if tabulation.always(lambda a, b: a == b, count, plain):
        count = plain
    return Trips(count, flag == 0 or (counted & limited).is_exact)


def _counted(goes_on: Callable[[Size], Value], limit: int) -> Trips:
    def traced(horizon: int) -> Trips | None:
        trip = Dimension("t", 0, horizon)
        try:
            with collecting_effects(), limiting_lengths(current_max_length.get() or 1):
                return _while(goes_on(trip.size), True, trip)
        except NnkilnError:  # a tensor is too large, or else the body itself will be refused
            return None

    for horizon in _HORIZONS:
        if counted := traced(horizon):
            # A trace proves nothing of later trips.
            is_proved = not counted.is_exact or min(sizes.upper(counted.most), limit) <= horizon
            return counted if is_proved else traced(limit) or _UNKNOWN
    return _UNKNOWN


def _limited(limit: Value) -> Trips:
    size = lengths.settled(*lengths.formulas_in(limit.astype(I64)))
    is_exact = not symbolic.opaques_in(size)
    most = size if is_exact else sizes.upper(size)
    return Trips(sizes.maximum(sizes.minimum(most, UNBOUNDED), 0), is_exact)


def _while(test: Value, wanted: bool, trip: Dimension) -> Trips:
    """The trips of a loop that goes on as long as `test` is `wanted`. Less than 1 means 1."""
    match test:
        case Value(ops.View() | ops.Cast(), (inner,)) if (
            inner.dtype == BOOL and inner.type.size == 1
        ):
            return _while(inner, wanted, trip)
        case Value(ops.Map("not"), (inner,)):
            return _while(inner, not wanted, trip)
        case Value(ops.Map(function), (a, b)) if function == ("and" if wanted else "or"):
            return _while(a, wanted, trip) & _while(b, wanted, trip)
        case Value(ops.Map("select") | If(), (choice, *arms)) if known(choice) is None:
            if isinstance(test.op, If):
                arms = [body.outputs[test.number] for body in test.op.bodies]
            for is_first, (arm, other) in ((True, arms), (False, arms[::-1])):
                if (stops := known(other)) is not None and stops.item() != wanted:
                    return _while(choice, is_first, trip) & _while(arm, wanted, trip)
        case Value(ops.Map("lt" | "le" | "eq" | "ne" as function), (a, b)):
            return _while_compared(function, wanted, a, b, trip)
    if (decided := known(test)) is None:
        return _UNKNOWN
    return _ENDLESS if decided.item() == wanted else Trips(1)


def _while_compared(function: str, wanted: bool, a: Value, b: Value, trip: Dimension) -> Trips:
    try:
        left, right = (symbolic.as_size(*lengths.items_in(x)) for x in (a, b))
    except UndecidedError:
        return _UNKNOWN
    # The loop goes on while the gap is above 0.
    gap = right - left
    if function in ("lt", "le"):
        gap += function == "le"
        gap = gap if wanted else 1 - gap
    elif wanted == (function == "ne") and sizes.stride(gap, trip) in (1, -1):
        gap = -gap if sizes.stride(gap, trip) == 1 else gap
        if not sizes.at_most(0, sizes.substitute(gap, {trip: 0})):
            return _UNKNOWN
    else:
        return _UNKNOWN
    slope, first = sizes.stride(gap, trip), sizes.substitute(gap, {trip: 0})
    if not isinstance(slope, int) or slope >= 0:
        return _ENDLESS if slope == 0 and sizes.at_most(1, gap) else _UNKNOWN
    count = sizes.ceil_div(first, -slope) + 1
    if sizes.upper(count) > trip.bounds[1]:
        return _UNKNOWN
    is_exact = sizes.predates(trip, count) and not symbolic.opaques_in(count)
    return Trips(count if is_exact else sizes.upper(count), is_exact)
