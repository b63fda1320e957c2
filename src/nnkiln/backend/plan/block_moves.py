"""Finds the loop nests that only copy, fill or widen runs of memory.

On a microcontroller, a few shared helpers do those by words or vectors. A nest of its own would
take flash for each shape, and go element by element.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from nnkiln.backend.plan.loop_nest import Buffer, LoopNest, Store
from nnkiln.ir.elements import Apply, Load, Number, extent, lookups
from nnkiln.ir.sizes import Size, Symbol, at_most, stride, upper
from nnkiln.ir.types import I8, I16, I32, U8
from nnkiln.targets import Machine, Target

_MIN_BYTES = 16
"""A shorter run takes fewer instructions in line than a call does."""
_CALL_INSTRUCTIONS = 24
_INSTRUCTIONS_A_LOOP = 6
_WORD = 4


class BlockMove(NamedTuple):
    """At each point of `loops`, a run of `length` elements is written, in rising order."""

    store: Store
    source: Load[Buffer] | int
    """What is copied or widened, or the word that is repeated."""
    loops: tuple[Symbol, ...]
    length: Size

    @property
    def bytes(self) -> Size:
        return self.length * self.store.buffer.dtype.itemsize

    @property
    def widens(self) -> bool:
        return isinstance(self.source, Load) and self.source.dtype != self.store.buffer.dtype

    @property
    def instructions(self) -> int:
        return _INSTRUCTIONS_A_LOOP * (len(self.loops) + 1)

    def cycles(self, target: Target) -> float:
        runs = math.prod(upper(extent(axis)) for axis in self.loops)
        size = upper(self.bytes) * (2 if self.widens else 1)
        return runs * moving_cycles(size, target, isinstance(self.source, Load))


def moving_cycles(size: int, target: Target, is_copy: bool = True) -> float:
    """The time to copy or to fill a run of so many bytes."""
    accesses = size * (1 + is_copy) / (_WORD * target.lanes)
    return (accesses + _CALL_INSTRUCTIONS) * target.machine.cycles[target.lanes]


def block_move(nest: LoopNest, machine: Machine) -> BlockMove | None:
    if not machine.small_code or len(nest.stores) > 1 or any(map(lookups, nest.formulas)):
        return None
    (store,) = nest.stores
    if (source := _source(store)) is None:
        return None
    loops = nest.axes
    length: Size = 1
    while loops and all(stride(x.address, loops[-1]) == length for x in nest.accesses):
        loops, length = loops[:-1], length * extent(loops[-1])
    move = BlockMove(store, source, loops, length)
    # The helper may load a few elements before it stores them, which suits only a move down.
    own = (load for load in nest.loads if load.buffer.memory is store.buffer.memory)
    is_safe = all(at_most(store.address, load.address) for load in own)
    return move if is_safe and upper(move.bytes) >= _MIN_BYTES else None


def _source(store: Store) -> Load[Buffer] | int | None:
    dtype = store.buffer.dtype
    match store.value:
        case Load() as load if load.dtype == dtype:
            return load
        case Apply(_, "cast", (Apply(_, "cast", (Load() as load,)) as wide,)):  # as `Recode` has it
            return load if (wide.dtype, dtype) == (I32, I16) and load.dtype in (I8, U8) else None
        case Number(_, value) if dtype.itemsize <= _WORD:
            return int.from_bytes(
                np.full(_WORD // dtype.itemsize, value, dtype).tobytes(), "little"
            )
    return None
