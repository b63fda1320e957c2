"""Operator fusion: decides which values are stored. All others are computed where they are read.

A kernel computes one stored value, its root, and inlines every op between that and other stored
values. The graph is visited from the outputs back, so each value knows how the kernels of its
consumers would read it:

- a view, a widening cast or lookup, a `Decode` or a source with a formula is inlined into every
  reader;
- an elementwise op is inlined into one kernel, if no element of it would be computed twice. The
  centering of a norm is inlined into all its readers;
- an anchor (a product or a reduction) is inlined into a kernel that has none yet and reads each of
  its elements exactly once. The ops after the anchor are its epilogue: the kernel loops over the
  anchor's axes, and applies them to each tile while it is still in registers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from nnkiln.ir import ops
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import upper
from nnkiln.ir.types import I8, I32, U8
from nnkiln.ir.values import Node, Value, types_of

_MAX_DEPTH = 48
"""The longest chain of ops in a kernel. Longer ones gain nothing, and expressions are recursive."""
_MAX_REGROUPINGS = 4
"""The most reshapes in a chain that split or join axes. Each may double an address's length."""
_MIN_REUSE = 8
"""How often each element of an operand has to be read for a copy in a better form to pay."""
_MAX_RECOMPUTED = 3
_MAX_SAVED_SHARE = 1 / 8
"""The largest part of a tensor that is copied out so that the tensor can be updated in place."""


@dataclass(frozen=True)
class _Use:
    """One way in which the kernel of `root` would read a value that is inlined into it."""

    root: Value
    count: int
    """How many elements it evaluates, at most."""
    route: tuple[tuple[Node, int], ...] = ()
    """The ops that change the index between the root and the value, each with the number of the
    operand that leads to the value."""
    is_bijective: bool = True
    """It reads every element exactly once."""


@dataclass
class Fusion:
    stored: set[Value] = field(default_factory=set)
    anchors: dict[Value, tuple[Value, list[Node]]] = field(default_factory=dict)
    """For a root, its anchor and the transposes and reshapes that lead from the anchor to it."""


def fuse(graph: Graph) -> Fusion:
    fusion = Fusion()
    depths: defaultdict[Value, dict[_Use, int]] = defaultdict(dict)
    # Outputs, and operands of ops that fuse nothing, cannot be inlined. A view of memory will do
    # for them, though, unless they are also `materialized`: copied to a buffer of their own.
    unfused, materialized = set(graph.outputs), set[Value]()
    epilogues = _epilogues(graph)
    # A row that is read from a tensor before an update is saved, as in `x[i] = x[j]`. If it were
    # read in a later kernel, the old tensor would be live, and the update could not be in place.
    updated = {viewed(node.args[0]) for node in graph.nodes if isinstance(node.op, ops.Update)}
    for node in reversed(graph.nodes):
        materialized.update(
            arg for at, arg in enumerate(node.args) if _needs_new_layout(node, at, epilogues)
        )
        materialized.update(value for value in node.results if _is_stored_view(value))
        materialized.update(value for value in node.results if _is_small_part(value, updated))
        if not isinstance(node.op, ops.Formulaic):
            fusion.stored.update(node.results)
            unfused.update(node.args)
            continue
        (value,) = node.results
        uses = depths.pop(value, {})
        # An epilogue stops where its reader would not take each element once. It also stops at
        # 8-bit values if the reader has an anchor already, since those are the cheapest to store.
        is_narrowest = value.dtype in (I8, U8) and any(use.root in fusion.anchors for use in uses)
        ends_kernel = value in epilogues and (is_narrowest or not all(x.is_bijective for x in uses))
        if (
            value in unfused
            or value in materialized
            or not _can_inline(value, uses, ends_kernel, fusion, graph)
        ):
            fusion.stored.add(value)
            uses = {_Use(value, value.type.max_size): 0}
        for use, depth in uses.items():
            if isinstance(node.op, ops.Anchor):
                fusion.anchors[use.root] = (value, [step for step, _ in use.route[::-1]])
            for at, arg in enumerate(node.args):
                below = _use_of_operand(use, node, at)
                depths[arg][below] = max(depths[arg].get(below, 0), depth + 1)

    # Only now is it known which of the unfused values are views of something stored.
    for node in graph.nodes:
        for value in fusion.stored.intersection(node.results) & unfused - materialized:
            if _needs_no_kernel(value, fusion.stored):
                fusion.stored.remove(value)
    return fusion


