"""`--weights` and `--precision int8` on a float model."""

import numpy as np
import pytest
from backend import harness

from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, I64
from nnkiln.ir.values import apply, constant

RANDOM = np.random.default_rng(0)
W, TABLE = RANDOM.normal(size=(250, 128)).astype(F32), RANDOM.normal(size=(4000, 250)).astype(F32)
X, INDICES = np.eye(250, dtype=F32), np.array([0, 7, 399], I64)


def error_and_bits(function, inputs, count, **choices):
    """The relative error of the result, and how many bits each of `count` weights takes."""
    model = harness.model_of(lambda *values: [function(*values)], *inputs)
    program = harness.compiled(model, "avx2", **choices)
    ((found,), (wanted,)) = (
        harness.executed(program, [inputs]),
        harness.interpreted(model, [inputs]),
    )
    scale = np.abs(wanted["0"]).max()
    error = np.linalg.norm((found["0"] - wanted["0"]) / scale) / np.linalg.norm(wanted["0"] / scale)
    return error, program.weights_bytes * 8 / count


@pytest.mark.parametrize(
    ("choices", "gain", "errors", "bits"),
    [
        ({"weights": "bfloat16"}, 1, (1e-3, 2e-3), 16),
        ({"weights": "int8"}, 1, (4e-3, 6e-3), 8.5),
        ({"weights": "int4"}, 1, (0.07, 0.085), 4.5),
        ({"weights": "int4"}, 1e-20, (0.07, 0.085), 4.5),
        ({"weights": "int4"}, 1e20, (0.07, 0.085), 4.5),
        ({"weights": "int4", "precision": "int8"}, 1, (0.07, 0.085), 4.5),
    ],
)
def test_a_product(choices, gain, errors, bits):
    """Plain rounding to 4 bits, with the largest weight of a block at -8, has an error of 0.086."""
    error, taken = error_and_bits(
        lambda x: x @ constant(W * F32.type(gain)), [X], W.size, **choices
    )
    assert errors[0] < error < errors[1]
    assert bits <= taken < bits * 1.09


def test_small_weights_for_large_data_keep_their_precision():
    sizes = np.resize(np.float32([1, 1, 1, 30]), (250, 1))
    error, _ = error_and_bits(
        lambda x: x @ constant(W / sizes), [X * sizes], W.size, weights="int4"
    )
    assert error < 0.09


def test_precision_int8_multiplies_in_integers():
    model = harness.model_of(lambda x: [x @ constant(W)], X)
    for precision, operation in (("float32", "block_product"), ("int8", "block_dot")):
        program = harness.compiled(model, "zen4", weights="int8", precision=precision)
        assert program.steps[-1].operation == operation


def test_a_vocabulary_keeps_8_bits_and_stays_tied():
    def tied(indices):
        return tensor.take(constant(TABLE), indices, 0) @ constant(TABLE.T.copy())

    error, bits = error_and_bits(tied, [INDICES], 4000 * 256, weights="int4")
    assert error < 0.01
    assert 8.5 <= bits < 9


def test_a_convolution_gets_a_scale_for_each_filter():
    w = constant(W.reshape(5, 5, 10, 128) * np.logspace(-3, 3, 128, dtype=F32))
    x = RANDOM.normal(size=(1, 6, 6, 10)).astype(F32)

    def conv(x):
        return apply(ops.Conv((1, 1), (1, 1)), x, w) / constant(np.logspace(-3, 3, 128), F32)

    error, bits = error_and_bits(conv, [x], W.size, weights="int8")
    assert error < 0.01
    assert 8 <= bits < 8.5


def test_weights_that_are_not_finite_stay_floats():
    w = W.copy()
    w[3, 4] = np.inf
    model = harness.model_of(lambda x: [x @ constant(w)], X)
    found = harness.executed(harness.compiled(model, "avx2", weights="int4"), [[X]])
    assert harness.differences(found, harness.interpreted(model, [[X]])) == {}
