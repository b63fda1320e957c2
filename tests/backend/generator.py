"""Seeded random ONNX graphs, and their comparison between all the engines."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnxruntime
from backend import harness
from backend.arithmetic import (
    ARITHMETIC,
    activation,
    batch_norm,
    binary,
    compound,
    conv,
    conv_transpose,
    dense,
    pool,
    product,
    reduce,
    softmax,
)
from backend.moves import MOVES, concat, cut, depth_to_space, pad, resize, transpose
from backend.quantized import quantized_net
from backend.sketch import (
    MAX_ELEMENTS,
    RUNS,
    Sketch,
    Tensor,
    UnfitError,
    count,
    is_fixed,
    least,
    most,
    need,
)
from onnx import helper

from nnkiln.driver.options import Options
from nnkiln.ir.types import BOOL, F32, I8, I32, I64, U8, replaced

_OPSET, _IR_VERSION = 19, 10


def grow(g, layers):
    """Add so many layers, mostly on top of the latest ones. Returns the last tensor."""
    wanted = len(g.pool) + layers
    while len(g.pool) < wanted:
        x = g.pool[-1] if g.chance(0.7) else g.pick(*g.pool)
        (layer,) = g.random.choices(list(_LAYERS), list(_LAYERS.values()))
        marks = len(g.nodes), len(g.pool), len(g.outputs)
        try:
            y = layer(g, x)
            need(y.rank <= 6 and most(count(y.shape)) <= max(MAX_ELEMENTS, most(count(x.shape))))
            need(least(count(y.shape)) or g.chance(0.3))
            g.pool.append(y)
        except UnfitError:
            del g.nodes[marks[0] :], g.pool[marks[1] :], g.outputs[marks[2] :]
    return g.pool[-1]


def _successor(g, x):
    """Something new of the type and shape of `x`."""
    g.pool.append(x)
    y = grow(g, g.between(0, 3))
    with suppress(UnfitError):
        return g.fitted(y, x.shape, x.dtype)
    return g.pick(*(y for y in g.pool if (y.shape, y.dtype) == (x.shape, x.dtype)))


def _bounded(g, x):
    """What is fed back must not amplify its own rounding."""
    return g.node("Tanh", x) if x.dtype == F32 and x.is_rounded and g.chance(0.7) else x


def _subgraph(g, nodes, inputs, outputs):
    outputs = [g.node("Identity", y).described() for y in outputs]
    shapes = ([size if is_fixed(size) else None for size in x.shape] for x in inputs)
    return helper.make_graph(nodes, g.name(), list(map(Tensor.described, inputs, shapes)), outputs)


def branch(g, x):
    need(g.depth < 2)
    models, bodies = [x, *g.random.sample(g.pool, g.between(0, 1))], {}
    for side in ("then_branch", "else_branch"):
        with g.body() as nodes:
            bodies[side] = _subgraph(g, nodes, [], [_successor(g, y) for y in models])
    results = [g.like(y) for y in models]
    g.emit("If", [g.input((), BOOL)], results, **bodies)
    g.pool += results[1:]
    return results[0]


def loop(g, x):
    need(g.depth < 2)
    trips, initial = g.between(1, 4), [x, *(g.pick(x, *g.pool) for _ in range(g.between(0, 2)))]
    stops_early = g.chance(0.3)
    with g.body() as nodes:
        counter, going = Tensor(g.name(), I64, ()), Tensor(g.name(), BOOL, ())
        carried = [g.like(y) for y in initial]
        g.pool += carried
        if rows := [y for y in g.pool if y.rank and least(y.shape[0]) >= trips]:
            whole = g.pick(*rows)
            g.pool.append(g.node("Gather", whole, counter, shape=whole.shape[1:]))
        following = [_bounded(g, _successor(g, y)) for y in carried]
        parts = [] if stops_early else g.random.sample(g.pool[-3:], g.between(0, 1))
        need(all(least(count(y.shape)) for y in parts))
        goes_on = g.node("Identity", going)
        if stops_early:
            goes_on = g.node("Gather", g.input([trips], BOOL), counter, shape=())
        body = _subgraph(g, nodes, [counter, going, *carried], [goes_on, *following, *parts])
    results = [*map(g.like, initial), *(g.like(y, shape=(trips, *y.shape)) for y in parts)]
    need(all(most(count(y.shape)) <= MAX_ELEMENTS for y in results))
    g.emit("Loop", [g.literal(trips, I64), g.literal(True, BOOL), *initial], results, body=body)
    g.pool += results[:-1]
    return results[-1]


def recurrence(g, x):
    need(x.rank == 3 and x.dtype == F32 and is_fixed(x.shape[2]) and least(count(x.shape)))
    op, gates = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, ways = g.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    hidden = g.between(1, 18)
    weights = (g.trained((ways, gates * hidden, n), 2 * n) for n in (x.shape[2], hidden))
    shape = (x.shape[0], ways, x.shape[1], hidden)
    return g.node(
        op, x, *weights, shape=shape, rounds=True, hidden_size=hidden, direction=direction
    )


_LAYERS = MOVES | ARITHMETIC | {branch: 2, loop: 2, recurrence: 2}


def _anything(g):
    shape = g.shape(g.pick(0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5, 6))
    while shape and len(g.dims) < 2 and g.chance(0.35):
        low = g.pick(0, 1, 1, 2, 5)
        size = g.varying(low, low + g.pick(2, 7, 20, 40)) if g.chance(0.9) else 0
        shape = replaced(shape, g.between(0, len(shape) - 1), size)
    g.pool.append(g.input(shape, g.pick(*[F32] * 12, I32, I64, I8, U8, U8, BOOL)))
    states = []
    while g.chance(0.2):
        old = g.pick(*g.pool)
        shape = old.shape if is_fixed(*old.shape) else g.shape(2)
        states.append(replace(g.input(shape, old.dtype), is_rounded=old.dtype.kind == "f"))
        g.pool.append(states[-1])
    grow(g, g.between(2, 10))
    for x in states:
        following = g.node("Identity", _bounded(g, _successor(g, x)))
        g.state[x.name] = following.name
        g.outputs.append(following)


def _residual_blocks(g):
    """3x3 convolutions with enough channels for Winograd, and enough rows for several bands."""
    channels, filters = g.pick(8, 16, 19, 32, 40), g.pick(16, 21, 32, 48)
    x = g.input((g.pick(1, 1, 2, 3), channels, g.between(4, 45), g.between(4, 40)))
    g.pool.append(x)
    for _ in range(g.between(1, 2)):
        pads = g.pick([1] * 4, [1] * 4, [g.between(0, 1) for _ in range(4)])
        space = [n + a + b - 2 for n, a, b in zip(x.shape[2:], pads, pads[2:], strict=False)]
        if min(space) < 1:
            break
        weights = g.trained((filters, x.shape[1], 3, 3), 9 * x.shape[1]), g.trained([filters])
        x = g.node("Conv", x, *weights, shape=(x.shape[0], filters, *space), rounds=True, pads=pads)
        x = _epilogue(g, x, (batch_norm, binary, binary, activation, compound, concat, pad))
    grow(g, g.between(0, 2))


def _attention(g):
    """Score matrices, or hidden layers, that are too large to stay in the cache."""
    length = g.between(100, 330)
    length = g.varying(g.pick(1, 50), length) if g.chance(0.3) else length
    batch, heads, depth = g.pick(1, 1, 2), g.pick(1, 2, 3), g.pick(4, 8, 13, 16)
    x = g.input((batch, length, heads * depth))
    g.pool.append(x)
    if g.chance(0.25):
        y = dense(g, compound(g, dense(g, x, g.between(300, 700))), heads * depth)
    else:
        queries, keys, values = (
            g.transpose(g.reshape(dense(g, x, x.shape[2]), (batch, length, heads, depth)), perm)
            for perm in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
        )
        scores = g.node("MatMul", queries, keys, shape=(batch, heads, length, length))
        scores = g.node("Mul", scores, g.literal(0.5 * depth**-0.5, F32))
        if g.chance(0.6):
            mask = g.input(g.pick((batch, 1, 1, length), (length, length), (heads, length, 1)))
            scores = g.node("Add", scores, mask)
        y = g.node("MatMul", g.node("Softmax", scores), values, shape=queries.shape)
        y = g.reshape(g.transpose(y, (0, 2, 1, 3)), x.shape) if g.chance(0.7) else y
    _epilogue(g, y, (binary, binary, activation, concat))


def _wide_layers(g):
    """Weights that are read in several groups of panels, and rows that are far apart."""
    rows = g.varying(1, 30) if g.chance(0.25) else g.pick(1, 2, g.between(3, 40))
    x = g.input((rows, g.pick(512, 1024, g.between(100, 700))))
    g.pool.append(x)
    y = dense(g, x, g.pick(x.shape[1], 256, g.between(100, 500)))
    _epilogue(g, y, (binary, activation, compound, concat, transpose, reduce, softmax, product))


def _image_layers(g):
    """Windows over images with enough rows and channels for several register tiles."""
    shape = [g.pick(1, 1, 2), g.pick(1, 3, 8, 16, 20, 35, 64), g.between(1, 20), g.between(5, 30)]
    if g.chance(0.25):
        shape[g.pick(0, 2, 3)] = g.varying(g.pick(1, 5), 19)
    g.pool.append(g.input(shape))
    layers = (conv, conv, conv, conv, conv_transpose, pool, binary, activation, compound, concat)
    for _ in range(3):
        _epilogue(g, g.pool[-1], (*layers, resize, depth_to_space, cut))


def _tall_image(g):
    """Chains of windows with side branches, which can be run a few rows at a time."""
    g.pool.append(g.input((1, g.pick(1, 2, 4), g.between(12, 60), g.between(3, 8))))
    for _ in range(g.between(2, 7)):
        with suppress(UnfitError):
            x = g.pool[-1] if g.chance(0.8) else g.pick(*g.pool)
            y = g.pick(conv, conv, conv, _same_conv, _same_conv, pool, pad)(g, x)
            need(most(count(y.shape)) <= MAX_ELEMENTS)
            _epilogue(g, y, (binary, binary, activation, concat))


def _same_conv(g, x):
    """With a residual connection."""
    taps, channels = g.pick(3, 3, 5), x.shape[1]
    top = g.pick(taps // 2, g.between(0, taps - 1))
    w = g.trained((channels, channels, taps, 3), 3 * taps * channels)
    y = g.node("Conv", x, w, rounds=True, pads=(top, 1, taps - 1 - top, 1))
    return g.node("Add", y, x) if g.chance(0.6) else y


def _epilogue(g, x, layers):
    for _ in range(g.between(0, 3)):
        with suppress(UnfitError):
            y = g.pick(*layers)(g, x)
            need(most(count(y.shape)) <= 4 * most(count(x.shape)))
            g.pool += [x] * g.chance(0.2)
            x = y
    g.pool.append(x)
    return x


_FAMILIES = {0: _residual_blocks, 5: _attention, 7: _wide_layers, 10: _tall_image, 15: _tall_image}
_FAMILIES |= dict.fromkeys((3, 12, 17), quantized_net) | dict.fromkeys((9, 14, 19), _image_layers)
"""By the seed's remainder."""


