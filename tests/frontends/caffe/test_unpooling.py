"""A pool's mask, and the layers of SegNet and DeconvNet."""

from functools import partial

import numpy as np
import pytest
from frontends.caffe import oracles
from frontends.caffe.nets import (
    Case,
    assert_same,
    check_compiled,
    check_interpreted,
    random,
    save,
)

import nnkiln

_rng = np.random.default_rng(0)
TIES = _rng.integers(-3, 0, (2, 3, 7, 8)).astype(float)
TIES[0, 1, :4] = TIES[1, 2] = -np.inf
SMALL = (2, 3, 4, 5)
MASK = _rng.integers(63, size=SMALL)
"""It names many positions twice."""


def masked(x, window, stride, pad):
    def loops(x):
        y, mask = oracles.pooling_mask(x, window, stride, pad)
        return np.where((y < -1e38) & (window > 1), -np.inf, y), mask

    fields = f"kernel_size: {window} stride: {stride} pad: {pad}"
    return Case("Pooling", fields, (x,), tops=2, oracle=loops)


def globally(x):
    y, places = x.max((2, 3), keepdims=True), x.reshape(2, 3, 1, -1).argmax(3, keepdims=True)
    return y, np.where(y > -np.inf, places, -1)


def unpooled(type, fields, space):
    return Case(type, fields, (SMALL, MASK), oracle=partial(oracles.unpooling, space=space))


def bn(fields, normalize):
    def oracle(x, scale, shift):
        return normalize(x) * scale + shift

    return Case("BN", fields, (SMALL,), ((1, 3, 1, 1),) * 2, oracle=oracle)


def standardized(x):
    return (x - x.mean((0, 2, 3), keepdims=True)) / x.std((0, 2, 3), keepdims=True)


CASES = [
    masked(TIES, 3, 2, 1),
    masked(random((1, 2, 5, 6)), 1, 3, 0),  # its last window is beyond the image
    unpooled("Upsample", "scale: 2 pad_out_h: true", (7, 10)),
    masked(TIES, 2, 2, 0),
    Case("Pooling", "kernel_size: 3 stride: 2", tops=2),
    Case("Pooling", "global_pooling: true", (TIES,), tops=2, oracle=globally),
    unpooled("Upsample", "", (8, 10)),
    unpooled("Upsample", "scale_h: 3 scale_w: 2 pad_out_w: true", (12, 9)),
    unpooled("Upsample", "scale: 2 upsample_h: 7 upsample_w: 9", (7, 9)),
    unpooled("Unpooling", "unpool: MAX kernel_size: 2 stride: 2 unpool_size: 8", (8, 8)),
    unpooled("Unpooling", "kernel_size: 2 unpool_h: 7 unpool_w: 11", (7, 11)),
    bn("bn_mode: INFERENCE", lambda x: x),
    bn("", standardized),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_interpreted(case, tmp_path):
    check_interpreted(case, tmp_path)


def test_compiled(tmp_path):
    check_compiled(CASES[:3], tmp_path)


def test_deconvnets_old_layers(tmp_path):
    text = """
        input: "x" input_dim: 1 input_dim: 2 input_dim: 6 input_dim: 6
        layers { name: "bn" type: BN bottom: "x" top: "bn" bn_param { bn_mode: INFERENCE } }
        layers { name: "pool" type: POOLING bottom: "bn" top: "pool" top: "mask"
                 pooling_param { pool: MAX kernel_size: 2 stride: 2 } }
        layers { name: "y" type: UNPOOLING bottom: "pool" bottom: "mask" top: "y"
                 unpooling_param { unpool: MAX kernel_size: 2 stride: 2 unpool_size: 6 } }"""
    x, scale, shift = random((1, 2, 6, 6)), random((1, 2, 1, 1), 1), random((1, 2, 1, 1), 2)
    wanted = oracles.unpooling(*oracles.pooling_mask(x * scale + shift, 2, 2, 0), (6, 6))
    runner = nnkiln.interpret(save(tmp_path, text, {"bn": [scale, shift]}))
    assert_same(runner.run({"x": x}), {"y": wanted})


@pytest.mark.parametrize("position", [-1, 80])
def test_a_mask_outside_the_plane_stops_the_run(position, tmp_path):
    text, _, inputs, _ = unpooled("Upsample", "", (8, 10)).parts("y")
    inputs["y_x1"][0, 1, 0, 0] = position
    with pytest.raises(nnkiln.NnkilnError, match="out of range"):
        nnkiln.interpret(save(tmp_path, text)).run(inputs)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case("Pooling", "pool: AVE kernel_size: 2", tops=2), "AVE pooling has no mask"),
        (Case("Upsample", "scale: 2 upsample_h: 9 upsample_w: 9"), "without a mask"),
        (unpooled("Unpooling", "unpool: TILE unpool_size: 8", ()), "TILE unpooling"),
        (unpooled("Unpooling", "kernel_size: 2", ()), "it has no unpool size"),
    ],
)
def test_what_is_not_taken_is_refused(case, cause, tmp_path):
    with pytest.raises(nnkiln.NnkilnError, match=f"layer 'y'.*{cause}"):
        nnkiln.interpret(save(tmp_path, case.parts("y")[0]))
