"""Seeded random chains of int8 layers. Every engine has to agree on their bits."""

import numpy as np
from backend import harness

from nnkiln.ir import tensor
from nnkiln.ir.types import I8, I32
from nnkiln.ir.values import constant
from nnkiln.nn import windows


def narrowed(sums, shift):
    return tensor.clip(sums >> shift, -128, 127).astype(I8)


def conv(rng, x, window, strides, dilations, pads, filters, groups=1):
    shape = (*window, x.shape[-1] // groups, filters)
    w = constant(rng.integers(-100, 100, shape), I8)
    padded, none = windows.pad_space(x, pads, int(rng.integers(-9, 9))), [(0, 0)] * len(pads)
    sums = windows.conv(padded, w, strides, dilations, none, groups, I32)
    return narrowed(sums, 6 + int(np.prod(shape[:-1])).bit_length() // 2)


def _layer(rng, x, keeps_shape=False, stride=None):
    """A window of any size, stride and dilation, with pads that differ on each side."""
    rank, channels = x.rank - 2, x.shape[-1]
    window = (int(rng.choice([1, 2, 3, 3, 5])), *[int(rng.integers(1, 4))] * (rank - 1))
    stride = stride or (1 if keeps_shape or x.shape[1] < 16 else int(rng.choice([1, 1, 2, 3])))
    strides, dilations = (stride, 1)[:rank], (int(rng.choice([1, 1, 1, 2])), 1)[:rank]
    pads = windows.same_pads(x, window, strides, dilations, odd_first=bool(rng.integers(2)))
    if not keeps_shape and x.shape[1] > 14 and rng.random() < 0.5:
        pads = [tuple(map(int, rng.integers(0, 4, 2))), *pads[1:]]
    kind = rng.integers(5)
    if kind == 0:
        return windows.max_pool(x, window, strides, dilations, pads)
    filters = channels if keeps_shape or kind < 3 else int(rng.choice([2, 3, 4, 8, 12]))
    return conv(rng, x, window, strides, dilations, pads, filters, channels if kind < 3 else 1)


def _block(rng, x):
    kind = rng.integers(7)
    if kind > 2:
        return _layer(rng, x)
    stride = 2 if kind == 1 and x.shape[1] > 16 else 1
    y = _layer(rng, _layer(rng, x, True, stride), True)
    shortcut = _layer(rng, x, True, stride) if kind == 1 else x
    if kind == 2 and x.shape[-1] < 8:
        return tensor.concat([shortcut, y], -1)
    return narrowed(y.astype(I32) + shortcut.astype(I32), 1)


def _net(rng, x, is_channels_first):
    x = windows.channels_last(x) if is_channels_first else x
    for _ in range(rng.integers(1, 5)):
        x = _block(rng, x)
    space, ones = x.shape[1:-1], (1,) * (x.rank - 2)
    match rng.integers(6):
        case 0:
            return tensor.reduce("add", x.astype(I32), range(1, x.rank - 1))
        case 1:
            return windows.max_pool(x, space, ones, ones, [(0, 0)] * len(ones))
        case 2:
            return windows.channels_first(x)
    return x


def model_and_runs(seed, count=1):
    """A model of so many nets side by side: of images or signals, with channels last or first."""
    rng = np.random.default_rng(seed)
    inputs, layouts = [], rng.random(count) < 0.3
    for is_first in layouts:
        space = (
            (rng.integers(12, 40), rng.integers(3, 9))
            if rng.random() < 0.7
            else (rng.integers(20, 90),)
        )
        x = rng.integers(-128, 128, (1, *space, rng.choice([1, 3, 4, 8]))).astype(I8)
        inputs.append(np.moveaxis(x, -1, 1).copy() if is_first else x)
    model = harness.model_of(
        lambda *xs: [_net(rng, *x) for x in zip(xs, layouts, strict=True)], *inputs
    )
    return model, [inputs, [~x for x in inputs]]


def faults_in_c(seed):
    """Under the sanitizers, with a target, a budget and threads that the seed picks. One run has
    the inputs in the arena, and one has them in memory that cannot be written."""
    model, runs = model_and_runs(seed, 1 + seed % 2)
    target = ("cortex-m4", "cortex-m0", "generic", "avx2", "rv32imc")[seed % 5]
    program = harness.compiled(
        model,
        target,
        optimize="memory",
        max_ram=(0, 0, None, 4000)[seed // 5 % 4],
        threads=3 if seed % 35 == 2 else 1,
        inputs_in_arena=True,
    )
    found = harness.executed(program, runs, harness.SANITIZED)
    return harness.differences(found, harness.interpreted(model, runs))
