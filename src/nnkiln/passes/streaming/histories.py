"""Finds the states that are the recent past of a stream, and lets them slide without copying.

A history is `window = concat(past, block)`, with the end of the window as the next `past`. People
and exporters write that in many ways, and pack several into one state. So no pattern is matched:
each element of the state and of the blocks gets a label, the labels go through the ops that only
move data, and the next state has to come out with the labels of the windows' ends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.control import If
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import Minimum, Symbol, atoms_in, fixed, fixed_all, lower, substitute
from nnkiln.ir.static import known
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import I32, Array, replaced
from nnkiln.ir.values import Node, Value, apply, in_order, literal
from nnkiln.passes.streaming.windows import unpadded

_MIN_BYTES = 256
"""A shorter history is copied as fast as a ring's position is kept."""
_MAX_KEPT_BYTES = 64 << 10
"""A larger window that is mostly its block is better off in scratch memory, which layers share."""
_MAX_SEARCHED = 32


@dataclass(frozen=True)
class _History:
    concat: Node
    recall: ops.Recall
    """In the axes of the concatenation, and without padding."""
    skipped: int
    """The oldest frames of the history, which the state has but the concatenation lacks."""


def slide_histories(graph: Graph, model: Model, is_lean: bool) -> Graph:
    """`model` tells the graph's states from its inputs. One that `is_lean` has little RAM."""
    if model.cache_lengths or not model.states:
        return graph
    readers: defaultdict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for arg in node.args:
            readers[arg].append(node)
    found: dict[Node, tuple[int, Value, _History]] = {}
    for number, start in enumerate(graph.inputs[len(model.inputs) :], len(model.outputs)):
        state = _after_seeding(start, readers) if graph.uses[start] == 1 else start
        histories = list(_candidates(graph, state))
        if any(_pays(x, readers, is_lean, bool(model.streaming)) for x in histories):
            confirmed = _confirmed(graph, state, number, histories)
            found |= {x.concat: (number, state, x) for x in confirmed}
    return _rewritten(graph, found, readers) if found else graph


# Finding them


def _after_seeding(start: Value, readers: dict[Value, list[Node]]) -> Value:
    """The result of a branch that gives some elements of a state their first values, if any."""
    for node in (x for x in readers[start] if isinstance(x.op, If) and start in x.args[1:]):
        assert isinstance(node.op, If)
        (then, otherwise), at = node.op.bodies, node.args[1:].index(start)
        if otherwise.uses[otherwise.inputs[at]] == 1 and otherwise.inputs[at] in otherwise.outputs:
            number = otherwise.outputs.index(otherwise.inputs[at])
            old, new = then.inputs[at], then.outputs[number]
            if then.uses[old] == (new.op == ops.Map("select") and old in new.args):
                return node.results[number]
    return start


def _candidates(graph: Graph, state: Value) -> Iterator[_History]:
    """The concatenations that start with a strided box of the state, and go on with new data."""
    moves, concats, reached = list[Node](), list[Node](), {state}
    for node in graph.nodes:
        if not (node.args and node.args[0] in reached and _only_moves(node)):
            continue
        is_new = all(x not in reached and not x.node.is_static for x in node.args[1:])
        if isinstance(node.op, ops.Concat) and node.args[1:] and is_new:
            concats.append(node)
        elif all(x.type.is_fixed for x in (*node.args, *node.results)) and not node.op.symbols:
            moves.append(node)
            reached.update(node.results)
    if not concats:
        return
    labels = {state: np.arange(state.type.max_size, dtype=I32).reshape(fixed_all(state.shape))}
    for node in moves:
        labels[node.results[0]] = _moved(node, labels, {})
    for node in concats:
        assert isinstance(node.op, ops.Concat)
        if recall := _as_box(labels[node.args[0]], node.op.axis):
            yield _History(node, recall, 0)


def _as_box(labels: Array, axis: int) -> ops.Recall | None:
    if not labels.size:
        return None
    start, none = int(labels.flat[0]), (0,) * labels.ndim
    seconds = (fixed_all(replaced(none, at, min(n - 1, 1))) for at, n in enumerate(labels.shape))
    strides = tuple(int(labels[index]) - start for index in seconds)
    places = zip(np.ix_(*map(np.arange, labels.shape)), strides, strict=True)
    is_box = min(start, *strides) >= 0 and np.all(labels == start + sum(i * n for i, n in places))
    return ops.Recall(axis, start, labels.shape, strides, none, none) if is_box else None


def _moved(node: Node, labels: dict[Value, Array], sizes: dict[Symbol, int]) -> Array:
    """The labels of the node's result."""
    operands: list[Array | None] = [_labels_of(x, labels, sizes) for x in node.args]
    if isinstance(node.op, ops.Gather | ops.Scatter):
        operands[1] = known(node.args[1])
    return np.asarray(node.op.bound(sizes).evaluate(*operands))


