"""Line buffering: runs a chain of layers by rows, and never stores its tensors whole.

The chain becomes one loop that carries the line buffers. In each trip, each stage scrolls its
buffer and appends the rows that are due, which are none while the pipeline fills or drains. So each
layer is there once, and the size of its kernel is fixed. A buffer starts full of its padding, of
which the sides are never written again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache

from nnkiln.analysis.axis_dependence import span_read
from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Part, loop
from nnkiln.ir.graph import Graph
from nnkiln.ir.scalars import identity
from nnkiln.ir.sizes import Size, fixed, maximum, minimum
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import replaced
from nnkiln.ir.values import Node, Value, apply, elementwise, lift, size_value
from nnkiln.passes.rewriting import Uses, rewrite
from nnkiln.passes.tiling.pipelining import ROWS, Pace, Pipeline, Stage, reduces_rows, row_reaches


def line_buffered(graph: Graph, pipelines: Iterable[Pipeline]) -> Graph:
    """The graph with each of these chains of it as a loop."""
    by_root = {pipeline.chain.root: pipeline for pipeline in pipelines}

    def stream(value: Value, uses: Uses) -> Value | None:
        pipeline = by_root.get(uses.original)
        return _as_loop(pipeline, uses.rewritten) if pipeline else None

    return rewrite(graph, (), once=[stream]) if by_root else graph


def _as_loop(pipeline: Pipeline, outside: Mapping[Value, Value]) -> Value:
    """`outside` has the replacement of each value that the chain reads from the graph."""
    root, last = pipeline.chain.root, pipeline.chain.stages[-1]
    initial = []
    for stage, type in pipeline.line_buffers():
        with origin(*stage.framed.node.origin):
            initial.append(tensor.full(type.shape, _padding(stage, outside), type.dtype))
    if reduces_rows(root):
        initial.append(tensor.full(root.shape, identity(_function(root), root.dtype), root.dtype))

    def step(number: Size, carried: list[Value]) -> tuple[list[Value], list[Part]]:
        trip = _Trip(pipeline, outside, number)
        buffers = [*map(trip.advance, pipeline.chain.stages[:-1], carried)]
        if reduces_rows(root):
            return [*buffers, trip.accumulate(last, carried[-1])], []
        return buffers, [trip.finish(last)]

    carried, scanned = loop(pipeline.trips, initial, step)
    return [*carried, *scanned][-1]


def _padding(stage: Stage, outside: Mapping[Value, Value]) -> Value:
    is_padded = stage.framed is not stage.value
    return outside[stage.framed.args[1]] if is_padded else lift(0, stage.value.dtype)


def _function(reduction: Value) -> str:
    assert isinstance(reduction.op, ops.Reduce | ops.Pool)
    return reduction.op.function


class _Trip:
    """Builds the body of the loop, stage by stage."""

    def __init__(self, pipeline: Pipeline, outside: Mapping[Value, Value], number: Size) -> None:
        self.chain, self.paces = pipeline.chain, pipeline.paces
        self.outside, self.number = outside, number
        self.buffers: dict[Stage, Value] = {}

    def advance(self, stage: Stage, buffer: Value) -> Value:
        """The stage's line buffer with the rows of this trip."""
        pace = self.paces[stage]

        def append(start: Size, count: Size, buffer: Value) -> Value:
            corner = replaced(stage.corner, stage.axis, start - self._first_held(pace))
            return _updated(buffer, self._rows(stage, start, count), corner)

        with origin(*stage.framed.node.origin):
            buffer = apply(ops.Scroll(stage.axis, pace.band), buffer) if pace.kept else buffer
            buffer = self._for_granules(stage, append, buffer)
            self.buffers[stage] = self._with_padding(stage, buffer)
        return self.buffers[stage]

    def accumulate(self, stage: Stage, total: Value) -> Value:
        """The chain's reduction so far, with the rows of this trip."""
        root = self.chain.root

        def add(start: Size, count: Size, total: Value) -> Value:
            op = root.op
            if isinstance(op, ops.Pool):
                op = replace(op, window=(fixed(count), *op.window[1:]))
            return elementwise(_function(root), total, apply(op, self._rows(stage, start, count)))

        return self._for_granules(stage, add, total)

    def finish(self, stage: Stage) -> Part:
        """The rows of the root that this trip gives: a band, or none."""
        pace = self.paces[stage]
        start, is_due = _start(pace, self._first(pace)), maximum(self._due(pace), 0)

        def step(_: Size, carried: list[Value]) -> tuple[list[Value], list[Part]]:
            return [], [Part(self._rows(stage, start, pace.band), ROWS, 0, is_due * pace.band)]

        return Part(loop(is_due, [], step)[1][0], ROWS, start, stage.height)

    def _for_granules(
        self, stage: Stage, change: Callable[[Size, Size, Value], Value], value: Value
    ) -> Value:
        """The value after `change(start, count, value)` for each granule that is due."""
        pace = self.paces[stage]
        first, due = self._first(pace), self._due(pace)
        if pace.granule == pace.band:
            return _repeated(due, lambda _, x: change(_start(pace, first), pace.band, x), value)
        first = maximum(first, pace.origin)
        if not stage.has_anchor:  # With no tile to fill, one call takes any number of rows.
            return _repeated(minimum(due, 1), lambda _, x: change(first, maximum(due, 1), x), value)
        step = pace.granule
        return _repeated(due, lambda at, x: change(_start(pace, first + at * step), step, x), value)

    def _first(self, pace: Pace) -> Size:
        """The first row that is due. It is negative while the pipeline fills."""
        return self.number * pace.band + pace.lead

    def _first_held(self, pace: Pace) -> Size:
        return self._first(pace) - pace.kept

    def _due(self, pace: Pace) -> Size:
        """How many granules of the band exist. For none it may be negative."""
        first, most = (self._first(pace) - pace.origin) // pace.granule, pace.band // pace.granule
        return minimum(minimum(first + most, pace.granules - first), min(most, pace.granules))

    def _with_padding(self, stage: Stage, buffer: Value) -> Value:
        """The rows of the band that are outside the value are padding, if any of those are read."""
        pace, corner = self.paces[stage], (0,) * buffer.rank

        def filled(x: Value, test: Size, start: Size, count: Size) -> Value:
            def fill(_: Size, x: Value) -> Value:
                shape = replaced(x.shape, stage.axis, count)
                rows = tensor.full(shape, _padding(stage, self.outside), x.dtype)
                return _updated(x, rows, replaced(corner, stage.axis, start))

            return _repeated(minimum(test, 1), fill, x)

        if stage.top and pace.origin:  # The first granule has written over the padding above.
            trip, row = divmod(pace.origin - pace.lead, pace.band)
            is_first = minimum(self.number - trip, trip - self.number) + 1
            buffer = filled(buffer, is_first, pace.kept + row, -pace.origin)
        ends = (read.count(self.paces[read.stage].height) + read.offset for read in stage.readers)
        if max(ends) > stage.top + stage.height:
            past = minimum(self._first(pace) + pace.band - stage.height, pace.band)
            count = maximum(past, 1) if pace.band > 1 else 1
            buffer = filled(buffer, past, pace.kept + pace.band - count, count)
        return buffer

    def _rows(self, stage: Stage, start: Size, count: Size) -> Value:
        """Rows of what the stage computes."""

        @cache
        def rows(value: Value, axis: int, start: Size, count: Size) -> Value:
            if value in stage.members:
                return cut(value, axis, start, count, rows, self.outside)
            if value in self.chain.buffers:
                return self._held(value, start, count)
            return tensor.narrow(self.outside[value], axis, start, count)

        return rows(stage.value, stage.axis, start, count)

    def _held(self, value: Value, start: Size, count: Size) -> Value:
        """Rows of a value that is in a line buffer."""
        stage = self.chain.buffers[value]
        corner = (0,) * value.rank if value is stage.framed else stage.corner
        row = start + corner[stage.axis] - stage.top - self._first_held(self.paces[stage])
        starts, shape = replaced(corner, stage.axis, row), replaced(value.shape, stage.axis, count)
        return apply(ops.Slice(starts, shape, (1,) * value.rank), self.buffers[stage])


def cut(
    value: Value,
    axis: int,
    start: Size,
    count: Size,
    rows: Callable[[Value, int, Size, Size], Value],
    wholes: Mapping[Value, Value],
) -> Value:
    """Rows of a value, computed from the `rows` of some operands and the `wholes` of the others."""
    args = (
        rows(arg, reach.axis, *span_read(reach, start, count)) if reach else wholes.get(arg, arg)
        for arg, reach in zip(value.args, row_reaches(value, axis) or (), strict=True)
    )
    return Node(value.op.for_tile(axis, count), args, value.node.origin).results[0]


def _repeated(trips: Size, change: Callable[[Size, Value], Value], value: Value) -> Value:
    return loop(trips, [value], lambda at, carried: ([change(at, *carried)], []))[0][0]


def _start(pace: Pace, first: Size) -> Size:
    """Where a granule starts. The last one may move up, so as to end with the last row."""
    return minimum(first, pace.height - pace.granule) if pace.overlap else first


def _updated(buffer: Value, rows: Value, corner: Iterable[Size]) -> Value:
    return apply(ops.UpdateSlice(), buffer, rows, *map(size_value, corner))
