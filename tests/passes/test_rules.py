import inspect

import numpy as np
import pytest
from backend import harness
from ir.graphs import argument, traced
from passes.cases import CASES, VNNI, conv, framed, weights

from nnkiln.ir import ops
from nnkiln.ir.control import Loop, loop
from nnkiln.ir.types import F32, limits
from nnkiln.ir.values import Value
from nnkiln.passes.order import optimize
from nnkiln.passes.rewriting import rewrite
from nnkiln.passes.simplify.folding import merge_common
from nnkiln.passes.tiling.line_buffer import stream_for_memory

EACH = [
    pytest.param(rule, graph, fires, id=f"{rule.__name__}-{'fires' if fires else 'stays'}-{number}")
    for rule, both in CASES.items()
    for fires, graphs in zip((True, False), both, strict=True)
    for number, graph in enumerate(graphs)
]


def sample(dtype, shape, random):
    if dtype.kind == "f":
        return random.normal(size=shape).astype(dtype)
    low, high = limits(dtype)
    x = random.integers(low, high, shape, dtype, endpoint=True)
    x.flat[:2] = low, high
    return x


def model_and_runs(graph):
    def outputs(*inputs):
        found = graph(*inputs)
        return [found] if isinstance(found, Value) else found

    random = np.random.default_rng(0)
    defaults = (parameter.default for parameter in inspect.signature(graph).parameters.values())
    inputs = [sample(*default, random) for default in defaults if isinstance(default, tuple)]
    return harness.model_of(outputs, *inputs), [inputs]


def assert_same_meaning(before, after, runs):
    found, expected = (harness.interpreted(model, runs) for model in (after, before))
    assert harness.differences(found, expected, tolerance=1e-5) == {}


@pytest.mark.parametrize(("rule", "graph", "fires"), EACH)
def test_rule(rule, graph, fires):
    model, runs = model_and_runs(graph)
    rewritten = rewrite(model.graph, rules=(), once=[rule])
    assert (rewritten.outputs != model.graph.outputs) == fires
    assert_same_meaning(model, model.with_graph(rewritten), runs)
    assert_same_meaning(model, optimize(model, VNNI), runs)


def count(graph, kind):
    return sum(isinstance(node.op, kind) for node in graph.nodes)


def test_equal_work_is_merged():
    graph = traced(lambda x: [(x + 1) * x, (x + 1) * x], argument(3))
    first, second = merge_common(graph).outputs
    assert first is second


def test_what_only_looks_equal_is_not_merged():
    """Equal weights may be retrained apart."""
    graph = traced(lambda x: [x * 0.0, x * -0.0, x * weights(3), x * weights(3)], argument(3))
    assert len(set(merge_common(graph).outputs)) == 4


def test_bodies_are_rewritten():
    def repeated(x):
        return loop(3, [x], lambda trip, carried: ([-(carried[0] * 1 + 0)], []))[0]

    model, runs = model_and_runs(lambda x=(F32, (5,)): repeated(x))
    optimized = optimize(model, VNNI)
    (body,) = next(n.op.bodies for n in optimized.graph.nodes if isinstance(n.op, Loop))
    assert count(body, ops.Map) == 1
    assert_same_meaning(model, optimized, runs)


@pytest.mark.parametrize(("batch", "is_streamed"), [(1, True), (2, False)])
def test_a_chain_of_windows_is_streamed_by_rows(batch, is_streamed):
    def block(x=(F32, (batch, 31, 9, 2))):
        wide = conv(framed(x), weights(3, 3, 2, 16))
        return conv(framed(wide, 1), weights(3, 3, 16, 2)) + x

    model, runs = model_and_runs(block)
    streamed = stream_for_memory(model.graph)
    assert count(streamed, Loop) == is_streamed
    assert_same_meaning(model, model.with_graph(streamed), runs)
