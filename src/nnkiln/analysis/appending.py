"""Finds out whether the next value of a cache can be written where the present one lies."""

from __future__ import annotations

from nnkiln.ir import ops
from nnkiln.ir.control import If
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Size, lower
from nnkiln.ir.values import Value


def additions(graph: Graph, old: Value, new: Value, axis: int) -> list[Size] | None:
    """How many positions `new` appends to `old`, on each path through the branches that keeps it.

    A path that never reads `old` may replace it, as the first step of a merged decoder does, and
    has no entry. None if some path reads `old` and then gives something else, as a sliding window
    does: writing that in place could overwrite what is still to be read.
    """
    if not graph.uses[old]:
        return []
    first = _first_part(new, axis)
    if first is old:
        return [_whole(new).shape[axis] - old.shape[axis]]
    if not (isinstance(first.op, If) and first is _whole(new) and old in first.args[1:]):
        return None
    bodies, at = first.op.bodies, first.args[1:].index(old)
    paths = [additions(x, x.inputs[at], x.outputs[first.number], axis) for x in bodies]
    if None in paths or graph.uses[old] > 1:
        return None
    return [count for path in paths for count in path or ()]


def _whole(value: Value) -> Value:
    while isinstance(value.op, ops.Slice) and value.op.is_whole:
        (value,) = value.args
    return value


def _first_part(value: Value, axis: int) -> Value:
    while (value := _whole(value)).op == ops.Concat(axis):
        value = value.args[0]
    return value


def is_cached(value: Value) -> bool:
    """Whether it is a view of an input or a state, or of a cache with this run's part appended."""
    while isinstance(value.op, ops.View):
        (value,) = value.args
    return isinstance(value.op, ops.Input) or appends_to_cache(value)


def appends_to_cache(value: Value) -> bool:
    """Whether it looks like a cache's next value: an input that may be empty, made longer.

    Passes leave such a concatenation its layout and its type, so that it stays in place.
    """
    match value:
        case Value(ops.Concat(axis), (Value(ops.Input()) as old, *_)):
            return not isinstance(old.shape[axis], int) and lower(old.shape[axis]) == 0
    return False
