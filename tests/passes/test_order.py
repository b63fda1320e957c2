"""Each pass leaves a mark on the optimised graph that the other passes would not."""

from collections import Counter

import numpy as np
import pytest
from passes import cases
from passes.cases import BYTES, IMAGE, VNNI, WORDS, ZEN4, X, conv, framed, real, rows, weights
from passes.support import assert_same_meaning, model_and_runs

from nnkiln.driver import pipeline
from nnkiln.ir import tensor
from nnkiln.ir.composites import Softmax
from nnkiln.ir.control import Control, loop
from nnkiln.ir.types import F16, F32, I8, I32
from nnkiln.ir.values import apply, constant, elementwise, matmul
from nnkiln.passes.options import CodeOptions

TINY_CACHE = VNNI.with_machine(cache_bytes=4096)


def operations(graph):
    for node in graph.nodes:
        yield getattr(node.op, "function", node.op.name)
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield from operations(body)


def case(name, graph, wanted, target=VNNI, **choices):
    """`wanted` says how many of some operations the optimised graph has."""
    return pytest.param(graph, wanted, target, CodeOptions(**choices), id=name)


def product(x, columns=3):
    return matmul(x, weights(x.shape[-1], columns, dtype=I8), I32)


def half_a_row_replaced(x):
    """Until the empty slice is folded, `row` has two readers, and would be written whole."""
    row = tensor.concat([tensor.narrow(rows(x, 3, 1), 1, 0, 3), weights(1, 3)], 1)
    return tensor.concat([rows(x, 0, 3), row, rows(row, 1, 0)], 0)


def last_row_replaced(x):
    return tensor.concat([rows(x, 0, 3), weights(1, 6)], 0)


def in_a_loop(step):
    return lambda x=X: loop(2, [x], lambda trip, carried: ([step(*carried)], []))[0]


def two_windows(x=(F32, (1, 40, 9, 2))):
    return conv(framed(conv(x, weights(2, 2, 2, 16))), weights(2, 2, 16, 2))


PASSES = [
    case("widen", lambda x=(F16, (4, 6)): tensor.maximum(x, -x), {"cast": 1}),
    case("dequantize", lambda x=BYTES: real(x) @ real(weights(6, 3, dtype=I8)), {"recode": 1}),
    case("decode", lambda x=X: x @ real(weights(6, 200, dtype=I8)), {"decode": 1}),
    case("fold", in_a_loop(half_a_row_replaced), {"concat": 0}),
    case(
        "fold to a literal",
        lambda: tensor.pad(tensor.full((2,), 1, F32), [1], [1], 1),
        {"constant": 0},
    ),
    case("simplify", in_a_loop(last_row_replaced), {"concat": 0, "update_slice": 1}),
    case(
        "merge",
        lambda x=X: elementwise("exp", -x - tensor.reduce("max", -x, [1], keep=True)),
        {"neg": 1, "exp_nonpositive": 1},
    ),
    case("layout", lambda x=X: (-x.mT).mT, {"transpose": 0}),
    case("batch_norm", lambda x=X: (x @ weights(6, 3)) * weights(1, 3), {"mul": 0}),
    case("phases", lambda x=IMAGE: cases.upsampled(x, 3, 2), {"if": 1}),
    case("decompose", lambda x=X: apply(Softmax(1), x), {"softmax": 0}),
    case("counting", lambda x=X: tensor.argsort(x), {"smallest": 0}),
    case("counting is long", lambda x=X: tensor.argsort(x), {"smallest": 1}, optimize="memory"),
    case("dots", lambda x=BYTES: product(x), {"recode": 1}),
    case("dots after a clamp", lambda x=BYTES: tensor.maximum(cases.rounded(x), 0), {"shr": 1}),
    case("shifts", lambda x=BYTES: cases.rounded(x), {"shr_round": 0}),
    case("rescale", lambda x=BYTES: cases.scaled(x.astype(I32)) >> 3, {"mul_add_high": 1}),
    case("merge again", lambda x=BYTES: [product(x, 3), product(x, 5)], {"recode": 1}),
    case("recode", lambda x=BYTES: cases.shared(-x, product), {"recode": 2}),
    case("offsets", lambda x=WORDS: product(tensor.clip(x, -128, 127).astype(I8)), {"recode": 0}),
    case("stream for the cache", two_windows, {"scroll": 1}, TINY_CACHE),
    case("stream for memory", two_windows, {"scroll": 1}, optimize="memory"),
    case(
        "algorithms",
        lambda x=(F32, (1, 24, 24, 32)): conv(x, weights(3, 3, 32, 32)),
        {"winograd_input": 1},
        cases.AVX2,
    ),
    case("attention", lambda x=(F32, (100, 4)): cases.attention(x), {"loop": 1}, TINY_CACHE),
    case(
        "masks",
        lambda x=(F32, (130, 4)): cases.masked_attention(x),
        {"measure": 1, "select": 2},
        TINY_CACHE,
    ),
    case("indexed", lambda x=(F32, (99, 4, 9)): cases.sampled(x), {"loop": 1}, TINY_CACHE),
    case("extremes", lambda x=(F32, (256, 128)): tensor.reduce("min", x), {"min": 2}),
    case("extremes of short rows", lambda x=(F32, (512, 64)): tensor.reduce("max", x), {"max": 1}),
    case("extremes, not sums", lambda x=(I32, (256, 128)): tensor.reduce("add", x), {"add": 1}),
    case("norms", lambda x=(F32, (100, 64)): cases.normalized(x), {"loop": 1}, TINY_CACHE),
    case("pairs", lambda x=(F32, (80, 100)): x @ weights(100, 200), {"paired_product": 1}, ZEN4),
    case(
        "zeros",
        lambda x=(F32, (1, 100)): tensor.maximum(x, 0) @ weights(100, 130),
        {"sparse_mat_mul": 1},
    ),
    case(
        "narrow",
        lambda x=X: x @ constant(np.arange(12).reshape(6, 2), F32),
        {"decode": 1},
        weights="float16",
    ),
]


@pytest.mark.parametrize(("graph", "wanted", "target", "options"), PASSES)
def test_pass(graph, wanted, target, options):
    model, runs = model_and_runs(graph)
    optimized = pipeline.optimized(model, target, options=options)
    found = Counter(operations(optimized.graph))
    assert {name: found[name] for name in wanted} == wanted
    assert_same_meaning(model, optimized, runs)
