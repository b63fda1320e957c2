"""Decides which values are written to memory. All others are computed where they are read.

A kernel is a stored value, its root, with everything under it down to other stored values. Going
from the outputs back, each value learns how the kernels above would read it:

- a view, a widening cast or a source that is a formula is free, and not stored for its own sake;
- an elementwise value joins a kernel if no element of it would be computed twice;
- an anchor joins a kernel that has none yet and reads each of its elements exactly once, so that
  the kernel can run on the anchor's axes and finish each tile while it is in registers.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

from nnkiln.ir import ops
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import upper
from nnkiln.ir.types import I8, U8
from nnkiln.ir.values import Node, Value, types_of

_DEEPEST = 48
"""Ops in a row within one kernel. Longer chains gain nothing, and expressions are recursive."""
_MAX_REGROUPINGS = 4
"""Reshapes in a row that split or join axes. Each may double the length of an address."""
_WORTH_A_COPY = 8
"""Reads of each element from which it pays to lay an operand out afresh."""


@dataclass(frozen=True)
class Reading:
    """One way in which the kernel of `root` reads a value."""

    root: Value
    count: int
    """How many elements it evaluates, at most."""
    route: tuple[tuple[Node, int], ...] = ()
    """The ops that change the index on the way down from the root, each with the operand taken."""
    is_exact: bool = True
    """It reads every element once."""


@dataclass
class Fusion:
    stored: set[Value] = field(default_factory=set)
    anchors: dict[Value, tuple[Value, list[Node]]] = field(default_factory=dict)
    """For a root, its anchor and the rearrangements that lead from the anchor up to it."""


def fuse(graph: Graph) -> Fusion:
    fusion = Fusion()
    readings: defaultdict[Value, dict[Reading, int]] = defaultdict(dict)
    wanted, laid_out = set(graph.outputs), set[Value]()
    epilogues = _epilogues(graph)
    for node in reversed(graph.nodes):
        laid_out.update(
            arg for at, arg in enumerate(node.args) if _needs_new_layout(node, at, epilogues)
        )
        if not isinstance(node.op, ops.Formulaic):
            fusion.stored.update(node.results)
            wanted.update(node.args)
            continue
        (value,) = node.results
        ways = readings.pop(value, {})
        # If an anchor's kernel has to end here or sooner, it may as well end here.
        # Where another anchor has taken the kernel above, bytes are the least to store.
        is_outbid = value.dtype in (I8, U8) and any(x.root in fusion.anchors for x in ways)
        ends_kernel = value in epilogues and (is_outbid or not all(x.is_exact for x in ways))
        if (
            value in wanted
            or value in laid_out
            or not _can_inline(value, ways, ends_kernel, fusion)
        ):
            fusion.stored.add(value)
            ways = {Reading(value, value.type.max_size): 0}
        for reading, depth in ways.items():
            if isinstance(node.op, ops.Anchor):
                fusion.anchors[reading.root] = (value, [step for step, _ in reading.route[::-1]])
            for at, arg in enumerate(node.args):
                below = _reading_of_operand(reading, node, at)
                readings[arg][below] = max(readings[arg].get(below, 0), depth + 1)

    # What was wanted in memory and is only a view of it after all needs no kernel.
    for node in graph.nodes:
        for value in fusion.stored.intersection(node.results) & wanted - laid_out:
            if _needs_no_kernel(value, fusion.stored):
                fusion.stored.remove(value)
    return fusion


def _epilogues(graph: Graph) -> set[Value]:
    """The values that follow an anchor by steps that its kernel could take, and by no others."""
    ends = {value: value for value in graph.outputs}
    """Where such steps from each value end: at itself if they go different ways."""
    for node in reversed(graph.nodes):
        is_alone = isinstance(node.op, ops.Rearrangement) and graph.uses[node.args[0]] == 1
        is_step = is_alone or isinstance(node.op, ops.Elementwise)
        for arg in node.args:
            end = ends[node.results[0]] if is_step else arg
            ends[arg] = end if ends.get(arg, end) is end else arg
    found: set[Value] = set()
    for node in graph.nodes:
        steps = (
            x for x in node.args if ends[x] is not x and x.type.size == node.results[0].type.size
        )
        if any(isinstance(arg.op, ops.Anchor) or arg in found for arg in steps):
            found.update(node.results)
    return found


def _can_inline(value: Value, ways: dict[Reading, int], ends_kernel: bool, fusion: Fusion) -> bool:
    if not value.args:
        return True
    if max(ways.values()) > _DEEPEST:
        return False
    regroupings = (sum(_regroups(node) for node, _ in reading.route) for reading in ways)
    if _regroups(value.node) and max(regroupings) >= _MAX_REGROUPINGS:
        return False
    if isinstance(value.op, ops.View):
        return not ends_kernel
    if value.node.is_free and not any(map(_is_splat, ways)):
        return True
    if ends_kernel:
        return False
    first = next(iter(ways))
    if isinstance(value.op, ops.Anchor):
        return len(ways) == 1 and first.is_exact and first.root not in fusion.anchors
    in_one_kernel = all(reading.root is first.root for reading in ways)
    return in_one_kernel and sum(reading.count for reading in ways) <= value.type.max_size


def _regroups(node: Node) -> bool:
    if not isinstance(node.op, ops.Reshape):
        return False
    old, new = ([size for size in x.shape if size != 1] for x in (*node.args, *node.results))
    return old != new


def _is_splat(reading: Reading) -> bool:
    """Whether it is the data of a product, which goes from memory into every lane, one by one."""
    return any(
        isinstance(node.op, ops.Anchor) and node.op.multiplies and not at
        for node, at in reading.route
    )


def _reading_of_operand(reading: Reading, node: Node, at: int) -> Reading:
    (value,), arg = node.results, node.args[at]
    if isinstance(node.op, ops.Elementwise) and arg.shape == value.shape:
        return reading
    count = reading.count
    if isinstance(node.op, ops.Anchor):
        count *= upper(node.op.terms(*types_of(node.args)))
    is_exact = reading.is_exact and isinstance(node.op, ops.Rearrangement)
    return replace(reading, count=count, route=(*reading.route, (node, at)), is_exact=is_exact)


def _needs_new_layout(node: Node, at: int, epilogues: set[Value]) -> bool:
    """Whether an operand is read so often, across the grain of its memory, that it is copied."""
    arg = node.args[at]
    perms = [
        view.op.perm for view in _views_under(arg, epilogues) if isinstance(view.op, ops.Transpose)
    ]
    if not perms:
        return False
    if isinstance(node.op, Control):
        return True
    if not isinstance(node.op, ops.Anchor):
        return False
    reads = node.results[0].type.max_size * upper(node.op.terms(*types_of(node.args)))
    if reads < _WORTH_A_COPY * arg.type.max_size:
        return False
    moves_channels = any(perm[-1] != len(perm) - 1 for perm in perms)
    return at > 0 or (moves_channels and node.op.needs_channels_together(arg.type))


def _views_under(value: Value, epilogues: set[Value]) -> list[Value]:
    """Down to what will be in memory anyway."""
    views = []
    while isinstance(value.op, ops.View):
        views.append(value)
        if not isinstance(value.op, ops.Rearrangement) and value.args[0] in epilogues:
            break
        (value,) = value.args
    return views


def _needs_no_kernel(value: Value, stored: set[Value]) -> bool:
    """Whether a value is a formula, or a view of one or of something stored."""
    while isinstance(value.op, ops.View):
        (value,) = value.args
        if value in stored:
            return True
    return isinstance(value.op, ops.Formulaic) and not value.args
