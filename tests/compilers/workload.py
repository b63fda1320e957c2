"""One small model with all that a C compiler or its flags have been seen to break."""

import numpy as np
from backend import harness, test_scalars
from targets import networks

from nnkiln.frontends.builder import Declared, Result, build_model
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir import tensor
from nnkiln.ir.types import F16, F32, I8, I16, I32, U8
from nnkiln.ir.values import constant, elementwise, matmul
from nnkiln.nn import activations, fixed_point, windows

RUNS = 3
_FUNCTIONS = ("exp", "log", "tanh", "sigmoid", "erf", "sqrt", "floor", "ceil", "rint")
_CHANNELS, _WIDTH = 16, 20


def _weights(*shape):
    return constant(np.random.default_rng(shape).normal(size=shape) / 4, F32)


def _floats(image, edges):
    """A Winograd layer, infinities that the model itself brings, and functions at the edges."""
    pads, w = [(1, 1)] * 2, _weights(3, 3, _CHANNELS, _CHANNELS)
    features = windows.conv(image, w, (1, 1), (1, 1), pads) + _weights(_CHANNELS)
    pooled = windows.max_pool(features, (3, 3), (2, 2), (1, 1), pads)
    is_seen = constant(np.arange(_CHANNELS) % 3 > 0)
    ordinary = tensor.clip(edges, -20, 20)
    return {
        "features": activations.relu(features),
        "softmax": activations.softmax(tensor.where(is_seen, pooled, -np.inf), -1),
        "is nan": elementwise("ne", edges, edges),
        "is infinite": tensor.equal(elementwise("abs", edges), np.inf),
        "arg max": tensor.argreduce("max", edges, 0),
        "order": tensor.argsort(edges),
        "rounded by adding": (ordinary + 12582912.0) - 12582912.0,
        **{f"as {dtype}": edges.astype(dtype) for dtype in (I8, I32, F16)},
        **{name: elementwise(name, edges * 0.7) for name in _FUNCTIONS},
    }


def _integers(codes, x, offsets):
    """Four lanes of bytes, fixed point, and roundings that one last bit decides."""
    w = constant(np.random.default_rng(0).integers(-128, 128, (_WIDTH, 4)), I8)
    sums = matmul(codes, w, I32)
    return {
        "narrow": tensor.clip(elementwise("shr_round", sums, 9), 0, 255).astype(U8),
        "four bytes": tensor.narrow(codes, 1, 1, 4).astype(I16) * 3,
        "reciprocal": fixed_point.reciprocal(elementwise("abs", sums) + 1)[0],
        "ties of a sum": elementwise("rint", x * 0.37 + offsets).astype(I32),
        "ties of a quotient": elementwise("rint", x / 0.37).astype(I32),
    }


def _recurrent(x, variables):
    start = variables.declare("h", np.full((1, _WIDTH), 0.5, F32))
    gate = activations.sigmoid(start @ _weights(_WIDTH, _WIDTH) + x)
    end = gate * start + (1 - gate) * activations.tanh(x)
    variables.assign(start, end)
    return {"state": end}


def _inputs(run):
    random = np.random.default_rng(run)
    image = random.normal(size=(1, 8, 8, _CHANNELS)).astype(F32)
    image[0, 2, 1, 3] = (1, np.nan, np.inf)[run]
    edges = test_scalars.edges(F32)
    edges = random.permutation(np.resize(edges[~(abs(edges) < 1e-30) | (edges == 0)], 67))
    x = (random.integers(-999, 999, 67) + 0.5).astype(F32) * F32.type(0.37)
    return [
        image,
        edges,
        random.integers(-128, 128, (5, _WIDTH)).astype(I8),
        x,
        0.5 - x * F32.type(0.37),
        random.normal(size=(1, _WIDTH)).astype(F32),
        random.integers(-128, 128, (1, 4, 4, 3)).astype(I8),
    ]


def model_and_runs():
    runs = [_inputs(run) for run in range(RUNS)]

    def compute(inputs, variables):
        image, edges, codes, x, offsets, frame, picture = inputs
        results = _floats(image, edges) | _integers(codes, x, offsets)
        results |= _recurrent(frame, variables)
        results["int8 network"] = networks.residual_layers(picture, (8,))
        return [Result(name, value) for name, value in results.items()]

    declared = [Declared(f"x{at}", x.dtype, x.shape) for at, x in enumerate(runs[0])]
    return build_model(declared, ModelOptions(), compute), runs


def faults(found, expected):
    """Integers have to be equal. The functions are judged element by element."""
    wrong = harness.differences(found, expected, 1e-5)
    for outputs, wanted in zip(found, expected, strict=True):
        for name in (*_FUNCTIONS, "rounded by adding"):
            if not np.allclose(outputs[name], wanted[name], 1e-5, 1e-30, equal_nan=True):
                wrong.setdefault(name, "is inaccurate")
    return wrong
