"""Loops as converters write them, with counters, a condition, and tensors and lists that grow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from nnkiln.ir import control, ops, sizes, tensor
from nnkiln.ir.control import UNBOUNDED, Part
from nnkiln.ir.sizes import Size
from nnkiln.ir.static import known
from nnkiln.ir.tracing import collecting_effects, current_max_length, in_trip
from nnkiln.ir.types import I64
from nnkiln.ir.values import Value, apply, lift, literal, size_value
from nnkiln.nn import lengths, lists
from nnkiln.nn.constants import UnboundedError
from nnkiln.nn.growth import Carried, ChangedTypeError, Guess
from nnkiln.nn.lists import Datum
from nnkiln.nn.trip_counts import Trips, trip_count
from nnkiln.support.errors import NnkilnError, require

_MAX_UNROLLED = 32
_MAX_REVISIONS = 16


class Trip(NamedTuple):
    """What one run of a loop's body gives."""

    goes_on: Value
    carried: Sequence[Datum]
    scanned: Sequence[Value] = ()


@dataclass(frozen=True, kw_only=True)
class Loop:
    initial: Sequence[Datum]
    steps: Mapping[int, int]
    """The induction variables: what each trip adds to the value at this position. 0 is for any
    value that the loop leaves as it is."""
    starts: Value
    limit: Value | None = None
    body: Callable[[Size, list[Datum]], Trip]
    """Takes the number of the trip, and the carried values."""
    goes_on: Callable[[Size, Callable[[Size], list[Datum]]], Value] | None
    """The condition alone, at the end of a trip. It gets the carried values after any number of
    trips from the function. None if it changes a variable, and so has to run on each trip."""
    has_scan_outputs: bool = False

    def run(self) -> tuple[list[Datum], list[Value]]:
        """The last carried values, and the scan outputs with the trips on their first axis."""
        builder = _Builder(self)
        if builder.trips == Trips(1) and self._unrolls():
            return self._unrolled()
        try:
            return builder.build()
        except (UnboundedError, ChangedTypeError):
            if not self._unrolls():
                raise
            return self._unrolled()

    def _unrolls(self) -> bool:
        try:
            with collecting_effects():
                self._unrolled()
        except NnkilnError:
            return False
        return True

    def _unrolled(self) -> tuple[list[Datum], list[Value]]:
        """For a short loop that no data ends. Its tensors may change in any way."""
        carried, scanned = list(self.initial), list[Sequence[Value]]()
        goes_on = self.starts
        while answer := lengths.formula_of(_within(goes_on, len(scanned), self.limit)):
            require(answer == 1 and len(scanned) < _MAX_UNROLLED, "it cannot be unrolled")
            with in_trip(len(scanned)):
                goes_on, following, parts = self.body(len(scanned), carried)
            carried = list(following)
            scanned.append(parts)
        require(answer == 0 and scanned, "it cannot be unrolled")
        return carried, [tensor.stack(parts) for parts in zip(*scanned, strict=True)]


class _RevisedError(Exception):
    """A guess about the carried values was wrong, and the body has to be traced again."""