def viewed(value: Value, stored: Collection[Value] = ()) -> Value:
    """What `value` is a view of, through any views that are not stored; else `value` itself."""
    while isinstance(value.op, ops.View) and value not in stored:
        (value,) = value.args
    return value


def is_elementwise(node: Node, at: int) -> bool:
    """Whether each element of the result comes from the same element of this operand."""
    if isinstance(node.op, ops.Gather):
        table, positions = node.args
        is_table = isinstance(table.op, ops.Constant) and node.op.is_table(table.type)
        return at == 1 and is_table and positions.dtype == I32
    return isinstance(node.op, ops.Elementwise)


def _epilogues(graph: Graph) -> set[Value]:
    """The values that an anchor's kernel could compute from its result, element by element."""
    # For each value, the last of the elementwise ops, transposes and reshapes that follow it. That
    # is the value itself if there are none, or if they lead to different ends.
    ends = {value: value for value in graph.outputs}
    for node in reversed(graph.nodes):
        is_sole_user = isinstance(node.op, ops.Rearrangement) and graph.uses[node.args[0]] == 1
        for at, arg in enumerate(node.args):
            continues = is_sole_user or is_elementwise(node, at)
            end = ends[node.results[0]] if continues else arg
            ends[arg] = end if ends.get(arg, end) is end else arg
    found: set[Value] = set()
    for node in graph.nodes:
        continued = (
            x for x in node.args if ends[x] is not x and x.type.size == node.results[0].type.size
        )
        if any(isinstance(arg.op, ops.Anchor) or arg in found for arg in continued):
            found.update(node.results)
    return found


def _can_inline(
    value: Value, uses: dict[_Use, int], ends_kernel: bool, fusion: Fusion, graph: Graph
) -> bool:
    """`uses` has the depth of the value in the expression of each use."""
    if not value.args:
        return True
    if max(uses.values()) > _MAX_DEPTH:
        return False
    regroupings = (sum(_regroups(node) for node, _ in use.route) for use in uses)
    if _regroups(value.node) and max(regroupings) >= _MAX_REGROUPINGS:
        return False
    if isinstance(value.op, ops.View):
        return not ends_kernel
    if isinstance(value.op, ops.Decode):
        return not any(_is_splat(x) and x.count >= _MIN_REUSE * value.type.max_size for x in uses)
    if (value.node.is_free or _widens_bytes(value)) and not any(map(_is_splat, uses)):
        return True
    if ends_kernel:
        return False
    first = next(iter(uses))
    if isinstance(value.op, ops.Anchor):
        return len(uses) == 1 and first.is_bijective and first.root not in fusion.anchors
    if _is_centering(value, graph) and not any(map(_is_splat, uses)):
        return sum(use.count for use in uses) <= _MAX_RECOMPUTED * value.type.max_size
    in_one_kernel = all(use.root is first.root for use in uses)
    return in_one_kernel and sum(use.count for use in uses) <= value.type.max_size


def _widens_bytes(value: Value) -> bool:
    """Whether it is int32 from bytes, by an offset or a table. Storing the bytes is cheaper."""
    match value:
        case Value(ops.Cast(), (x,)):
            return value.dtype == I32 and x.dtype in (I8, U8)
        case Value(ops.Map("add" | "sub"), (Value(ops.Cast()) as x, Value(ops.Literal()))):
            return _widens_bytes(x)
        case Value(ops.Gather(), (_, positions)) if value.dtype == I32:
            return is_elementwise(value.node, 1) and _widens_bytes(positions)
    return False