def _labels_of(x: Value, labels: dict[Value, Array], sizes: dict[Symbol, int]) -> Array:
    """Data from elsewhere has the label -1."""
    shape = fixed_all(substitute(size, sizes) for size in x.shape)
    return labels.get(x, np.broadcast_to(I32.type(-1), shape))


def _pays(
    history: _History, readers: dict[Value, list[Node]], is_lean: bool, is_derived: bool
) -> bool:
    """A ring takes twice the memory. Where that is scarce, it has to save most of the work."""
    (window,), axis = history.concat.results, history.recall.axis
    past = history.concat.args[0]
    frames, block = fixed(past.shape[axis]), max(lower(window.shape[axis] - past.shape[axis]), 1)
    if is_lean:
        path = _to_window_op(window, readers)
        if path and isinstance(op := path[-1].op, ops.Windowed) and max(op.dilations) < 3:
            return False
        return frames > 4 * block and past.type.max_bytes >= _MIN_BYTES
    if is_derived and window.type.max_bytes <= _MAX_KEPT_BYTES:
        return True
    return frames > block and past.type.max_bytes >= _MIN_BYTES


def _confirmed(
    graph: Graph, state: Value, number: int, histories: Sequence[_History]
) -> Sequence[_History]:
    """The histories that make up the state, or none. `number` is that of its next value."""
    following = graph.outputs[number]
    on_the_way = set(in_order([following.node], lambda node: not _only_moves(node)))
    direct = [x for x in histories if x.concat in on_the_way]
    choices = [histories, direct, *([x] for x in histories), list(map(_whole_register, direct))]
    for chosen in filter(None, choices):
        if _slides(state, following, chosen) and (
            len(chosen) == 1 or _has_no_other_reader(graph, state, number, chosen)
        ):
            return chosen
    return ()


def _whole_register(history: _History) -> _History:
    """In a shift register, `concat(state[n:], block)`, the state has `n` frames more."""
    recall, (past, *_), (window,) = history.recall, history.concat.args, history.concat.results
    frames = window.shape[recall.axis] - past.shape[recall.axis]
    if not isinstance(frames, int) or frames * recall.strides[recall.axis] > recall.start:
        return history
    shape = fixed_all(replaced(recall.shape, recall.axis, recall.shape[recall.axis] + frames))
    start = recall.start - frames * recall.strides[recall.axis]
    return _History(history.concat, replace(recall, start=start, shape=shape), frames)


def _only_moves(node: Node) -> bool:
    if isinstance(node.op, ops.Gather) or node.op == ops.Scatter():
        return known(node.args[1]) is not None
    return isinstance(node.op, ops.View | ops.Concat)


def _slides(state: Value, following: Value, histories: Sequence[_History]) -> bool:
    """Whether the histories tile the state, and its next value is that of sliding them all."""
    if sum(np.prod(x.recall.shape) for x in histories) != state.type.max_size:
        return False
    blocks = list(dict.fromkeys(block for x in histories for block in x.concat.args[1:]))
    leaves = {x.node for x in (state, *blocks)}
    nodes = in_order([following.node], lambda node: node in leaves or not _only_moves(node))
    values = (*blocks, *(x for node in nodes for x in (*node.args, *node.results)))
    formulas = [*(n for x in values for n in x.shape), *(n for x in nodes for n in x.op.formulas)]
    atoms = {atom for size in formulas for atom in atoms_in(size)}
    symbols = [atom for atom in atoms if isinstance(atom, Symbol)]
    if len(symbols) > 1 or any(isinstance(atom, Minimum) for atom in atoms):
        return False
    samples: list[dict[Symbol, int]] = [{}]
    for symbol in symbols:
        low, high = symbol.bounds
        samples = [{symbol: size} for size in {low, low + 1, high - 1, high}]

    def holds(sizes: dict[Symbol, int]) -> bool:
        labels, count = dict[Value, Array](), 0
        for leaf in (state, *blocks):
            shape = fixed_all(substitute(size, sizes) for size in leaf.shape)
            labels[leaf] = np.arange(count, count := count + int(np.prod(shape))).reshape(shape)

        for node in nodes:
            labels[node.results[0]] = _moved(node, labels, sizes)
        expected, covered = labels[state], np.zeros(labels[state].shape, bool)
        for x in histories:
            block = np.concatenate([labels[part] for part in x.concat.args[1:]], x.recall.axis)
            expected = x.recall.evaluate(expected, block)[1]
            x.recall.box(covered)[...] = True
        return bool(covered.all()) and np.array_equal(
            _labels_of(following, labels, sizes), expected
        )

    return all(map(holds, samples))


