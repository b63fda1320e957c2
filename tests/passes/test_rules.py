import numpy as np
import pytest
from ir.graphs import argument, traced
from passes.cases import CASES, VNNI, conv, framed, weights
from passes.support import assert_same_meaning, model_and_runs

from nnkiln import targets
from nnkiln.driver import pipeline
from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Loop, loop
from nnkiln.ir.types import F32, I16, I32, U8
from nnkiln.ir.values import constant, matmul
from nnkiln.passes.options import CodeOptions
from nnkiln.passes.quantized.dot_products import share_recoded
from nnkiln.passes.rewriting import rewrite
from nnkiln.passes.simplify.folding import merge_common
from nnkiln.passes.simplify.layout import sink_past_many
from nnkiln.passes.simplify.legalize import widen_halves

EACH = [
    pytest.param(rule, graph, fires, id=f"{rule.__name__}-{'fires' if fires else 'stays'}-{number}")
    for rule, both in CASES.items()
    for fires, graphs in zip((True, False), both, strict=True)
    for number, graph in enumerate(graphs)
]
MATCH_AGAIN = (sink_past_many, widen_halves, share_recoded)
EXHAUSTED = [
    rule for rule in CASES if rule not in MATCH_AGAIN and "<locals>" not in rule.__qualname__
]
"""Rules that take no target or option, and do not match their own result. For the others, see
`test_order.py`."""


@pytest.mark.parametrize(("rule", "graph", "fires"), EACH)
def test_rule(rule, graph, fires):
    model, runs = model_and_runs(graph)
    rewritten = rewrite(model.graph, rules=(), once=[rule])
    assert (rewritten.outputs != model.graph.outputs) == fires
    assert_same_meaning(model, model.with_graph(rewritten), runs)
    assert_same_meaning(model, pipeline.optimized(model, VNNI), runs)


@pytest.mark.parametrize("rule", EXHAUSTED, ids=lambda rule: rule.__name__)
def test_the_passes_leave_nothing_for_a_rule_to_do(rule):
    """A rule that works, but that no pass has in its list, would fire here."""
    target = targets.find("cortex-m4") if "short_rescaling" in rule.__module__ else VNNI
    for graph in CASES[rule][0]:
        optimized = pipeline.optimized(model_and_runs(graph)[0], target).graph
        assert rewrite(optimized, rules=(), once=[rule]).outputs == optimized.outputs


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
    optimized = pipeline.optimized(model, VNNI)
    (body,) = next(n.op.bodies for n in optimized.graph.nodes if isinstance(n.op, Loop))
    assert count(body, ops.Map) == 1
    assert_same_meaning(model, optimized, runs)


@pytest.mark.parametrize(("batch", "is_streamed"), [(1, True), (2, False)])
def test_a_chain_of_windows_is_streamed_by_rows(batch, is_streamed):
    def block(x=(F32, (batch, 31, 9, 2))):
        wide = conv(framed(x), weights(3, 3, 2, 16))
        return conv(framed(wide, 1), weights(3, 3, 16, 2)) + x

    model, runs = model_and_runs(block)
    streamed = pipeline.optimized(model, VNNI, options=CodeOptions(optimize="memory")).graph
    assert count(streamed, Loop) == is_streamed
    assert_same_meaning(model, model.with_graph(streamed), runs)


@pytest.mark.parametrize("dtype", [F32, U8])
def test_weights_that_layers_share_stay_shared(dtype):
    """Each layer reshapes them for itself, and a quantised one also converts them."""
    w = constant(np.arange(64).reshape(8, 8) * 4, dtype)

    def layers(x=(dtype, (3, 1, 5, 8))):
        if dtype == F32:
            return [tensor.select(x, 0, at) @ w for at in range(3)]
        zeros = enumerate((128, 128, 127))
        return [matmul(tensor.select(x, 0, at), w.astype(I16) - zero, I32) for at, zero in zeros]

    model, runs = model_and_runs(layers)
    optimized = pipeline.optimized(model, VNNI)
    products = [node for node in optimized.graph.nodes if isinstance(node.op, ops.MatMul)]
    assert len(products) == 3
    assert len({node.args[1].op for node in products}) == (1 if dtype == F32 else 2)
    assert_same_meaning(model, optimized, runs)
