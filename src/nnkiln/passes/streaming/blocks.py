"""The graph of one block while it is built: its length, its clock, and the states that it keeps.

A history is written as a person would write it: `window = concat(past, block)`, and the next `past`
is the end of the window. `passes/streaming/histories.py` later takes the copying out of both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.control import branch
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import State
from nnkiln.ir.sizes import Size, fixed_all
from nnkiln.ir.static import known
from nnkiln.ir.tracing import current_origin, origin
from nnkiln.ir.types import I32, I64, replaced
from nnkiln.ir.values import Liftable, Node, Value, apply, in_order
from nnkiln.passes.rewriting import rewrite
from nnkiln.passes.streaming.refusals import Reason, expect
from nnkiln.passes.streaming.streams import Early, Stream
from nnkiln.passes.streaming.windows import Windows

_FAR = 2**30
"""Positions stop counting here, far beyond any padding, so that they fit int32."""


class Blocks:
    def __init__(self, hops: Size) -> None:
        self.hops = hops
        """In this block."""
        self._states: dict[Value, State] = {}
        self._next: dict[Value, Value] = {}
        self._seeds: dict[Value, tuple[Value, Value]] = {}
        """For states whose first value depends on the knobs: what stands for each in the graph,
        with the state and that value."""
        self.windows = Windows()

    # States

    def state(self, kind: str, first: Value) -> Value:
        """A new state's value at the start of a block. `carry` gives it its next one."""
        expect(first.type.is_fixed, Reason.OTHER_SIZE)
        name = " of ".join((kind, *current_origin.get()[:1]))
        start, initial = apply(ops.Input(name, first.type)), known(first)
        zeros = np.zeros(fixed_all(first.shape), first.dtype)
        self._states[start] = State(name, zeros if initial is None else np.array(initial))
        if initial is not None:
            return start
        seeded = apply(ops.Input(name, first.type))
        self._seeds[seeded] = (start, first)
        return seeded

    def carry(self, state: Value, following: Value) -> None:
        self._next[self._seeds[state][0] if state in self._seeds else state] = following

    def count_states(self) -> int:
        return len(self._states)

    def closed(self, graph: Graph) -> tuple[Graph, tuple[State, ...]]:
        """The graph with the states that it needs after its inputs and outputs, and those."""
        reached = self._reached((*graph.effects, *(x.node for x in graph.outputs)))
        seeds = {x: seed for x, seed in self._seeds.items() if x.node in reached}
        results = branch(
            tensor.equal(self.elapsed, 0),
            lambda: _copies(
                [x for _, x in seeds.values()], lambda op: not isinstance(op, ops.Input)
            ),
            lambda: [start for start, _ in seeds.values()],
        )
        reached |= self._reached([x.node for x in results])
        starts = [x for x in self._states if x.node in reached]
        ends = (self._next[x] for x in starts)
        graph = Graph((*graph.inputs, *starts), (*graph.outputs, *ends), graph.effects)
        seeded = dict(zip(seeds, results, strict=True))
        graph = rewrite(graph, (), once=[lambda value, _: seeded.get(value)])
        return graph, tuple(self._states[x] for x in starts)

    def _reached(self, roots: Sequence[Node]) -> set[Node]:
        """What the roots depend on, in this block or through states in earlier ones."""
        reached: set[Node] = set()
        while found := in_order(roots, reached.__contains__):
            reached.update(found)
            values = (x for node in found for x in node.results)
            states = (self._seeds[x][0] if x in self._seeds else x for x in values)
            roots = [self._next[x].node for x in states if x in self._next]
        return reached

    # The clock

    @cached_property
    def elapsed(self) -> Value:
        """The hops before this block."""
        with origin():
            count = self.state("hops so far", tensor.full((), 0, I64))
            self.carry(count, count + self.hops)
        return count

    def position(self, rate: int, start: int) -> Value:
        """The offline position of a block's frame that is at `start` in the first block."""
        return tensor.clip(self.elapsed * rate + start, -_FAR, _FAR).astype(I32)

    def positions(self, x: Value, stream: Stream, start: int) -> Value:
        """The same for each frame of `x`, which holds frames of the stream."""
        return tensor.iota(x.shape[stream.axis], I32) + self.position(stream.rate, start)

    # Reading streams

    def window(self, stream: Stream, start: int, overlap: int = 0) -> Value:
        """`overlap` more frames than a block has. In the first block, those from `start` on.

        They must have arrived: `start + overlap <= -stream.delay`.
        """
        if stream.folds > 1:
            return stream.folded(self.window(stream.unfolded(), start, overlap))
        back = -stream.delay - start
        assert back >= overlap, f"{back} frames of history do not hold an overlap of {overlap}"
        if (found := self.windows.find(stream, back)) is None:
            found = self._with_history(stream, max(back, 0))
            self.windows.add(stream, found)
        frames = self.hops * stream.rate
        first = found.shape[stream.axis] - frames - back
        return tensor.narrow(found, stream.axis, first, frames + overlap)

    def _with_history(self, stream: Stream, frames: int) -> Value:
        axis, start, block = stream.axis, -stream.delay - frames, stream.block
        if stream.ready is not None:
            block = self.overridden(block, stream, -stream.delay)
        if not frames:
            return block
        first = tensor.full(replaced(block.shape, axis, frames), 0, block.dtype)
        if stream.head is not None and stream.ready is None:
            none = (0,) * block.rank
            first = tensor.pad(stream.head, replaced(none, axis, -start), none)
        past = state = self.state("history", first)
        if stream.ready is not None and (head := stream.head) is not None:

            def patched() -> list[Value]:
                """With the head's views inside the branch, other blocks do not copy it."""
                (own,) = _copies([head], lambda op: isinstance(op, ops.View | ops.Assembly))
                return [self.overridden(state, replace(stream, head=own), start)]

            (past,) = branch(self.elapsed <= stream.ready, patched, lambda: [state])
        window = tensor.concat([past, block], axis)
        self.carry(state, tensor.narrow(window, axis, block.shape[axis], frames))
        return window

    def overridden(self, x: Value, stream: Stream, start: int) -> Value:
        """Frames of a stream, as for `positions`, with those that its head has taken from there."""
        assert stream.head is not None
        head, positions = stream.head, self.positions(x, stream, start)
        if isinstance(head.op, ops.Broadcast) and not head.args[0].rank:
            (taken,) = head.args
        else:
            taken = tensor.take(
                head, tensor.clip(positions, 0, stream.head_frames - 1), stream.axis
            )
        return tensor.where(along(x, stream.axis, positions < stream.head_frames), taken, x)

    def head(self, stream: Stream, frames: int) -> Value:
        """The first frames of a stream's head."""
        assert stream.head is not None
        if stream.folds > 1:
            return stream.folded(self.head(stream.unfolded(), frames))
        return tensor.narrow(stream.head, stream.axis, 0, frames)

    def delayed(self, stream: Stream, delay: int) -> Stream:
        """The same stream at a delay of at least `least_delay(stream)`."""
        if (delay, None) == (stream.delay, stream.ready):
            return stream
        head = self.head(stream, -delay) if delay < 0 else None
        return replace(
            stream, block=self.window(stream, -delay), delay=delay, head=head, ready=None
        )

    def settled(self, stream: Stream) -> Stream:
        """The same stream with all of its frames in its blocks."""
        return self.delayed(stream, max(least_delay(stream), 0))

    def masked(self, stream: Stream, fill: Liftable) -> Value:
        """The block, with `fill` in place of the junk before the signal starts."""
        if stream.folds > 1:
            return stream.folded(self.masked(stream.unfolded(), fill))
        if stream.delay <= 0:
            return stream.block
        is_junk = self.positions(stream.block, stream, -stream.delay) < 0
        return tensor.where(along(stream.block, stream.axis, is_junk), fill, stream.block)

    def first_frames(self, stream: Stream, count: int) -> Value | Early:
        """They are kept as they pass."""
        if count <= stream.head_frames:
            head = self.head(stream, count)
            return head if stream.ready is None else Early(head, stream.ready)
        stream = self.settled(stream)
        own = stream.unfolded() if stream.folds > 1 else stream
        block, axis, ready = own.block, own.axis, (own.delay + count - 1) // own.rate
        first = tensor.full(replaced(block.shape, axis, count), 0, block.dtype)
        state = self.state("first frames", first)

        def collect() -> list[Value]:
            places = tensor.iota(count, I32) - self.position(own.rate, -own.delay)
            inside = tensor.clip(places, 0, block.shape[axis] - 1)
            is_here = along(block, axis, tensor.equal(places, inside))
            return [tensor.where(is_here, tensor.take(block, inside, axis), state)]

        (kept,) = branch(self.elapsed <= ready, collect, lambda: [state])
        self.carry(state, kept)
        return Early(stream.folded(kept) if stream.folds > 1 else kept, ready)


def least_delay(stream: Stream) -> int:
    """A frame of the head cannot be passed on before the head is complete."""
    return stream.delay if stream.ready is None else max(stream.delay, stream.ready * stream.rate)


def along(x: Value, axis: int, vector: Value) -> Value:
    """`vector`, shaped to broadcast along one axis of `x`."""
    return vector.reshape(replaced((1,) * x.rank, axis, vector.shape[0]))


def _copies(values: Sequence[Value], is_copied: Callable[[ops.Op], bool]) -> list[Value]:
    """The same values from new nodes, which a branch that is being built takes as its own."""
    new: dict[Value, Value] = {}
    roots = (x.node for x in values)
    for node in in_order(roots, lambda node: node.is_static or not is_copied(node.op)):
        copy = Node(node.op, (new.get(x, x) for x in node.args), node.origin)
        new.update(zip(node.results, copy.results, strict=True))
    return [new.get(x, x) for x in values]
