"""Tensors that change their shape from one trip of a loop to the next.

Such a tensor is carried in a buffer that is large enough for every trip. How large that is, is
found by guessing: the body is traced under a guess, and again under a weaker one if it fails.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.control import UNBOUNDED
from nnkiln.ir.sizes import Dimension, Size, Symbol, upper
from nnkiln.ir.tracing import current_max_length
from nnkiln.ir.types import Shape, replaced
from nnkiln.ir.values import Value, apply, conformed, size_value
from nnkiln.nn import lengths
from nnkiln.nn.constants import UnboundedError
from nnkiln.nn.trip_counts import Trips
from nnkiln.support.errors import NnkilnError


class ChangedTypeError(NnkilnError):
    """A carried value changes its rank or its element type."""


class Guess(enum.Enum):
    """How the length of an axis changes, from the strongest guess to the weakest."""

    LINEAR = "it gains exactly `step` on each trip"
    BOUNDED = "it stays within `capacity`"
    GROWING = "it gains `step` at most"
    CAPPED = "a run stops if it passes `capacity`, the user's max_length"


class _Axis(NamedTuple):
    guess: Guess
    capacity: Size
    step: Size = 0


@dataclass(frozen=True)
class Carried:
    initial: Value
    axes: dict[int, _Axis]
    """The axes that change."""

    @property
    def counted(self) -> list[int]:
        """The axes whose lengths are carried after the buffer, since no formula gives them."""
        return [at for at, axis in self.axes.items() if axis.guess is not Guess.LINEAR]

    def first(self) -> list[Value]:
        """What the loop carries into its first trip."""
        buffer = self.initial
        for at, axis in self.axes.items():
            buffer = tensor.pad_to(buffer, at, axis.capacity)
        return [buffer, *(size_value(self.initial.shape[at]) for at in self.counted)]

    def view(self, buffer: Value, counts: Iterator[Value], trips: Size, is_final: bool) -> Value:
        """The tensor after this many trips."""
        for at, axis in self.axes.items():
            if axis.guess is Guess.LINEAR:
                length = self.initial.shape[at] + trips * axis.step
            else:
                most = upper(axis.capacity if is_final else axis.capacity - axis.step)
                length = tensor.measure(next(counts), lengths.layer_name(), 0, most)
            buffer = tensor.narrow(buffer, at, 0, length)
        return buffer

    def stored(self, buffer: Value, old: Value, new: Value) -> list[Value]:
        """What the loop carries on, where a trip turns the view `old` into `new`."""
        counts = [size_value(new.shape[at]) for at in self.counted]
        for at, axis in self.axes.items():
            if axis.guess is Guess.CAPPED:
                message = f"{new.type} is longer than max_length"
                tensor.require_at_most(new.shape[at], axis.capacity, message, ops.Fault.TOO_LONG)
        shape = (new.shape[at] if at in self.axes else n for at, n in enumerate(old.shape))
        new = conformed(new, tuple(shape))
        start: Shape = (0,) * new.rank
        if not self.axes:
            return [new]
        if isinstance(new.op, ops.Concat) and new.args[0] is old:  # write only what is appended
            at = new.op.axis
            new, start = tensor.concat(new.args[1:], at), replaced(start, at, old.shape[at])
        return [tensor.update_slice(buffer, new, start), *counts]

    def stand_in(self, trips: Size) -> Value:
        """Any tensor that the guesses allow after this many trips."""
        shape = list(self.initial.shape)
        for at, axis in self.axes.items():
            grown = shape[at] + trips * axis.step
            if axis.guess is Guess.LINEAR:
                shape[at] = grown
            else:
                most = grown if axis.guess is Guess.GROWING else axis.capacity
                shape[at] = Dimension("any", 0, upper(most)).size
        return apply(ops.Input("any", self.initial.type.with_shape(shape)))

    def revised(self, old: Value, new: Value, trips: Trips, mark: Symbol) -> Carried:
        """With weaker guesses where a trip that turns `old` into `new` belies the present ones."""
        is_counter = old.dtype == new.dtype and old.type.size == new.type.size == 1
        if is_counter and old.rank < new.rank and sizes.at_most(1, trips.most):
            return Carried(self.initial.reshape(new.shape), {})  # its addend has a higher rank
        if (old.dtype, old.rank) != (new.dtype, new.rank):
            message = f"a value that a loop carries changes from {old.type} to {new.type}"
            raise ChangedTypeError(message)
        axes = self.axes.copy()
        for at, (a, b) in enumerate(zip(old.shape, new.shape, strict=True)):
            if _holds(axes.get(at), a, b):
                continue
            failed = axes[at].guess if at in axes else None
            is_steady = isinstance(b - a, int) or isinstance(new.op, ops.Assembly)
            if not failed and is_steady and sizes.predates(mark, b - a) and sizes.at_most(a, b):
                axes[at] = _Axis(Guess.LINEAR, 0, b - a)
            elif failed in (None, Guess.LINEAR):
                axes[at] = _Axis(Guess.BOUNDED, max(upper(self.initial.shape[at]), upper(b)))
            elif failed is Guess.BOUNDED:
                axes[at] = _Axis(Guess.GROWING, 0, max(upper(b - a), 0))
            else:
                axes[at] = self._capped(at)
        return replace(self, axes=axes)

    def sized(self, trips: Trips) -> Carried:
        """With room for these trips, or for `max_length` if that is less and the data has a say."""
        axes, most = self.axes.copy(), current_max_length.get()
        for at, axis in axes.items():
            if axis.guess is Guess.LINEAR:
                axis = axis._replace(capacity=self.initial.shape[at] + trips.most * axis.step)
            elif axis.guess is Guess.GROWING:
                grown = upper(self.initial.shape[at]) + upper(trips.most) * axis.step
                axis = axis._replace(capacity=grown)
            is_endless = axis.step != 0 and upper(trips.most) == UNBOUNDED
            is_by_sizes = trips.is_exact and axis.guess is Guess.LINEAR
            is_lowered = most is not None and most < upper(axis.capacity) and not is_by_sizes
            axes[at] = self._capped(at) if is_endless or is_lowered else axis
        return replace(self, axes=axes)

    def _capped(self, at: int) -> _Axis:
        if (most := current_max_length.get()) is None:
            raise UnboundedError(self.initial, f"how far {self.initial.type} grows in the loop")
        return _Axis(Guess.CAPPED, max(most, upper(self.initial.shape[at])))


def _holds(axis: _Axis | None, old: Size, new: Size) -> bool:
    if axis is None:
        return sizes.are_equal(old, new)
    if axis.guess is Guess.LINEAR:
        return sizes.are_equal(old + axis.step, new)
    if axis.guess is Guess.GROWING:
        return sizes.at_most(new, old + axis.step)
    return axis.guess is Guess.CAPPED or sizes.at_most(new, axis.capacity)