def sketch(seed):
    g = Sketch(seed)
    _FAMILIES.get(seed % 20, _anything)(g)
    read = {name for node in g.nodes for name in node.input}
    shown = [x for x in g.pool[:-1] if x.name not in read or g.chance(0.1)]
    g.outputs += [g.node("Identity", x) for x in (*shown, *g.pool[-1:] * g.pick(1, 1, 1, 3))]
    return g


def as_onnx(sketches):
    def joined(part):
        return [item for g in sketches for item in getattr(g, part)]

    outputs = [y.described() for y in joined("outputs")]
    graph = helper.make_graph(
        joined("nodes"), "random", joined("inputs"), outputs, joined("weights")
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def options(sketches):
    shapes = (x.type.tensor_type.shape for g in sketches for x in g.inputs)
    used = {axis.dim_param for shape in shapes for axis in shape.dim}
    dims = {name: n for g in sketches for name, n in g.dims.items() if name in used}
    return {
        "dims": {name: (least(n), most(n)) for name, n in dims.items()},
        "state": {name: source for g in sketches for name, source in g.state.items()},
    }


def imported(sketches):
    """The sketches as one model, and its runs."""
    request = Options.of(as_onnx(sketches), options(sketches))
    model = request.load()
    feeds = {name: arrays for g in sketches for name, arrays in g.feeds.items()}
    return model, [[feeds[port.name][run] for port in model.inputs] for run in range(RUNS)]


def by_onnxruntime(g):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    settings.enable_mem_reuse = False
    session = onnxruntime.InferenceSession(as_onnx([g]).SerializeToString(), settings)
    states, results = {name: np.zeros_like(g.feeds[name][0]) for name in g.state}, []
    for run in range(RUNS):
        feeds = {name: arrays[run] for name, arrays in g.feeds.items()} | states
        outputs = dict(zip((y.name for y in g.outputs), session.run(None, feeds), strict=True))
        states = {name: outputs.pop(source) for name, source in g.state.items()}
        results.append(outputs)
    return results


def faults_in_c(sketches, target, compiler, **choices):
    model, runs = imported(sketches)
    found = harness.executed(harness.compiled(model, target, **choices), runs, compiler)
    return harness.differences(found, harness.interpreted(model, runs))


def faults_by_onnxruntime(sketches):
    faults = {}
    for g in sketches:
        faults |= harness.differences(harness.interpreted(*imported([g])), by_onnxruntime(g))
    return faults
