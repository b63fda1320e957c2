"""Follows the time axis through a graph, and gives each value its streaming form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from nnkiln.ir import control, ops, tensor
from nnkiln.ir.composites import ConvTranspose, Softmax
from nnkiln.ir.control import Control, If, Loop, Part
from nnkiln.ir.elements import extent
from nnkiln.ir.ops import Reach
from nnkiln.ir.scalars import identity
from nnkiln.ir.sizes import Size, Symbol, fixed, product, substitute, symbols_in
from nnkiln.ir.static import known, known_sizes
from nnkiln.ir.tracing import collecting_effects, origin
from nnkiln.ir.types import I32, I64, replaced
from nnkiln.ir.values import (
    Node,
    Value,
    apply,
    constant,
    in_order,
    perform,
    types_of,
)
from nnkiln.passes.streaming import periodic, recurrence
from nnkiln.passes.streaming.blocks import Blocks, least_delay
from nnkiln.passes.streaming.movement import prepended, reshaped, trimmed
from nnkiln.passes.streaming.refusals import Reason, UnstreamableError, expect
from nnkiln.passes.streaming.sliding import slide
from nnkiln.passes.streaming.streams import (
    Dependence,
    Early,
    Failure,
    Form,
    Pattern,
    Stream,
    as_stream,
)
from nnkiln.passes.streaming.timeline import Timeline

Timed = Stream | Pattern


class Streamer:
    """Streams one graph: a model's, or the body of a loop over another axis than time."""

    def __init__(self, timeline: Timeline, blocks: Blocks, inputs: Mapping[Value, Form]) -> None:
        self.timeline, self.blocks = timeline, blocks
        self.forms: dict[Value, Form | Failure] = dict(inputs)
        self.failed_effects: list[UnstreamableError] = []
        self._counters: dict[Symbol, Size] = {}
        """What the counters of the loops around the graph have become."""
        self._coordinates: set[Node] = set()
        """The counts of frames from which the indices of gathers along time are computed."""

    def visit(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.results and node.results[0] in self.forms:
                continue
            forms: Sequence[Form | Failure]
            try:
                with origin(*node.origin):
                    forms = self._results(node) if node.results else self._effect(node)
            except UnstreamableError as error:
                error.origin = error.origin or node.origin
                forms = [(error,)] * len(node.results)
                self.failed_effects += [error] * (not node.results)
            self.forms.update(zip(node.results, forms, strict=True))

    def _results(self, node: Node) -> Sequence[Form | Failure]:
        result, given = node.results[0], [self.forms[arg] for arg in node.args]
        if (special := self._despite_failures(node, given)) is not None:
            return [special]
        if isinstance(node.op, If) and self._is_of_length(node.args[0]):
            return self._inlined(node, node.op)
        if causes := tuple(dict.fromkeys(e for x in given if isinstance(x, tuple) for e in x)):
            if any(isinstance(x, Stream) for x in given):  # This layer says more than a `Shape`.
                pairs = zip(node.args, given, strict=True)
                expect(
                    not all(x.node.is_static for x, y in pairs if isinstance(y, tuple)),
                    Reason.LENGTH,
                )
            return [causes] * len(node.results)
        operands = [x for x in given if not isinstance(x, tuple)]
        axis = self.timeline.time_axis(result.shape)
        if isinstance(node.op, Control) and self._is_timed(node, operands):
            return self._control(node, operands)
        if any(isinstance(x, Timed) for x in operands):
            self._check_folds(node, form := self._of_streams(node, operands, axis))
            return [form]
        if axis is not None:
            return [self._source(node, operands, axis)]
        return self._timeless(node, operands)

    def _bound(self, op: ops.Op) -> ops.Op:
        """The op without the signal's length in its attributes, none of which may grow with it."""
        for size in op.formulas:
            self.timeline.constant(size)
        return op.bound(self.timeline.sample | self._counters)

    # Values without a time axis, and streams from nothing

    def _timeless(self, node: Node, operands: Sequence[Form]) -> Sequence[Form]:
        values = [x.value if isinstance(x, Early) else x for x in operands]
        plain = [x for x in values if isinstance(x, Value)]
        op = self._bound(node.op)
        results = (node.with_args(plain) if op is node.op else Node(op, plain)).results
        ready = max((x.ready for x in operands if isinstance(x, Early)), default=None)
        return results if ready is None else [Early(x, ready) for x in results]

    def _source(self, node: Node, operands: Sequence[Form], axis: int) -> Form:
        """A broadcast along time, or the positions themselves."""
        (result,), blocks = node.results, self.blocks
        rate = self.timeline.rate(result.shape[axis])
        expect(rate > 0 and isinstance(node.op, ops.Broadcast | ops.Iota), Reason.LENGTH)
        given = [x.value if isinstance(x, Early) else x for x in operands]

        def frames(count: Size) -> Value:
            if given and isinstance(given[0], Value):
                return tensor.broadcast_to(given[0], self.timeline.resized(result.shape, count))
            return tensor.iota(count, result.dtype)

        def at(delay: int) -> Stream:
            with origin(*node.origin):
                block, head = frames(blocks.hops * rate), frames(-delay) if delay < 0 else None
                if not given:
                    block += (blocks.elapsed * rate - delay).astype(result.dtype)
            return Stream(block, axis, rate, delay, Dependence.none(rate, self.timeline.hop), head)

        if operands and isinstance(operands[0], Early):
            return at(operands[0].ready * rate)
        return Pattern(axis, cache(at))

    # Ops that may have an operand which cannot be streamed

    def _despite_failures(self, node: Node, given: Sequence[Form | Failure]) -> Form | None:
        """Indices and weights that are computed from the length, and what follows the signal."""
        result, timeline = node.results[0], self.timeline
        match node.op, given:
            case ops.Concat(axis), _ if timeline.rate(result.shape[axis]):
                return self._joined(node, given, axis)
            case ops.Gather(axis), [x, _] if self._are_positions(node.args[1]):
                if isinstance(x, Timed) and x.axis == axis:
                    length, indices = node.args[0].shape[axis], node.args[1]
                    self._coordinates.update(_counts_in(indices))
                    return periodic.gathered(self.blocks, timeline, as_stream(x), length, indices)
                if isinstance(x, Value | Early):
                    return self._sliding(node, [x, self._pattern(node.args[1])])
            case ops.Scatter(combine), [Stream() | Pattern() as x, _, Stream() | Pattern() as new]:
                if self._are_positions(node.args[1]):
                    where = (result.shape[0], node.args[1])
                    new = as_stream(new)
                    return periodic.scattered(self.blocks, timeline, x, *where, new, combine)
            case ops.Map("threefry"), _ if self._are_positions(node.args[2]):
                return self._drawn(node, given)
            case ops.Map("mul"), [Stream() as x, _] if self._are_weights(node.args[1]):
                try:
                    return self._sliding(node, [x, self._pattern(node.args[1])])
                except UnstreamableError:
                    return None  # The second operand may still be a plain function of time.
        if node.is_static and any(isinstance(x, tuple) for x in given) and result.dtype == I64:
            # A part of a shape, such as the number of channels.
            found = known_sizes(result) if result.type.is_fixed else None
            if found is not None and not any(map(timeline.rate, found)):
                return tensor.size_vector(list(map(timeline.constant, found))).reshape(result.shape)
        return None

    def _is_of_length(self, value: Value) -> bool:
        return value.node.is_static and self.timeline.goes_into(in_order([value.node]))

    def _are_positions(self, value: Value) -> bool:
        return value.node.is_static and self.timeline.time_axis(value.shape) is not None

    def _are_weights(self, value: Value) -> bool:
        """Whether it comes from the coordinates of a resizing, as interpolation weights do.

        From a running count of frames in floats, they would get coarser as time goes on.
        """
        return self._are_positions(value) and not self._coordinates.isdisjoint(_counts_in(value))

    def _pattern(self, value: Value) -> Pattern:
        axis = self.timeline.time_axis(value.shape)
        assert axis is not None
        return periodic.pattern(self.blocks, self.timeline, value, axis)

    def _drawn(self, node: Node, given: Sequence[Form | Failure]) -> Stream:
        """Random bits. Each run has a key of its own, so its positions can start at 0."""
        (result,), timeline = node.results, self.timeline
        axis, key = timeline.time_axis(result.shape), [x for x in given if isinstance(x, Value)]
        expect(len(key) == 3, Reason.WHOLE)
        assert axis is not None
        rate = timeline.rate(result.shape[axis])
        shape = timeline.resized(result.shape, self.blocks.hops * rate)
        positions = tensor.iota(product(shape), I32).reshape(shape)
        block = result.with_args(*key[:2], positions, key[2])
        return Stream(block, axis, rate, 0, Dependence.none(rate, timeline.hop))

    def _joined(self, node: Node, given: Sequence[Form | Failure], axis: int) -> Form | None:
        """A stream never ends, so the parts after it are left out."""
        growing = [at for at, x in enumerate(node.args) if self.timeline.rate(x.shape[axis])]
        *before, stream = given[: growing[0] + 1]
        parts = [x for x in before if isinstance(x, Value | Early)]
        if len(parts) < len(before) or not isinstance(stream, Timed):
            return None
        expect(len(growing) == 1, Reason.END)
        self._check_folds(node, stream)
        return prepended(self.blocks, parts, as_stream(stream)) if parts else stream

    # Ops on streams

    def _of_streams(self, node: Node, operands: Sequence[Form], axis: int | None) -> Form:
        first = operands[0]
        if not isinstance(first, Timed):
            return self._sliding(node, operands)
        match node.op:
            case ops.Slice() as op:
                return self._sliced(node, op, first)
            case ops.Gather(along) if along == first.axis:
                return self._picked(first, operands[1])
            case ops.Pad() as op:
                return self._padded(op, first, operands[1])
            case ops.Reshape(shape) if axis is not None:
                return reshaped(self.blocks, first, self.timeline.resized(shape, 0), axis)
            case ops.Cumulate(function, along) if along == axis:
                return recurrence.cumulated(self.blocks, function, as_stream(first))
            case ConvTranspose() as op:
                with collecting_effects():
                    defined = op.decompose(*node.args)
                self.visit(in_order([defined.node], lambda x: x.results[0] in self.forms))
                if isinstance(form := self.forms[defined], tuple):
                    raise form[0]
                return form
        return self._sliding(node, operands)

    def _check_folds(self, node: Node, result: Form) -> None:
        """Where outer axes are joined to time, each of their rows has to keep its own frames."""
        if not isinstance(result, Timed) or (folds := as_stream(result).folds) == 1:
            return
        line = self.timeline.line(node.results[0].shape[result.axis])
        expect(line.offset % folds == 0, Reason.WHOLE)
        if isinstance(node.op, ops.Slice | ops.Assembly):
            sizes = (x.shape[result.axis] for x in node.args if x.rank)
            expect(
                all(self.timeline.rate(n) and self.timeline.line(n) == line for n in sizes),
                Reason.WHOLE,
            )

    def _sliding(self, node: Node, operands: Sequence[Form]) -> Form:
        (result,), timeline = node.results, self.timeline
        axis = timeline.time_axis(result.shape)
        reaches = None if axis is None else _reaches(node, axis)
        if axis is None or reaches is None:
            raise UnstreamableError(_reason_of(node.op))
        for operand, reach in zip(operands, reaches, strict=True):
            along = operand.axis if isinstance(operand, Timed) else None
            expect(along == (reach and reach.axis), _reason_of(node.op))

        def compute(args: Sequence[Value], length: Size) -> Value:
            op = node.op.for_tile(axis, length)
            if isinstance(op, ops.Broadcast):
                op = ops.Broadcast(replaced(op.shape, axis, length))
            with origin(*node.origin):
                if isinstance(op, ops.Gather) and reaches[1]:  # Junk may be out of range.
                    args = [args[0], tensor.clip(args[1], 0, args[0].shape[op.axis] - 1)]
                return apply(self._bound(op), *args)

        window = next(reach for reach in reaches if reach)._replace(axis=axis)
        return slide(self.blocks, compute, operands, window)

    def _sliced(self, node: Node, op: ops.Slice, x: Timed) -> Form:
        timeline, axis = self.timeline, x.axis
        start, count, step = op.starts[axis], op.shape[axis], op.steps[axis]
        is_reversed = step < 0 and timeline.rate(count)
        expect(not timeline.rate(start), Reason.BACKWARDS if is_reversed else Reason.END)
        first, frames = timeline.constant(start), timeline.resized((count,), 0)[0]
        expect(isinstance(first, int) and isinstance(frames, int), Reason.OTHER_SIZE)
        if not timeline.rate(count):
            expect(as_stream(x).folds == 1, Reason.WHOLE)
            needed = max(fixed(first), fixed(first + (frames - 1) * step)) + 1
            return self._timeless(node, [self.blocks.first_frames(as_stream(x), needed)])[0]
        expect(
            timeline.rate(count) * step == timeline.rate(node.args[0].shape[axis]), Reason.LENGTH
        )

        def compute(args: Sequence[Value], length: Size) -> Value:
            part = replace(op.for_tile(axis, length), starts=replaced(op.starts, axis, 0))
            with origin(*node.origin):
                return apply(self._bound(part), *args)

        return slide(self.blocks, compute, [trimmed(x, fixed(first))], Reach(axis, step))

    def _picked(self, x: Timed, indices: Form) -> Form:
        """Frames at fixed positions."""
        found = known(indices) if isinstance(indices, Value) else None
        expect(found is not None and as_stream(x).folds == 1, Reason.INDEXING)
        assert found is not None
        first = self.blocks.first_frames(as_stream(x), int(found.max(initial=0)) + 1)
        if isinstance(first, Early):
            return Early(tensor.take(first.value, constant(found), x.axis), first.ready)
        return tensor.take(first, constant(found), x.axis)

    def _padded(self, op: ops.Pad, x: Timed, fill: Form) -> Form:
        axis, frames = x.axis, self.timeline.constant(op.before[x.axis])
        self.timeline.constant(op.after[axis])
        expect(isinstance(fill, Value), Reason.WHOLE)
        assert isinstance(fill, Value)
        if frames != 0:
            stream = as_stream(x)
            before = tensor.broadcast_to(fill, replaced(stream.block.shape, axis, frames))
            x = prepended(self.blocks, [before], stream)
        rest = self._bound(ops.Pad(replaced(op.before, axis, 0), replaced(op.after, axis, 0)))
        if all(amount == 0 for amounts in rest.attributes.values() for amount in amounts):
            return x
        return slide(self.blocks, lambda args, _: apply(rest, *args), [x, fill], Reach(axis))

    # Branches, loops and checks

    def _is_timed(self, node: Node, operands: Sequence[Form]) -> bool:
        return any(isinstance(x, Timed) for x in operands) or self.timeline.goes_into([node])

    def _inlined(self, node: Node, op: If) -> list[Form | Failure]:
        """A branch on the length, as on whether it needs padding, has to go one way for all."""
        body = op.bodies[0 if self.timeline.decision(node.args[0]) else 1]
        self.forms.update(zip(body.inputs, map(self.forms.__getitem__, node.args[1:]), strict=True))
        self.visit(body.nodes)
        return [self.forms[x] for x in body.outputs]

    def _control(self, node: Node, operands: Sequence[Form]) -> Sequence[Form | Failure]:
        if not isinstance(loop := node.op, Loop):
            raise UnstreamableError(Reason.CONTROL)
        if not self.timeline.rate(extent(loop.counter)):
            return self._across(loop, operands)
        unknown = (UnstreamableError(Reason.LAST_STATE, node.origin),)
        outputs = recurrence.scanned(self.blocks, self.timeline, loop, operands)
        return [*[unknown] * loop.carried, *outputs]

    def _across(self, loop: Loop, operands: Sequence[Form]) -> list[Form]:
        """A loop over another axis, such as frequency. Its body may not mix frames."""
        blocks, (body,), made = self.blocks, loop.bodies, list[Stream]()
        expect(
            not (loop.conditional or any(isinstance(x, Early) for x in operands)), Reason.CONTROL
        )
        delay = max([0, *(least_delay(x) for x in operands if isinstance(x, Stream))])
        given = [
            blocks.delayed(as_stream(x, delay), delay) if isinstance(x, Timed) else x
            for x in operands
        ]
        kept = blocks.count_states()

        def step(trip: Size, carried: list[Value]) -> tuple[Sequence[Value], Sequence[Part]]:
            inputs = dict(zip(body.inputs, given, strict=True))
            for input, x, value in zip(body.inputs, given, carried, strict=False):
                inputs[input] = replace(x, block=value) if isinstance(x, Stream) else value
            inner = Streamer(self.timeline, blocks, inputs)
            inner._counters = self._counters | {loop.counter: trip}
            inner.visit(body.nodes)
            results = [inner.forms[x] for x in body.outputs]
            made.extend(as_stream(x, delay) for x in results if isinstance(x, Timed))
            is_pointwise = blocks.count_states() == kept and all(x.delay == delay for x in made)
            is_whole = len(made) == len(results) and not inner.failed_effects
            expect(is_pointwise and is_whole, Reason.CONTROL)
            bindings = self.timeline.sample | inner._counters
            parts = (
                Part(x.block, at.axis, *(substitute(n, bindings) for n in at[1:]))
                for x, at in zip(made[loop.carried :], loop.placements, strict=True)
            )
            return [x.block for x in made[: loop.carried]], list(parts)

        initial = [x.block for x in given[: loop.carried] if isinstance(x, Stream)]
        expect(len(initial) == loop.carried, Reason.CONTROL)
        last, scanned = control.loop(self.timeline.constant(extent(loop.counter)), initial, step)
        inputs = [x.dependence for x in given if isinstance(x, Stream)]
        dependence = Dependence.union(inputs or [made[0].dependence])
        results = zip(made, (*last, *scanned), strict=True)
        return [replace(x, block=block, dependence=dependence) for x, block in results]

    def _effect(self, node: Node) -> list[Form]:
        """Checks of the length hold by now. A check of every frame is made in each block."""
        assert isinstance(node.op, ops.Effect)
        if isinstance(node.op, ops.Measure):
            is_plain = isinstance(self.forms[node.args[0]], Value)
            expect(
                is_plain and self.timeline.length not in symbols_in(node.op.symbol.high),
                Reason.LENGTH,
            )
        elif self._is_of_length(node.args[0]):
            return []
        perform(node.op, self._in_block(node.args[0]))
        return []

    def _in_block(self, value: Value) -> Value:
        """A test of the extremes of a stream, with the extremes of its block for those."""
        if isinstance(form := self.forms[value], Value):
            return form
        match value.op, [self.forms[arg] for arg in value.args]:
            case ops.Reduce("min" | "max" as function) as op, [Stream() | Pattern() as x]:
                stream = self.blocks.settled(as_stream(x))
                return apply(op, self.blocks.masked(stream, identity(function, value.dtype)))
            case ops.Reshape() | ops.Elementwise(), _ if value.type.is_fixed:
                return value.with_args(*map(self._in_block, value.args))
        raise form[0] if isinstance(form, tuple) else UnstreamableError(Reason.WHOLE)


def _reaches(node: Node, axis: int) -> list[Reach | None] | None:
    """The op's own `reaches`, and those of ops that are not worth tiling but can be streamed."""
    match node.op:
        case ops.Concat(along) if along != axis:
            return [Reach(axis)] * len(node.args)
        case ops.Broadcast():
            return [Reach(axis)]
        case ops.ArgSort() if axis < node.args[0].rank - 1:
            return [Reach(axis)]
        case ops.Scatter() if axis:
            return [Reach(axis), None, Reach(axis)]
    return node.op.reaches(axis, *types_of(node.args))


def _reason_of(op: ops.Op) -> Reason:
    match op:
        case ops.Reduce() | ops.ArgReduce():
            return Reason.REDUCTION
        case Softmax():
            return Reason.SOFTMAX
        case ops.Gather() | ops.Scatter():
            return Reason.INDEXING
    return Reason.WHOLE


def _counts_in(value: Value) -> list[Node]:
    return [node for node in in_order([value.node]) if isinstance(node.op, ops.Iota)]
