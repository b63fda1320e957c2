"""Ring buffers for histories. A run's cost does not depend on how long a history is.

A plain ring would split a window in two, and lose its vector loads. This one has room for two
histories, and the window moves through it in one piece. Each run also copies its block one history
back, so that when the window reaches the end, the start of the buffer holds the same frames and the
window can jump there. No run copies more than two blocks.

    |  copies of the newest frames  |    history    | block |         free         |
    0                            cursor
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nnkiln.backend.plan.buffers import BufferView, IsPlanar, in_planes, never_planar, row_major
from nnkiln.backend.plan.loop_nest import Buffer, LoopNest, Space, Store
from nnkiln.backend.plan.statements import Call, Guard
from nnkiln.ir import ops, sizes
from nnkiln.ir.elements import Count, Index, new_axes
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Size, Symbol, at_most, fixed, flatten, is_below, round_up, upper
from nnkiln.ir.types import I64, Shape, TensorType, replaced
from nnkiln.ir.values import Node, Value


class Axis(NamedTuple):
    """An axis of a history, with its strides in bytes."""

    size: int
    in_ring: int
    in_state: int


@dataclass(frozen=True)
class RingRegion:
    """Where in the arena a ring is, and how its history maps to the state that it is a part of."""

    state: int
    offset: int
    size: int
    cursor: int
    """The offset of an int64: how many frames the window has moved from the start."""
    frame_bytes: int
    element_bytes: int
    first: int
    """The offset in the arena of the history's first element, while the cursor is 0."""
    start: int
    """Its offset in the state."""
    axes: tuple[Axis, ...]


class Ring:
    def __init__(self, node: Node, is_planar: IsPlanar = never_planar) -> None:
        assert isinstance(node.op, ops.Recall)
        self.node, self.op = node, node.op
        self._is_planar = self.op.axis == len(self.op.shape) - 2 and is_planar(node.args[1].type)
        self._frames = self.op.shape[self.op.axis]
        self._block = block = node.args[1].shape[self.op.axis]
        self._moves = not at_most(self._frames, block)
        # Blocks of one size never straddle the end of a lap.
        step = block if isinstance(block, int) and self._moves else 1
        self._lap = round_up(self._frames, step)
        self._symbol = Symbol("cursor", 0, self._lap - step)
        self._position: Size = self._symbol.size if self._moves else 0
        self.cursor = row_major(TensorType(I64, ()), Space.STATE)

    @cached_property
    def room(self) -> BufferView:
        length = upper(self._position) + self._lap + upper(self._block)
        type = self.node.results[0].type
        type = type.with_shape(replaced(type.shape, self.op.axis, length))
        room = (in_planes if self._is_planar else row_major)(type, Space.STATE)
        room.buffer.is_ring = True
        return room

    @property
    def window(self) -> BufferView:
        return self._from_frame(self._position + self._lap - self._frames)

    @property
    def block(self) -> BufferView:
        return self._from_frame(self._position + self._lap)

    def state(self, shape: Shape) -> BufferView:
        """The history in the shape of its state, of which it has to be the whole."""

        def in_window(index: Index) -> Index:
            flat, box = flatten(index, shape), zip(self.op.shape, self.op.strides, strict=True)
            places = (flat // stride % size if size > 1 else 0 for size, stride in box)
            return tuple(at + margin for at, margin in zip(places, self.op.before, strict=True))

        return self.window.reindexed(in_window)

    def opening(self) -> list[Guard]:
        return [
            Guard(ops.Measure(self._symbol, can_fail=False), self.cursor.load(()))
        ] * self._moves

    def closing(self) -> Call:
        """It runs after all that read the window or the state."""
        return Call(lambda: list(self._closing_nests()), self.node.args[1], self.node, (self.node,))

    def _closing_nests(self) -> Iterator[LoopNest]:
        at, block, lap = self._position, self._block, self._lap
        # A block that is longer than the history holds the next one, which moves to the start.
        is_short = is_below(block, lap)
        count = sizes.minimum(block, lap)
        yield self._copy(at + lap + block - count, at * is_short, count)
        if not self._moves:
            return
        end = (at + block) * is_short
        if not isinstance(block, int):
            yield self._copy(2 * lap, 0, sizes.minimum(sizes.maximum(end - lap, 0), upper(count)))
        yield LoopNest((), (Store(self.cursor.buffer, 0, Count(I64, end % lap)),))

    def _copy(self, source: Size, target: Size, frames: Size) -> LoopNest:
        axes, index = new_axes("i", replaced(self.node.results[0].shape, self.op.axis, frames))
        address, element = (
            self._from_frame(target).address(index),
            self._from_frame(source).load(index),
        )
        return LoopNest(axes, (Store(self.room.buffer, address, element),))

    def _from_frame(self, frame: Size) -> BufferView:
        return self.room.starting_at(replaced((0,) * len(self.op.shape), self.op.axis, frame))

    def region(self, state: int, offsets: dict[Buffer, int]) -> RingRegion:
        op, room, size = self.op, self.room.buffer, self.room.buffer.dtype.itemsize
        none = (0,) * len(op.shape)
        steps = [fixed(self.room.address(replaced(none, at, 1))) * size for at in range(len(none))]
        first = self.room.address(replaced(op.before, op.axis, self._lap - self._frames))
        axes = map(Axis, op.shape, steps, (stride * size for stride in op.strides))
        return RingRegion(
            state,
            offsets[room],
            room.bytes,
            offsets[self.cursor.buffer],
            steps[op.axis],
            size,
            offsets[room] + fixed(first) * size,
            op.start * size,
            tuple(axis for axis in axes if axis.size > 1),
        )


def recalls(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, ops.Recall)]


def recalls_of(following: Value) -> list[Node]:
    """Those that give this next value of a state, last first. Each slides one part of it."""
    found = []
    while isinstance(following.op, ops.Recall) and following.number:
        found.append(following.node)
        following = following.args[0]
    return found
