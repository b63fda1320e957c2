"""Random draws, from a counter-based generator whose seed is part of the model's state.

A number is a hash of where it is drawn: the seed, the number of runs since the seed was set, the
layer, the trips of the loops around it, and its position in the tensor. So nothing is passed from
one draw to the next, and a draw is an ordinary elementwise op. It gives the same bits in any
engine, on any target and on any number of threads.
"""

from __future__ import annotations

import dataclasses
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from nnkiln.ir import ops, sizes, tensor, tracing
from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model, State
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F16, F32, F64, I32, U64, DType, TensorType
from nnkiln.ir.values import Liftable, Value, apply, elementwise, lift
from nnkiln.support.errors import require

_STATE_NAME = "random_generator"


class Generator:
    """The generator of the model that is being imported."""

    def __init__(self) -> None:
        self._state = apply(ops.Input(_STATE_NAME, TensorType(U64, (2,))))
        """The seed, and the number of runs since it was set."""
        self._streams: set[int] = set()

    def key(self, seed: bytes | None) -> Value:
        """The key of one draw, as two words. Layers with the same `seed` get the same one."""
        words = [(self._state >> shift).astype(I32) for shift in (0, 32)]
        key = tensor.stack([tensor.select(word, 0, 0) for word in words])
        runs = [tensor.select(word, 0, 1) for word in words]
        stream = self._new_stream() if seed is None else zlib.crc32(seed) & ~1
        for word in (*runs, stream - 2**31, *tracing.current_trips.get()):
            key = _hashed(key, lift(word, I32), tensor.iota(2, I32))
        return key

    def _new_stream(self) -> int:
        """An odd number that no other draw has. It comes from the layer's name rather than from a
        count of the draws, so that it stays the same when other parts of the model are left out."""
        stream = zlib.crc32(ascii(tracing.current_origin.get()).encode()) | 1
        while stream in self._streams:
            stream = (stream + 2) % 2**32
        self._streams.add(stream)
        return stream

    def added_to(self, model: Model) -> Model:
        """The model with the generator as its last state, if anything in it draws."""
        graph = model.graph
        if self._state not in graph.uses:
            return model
        following = self._state + tensor.iota(2, U64)  # the same seed, and one more run
        return dataclasses.replace(
            model,
            graph=Graph((*graph.inputs, self._state), (*graph.outputs, following), graph.effects),
            states=(*model.states, State(_STATE_NAME, np.zeros(2, U64), is_generator=True)),
        )


_current: ContextVar[Generator] = ContextVar("generator")


@contextmanager
def drawing() -> Iterator[Generator]:
    """Give the draws that are made inside a new generator."""
    with tracing.setting(_current, Generator()) as generator:
        yield generator


def uniform(shape: Sequence[Size], dtype: DType, seed: bytes | None = None) -> Value:
    """Numbers from 0 up to 1, but never 1. `seed` is the one that the layer itself has, if any."""
    return _fraction(_current.get().key(seed), shape, dtype)


def normal(shape: Sequence[Size], dtype: DType, seed: bytes | None = None) -> Value:
    """Numbers of mean 0 and variance 1, by the Box-Muller transform."""
    key, working = _current.get().key(seed), F32 if dtype == F16 else dtype
    u, v = (_fraction(key, shape, working, first_word) for first_word in (0, 2))
    radius = elementwise("sqrt", -2 * elementwise("log", 1 - u))
    return (radius * elementwise("cos", 2 * math.pi * v)).astype(dtype)


def bernoulli(shape: Sequence[Size], chance: Value, seed: bytes | None = None) -> Value:
    """Bools that are true with this probability."""
    working = F32 if chance.dtype == F16 else chance.dtype
    return uniform(shape, working, seed) < chance.astype(working)


def categorical(logits: Value, count: Size, seed: bytes | None = None) -> Value:
    """`count` classes for each row of `logits`, as int32. A class with -inf is never drawn.

    Each class owns a stretch of the running sum of the probabilities. That sum is a float64, since
    a float32 would have no room for the small ones among many thousands.
    """
    require(logits.rank == 2, f"the logits are {logits.type}, but need rank 2")
    rows, classes = logits.shape
    tensor.require_at_most(1, classes, "there are no classes to draw from")
    logits = logits.astype(F32) if logits.dtype == F16 else logits
    weights = elementwise("exp", logits - tensor.reduce("max", logits, [1], keep=True))
    ends = tensor.cumulate("add", weights.astype(F64), 1)
    points = uniform((rows, count), F64, seed) * tensor.narrow(ends, 1, classes - 1, 1)
    is_passed = tensor.unsqueeze(ends, 1) <= tensor.unsqueeze(points, 2)
    return tensor.minimum(tensor.reduce("add", is_passed.astype(I32), [2]), classes - 1)


def _fraction(key: Value, shape: Sequence[Size], dtype: DType, first_word: int = 0) -> Value:
    """As many random bits after the binary point as `dtype` holds exactly."""
    require(dtype.kind == "f", f"random numbers of the type {dtype} are not supported")
    positions = tensor.iota(sizes.product(shape), I32).reshape(shape)

    def bits(word: int, count: int) -> Value:
        return _hashed(key, positions, word) & ((1 << count) - 1)

    if dtype == F64:
        high, low = bits(first_word, 26).astype(F64), bits(first_word + 1, 27).astype(F64)
        return (high * 2.0**27 + low) * 2.0**-53
    count = int(np.finfo(dtype).nmant) + 1
    return (bits(first_word, count).astype(F32) * math.ldexp(1, -count)).astype(dtype)


def _hashed(key: Value, a: Value, b: Liftable) -> Value:
    return elementwise("threefry", tensor.select(key, 0, 0), tensor.select(key, 0, 1), a, b)
