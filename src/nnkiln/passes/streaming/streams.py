"""What a tensor of the offline model becomes: above all a stream, of which a run has one block."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from nnkiln.ir.sizes import fixed
from nnkiln.ir.types import Array, replaced
from nnkiln.ir.values import Value
from nnkiln.passes.streaming.refusals import UnstreamableError


@dataclass(frozen=True, eq=False)
class Dependence:
    """The first and the last input frame that each frame of a stream's first hop depends on.

    The later hops repeat that, `hop` input frames further on. Infinities mean all or none.
    """

    first: Array
    last: Array
    hop: int

    @staticmethod
    def of_input(rate: int, hop: int) -> Dependence:
        frames = np.arange(rate)
        return Dependence(frames * hop // rate * 1.0, -(-(frames + 1) * hop // rate) - 1.0, hop)

    @staticmethod
    def none(rate: int, hop: int) -> Dependence:
        return Dependence(np.full(rate, np.inf), np.full(rate, -np.inf), hop)

    @staticmethod
    def union(parts: Iterable[Dependence]) -> Dependence:
        return functools.reduce(
            lambda a, b: Dependence(np.fmin(a.first, b.first), np.fmax(a.last, b.last), a.hop),
            parts,
        )

    def through(self, low: Array, high: Array) -> Dependence:
        """That of a result whose frame `t` reads the frames `low[t]` to `high[t]` of this."""
        rate = len(self.first)
        first = self.first[low % rate] + low // rate * self.hop
        return Dependence(first, self.last[high % rate] + high // rate * self.hop, self.hop)

    def shifted(self, frames: int) -> Dependence:
        """That of a result whose frame `t` is the frame `t + frames` of this."""
        return self.through(*[np.arange(len(self.first)) + frames] * 2)

    def recurrent(self) -> Dependence:
        return replace(self, first=np.where(np.isinf(self.last), self.first, -np.inf))

    @property
    def extent(self) -> float:
        """The receptive field: the most input frames that one frame spans."""
        return max(float(np.max(self.last - self.first)) + 1, 0)


@dataclass(frozen=True, eq=False)
class Stream:
    """A tensor with a time axis. With the blocks joined, `blocks[delay + t]` is `offline[t]`.

    A positive delay means that the first frames of the blocks are junk. A negative one comes of
    padding: the first frames of the offline tensor precede the first block, and are its `head`.
    """

    block: Value
    axis: int
    rate: int
    """Frames for each hop."""
    delay: int
    dependence: Dependence
    head: Value | None = None
    """The first frames of the offline tensor."""
    ready: int | None = None
    """Set if the head comes from the signal, as reflected padding does: the hop that completes it.
    Such a head may reach into the blocks, and then overrides them."""
    folds: int = 1
    """Above 1 if a reshape has joined outer axes to time, as in `[batch * time, channels]`."""

    @property
    def head_frames(self) -> int:
        return fixed(self.head.shape[self.axis]) // self.folds if self.head is not None else 0

    def unfolded(self) -> Stream:
        """With the outer axes split off again, as one new axis before time."""

        def split(x: Value) -> Value:
            parts = (self.folds, x.shape[self.axis] // self.folds)
            return x.reshape((*x.shape[: self.axis], *parts, *x.shape[self.axis + 1 :]))

        head = None if self.head is None else split(self.head)
        return replace(self, block=split(self.block), axis=self.axis + 1, head=head, folds=1)

    def folded(self, frames: Value) -> Value:
        """Some frames of `unfolded()`, in the layout of this stream."""
        length = self.folds * frames.shape[self.axis + 1]
        return frames.reshape(replaced(self.block.shape, self.axis, length))


@dataclass(frozen=True, eq=False)
class Pattern:
    """A stream that the signal does not go into, such as a constant or a count of frames.

    It can be made at any delay, so it needs no history to keep in step with another.
    """

    axis: int
    at: Callable[[int], Stream]


@dataclass(frozen=True, eq=False)
class Early:
    """A tensor without a time axis that depends on the first frames, and is junk until `ready`."""

    value: Value
    ready: int


Failure: TypeAlias = tuple[UnstreamableError, ...]
Form: TypeAlias = Value | Stream | Pattern | Early
"""A plain `Value` has no time axis: a weight, or a knob that is read at each block."""


def as_stream(form: Stream | Pattern, delay: int = 0) -> Stream:
    return form.at(delay) if isinstance(form, Pattern) else form
