"""Attention leaves out the keys that a mask hides, but only where that changes no result."""

import numpy as np
import pytest
from backend import harness

from nnkiln import targets
from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Control
from nnkiln.ir.types import BOOL, F32
from nnkiln.nn import activations

SMALL_CACHE = targets.find("avx2").with_machine(cache_bytes=64 * 1024)
LENGTH, HIDDEN = 150, np.finfo(F32).min
CAUSAL = np.tri(LENGTH, dtype=bool)


def added(q, k, v, mask):
    return [activations.softmax(q @ k.mT * 0.3 + mask, -1) @ v]


def selected(q, k, v, mask):
    return [activations.softmax(tensor.where(mask, q @ k.mT / 3, -np.inf), -1) @ v]


def measures(graph):
    for node in graph.nodes:
        yield from [node] * isinstance(node.op, ops.Measure)
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield from measures(body)


def operands(length=LENGTH):
    return list(np.random.default_rng(length).normal(size=(3, 2, length, 8)).astype(F32))


def spoiled(operand, value):
    """With one element changed at the last position, which a mask hides from most rows."""
    changed = operands()
    changed[operand][1, -1, 2] = value
    return changed


def assert_right(model, runs, **choices):
    program = harness.compiled(model, SMALL_CACHE, **choices)
    assert list(measures(program.model.graph))
    found = harness.executed(program, runs)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-5) == {}


@pytest.mark.parametrize("threads", [1, 3])
def test_any_additive_mask(threads):
    masks = [np.where(x, 0, HIDDEN) for x in (CAUSAL, CAUSAL.T, CAUSAL & False, CAUSAL | True)]
    masks += [np.where(CAUSAL, 0, low) for low in (-np.inf, -1e4, -3, np.nan)]
    runs = [[*operands(), mask.astype(F32)] for mask in masks]
    assert_right(harness.model_of(added, *runs[0]), runs, threads=threads)


def test_hidden_keys_count_if_they_are_huge_or_not_finite():
    changes = ((1, 1e6), (1, -1e6), (1, np.nan), (1, np.inf), (2, np.nan), (2, np.inf))
    runs = [[*spoiled(*change), np.where(CAUSAL, 0, -1e4).astype(F32)] for change in changes]
    assert_right(harness.model_of(added, *runs[0]), runs)


def test_a_mask_that_selects():
    runs = [[*operands(), mask] for mask in (CAUSAL, CAUSAL.T, np.tri(LENGTH, k=-3, dtype=BOOL))]
    assert_right(harness.model_of(selected, *runs[0]), runs)


def test_padding_at_lengths_that_vary():
    types = [*[(F32, (2, "n", 8))] * 3, (F32, (1, 1, "n"))]
    runs = [
        [*operands(n), np.where(np.arange(n) < used, 0, HIDDEN).astype(F32)[None, None]]
        for n, used in ((1, 1), (64, 64), (65, 65), (200, 7), (200, 129), (130, 0))
    ]
    assert_right(harness.model_of(added, *types, dims={"n": (1, 200)}), runs)


@pytest.mark.parametrize("target", ["generic", "avx2", "avx512"])
def test_no_whole_score_matrix_exists_however_many_keys(target):
    def attention(q, k, v):
        return [activations.softmax(q @ k.mT, -1) @ v]

    model = harness.model_of(attention, *[(F32, (2, 2500, 64))] * 3)
    assert harness.compiled(model, target).arena_bytes < 2500 * 2500 * 4 / 8