class _Builder:
    """Guesses that the carried values keep their shapes, and weakens that until it holds."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.mark = loop, sizes.mark()
        self.positions = [at for at in range(len(loop.initial)) if at not in loop.steps]
        self.initial = [loop.initial[at] for at in self.positions]
        self._lay_out([lists.joined(self.mark, x) for x in self.initial])
        self.ragged: list[tuple[int, int]] = []
        """The scan outputs and their axes that have a length which is measured in the body."""
        self._count_trips()

    def _lay_out(self, layouts: list[lists.Layout | None]) -> None:
        self.layouts = layouts
        self.carried = [Carried(x, {}) for x in lists.as_tensors(self.initial, layouts)]

    def _count_trips(self) -> None:
        """The condition may test a shape, so the count holds only as far as the guesses do."""
        loop, most = self.loop, current_max_length.get()

        def after(trips: Size) -> list[Datum]:
            return self._values(trips, [carried.stand_in(trips) for carried in self.carried])

        def goes_on(trip: Size) -> Value:
            unknown = apply(ops.Input("any", control.FLAG))
            with in_trip(trip):
                return loop.goes_on(trip, after) if loop.goes_on else unknown

        self.trips = trip_count(loop.starts, loop.limit, goes_on)
        self.is_capped = False
        if loop.has_scan_outputs and not self.trips.is_exact and most is not None:
            self.is_capped = most < sizes.upper(self.trips.most)
            self.trips = Trips(sizes.minimum(self.trips.most, most), is_exact=False)
        self.mark = sizes.mark()  # counting may have measured a size outside the loop

    def build(self) -> tuple[list[Datum], list[Value]]:
        if self.trips.most == 0 and not self.loop.has_scan_outputs:
            return list(self.loop.initial), []
        for _ in range(_MAX_REVISIONS):
            with suppress(_RevisedError):
                return self._built()
            guessed = None
            while guessed != self.carried:  # a lack of room weakens a guess, and so the count
                self._count_trips()
                guessed = self.carried
                self.carried = [carried.sized(self.trips) for carried in guessed]
        raise UnboundedError(self.loop.starts, "the shapes of the tensors in a list")

    def _built(self) -> tuple[list[Datum], list[Value]]:
        count, is_exact = self.trips
        starts, limit = self.loop.starts, self.loop.limit
        header = [] if is_exact else [_within(starts, 0, limit), literal(0, I64)]
        first = [*header, *(x for carried in self.carried for x in carried.first())]
        first += [literal(0, I64)] * len(self.ragged)
        last, wholes = control.loop(count, first, self._step, conditional=not is_exact)
        done: Size | Value = count
        if not is_exact:
            goes_on, done, *last = last
            if self.is_capped:
                tensor.check(~goes_on, ops.Fault.TOO_LONG)
            guesses = (axis.guess for each in self.carried for axis in each.axes.values())
            if wholes or Guess.LINEAR in guesses:
                has_run = known(header[0]) and sizes.upper(count) > 0
                count = tensor.measure(
                    done, lengths.layer_name(), int(bool(has_run)), sizes.upper(count)
                )
        _, views, counts = self._unpacked(last, count, is_final=True)
        wholes = [tensor.narrow(whole, 0, 0, count) for whole in wholes]
        for (number, axis), length in zip(self.ragged, counts, strict=True):
            most = sizes.upper(wholes[number].shape[axis + 1])
            size = tensor.measure(length, lengths.layer_name(), 0, most)
            wholes[number] = tensor.narrow(wholes[number], axis + 1, 0, size)
        return self._values(done, views), wholes

    def _unpacked(
        self, state: Sequence[Value], trips: Size, is_final: bool
    ) -> tuple[list[Value], list[Value], list[Value]]:
        """The buffers, the tensors in them, and the lengths of the ragged scan outputs."""
        left, buffers, views = iter(state), [], []
        for carried in self.carried:
            buffers.append(next(left))
            views.append(carried.view(buffers[-1], left, trips, is_final))
        return buffers, views, list(left)

    def _values(self, trips: Size | Value, views: Sequence[Value]) -> list[Datum]:
        """All carried values after this many trips, the induction variables included."""
        data = dict(zip(self.positions, lists.from_tensors(views, self.layouts), strict=True))
        values = [data.get(at, x) for at, x in enumerate(self.loop.initial)]
        for at, step in self.loop.steps.items():
            if step and isinstance(start := values[at], Value):
                values[at] = start + lift(trips, I64).astype(start.dtype) * step
        return values

    def _step(self, number: Size, state: list[Value]) -> tuple[list[Value], list[Part]]:
        count, is_exact = self.trips
        buffers, views, earlier = self._unpacked(state[0 if is_exact else 2 :], number, False)
        given = self._values(number, views)
        trip = self.loop.body(number, given)
        tensors = self._checked(given, views, trip)
        require(self.trips != Trips(UNBOUNDED), "nothing ends it")
        if trip.scanned and sizes.upper(count) == UNBOUNDED:
            cause = self.loop.starts if self.loop.limit is None else self.loop.limit
            raise UnboundedError(cause, "how often the loop runs, and so its scan outputs' length")
        header = [_within(trip.goes_on, number + 1, self.loop.limit), size_value(number + 1)]
        following = [] if is_exact else header
        for carried, *stages in zip(self.carried, buffers, views, tensors, strict=True):
            following += carried.stored(*stages)
        scanned = list(trip.scanned)
        for (at, axis), before in zip(self.ragged, earlier, strict=True):
            size = scanned[at].shape[axis]
            is_same = tensor.equal(before, size) | tensor.equal(size_value(number), 0)
            tensor.check(is_same, ops.Fault.BAD_SIZE)
            following.append(size_value(size))
            scanned[at] = tensor.pad_to(scanned[at], axis, sizes.upper(size))
        return following, [Part(tensor.unsqueeze(x, 0), 0, number, count) for x in scanned]

    def _checked(self, given: list[Datum], views: list[Value], trip: Trip) -> list[Value]:
        """The tensors that the trip carries on. Raises `_RevisedError` if a guess fails."""
        results = [trip.carried[at] for at in self.positions]
        pairs = zip((given[at] for at in self.positions), results, strict=True)
        layouts = [lists.joined(self.mark, *pair) for pair in pairs]
        if layouts != self.layouts:
            self._lay_out(layouts)
            raise _RevisedError
        tensors = lists.as_tensors(results, layouts)
        revised = [
            carried.revised(old, new, self.trips, self.mark)
            for carried, old, new in zip(self.carried, views, tensors, strict=True)
        ]
        ragged = [
            (at, axis)
            for at, x in enumerate(trip.scanned)
            for axis, size in enumerate(x.shape)
            if not sizes.predates(self.mark, size)
        ]
        if (revised, ragged) != (self.carried, self.ragged):
            self.carried, self.ragged = revised, ragged
            raise _RevisedError
        return tensors


def _within(goes_on: Value, done: Size, limit: Value | None) -> Value:
    return goes_on if limit is None else goes_on & (size_value(done) < limit.astype(I64))
