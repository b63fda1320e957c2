"""Bufferization: turns a graph of values into statements that read and write buffers.

Buffers are assigned from the outputs back, in destination-passing style. An output, a
concatenation, a padded tensor or a loop's result offers a view of its buffer to the value that
fills that part, so that the producing kernel writes there directly. A value that cannot take the
offer gets a buffer of its own, and is copied.

An update, a loop-carried value and a state are first given fresh buffers and explicit copies,
which is always correct. `coalescing` then removes each copy whose two buffers can be one. A cache
needs neither: its buffer is offered to its next value, whose first part is there already.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from nnkiln.backend.plan.buffers import (
    BufferView,
    IsPlanar,
    in_panels,
    in_planes,
    never_planar,
    row_major,
    with_aligned_rows,
)
from nnkiln.backend.plan.coalescing import coalesce
from nnkiln.backend.plan.expansion import Expansion
from nnkiln.backend.plan.fusion import fuse
from nnkiln.backend.plan.loop_nest import Buffer, LoopNest, Source, Space, Store
from nnkiln.backend.plan.ordering import overwritten, schedule
from nnkiln.backend.plan.rings import Ring, recalls
from nnkiln.backend.plan.statements import Branch, Call, Copy, Guard, Repeat, RoutineCall, Statement
from nnkiln.ir import ops
from nnkiln.ir.control import If, Loop
from nnkiln.ir.elements import IterationSpace, Load, Operand, extent, new_axes
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Size, Symbol, flatten, stride, substitute, symbols_in, upper
from nnkiln.ir.types import Shape, replaced
from nnkiln.ir.values import Node, Value, in_order, types_of

_MAX_DESTINATIONS = 2
"""How many buffers one kernel writes its result to. Each is live from that kernel on, so more of
them would enlarge the arena."""
_MAX_AVERAGED = 4096


def bufferize(
    graph: Graph,
    inputs: Sequence[Operand],
    outputs: Sequence[Sequence[BufferView]],
    carried: Sequence[tuple[int, BufferView]] = (),
    rings: Sequence[Ring] | None = None,
    is_planar: IsPlanar = never_planar,
) -> list[Statement]:
    """Statements that write each output of the graph to all of its views in `outputs`.

    Each of `carried` is a state: the number of the output that is its next value, and the view
    that holds it between runs. The states that `Recall`s slide are in `rings` instead.
    A tensor that `is_planar` is stored a channel at a time.
    """
    rings = list(map(Ring, recalls(graph))) if rings is None else rings
    statements = _Bufferizer(graph, inputs, None, rings, is_planar).run(outputs, carried)
    opening = (guard for ring in rings for guard in ring.opening())
    return coalesce([*opening, *statements, *(x.closing() for x in rings)])


def copied(value: Value, source: Operand) -> tuple[Operand, list[Statement]]:
    """The value in a buffer of its own, and the statements that put it there."""
    view = row_major(value.type)
    return Operand(value.type, view.load), _copy(value, source, [view])


def _nest(space: IterationSpace, views: Sequence[BufferView]) -> LoopNest:
    stores = (
        Store(view.buffer, view.address(index), element)
        for index, element in space.points
        for view in views
    )
    return LoopNest(space.axes, tuple(stores), space.ordered)


def _fill_nests(source: Operand, shape: Shape, views: Sequence[BufferView]) -> list[LoopNest]:
    """The nest, if any is needed, that broadcasts `source` to `shape` and writes it to `views`."""
    if 0 in shape or not views:
        return []
    axes, index = new_axes("i", shape)
    return [_nest(IterationSpace(axes, ((index, source.stretched(index)),)), views)]


def _lacking(source: Operand, views: Sequence[BufferView]) -> list[BufferView]:
    """The views that do not hold `source` already, as that of a cache holds its past."""
    if not any(view.buffer.space is Space.STATE for view in views):
        return list(views)
    index = new_axes("i", source.type.shape)[1]
    held = (x.buffer, x.address) if isinstance(x := source[index], Load) else None
    return [view for view in views if not index or (view.buffer, view.address(index)) != held]


def _copy(value: Value, source: Operand, views: Sequence[BufferView]) -> list[Statement]:
    """Write `source` to each view. A whole buffer gets its own `Copy`, which may be coalesced."""
    if 0 in value.shape or not (views := _lacking(source, views)):
        return []
    index = new_axes("i", value.shape)[1]
    element, fill = source[index], partial(_fill_nests, source, value.shape)
    copies: list[Statement] = []
    others = []
    for view in views:
        if (
            isinstance(element, Load)
            and element.address == view.address(index)
            and element.buffer.length == view.buffer.length == value.type.size
        ):
            copies.append(Copy(partial(fill, [view]), value, element.buffer, view.buffer))
        else:
            others.append(view)
    return [Call(partial(fill, others), value, None), *copies] if others else copies


def _formula_of(scalar: Value) -> Size | None:
    """None if the data decides the integer."""
    match scalar.op:
        case ops.SizeOf(size):
            return size
        case ops.Literal(number):
            return int(number)
    return None


def _mean(count: Size, counter: Symbol | None) -> float:
    """The average of a count over the values of `counter`; its bound if more goes into it."""
    if counter is None or symbols_in(count) != {counter} or upper(extent(counter)) > _MAX_AVERAGED:
        return upper(count)
    values = range(upper(extent(counter)))
    return fmean(max(upper(substitute(count, {counter: at})), 0) for at in values)


class _Bufferizer:
    """Bufferizes one graph: a model's, or the body of a branch or a loop."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Operand],
        counter: Symbol | None = None,
        rings: Sequence[Ring] = (),
        is_planar: IsPlanar = never_planar,
    ) -> None:
        """`counter` is that of the loop whose body the graph is."""
        self.rings, self.is_planar = {ring.node: ring for ring in rings}, is_planar
        self.graph, self.fusion, self.counter = graph, fuse(graph), counter
        self.inputs = dict(zip(graph.inputs, inputs, strict=True))
        self.views: defaultdict[Value, list[BufferView]] = defaultdict(list)
        """Where the producer of each stored value writes it. Readers use the first view."""
        self.copies: defaultdict[Value, list[BufferView]] = defaultdict(list)
        """Where each value is copied. That is done at once, so its own buffer is free early."""
        self.written_by_loop: set[Value] = set()
        """Stored transposes and reshapes that need no kernel, since a loop writes that layout."""
        self.copied_pieces: dict[Node, list[tuple[Value, Shape, list[BufferView]]]] = {}
        """For each assembly, its operands with the views that they still have to be copied to."""
        self.contiguous = {x for node in graph.nodes for x in overwritten(node)}
        """Values whose rows must not be padded: they are reshaped, or updated in place."""
        self.contiguous.update(n.args[0] for n in graph.nodes if isinstance(n.op, ops.Reshape))
        self.order = {node: at for at, node in enumerate(schedule(graph, self.fusion.stored))}
        self.written_in_place: set[Node] = set()
        """Updates that need no kernel, since the producer of the new part writes it there."""
        self.statements: list[Statement] = []

    def run(
        self,
        outputs: Sequence[Sequence[BufferView]],
        carried: Sequence[tuple[int, BufferView]] = (),
    ) -> list[Statement]:
        # The next values go to fresh buffers, since the old ones may be read until the end.
        fresh = {number: row_major(self.graph.outputs[number].type) for number, _ in carried}
        for number, (value, views) in enumerate(zip(self.graph.outputs, outputs, strict=True)):
            destinations = [*views, fresh[number]] if number in fresh else views
            self.copies[value] += self._offer(value, destinations)
        for node in reversed(self.graph.nodes):
            self._assign_buffers(node)
        for node in self.order:
            self._emit(node)
            for value in node.results:
                self.statements += _copy(value, self._operand(value), self.copies[value])
        for number, view in carried:
            value = self.graph.outputs[number]
            self.statements += _copy(value, Operand(value.type, fresh[number].load), [view])
        return self.statements

    # Assigning buffers, from the outputs back

    def _offer(self, value: Value, views: Sequence[BufferView]) -> list[BufferView]:
        """Have the producer of `value` write to these views. Returns those that it cannot."""
        return [view for view in views if not self._accepts(value, view)]

    def _accepts(self, value: Value, view: BufferView) -> bool:
        op = value.op
        if value not in self.fusion.stored:
            if isinstance(op, ops.Slice) and op.is_whole:
                return self._accepts(value.args[0], view)
            return isinstance(op, ops.Reshape) and self._accepts(
                value.args[0], view.reindexed(partial(op.result_index, x=value.args[0].type))
            )
        is_written_once = isinstance(op, ops.Formulaic | ops.Assembly | If) or (
            isinstance(op, Loop) and value.number >= op.carried
        )
        if is_written_once and len(self.views[value]) < _MAX_DESTINATIONS:
            self.views[value].append(view)
            return True
        return False

    def _assign_buffers(self, node: Node) -> None:
        """Allocate for the results that were offered nothing, and make offers to the operands."""
        if node in self.rings:
            self._offer_ring(self.rings[node])
        for value in node.results:
            if value in self.fusion.stored and value not in self.inputs and not self.views[value]:
                self.views[value].append(view := self._allocate(value))
                if isinstance(node.op, Source):
                    view.buffer.space, view.buffer.source = Space.WEIGHTS, node.op
        if isinstance(node.op, ops.Rearrangement) and node.results[0] in self.fusion.stored:
            self._offer_to_loop(node.results[0])
        if isinstance(node.op, Loop):
            for initial, last in zip(overwritten(node), node.results, strict=False):
                if not initial.node.is_static:
                    self.copies[initial] += self.views[last]
        if isinstance(node.op, ops.UpdateSlice):
            self._offer_to_update(node)
        if isinstance(node.op, ops.Assembly):
            self.copied_pieces[node] = []
            for number, start, shape in node.op.pieces(*types_of(node.args)):
                part = node.args[number]
                views = [view.starting_at(start) for view in self.views[node.results[0]]]
                if part.shape == shape and part in self.inputs:
                    views = _lacking(self.inputs[part], views)
                elif part.shape == shape:
                    views = self._offer(part, views)
                self.copied_pieces[node].append((part, shape, views))

    def _offer_ring(self, ring: Ring) -> None:
        """The history is in place already, and the block's producer writes behind it."""
        (state, block), window = ring.node.args, ring.node.results[0]
        self.views[window].append(ring.window)
        self.copied_pieces[ring.node] = [(block, block.shape, self._offer(block, [ring.block]))]
        if isinstance(state.op, If):  # It gives the history its first value.
            self.views[state].insert(0, ring.state(state.shape))

    def _offer_to_update(self, node: Node) -> None:
        """Have the new part computed in its place. The old value has to be there by then."""
        (old, part, *starts), (view,) = node.args, self.views[node.results[0]]
        corner = tuple(at for at in map(_formula_of, starts) if at is not None)
        is_alone = self.graph.uses[old] == 1 == self.graph.uses[part]
        is_next = isinstance(part.op, ops.Formulaic) and not isinstance(part.op, ops.View)
        is_next = is_next and self.order[old.node] < self.order[part.node]
        can_offer = is_alone and (old in self.inputs or is_next) and len(corner) == len(starts)
        if can_offer and self._accepts(part, view.starting_at(corner)):
            self.copies[old].append(view)
            self.written_in_place.add(node)

    def _offer_to_loop(self, rearranged: Value) -> None:
        """If a loop's result is only used transposed or reshaped, have it written that way."""
        value, views = rearranged, self.views[rearranged]
        while isinstance(op := value.op, ops.Rearrangement):
            (value,) = value.args
            views = [view.reindexed(partial(op.result_index, x=value.type)) for view in views]
            if self.graph.uses[value] > 1 or value in self.fusion.stored:
                break
        is_scan_output = isinstance(value.op, Loop) and value.number >= value.op.carried
        if is_scan_output and self.graph.uses[value] == 1:
            self.views[value] += views
            self.written_by_loop.add(rearranged)

    def _allocate(self, value: Value) -> BufferView:
        if isinstance(value.op, ops.Packed):
            return in_panels(value.type, value.op.depth)
        can_align = isinstance(value.op, ops.Formulaic) and value not in self.contiguous
        is_free = (
            isinstance(value.op, ops.Formulaic | ops.Assembly) and value not in self.contiguous
        )
        if is_free and self.is_planar(value.type):
            return in_planes(value.type)
        return with_aligned_rows(value.type) if can_align else row_major(value.type)

    # Emitting statements, from the inputs on

    def _is_in_memory(self, value: Value) -> bool:
        return value in self.inputs or value in self.fusion.stored

    def _operand(self, value: Value, kernel: Expansion | None = None) -> Operand:
        """A value as a function of its index: a load if it is stored, else its expression."""
        if value in self.inputs:
            return self.inputs[value]
        if value in self.fusion.stored:
            return Operand(value.type, self.views[value][0].load)
        return (kernel or Expansion(self._operand)).operand(value)

    def _emit(self, node: Node) -> None:
        operands = [self._operand(arg) for arg in node.args]
        match node.op:
            case ops.Formulaic() if node.results[0] in self.fusion.stored:
                self._emit_kernel(node.results[0])
            case ops.Assembly() | ops.Recall():
                self._emit_assembly(node)
            case ops.Update():
                self._emit_update(node, node.op, operands)
            case ops.Routine():
                pointers = tuple(map(self._pointer_to, node.args))
                arguments = node.op.arguments(*types_of(node.args))
                result = self._pointer_to(node.results[0])
                self.statements.append(RoutineCall(node, pointers, result, arguments))
            case ops.Effect():
                operand = self._pointer_to(node.args[0])
                self.statements.append(Guard(node.op, operand))
            case If(bodies):
                condition = self._pointer_to(node.args[0])
                outputs = [self.views[value] for value in node.results]
                then, otherwise = (_Bufferizer(body, operands[1:]).run(outputs) for body in bodies)
                self.statements.append(Branch(condition, then, otherwise))
            case Loop():
                self._emit_loop(node, node.op, operands)
            case op:
                assert isinstance(op, ops.Formulaic | ops.Input | Source), f"{op.name} is left"

    def _emit_assembly(self, node: Node) -> None:
        """One kernel for all the pieces that their producers have not written already."""
        result, pieces = node.results[0], self.copied_pieces[node]

        def nests() -> list[LoopNest]:
            fills = (_fill_nests(self._operand(x), shape, views) for x, shape, views in pieces)
            return [nest for fill in fills for nest in fill]

        if result.type.max_size and any(views and 0 not in shape for _, shape, views in pieces):
            self.statements.append(Call(nests, result, node, (node,)))

    def _emit_update(self, node: Node, op: ops.Update, operands: list[Operand]) -> None:
        """A copy of the first operand, and then a kernel that changes the copy in place."""
        (result,), (old, *others) = node.results, operands
        views = self.views[result]

        def nests() -> list[LoopNest]:
            return [_nest(op.iteration_space(self._operand(result), *others), views)]

        if result.type.max_size and node not in self.written_in_place:
            self.statements += [*_copy(result, old, views), Call(nests, result, node, (node,))]

    def _emit_kernel(self, root: Value) -> None:
        if not root.type.max_size or root in self.written_by_loop:
            return

        def is_outside(node: Node) -> bool:
            return node is not root.node and self._is_in_memory(node.results[0])

        nodes = tuple(sorted(in_order([root.node], is_outside), key=lambda node: node.serial))
        computing = [node for node in nodes if node.args and not isinstance(node.op, ops.View)]
        anchor, _ = self.fusion.anchors.get(root, (None, []))
        main = anchor.node if anchor is not None else computing[-1] if computing else None
        self.statements.append(Call(partial(self._kernel_nests, root), root, main, nodes))

    def _kernel_nests(self, root: Value) -> list[LoopNest]:
        """The kernel iterates over the axes of its anchor, or else over those of its result."""
        kernel = Expansion(self._operand)
        anchor, route = self.fusion.anchors.get(root, (None, []))
        if anchor is None:
            axes, index = new_axes("i", root.shape)
            space = IterationSpace(axes, ((index, kernel.expand(root, index)),))
        else:
            assert isinstance(anchor.op, ops.Anchor)
            own = anchor.op.iteration_space(
                anchor.type, *(self._operand(x, kernel) for x in anchor.args)
            )
            points = (kernel.epilogue(root, anchor, route, *point) for point in own.points)
            space = IterationSpace(own.axes, tuple(points))
        return [_nest(space, self.views[root])]

    def _emit_loop(self, node: Node, op: Loop, operands: list[Operand]) -> None:
        """A carried value lives in the buffer of its result, which holds its initial value now."""
        (body,) = op.bodies
        last_values, scan_outputs = node.results[: op.carried], node.results[op.carried :]
        carried = []
        for number, value in enumerate(last_values):
            (view,) = self.views[value]
            if node.args[number].node.is_static:  # It frees no buffer, so it is copied only now.
                self.statements += _copy(node.args[number], operands[number], [view])
            operands[number] = self._operand(value)
            if body.outputs[number] is not body.inputs[number]:
                carried.append((number, view))
        outputs: list[list[BufferView]] = [[] for _ in last_values]
        for value, at in zip(scan_outputs, op.placements, strict=True):
            start = replaced((0,) * value.rank, at.axis, at.start)
            outputs.append([view.starting_at(start) for view in self.views[value]])
        statements = _Bufferizer(body, operands, op.counter).run(outputs, carried)
        condition = self._pointer_to(last_values[0]) if op.conditional else None
        overlaps = any(stride(at.start, op.counter) is None for at in op.placements)
        trips = 1 if condition else _mean(extent(op.counter), self.counter)
        loop = Repeat(op.counter, condition, statements, not op.carried, overlaps, trips)
        self.statements.append(loop)

    def _pointer_to(self, value: Value) -> Load[Buffer]:
        """The first element of the value in row-major order. Emits a copy if it is not so now."""
        axes, index = new_axes("i", value.shape)
        element = self._operand(value)[index]
        if isinstance(element, Load):
            start = element.address - flatten(index, value.shape)
            if symbols_in(start).isdisjoint(axes):
                return Load(element.dtype, element.buffer, start)
        view = row_major(value.type)
        self.statements += _copy(value, self._operand(value), [view])
        return view.load((0,) * value.rank)
