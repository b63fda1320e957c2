"""Computes only one position of a chain of ops, if that is all that is read of it.

A decoder's last logits then cost one row of its largest product, and so does an encoder's first
token in its last layer.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from nnkiln.analysis.axis_dependence import reaches_of
from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Control, If
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import replaced
from nnkiln.ir.values import Node, Value


class _Position(NamedTuple):
    axis: int
    at: Size

    def of(self, x: Value) -> Value:
        return tensor.narrow(x, self.axis, self.at, 1)


def compute_on_demand(graph: Graph) -> Graph:
    wanted = _wanted(graph)
    if not any(isinstance(x.op, ops.MatMul | If) for x in wanted):
        wanted = {}
    new: dict[Value, Value] = {}
    """What is `wanted` of each value, or else all of it."""

    def part(x: Value, position: _Position) -> Value:
        return new[x] if x in wanted else position.of(new[x])

    effects = []
    for node in graph.nodes:
        op, args = node.op, [new[arg] for arg in node.args]
        if _picked(node) and node.args[0] in wanted:
            new[node.results[0]] = args[0]
            continue
        if isinstance(op, Control):
            positions = [wanted.get(result) for result in node.results]
            op = op.with_bodies([compute_on_demand(_cut(body, positions)) for body in op.bodies])
        elif node.results and (position := wanted.get(node.results[0])):
            pairs = zip(node.args, _read(node.results[0], position) or (), strict=True)
            op, args = (
                op.for_tile(position.axis, 1),
                [part(x, p) if p else new[x] for x, p in pairs],
            )
        rebuilt = node.with_args(args) if op is node.op else Node(op, args, node.origin)
        new.update(zip(node.results, rebuilt.results, strict=True))
        effects += [] if node.results else [rebuilt]
    return Graph(graph.inputs, tuple(new[x] for x in graph.outputs), tuple(effects))


def _wanted(graph: Graph) -> dict[Value, _Position]:
    """The values of which all readers take the same position, and that can be computed so."""
    asked: defaultdict[Value, list[_Position]] = defaultdict(list)
    wanted = {}
    for node in reversed(graph.nodes):
        if picked := _picked(node):
            asked[node.args[0]].append(picked)
            continue
        for value in node.results:
            if len(asked[value]) != graph.uses[value] or len(set(asked[value])) != 1:
                continue
            position = asked[value][0]
            if isinstance(node.op, If):
                wanted[value] = position
            elif not node.is_static and (read := _read(value, position)):
                wanted[value] = position
                for arg, own in zip(node.args, read, strict=True):
                    asked[arg] += [own] if own else []
    return wanted


def _picked(node: Node) -> _Position | None:
    """The position that a slice takes, if it takes one of one axis and all of the others."""
    if not isinstance(op := node.op, ops.Slice) or op.is_whole or set(op.steps) != {1}:
        return None
    whole = node.args[0].shape
    for axis in (axis for axis, size in enumerate(whole) if size != 1):
        starts = replaced((0,) * len(whole), axis, op.starts[axis])
        if (op.starts, op.shape) == (starts, replaced(whole, axis, 1)):
            return _Position(axis, op.starts[axis])
    return None


def _read(value: Value, position: _Position) -> list[_Position | None] | None:
    """What a position of the value reads of each operand. None stands for all of it."""
    reaches = reaches_of(value, position.axis)
    if not reaches or any(reach and reach != ops.Reach(reach.axis) for reach in reaches):
        return None
    return [reach and _Position(reach.axis, position.at) for reach in reaches]


def _cut(body: Graph, positions: list[_Position | None]) -> Graph:
    pairs = zip(body.outputs, positions, strict=True)
    return replace(body, outputs=tuple(at.of(x) if at else x for x, at in pairs))