def _is_centering(value: Value, graph: Graph) -> bool:
    """Whether it is like `x - mean(x)`, which takes less to compute again than to store."""
    if value.op != ops.Map("sub") or not value.type.is_float:
        return False
    x, statistic = value.args
    return graph.uses[x] > 1 and statistic.type.max_size < x.type.max_size


def _regroups(node: Node) -> bool:
    """Whether it is a reshape that does more than add or drop axes of size 1."""
    if not isinstance(node.op, ops.Reshape):
        return False
    old, new = ([size for size in x.shape if size != 1] for x in (*node.args, *node.results))
    return old != new


def _is_splat(use: _Use) -> bool:
    """Whether it is the first operand of a product, which a kernel broadcasts one element at a
    time from memory to all lanes. Any op on the way would run in scalar code."""
    return any(
        isinstance(node.op, ops.Anchor) and node.op.multiplies and not at for node, at in use.route
    )


def _use_of_operand(use: _Use, node: Node, at: int) -> _Use:
    (value,), arg = node.results, node.args[at]
    if is_elementwise(node, at) and arg.shape == value.shape:
        return use
    count = use.count
    if isinstance(node.op, ops.Anchor):
        count *= upper(node.op.terms(*types_of(node.args)))
    is_bijective = use.is_bijective and isinstance(node.op, ops.Rearrangement)
    return replace(use, count=count, route=(*use.route, (node, at)), is_bijective=is_bijective)


def _is_stored_view(value: Value) -> bool:
    """A stretched last axis has a stride of 0 or 1, which would cost its reader vector loads."""
    is_stretched = isinstance(value.op, ops.Stretch) and value.op.axis == value.rank - 1
    return is_stretched or isinstance(value.op, ops.Packed)


def _is_small_part(value: Value, wholes: Collection[Value]) -> bool:
    """Whether the value is a slice or a gather of a small part of one of `wholes`."""
    if not isinstance(value.op, ops.Slice | ops.Gather):
        return False
    whole = viewed(value.args[0])
    return whole in wholes and value.type.max_size <= _MAX_SAVED_SHARE * whole.type.max_size


def _needs_new_layout(node: Node, at: int, epilogues: set[Value]) -> bool:
    """Whether the operand is transposed, and read so often that a contiguous copy is faster."""
    arg = node.args[at]
    views = [view.op for view in _view_chain(arg, epilogues)]
    perms = [op.perm for op in views if isinstance(op, ops.Transpose)]
    if any(isinstance(op, ops.Strided) for op in views):
        return False
    if not perms or isinstance(viewed(arg).op, ops.Decode):  # weights are packed in any order
        return False
    if isinstance(node.op, Control):
        return True
    moves_channels = any(perm[-1] != len(perm) - 1 for perm in perms)
    if isinstance(node.op, ops.Gather):  # of rows, whose elements would come one by one
        has_rows = not at and node.op.axis < arg.rank - 1 and upper(arg.shape[-1]) > 1
        return has_rows and moves_channels and node.results[0].type.max_size > arg.type.max_size
    if not isinstance(node.op, ops.Anchor):
        return False
    reads = node.results[0].type.max_size * upper(node.op.terms(*types_of(node.args)))
    if reads < _MIN_REUSE * arg.type.max_size:
        return False
    return at > 0 or (moves_channels and node.op.needs_channels_together(arg.type))


def _view_chain(value: Value, epilogues: set[Value]) -> list[Value]:
    """The views that lead to `value`, back to one whose operand will be stored in any case."""
    views = []
    while isinstance(value.op, ops.View) and not isinstance(value.op, ops.Packed):
        views.append(value)
        if not isinstance(value.op, ops.Rearrangement) and value.args[0] in epilogues:
            break
        (value,) = value.args
    return views


def _needs_no_kernel(value: Value, stored: set[Value]) -> bool:
    """Whether a value is a view of something stored, or a source with a formula or its view."""
    source = viewed(value.args[0], stored) if isinstance(value.op, ops.View) else value
    is_formula = isinstance(source.op, ops.Formulaic) and not source.args
    return is_formula or (source is not value and source in stored)
