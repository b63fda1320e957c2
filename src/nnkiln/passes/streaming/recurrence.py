"""Loops over time and running sums. What they carry from frame to frame becomes a state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nnkiln.ir import control, ops, tensor
from nnkiln.ir.control import Control, Loop, Part
from nnkiln.ir.elements import extent
from nnkiln.ir.graph import Graph
from nnkiln.ir.scalars import identity
from nnkiln.ir.sizes import Size, symbols_in
from nnkiln.ir.types import replaced
from nnkiln.ir.values import Node, Value, constant, in_order
from nnkiln.passes.streaming.blocks import Blocks, least_delay
from nnkiln.passes.streaming.refusals import Reason, UnstreamableError, expect
from nnkiln.passes.streaming.streams import Dependence, Form, Pattern, Stream, as_stream
from nnkiln.passes.streaming.timeline import Timeline


def cumulated(blocks: Blocks, function: str, stream: Stream) -> Stream:
    expect(stream.folds == 1, Reason.WHOLE)
    stream = blocks.delayed(stream, least_delay(stream))
    axis, dtype = stream.axis, stream.block.dtype
    neutral, head = identity(function, dtype), None
    first = tensor.full(replaced(stream.block.shape, axis, 1), neutral, dtype)
    if stream.head is not None:
        head = tensor.cumulate(function, stream.head, axis)
        first = tensor.narrow(head, axis, stream.head_frames - 1, 1)
    total, frames = blocks.state("running total", first), stream.block.shape[axis]
    terms = tensor.concat([total, blocks.masked(stream, neutral)], axis)
    totals = tensor.cumulate(function, terms, axis)
    blocks.carry(total, tensor.narrow(totals, axis, frames, 1))
    block = tensor.narrow(totals, axis, 1, frames)
    return replace(stream, block=block, dependence=stream.dependence.recurrent(), head=head)


def scanned(
    blocks: Blocks, timeline: Timeline, loop: Loop, operands: Sequence[Form]
) -> list[Stream]:
    """The scan outputs of a loop whose trip `t` reads and writes the frame `t`."""
    rate, trip = timeline.rate(extent(loop.counter)), loop.counter.size
    starts = [at.start for at in loop.placements]
    expect(all(loop.counter in symbols_in(start + trip) for start in starts), Reason.BACKWARDS)
    expect(not loop.conditional and all(start == trip for start in starts), Reason.CONTROL)
    initial = [x for x in operands[: loop.carried] if isinstance(x, Value)]
    others = operands[loop.carried :]
    is_plain = all(isinstance(x, Value | Stream | Pattern) for x in others)
    expect(is_plain and len(initial) == loop.carried, Reason.CONTROL)
    delay = max((least_delay(x) for x in others if isinstance(x, Stream)), default=0)
    outer = [
        blocks.delayed(as_stream(x, delay), delay) if isinstance(x, Stream | Pattern) else x
        for x in others
    ]
    streams = [x for x in outer if isinstance(x, Stream)]
    expect(all((x.rate, x.folds) == (rate, 1) for x in streams), Reason.CONTROL)
    cell = _Cell(timeline, loop, outer)

    heads: Sequence[Value | None] = [None] * len(starts)
    if delay < 0:
        initial, heads = map(_folded, cell.run(-delay, initial, of_head=True))
    states = [blocks.state("state", x) for x in initial]
    # During the delay the loop runs on junk, so it starts anew at each frame up to the first.
    restart = (blocks.position(rate, -delay), initial) if delay > 0 else None
    last, outputs = cell.run(blocks.hops * rate, states, restart=restart)
    for state, following in zip(states, last, strict=True):
        blocks.carry(state, following)
    parts = (Dependence.none(rate, timeline.hop), *(x.dependence for x in streams))
    dependence = Dependence.union(parts).recurrent() if states else Dependence.union(parts)
    results = zip(outputs, loop.placements, heads, strict=True)
    return [Stream(block, at.axis, rate, delay, dependence, head) for block, at, head in results]


class _Cell:
    """The body of a loop over time, which can be run over any stretch of its streams."""

    def __init__(self, timeline: Timeline, loop: Loop, outer: Sequence[Form]) -> None:
        self.timeline, self.loop, (self.body,) = timeline, loop, loop.bodies
        self.outer = dict(zip(self.body.inputs[loop.carried :], outer, strict=True))
        expect(not self.body.effects, Reason.CONTROL)

    def run(
        self,
        frames: Size,
        initial: Sequence[Value],
        of_head: bool = False,
        restart: tuple[Value, Sequence[Value]] | None = None,
    ) -> tuple[list[Value], list[Value]]:
        """The last carried values, and the scan outputs.

        `restart` has the position of the first frame, and the values to carry into position 0.
        """

        def step(trip: Size, carried: list[Value]) -> tuple[Sequence[Value], Sequence[Part]]:
            if restart:
                is_due, pairs = restart[0] + trip <= 0, zip(restart[1], carried, strict=True)
                carried = [tensor.where(is_due, first, own) for first, own in pairs]
            results = self._step(trip, carried, of_head)
            placed = list(zip(results[len(carried) :], self.loop.placements, strict=True))
            expect(all(x.shape[at.axis] == 1 for x, at in placed), Reason.CONTROL)
            return results[: len(carried)], [Part(x, at.axis, trip, frames) for x, at in placed]

        return control.loop(frames, initial, step)

    def _step(self, trip: Size, carried: Sequence[Value], of_head: bool) -> list[Value]:
        new: dict[Value, Form] = {
            **self.outer,
            **dict(zip(self.body.inputs, carried, strict=False)),
        }
        for node in self.body.nodes[len(self.body.inputs) :]:
            args = [new[arg] for arg in node.args]
            if args and isinstance(stream := args[0], Stream):
                source = stream.head if of_head and stream.head is not None else stream.block
                op, args[0] = self._frame_of(node.op, stream.axis, trip), source
            else:
                op = self._timeless(node.op)
            values = [x for x in args if isinstance(x, Value)]
            expect(len(values) == len(args), Reason.CONTROL)
            new.update(zip(node.results, Node(op, values, node.origin).results, strict=True))
        results = [x for output in self.body.outputs if isinstance(x := new[output], Value)]
        expect(len(results) == len(self.body.outputs), Reason.CONTROL)
        return results

    def _frame_of(self, op: ops.Op, axis: int, trip: Size) -> ops.Op:
        if not isinstance(op, ops.Slice):
            raise UnstreamableError(Reason.CONTROL)
        expect((op.starts[axis], op.shape[axis]) == (self.loop.counter.size, 1), Reason.CONTROL)
        rest = self._timeless(replace(op, starts=replaced(op.starts, axis, 0)))
        assert isinstance(rest, ops.Slice)
        return replace(rest, starts=replaced(rest.starts, axis, trip))

    def _timeless(self, op: ops.Op) -> ops.Op:
        is_free = not isinstance(op, Control) and self.loop.counter not in op.symbols
        expect(is_free and not any(map(self.timeline.rate, op.formulas)), Reason.CONTROL)
        return op.bound(self.timeline.sample)


def _folded(values: Sequence[Value]) -> list[Value]:
    """As constants, unless a knob goes into them. Constant folding itself runs no loops."""
    if any(isinstance(node.op, ops.Input) for node in in_order(x.node for x in values)):
        return list(values)
    return [constant(array) for array in Graph((), tuple(values)).run([], {})]
