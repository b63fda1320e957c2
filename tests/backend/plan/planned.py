"""Plans of small models, for tests that look at decisions and build no C."""

from functools import partial

import numpy as np
from backend import harness

from nnkiln import targets
from nnkiln.backend.plan.plan import plan
from nnkiln.driver import pipeline
from nnkiln.ir import ops
from nnkiln.ir.types import F32, I32
from nnkiln.ir.values import apply, constant
from nnkiln.passes.options import CodeOptions
from nnkiln.passes.order import simplify


def weights(*shape, dtype=F32, seed=0):
    return constant(np.random.default_rng([seed, *shape]).integers(1, 99, shape), dtype)


def tanh(x):
    return apply(ops.Map("tanh"), x)


def planned(function, *inputs, target="avx2", dims=None, passes=False, **choices):
    """Without `passes`, the back end gets the ops as they are written."""
    target = targets.find(target) if isinstance(target, str) else target
    model, options = harness.model_of(function, *inputs, dims=dims), CodeOptions(**choices)
    optimized = (
        partial(pipeline.optimized, model, options=options) if passes else lambda _: simplify(model)
    )
    return plan(optimized, target, options)


def only_kernel(*arguments, **choices):
    (kernel,) = planned(*arguments, **choices).schedules[0].kernels
    return kernel


def product(rows, depth, columns, then=lambda y: y, types=(F32, F32), **choices):
    """The kernel of a matrix product with weights."""
    op = ops.MatMul() if types[0] == F32 else ops.MatMul(I32)
    w = weights(depth, columns, dtype=types[1])
    return only_kernel(lambda x: [then(apply(op, x, w))], (types[0], (rows, depth)), **choices)


def convolution(size, channels, filters, window=3, groups=1, **choices):
    op, w = ops.Conv((1, 1), (1, 1), groups), weights(window, window, channels // groups, filters)
    return only_kernel(lambda x: [apply(op, x, w)], (F32, (1, size, size, channels)), **choices)