def _has_no_other_reader(
    graph: Graph, state: Value, number: int, histories: Sequence[_History]
) -> bool:
    """A state in several rings is no strided tensor, so nothing else can read it."""
    concats = {x.concat for x in histories}
    others = (x for at, x in enumerate(graph.outputs) if at != number)
    roots = (*others, *(block for x in concats for block in x.args[1:]))
    reached = in_order((*graph.effects, *(x.node for x in roots)), concats.__contains__)
    return state.node not in reached


# Rewriting them


def _rewritten(
    graph: Graph, found: dict[Node, tuple[int, Value, _History]], readers: dict[Value, list[Node]]
) -> Graph:
    new: dict[Value, Value] = {}
    following: dict[int, Value] = {}
    effects = []
    for node in graph.nodes:
        if node.results and node.results[0] in new:  # a pad that went into its history
            continue
        rebuilt = node.with_args(new.get(arg, arg) for arg in node.args)
        new.update(zip(node.results, rebuilt.results, strict=True))
        effects += [rebuilt] * (not node.results)
        if node in found:
            number, state, history = found[node]
            with origin(*node.origin):
                block = tensor.concat(rebuilt.args[1:], history.recall.axis)
                start = following.get(number, new[state])
                windows, following[number] = _recalled(history, start, block, readers)
            new |= windows
    outputs = (following.get(at, new[x]) for at, x in enumerate(graph.outputs))
    return Graph(graph.inputs, tuple(outputs), tuple(effects))


def _recalled(
    history: _History, state: Value, block: Value, readers: dict[Value, list[Node]]
) -> tuple[dict[Value, Value], Value]:
    """The values that the window replaces, and the next state.

    The ring is laid out and padded as the convolution after it needs, or else as its block comes.
    """
    (old,), recall = history.concat.results, history.recall
    way = _to_window_op(old, readers)
    path = way[:-1]
    perm, pad = tuple(range(old.rank)), None
    for node in path:
        if isinstance(node.op, ops.Transpose):
            perm = tuple(perm[axis] for axis in node.op.perm)
        pad = node if isinstance(node.op, ops.Pad) and node is path[-1] else None
    if not way:
        perm = _producer_layout(history.concat.args[1]) or perm
    axis, block = perm.index(recall.axis), block.transpose(perm)
    shape, strides = (tuple(each[at] for at in perm) for each in (recall.shape, recall.strides))
    recall = replace(recall, axis=axis, shape=shape, strides=strides)
    if pad and (margins := _zero_margins(pad, axis)):
        recall = replace(recall, before=margins[0], after=margins[1])
        block = apply(pad.op, block, literal(0, block.dtype))
    padded, following = Node(recall, (state, block)).results
    padded = tensor.slice_axis(padded, axis, history.skipped, None)
    window = unpadded(padded, recall.before, recall.after)
    windows = {old: window.transpose(ops.Transpose(perm).inverse)}
    return windows | ({pad.results[0]: padded} if pad and window is not padded else {}), following


def _to_window_op(value: Value, readers: dict[Value, list[Node]]) -> list[Node]:
    """The ops that lead from the value to a convolution or a pool, with that one; or none."""
    paths = [[node] for node in readers[value] if node.args[0] is value]
    for path in paths:
        last = path[-1]
        if isinstance(last.op, ops.Windowed):
            return path
        is_passed = isinstance(last.op, ops.Transpose | ops.Pad | ops.Slice | ops.Elementwise)
        if is_passed and len(paths) < _MAX_SEARCHED:
            after = (x for x in readers[last.results[0]] if x.args[0] is last.results[0])
            # A short slice is the block itself, on its way to the next layer.
            if 2 * last.results[0].type.max_size > value.type.max_size:
                paths += ([*path, node] for node in after)
    return []


def _producer_layout(block: Value) -> tuple[int, ...] | None:
    """The order of axes that undoes the nearest transpose before it, such as a convolution's."""
    values = [block]
    for value in values:
        if isinstance(value.op, ops.Transpose):
            return value.op.inverse
        is_passed = isinstance(value.op, ops.Elementwise | ops.Slice | ops.Assembly)
        if is_passed and len(values) < _MAX_SEARCHED:
            values += (x for x in value.args if x.rank == block.rank and not x.node.is_static)
    return None


def _zero_margins(pad: Node, axis: int) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    assert isinstance(pad.op, ops.Pad)
    fill, (before, after) = pad.args[1].op, (pad.op.before, pad.op.after)
    is_zero = isinstance(fill, ops.Literal) and not any(fill.evaluate().tobytes())
    if is_zero and not pad.op.symbols and before[axis] == 0 == after[axis]:
        return fixed_all(before), fixed_all(after)
    return None
