"""Turns a graph into statements: gives each stored value its place, and each kernel its nest.

Places are handed out from the outputs back. An output, a concatenation, a padded tensor or a
loop's result offers each of its parts to the value that fills it, so that the kernel which makes
the value writes it there and nothing is copied. What cannot take an offer is copied after all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from nnkiln.backend.plan.buffers import BufferView, row_major, with_aligned_rows
from nnkiln.backend.plan.expansion import Expansion
from nnkiln.backend.plan.fusion import fuse
from nnkiln.backend.plan.loop_nest import Buffer, LoopNest, Source, Space, Store
from nnkiln.backend.plan.statements import (
    Branch,
    Call,
    Guard,
    Repeat,
    RoutineCall,
    Statement,
    flattened,
    reads,
    writes,
)
from nnkiln.ir import ops
from nnkiln.ir.control import If, Loop
from nnkiln.ir.elements import IterationSpace, Load, Operand, new_axes
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import flatten, stride, symbols_in
from nnkiln.ir.types import Shape, replaced
from nnkiln.ir.values import Node, Value, in_order, types_of

_MAX_PLACES = 2
"""How many places one kernel writes a value to. More would keep far-off buffers alive."""


def bufferize(
    graph: Graph,
    inputs: Sequence[Operand],
    outputs: Sequence[Sequence[BufferView]],
    carried: Sequence[tuple[int, BufferView]] = (),
) -> list[Statement]:
    """Statements that write each output of the graph to all of its places.

    Each of `carried` numbers an output that replaces an input, and gives the place of both.
    """
    fresh = {number: row_major(graph.outputs[number].type) for number, _ in carried}
    places = [[*given, *([fresh[n]] if n in fresh else [])] for n, given in enumerate(outputs)]
    statements = _Bufferizer(graph, inputs).run(places)
    copies = []
    for number, place in carried:
        value = graph.outputs[number]
        if _can_replace(statements, place.buffer, fresh[number].buffer):
            fresh[number].buffer.merged_into = place.buffer
        else:
            copies += _copy(value, Operand(value.type, fresh[number].load), [place])
    return statements + copies


def _can_replace(statements: list[Statement], old: Buffer, new: Buffer) -> bool:
    """Whether `old` is no longer read once the writing of `new` has begun."""
    begun = False
    for statement in statements:
        inside = list(flattened([statement]))
        begins = not begun and any(new in writes(step) for step in inside)
        is_safe = begins and isinstance(statement, Call) and statement.can_overwrite(old, new)
        if (begun or begins) and not is_safe and any(old in reads(step) for step in inside):
            return False
        begun |= begins
    return True


def _nest(space: IterationSpace, places: Sequence[BufferView]) -> LoopNest:
    stores = (
        Store(place.buffer, place.address(index), element)
        for index, element in space.points
        for place in places
    )
    return LoopNest(space.axes, tuple(stores), space.ordered)


def _filling(source: Operand, shape: Shape, places: Sequence[BufferView]) -> list[LoopNest]:
    if 0 in shape or not places:
        return []
    axes, index = new_axes("i", shape)
    return [_nest(IterationSpace(axes, ((index, source.stretched(index)),)), places)]


def _copy(value: Value, source: Operand, places: Sequence[BufferView]) -> list[Statement]:
    if 0 in value.shape:
        return []
    return [Call(partial(_filling, source, value.shape, places), value, None)] if places else []


class _Bufferizer:
    def __init__(self, graph: Graph, inputs: Sequence[Operand]) -> None:
        self.graph, self.fusion = graph, fuse(graph)
        self.given = dict(zip(graph.inputs, inputs, strict=True))
        self.places: defaultdict[Value, list[BufferView]] = defaultdict(list)
        """Where each stored value is written. It is read from the first."""
        self.reshaped = {node.args[0] for node in graph.nodes if isinstance(node.op, ops.Reshape)}
        self.copies: defaultdict[Value, list[BufferView]] = defaultdict(list)
        """Where each value is copied as soon as it is there, which frees its own place early."""
        self.written: set[Value] = set()
        """The stored views that need no kernel of their own."""
        self.declined: dict[Node, list[tuple[Value, Shape, list[BufferView]]]] = {}
        self.statements: list[Statement] = []

    def run(self, outputs: Sequence[Sequence[BufferView]]) -> list[Statement]:
        for value, places in zip(self.graph.outputs, outputs, strict=True):
            self.copies[value] += self._offer(value, places)
        for node in reversed(self.graph.nodes):
            self._place(node)
        for node in self._views_first():
            self._emit(node)
            for value in node.results:
                self.statements += _copy(value, self._operand(value), self.copies[value])
        return self.statements

    def _views_first(self) -> list[Node]:
        """The nodes, with each fixed view that needs no kernel right after what it is a view of."""
        times: dict[Node, int] = {}
        for now, node in enumerate(self.graph.nodes):
            is_fixed_view = isinstance(node.op, ops.View) and not node.op.symbols
            can_move = is_fixed_view and node.results[0] not in self.fusion.stored
            times[node] = times[node.args[0].node] if can_move else now
        return sorted(times, key=times.__getitem__)

    def _offer(self, value: Value, places: Sequence[BufferView]) -> list[BufferView]:
        """Have a value written straight to these places. Returns those that need a copy."""
        return [place for place in places if not self._accepts(value, place)]

    def _accepts(self, value: Value, place: BufferView) -> bool:
        op = value.op
        if value not in self.fusion.stored:
            return isinstance(op, ops.Reshape) and self._accepts(
                value.args[0],
                place.seen_through(lambda at: op.result_index(at, value.args[0].type)),
            )
        is_written_once = isinstance(op, ops.Formulaic | ops.Assembly | If) or (
            isinstance(op, Loop) and value.number >= op.carried
        )
        if is_written_once and len(self.places[value]) < _MAX_PLACES:
            self.places[value].append(place)
            return True
        return False

    def _place(self, node: Node) -> None:
        for value in node.results:
            if value in self.fusion.stored and value not in self.given and not self.places[value]:
                self.places[value].append(place := self._own_place(value))
                if isinstance(node.op, Source):
                    place.buffer.space, place.buffer.source = Space.WEIGHTS, node.op
        if isinstance(node.op, ops.Rearrangement) and node.results[0] in self.fusion.stored:
            self._pass_to_loop(node.results[0])
        if isinstance(node.op, Loop):
            for initial, kept in zip(node.args[: node.op.carried], node.results, strict=False):
                self.copies[initial] += self.places[kept]
        if isinstance(node.op, ops.Assembly):
            self.declined[node] = []
            for number, start, shape in node.op.pieces(*types_of(node.args)):
                part = node.args[number]
                places = [place.from_corner(start) for place in self.places[node.results[0]]]
                places = self._offer(part, places) if part.shape == shape else places
                self.declined[node].append((part, shape, places))

    def _pass_to_loop(self, view: Value) -> None:
        """If a view is all that is wanted of a loop's parts, the loop writes them in its layout."""
        value, places = view, self.places[view]
        while isinstance(op := value.op, ops.Rearrangement):
            (value,) = value.args
            places = [p.seen_through(partial(op.result_index, x=value.type)) for p in places]
            if self.graph.uses[value] > 1 or value in self.fusion.stored:
                break
        is_whole = isinstance(value.op, Loop) and value.number >= value.op.carried
        if is_whole and self.graph.uses[value] == 1:
            self.places[value] += places
            self.written.add(view)

    def _own_place(self, value: Value) -> BufferView:
        """Rows have no gaps between them if a reshape will run across them."""
        can_align = isinstance(value.op, ops.Formulaic) and value not in self.reshaped
        return with_aligned_rows(value.type) if can_align else row_major(value.type)

    def _operand(self, value: Value, kernel: Expansion | None = None) -> Operand:
        """A value as a function of its index: a load if it is stored, else its expression."""
        if value in self.given:
            return self.given[value]
        if value in self.fusion.stored:
            return Operand(value.type, self.places[value][0].load)
        return (kernel or Expansion(self._operand)).operand(value)

    def _emit(self, node: Node) -> None:
        operands = [self._operand(arg) for arg in node.args]
        match node.op:
            case ops.Formulaic() if node.results[0] in self.fusion.stored:
                self._emit_kernel(node.results[0])
            case ops.Assembly():
                if any(places and 0 not in shape for _, shape, places in self.declined[node]):
                    self._call(node, self._assembling)
            case ops.Update():
                self._call(node, self._updating)
            case ops.Routine():
                pointers = tuple(map(self._in_memory, node.args))
                arguments = node.op.arguments(*types_of(node.args))
                result_at = self._in_memory(node.results[0])
                self.statements.append(RoutineCall(node, pointers, result_at, arguments))
            case ops.Effect():
                operand = self._in_memory(node.args[0])
                self.statements.append(Guard(node.op, operand))
            case If(bodies):
                condition, outputs = self._in_memory(node.args[0]), self._places_of(node.results)
                then, otherwise = (bufferize(body, operands[1:], outputs) for body in bodies)
                self.statements.append(Branch(condition, then, otherwise))
            case Loop():
                self._emit_loop(node, node.op, operands)
            case op:
                assert isinstance(op, ops.Formulaic | ops.Input | Source), f"{op.name} is left"

    def _places_of(self, values: Sequence[Value]) -> list[list[BufferView]]:
        return [self.places[value] for value in values]

    def _call(self, node: Node, nests: Callable[[Node], list[LoopNest]]) -> None:
        if node.results[0].type.max_size:
            self.statements.append(Call(partial(nests, node), node.results[0], node, (node,)))

    def _assembling(self, node: Node) -> list[LoopNest]:
        return [
            nest
            for part, shape, places in self.declined[node]
            for nest in _filling(self._operand(part), shape, places)
        ]

    def _updating(self, node: Node) -> list[LoopNest]:
        assert isinstance(node.op, ops.Update)
        (result,), (first, *others) = node.results, map(self._operand, node.args)
        space, places = node.op.iteration_space(self._operand(result), *others), self.places[result]
        return [*_filling(first, result.shape, places), _nest(space, places)]

    def _emit_kernel(self, root: Value) -> None:
        if not root.type.max_size or root in self.written:
            return

        def is_outside(node: Node) -> bool:
            return node is not root.node and self._is_loaded(node.results[0])

        nodes = tuple(sorted(in_order([root.node], is_outside), key=lambda node: node.serial))
        computing = [node for node in nodes if node.args and not isinstance(node.op, ops.View)]
        anchor, _ = self.fusion.anchors.get(root, (None, []))
        main = anchor.node if anchor is not None else computing[-1] if computing else None
        self.statements.append(Call(partial(self._computing, root), root, main, nodes))

    def _is_loaded(self, value: Value) -> bool:
        return value in self.given or value in self.fusion.stored

    def _computing(self, root: Value) -> list[LoopNest]:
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
            points = (kernel.finish(root, anchor, route, *point) for point in own.points)
            space = IterationSpace(own.axes, tuple(points))
        return [_nest(space, self.places[root])]

    def _emit_loop(self, node: Node, op: Loop, operands: list[Operand]) -> None:
        (body,) = op.bodies
        kept, wholes = node.results[: op.carried], node.results[op.carried :]
        carried = []
        for number, value in enumerate(kept):
            (place,) = self.places[value]
            operands[number] = self._operand(value)
            if body.outputs[number] is not body.inputs[number]:
                carried.append((number, place))
        parts = [
            [
                p.from_corner(replaced((0,) * whole.rank, at.axis, at.start))
                for p in self.places[whole]
            ]
            for whole, at in zip(wholes, op.placements, strict=True)
        ]
        statements = bufferize(body, operands, [*([] for _ in kept), *parts], carried)
        condition = self._in_memory(kept[0]) if op.conditional else None
        overlaps = any(stride(at.start, op.counter) is None for at in op.placements)
        self.statements.append(Repeat(op.counter, condition, statements, not op.carried, overlaps))

    def _in_memory(self, value: Value) -> Load[Buffer]:
        """The first element of the value, laid out row-major; a copy if it has to be."""
        axes, index = new_axes("i", value.shape)
        element = self._operand(value)[index]
        if isinstance(element, Load):
            start = element.address - flatten(index, value.shape)
            if symbols_in(start).isdisjoint(axes):
                return Load(element.dtype, element.buffer, start)
        place = row_major(value.type)
        self.statements += _copy(value, self._operand(value), [place])
        return place.load((0,) * value.rank)
