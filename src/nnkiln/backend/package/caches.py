"""What the templates need to know about a model's caches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nnkiln.formats.nnmp.description import StateRegion


class Counter(NamedTuple):
    """The length that some caches share."""

    offset: int
    """In the arena."""
    capacity: int
    position_bytes: int
    """What one position takes in all of them."""
    can_rewind: bool


class Rows(NamedTuple):
    """A state as rows of equal room. Those of a cache are filled up to its length."""

    offset: int
    rows: int
    room: int
    """In bytes."""
    position_bytes: int
    counter: int
    """-1 for a state that is no cache."""


@dataclass(frozen=True)
class Caches:
    counters: list[Counter]
    """In the order in which a saved state starts with them."""
    states: list[Rows]
    fixed_bytes: int
    """The size of the states that are no caches."""

    @staticmethod
    def of(regions: Sequence[StateRegion]) -> Caches | None:
        counters = []
        for number in sorted({region.counter for region in regions if region.is_cache}):
            own = [region for region in regions if region.counter == number]
            capacity, can_rewind = own[0].shape[own[0].axis], bool(own[0].can_rewind)
            size = sum(region.bytes for region in own) // capacity
            counters.append(Counter(regions[number].offset, capacity, size, can_rewind))
        fixed = sum(region.bytes for region in regions if not region.is_cache)
        return Caches(counters, list(map(_rows, regions)), fixed) if counters else None

    @property
    def main(self) -> Counter:
        """The one that users see: that of self-attention, rather than of cross-attention."""
        return max(self.counters, key=lambda counter: counter.can_rewind)


def _rows(region: StateRegion) -> Rows:
    if not (region.is_cache and region.bytes):
        return Rows(region.offset, 1, region.bytes, 0, -1)
    count = math.prod(region.shape[: region.axis])
    room = region.bytes // count
    return Rows(region.offset, count, room, room // region.shape[region.axis], region.counter)
