"""Algorithm selection: builds each way to compute a layer, and keeps the one with the least cycles.

The cycles are those of the back end's own plan, so no algorithm has a cost model of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from nnkiln.ir import ops
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import upper
from nnkiln.ir.values import Node, Value, apply, in_order, next_serial, types_of
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.simplify.movement import merge_views
from nnkiln.passes.tiling.tile_and_fuse import Band, Rewrite, run_ending_at
from nnkiln.targets import Target

Estimate: TypeAlias = Callable[[Graph], float]
"""The cycles that a graph would take. The driver passes in the back end's function for it."""

_MIN_GAIN = 1.06
"""An estimate is not exact, and the plain algorithm has the least code and weights."""
_BEST_SHARE_OF_PEAK = 0.9
_MIN_TERMS = 20_000
"""A layer with fewer takes about a microsecond, whatever the algorithm."""


class Layer(NamedTuple):
    """An anchor, and the elementwise ops that lead from it to `root`, users first."""

    root: Value
    anchor: Value
    epilogue: Sequence[Value]
    moves: Sequence[ops.Op] = ()
    """The transposes and reshapes that follow the root. Its kernel will store in their layout."""

    @property
    def is_moved(self) -> bool:
        return any(isinstance(op, ops.Transpose) for op in self.moves)

    @property
    def members(self) -> list[Value]:
        return [*self.epilogue, self.anchor]

    def with_anchor(self, new: Value) -> Value:
        """The root, computed from another value in place of the anchor."""
        band = Band(self.root, {member: member for member in reversed(self.members)})
        return band.rebuilt({self.anchor: _giving(new)})


def _giving(value: Value) -> Rewrite:
    return lambda _: value


class Alternative(NamedTuple):
    """Another way to compute a layer's root. It is built only if it might be the fastest."""

    build: Callable[[], Value]
    operations: float = 0
    """How many it needs at least, counting a float multiply-add of one lane as one."""
    sketch: Callable[[], Value] | None = None
    """A form that takes about as long to run, and less to plan."""
    weight_bytes: int = 0

    def least_cycles(self, target: Target) -> float:
        machine = target.machine
        computing = (
            self.operations * machine.cycles[target.lanes] / target.lanes / _BEST_SHARE_OF_PEAK
        )
        loading = (self.weight_bytes > machine.cache_bytes) * self.weight_bytes
        return machine.side_by_side(computing, loading / machine.memory_bandwidth)


Algorithm: TypeAlias = Callable[[Layer, Target], Iterable[Alternative]]


def select_algorithms(
    algorithms: Sequence[Algorithm], target: Target, estimate: Estimate, by_sketches: bool = True
) -> Rule:
    """A sketch leaves out what seldom runs, so it will not do where flash has a price."""
    decided: dict[object, int] = {}
    built = set[Node]()

    def is_open(value: Value) -> bool:
        """A long epilogue may end twice, but what an algorithm has built is not chosen again."""
        return type(value.op) in (ops.Conv, ops.MatMul, ops.Pool) and value.node not in built

    def cheapest(layer: Layer) -> Value:
        anchor, start = layer.anchor, next_serial()
        assert isinstance(anchor.op, ops.Anchor)
        if anchor.type.max_size * upper(anchor.op.terms(*types_of(anchor.args))) < _MIN_TERMS:
            return layer.root
        ways = [Alternative(lambda: layer.root, operations_of(anchor, target) / _MIN_GAIN)]
        ways += (way for algorithm in algorithms for way in algorithm(layer, target))
        if len(ways) == 1:
            return layer.root
        plain = _alone(layer.root, layer, start)
        if (key := (_shape_of(plain), *(way.operations for way in ways))) not in decided:
            decided[key], least = 0, math.inf
            for at, way in sorted(enumerate(ways), key=lambda pair: pair[1].least_cycles(target)):
                if way.least_cycles(target) < least:
                    graph = _alone(((by_sketches and way.sketch) or way.build)(), layer, start)
                    if (cycles := estimate(graph) / (1 if at else _MIN_GAIN)) < least:
                        decided[key], least = at, cycles
        root = ways[decided[key]].build()
        built.update(in_order([root.node], lambda node: node.serial < start))
        return root

    def select_algorithms(value: Value, uses: Uses) -> Value | None:
        anchors, epilogue = run_ending_at(value, uses, is_open)
        root = value
        # Only one anchor can take the epilogue with it. The others are chosen on their own.
        for other in anchors[1:]:
            band = Band(root, {x: x for x in (other, *reversed(epilogue))})
            if (chosen := cheapest(Layer(other, other, ()))) is not other:
                copies = band.copies({other: _giving(chosen)})
                root, epilogue = copies[root], [copies[x] for x in epilogue]
        root = cheapest(Layer(root, anchors[0], epilogue, _moves(uses))) if anchors else root
        return None if root is value else root

    return select_algorithms


def operations_of(anchor: Value, target: Target) -> float:
    """Its multiply-adds, as so many in float as would take as long on the fastest instruction."""
    dots = (dot.cost / dot.depth for dot in target.isa.vectors[0].integer_dots)
    return anchor.node.macs * (1 if anchor.type.is_float else min(dots, default=1))


def _shape_of(graph: Graph) -> object:
    """Equal for layers that differ only in their weights."""
    ops_and_types = (
        (node.op if node.args else None, *types_of(node.results)) for node in graph.nodes
    )
    return tuple(ops_and_types)


def _moves(uses: Uses) -> list[ops.Op]:
    """The rearrangements that the value goes through with no other reader, and past any bias."""
    value, moves = uses.original, list[ops.Op]()
    while len(users := uses.readers[value]) == 1 and (user := users[0]):
        if isinstance(user.op, ops.Rearrangement):
            moves.append(user.op)
        elif not (isinstance(user.op, ops.Elementwise) and user.results[0].shape == value.shape):
            break
        value = user.results[0]
    return moves


def _alone(root: Value, layer: Layer, start: int) -> Graph:
    """The graph of a layer, with the views and the pad before it. All else becomes an input."""
    members = {member.node for member in layer.members}
    for op in layer.moves:
        root = apply(op, root)
        root = root if (merged := merge_views(root, Uses())) is None else merged

    def is_outside(node: Node) -> bool:
        is_own = node.serial > start or node in members or isinstance(node.op, ops.View | ops.Pad)
        return not (is_own or node.is_static)

    inside, new = in_order([root.node], is_outside), dict[Value, Value]()
    for arg in (arg for node in inside for arg in node.args if is_outside(arg.node)):
        new.setdefault(arg, apply(ops.Input("outer", arg.type)))
    inputs = tuple(new.values())
    for node in inside:
        results = node.with_args(new.get(arg, arg) for arg in node.args).results
        new.update(zip(node.results, results, strict=True))
    return Graph(inputs, (new[root],))
