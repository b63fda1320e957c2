"""Constant folding, shape folding and common subexpression elimination."""

from __future__ import annotations

from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.static import known, known_sizes
from nnkiln.ir.values import Node, Value, constant, lift, literal
from nnkiln.passes.rewriting import Rule, Uses

_MAX_CREATED = 1 << 22
"""How many elements a folded constant may have, beyond four times those of its operands."""


def uniform(value: Value) -> Value | None:
    """If the value is a literal or a broadcast of one, that literal."""
    if isinstance(value.op, ops.Broadcast):
        (value,) = value.args
    return value if isinstance(value.op, ops.Literal) else None


def number_in(value: Value) -> float | None:
    found = uniform(value)
    return found.op.value if found is not None and isinstance(found.op, ops.Literal) else None


def fold_empty(value: Value, uses: Uses) -> Value | None:
    """A tensor without elements needs no computing."""
    if value.args and 0 in value.shape and uniform(value) is None:
        return tensor.full(value.shape, 0, value.dtype)
    return None


def fold_uniform(value: Value, uses: Uses) -> Value | None:
    """A view, pad or concatenation of a single literal -> a broadcast of that literal."""
    if isinstance(value.op, ops.View | ops.Assembly) and uniform(value) is None:
        first, *others = map(uniform, value.args)
        if first is not None and all(x is not None and x.op == first.op for x in others):
            return tensor.broadcast_to(first, value.shape)
    return None


def sink_broadcast(value: Value, uses: Uses) -> Value | None:
    """f(broadcast(a), b) -> broadcast(f(a, b)): compute each distinct element once."""
    if isinstance(value.op, ops.Elementwise):
        args = [arg.args[0] if isinstance(arg.op, ops.Broadcast) else arg for arg in value.args]
        if tuple(args) != value.args:
            return tensor.broadcast_to(value.with_args(*args), value.shape)
    return None


def fold_constant(value: Value, uses: Uses) -> Value | None:
    """Evaluate an op of constants, unless the result would take much more room than they do."""
    expands = isinstance(value.op, ops.Broadcast | ops.Decode)
    if not (value.node.is_static and value.args) or expands:
        return None
    stored = [arg for arg in value.args if isinstance(arg.op, ops.Constant)]
    if isinstance(value.op, ops.View) and not stored and value.rank:
        return None
    if value.type.max_size > _MAX_CREATED + 4 * sum(arg.type.max_size for arg in stored):
        return None
    # Layers that share weights fold them alike, and then have to share the result too.
    key = (value.op, *map(_identity, value.args))
    if key in uses.folded:
        return uses.folded[key]
    if (data := known(value)) is None:
        formula = known_sizes(value) if value.rank == 0 and value.dtype.kind == "i" else None
        is_folded = isinstance(value.op, ops.Cast) and isinstance(value.args[0].op, ops.SizeOf)
        return lift(formula[0], value.dtype) if formula and not is_folded else None
    if data.size == 1 and not any(arg.type.is_float for arg in stored):
        return tensor.broadcast_to(literal(data.item(), value.dtype), value.shape)
    folded = constant(data)
    if any(not uses.once(arg) or arg in uses.folded.values() for arg in stored):
        uses.folded[key] = folded
    return folded


def _identity(value: Value) -> object:
    """Equal for the same value, and for tensors of one type that are full of the same number."""
    number = uniform(value)
    return value if number is None else (number.op, value.shape)


FOLDING: tuple[Rule, ...] = (fold_empty, fold_uniform, sink_broadcast, fold_constant)


def merge_common(graph: Graph) -> Graph:
    """Common subexpression elimination: nodes with the same op and operands become one."""
    new: dict[Value, Value] = {}
    seen: dict[tuple[ops.Op, tuple[Value, ...]], Node] = {}
    for node in graph.nodes:
        args = tuple(new[arg] for arg in node.args)
        if (node.op, args) not in seen:
            seen[node.op, args] = node.with_args(args)
            if isinstance(node.op, Control):
                op = node.op.with_bodies([merge_common(body) for body in node.op.bodies])
                seen[node.op, args] = Node(op, args, node.origin)
        new.update(zip(node.results, seen[node.op, args].results, strict=True))
    effects = tuple(node for node in seen.values() if isinstance(node.op, ops.Effect))
    return Graph(graph.inputs, tuple(new[value] for value in graph.outputs), effects)
