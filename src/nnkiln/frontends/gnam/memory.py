"""Executes the memory image symbolically: tracks which graph value each byte range holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnkiln.formats.gnam.records import Tensor
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import I8, I16, I32, Array, DType
from nnkiln.ir.values import Value, constant


class Bounded(NamedTuple):
    """An integer tensor, with an upper bound `peak` on its absolute values."""

    value: Value
    peak: int

    @staticmethod
    def of(value: Value) -> Bounded:
        if isinstance(value.op, ops.Constant):
            return Bounded(value, max(-int(value.op.data.min()), int(value.op.data.max())))
        return Bounded(value, -int(np.iinfo(value.dtype).min))


class _Span(NamedTuple):
    """The bytes `start` to `end`, which still hold their part of what was written at `origin`."""

    start: int
    end: int
    origin: int
    written: Bounded


class Memory:
    """The image. Every offset is even, and all that is written is int16 or int32."""

    def __init__(self, image: bytes) -> None:
        self._image = image = image + bytes(len(image) % 2)
        self._spans: list[_Span] = []
        self._is_written = np.zeros(len(image), bool)
        self._is_read_first = np.zeros(len(image), bool)

    def write(self, offset: int, written: Bounded) -> None:
        end = offset + written.value.type.max_bytes
        before = [s._replace(end=min(s.end, offset)) for s in self._spans if s.start < offset]
        after = [s._replace(start=max(s.start, end)) for s in self._spans if s.end > end]
        self._spans = [*before, _Span(offset, end, offset, written), *after]
        self._is_written[offset:end] = True

    def read(self, place: Tensor) -> Bounded:
        """Load a tensor of any integer type: from earlier writes, or else from the file."""
        start, end = place.offset, place.end
        self._is_read_first[start:end] |= ~self._is_written[start:end]
        spans = [span for span in self._spans if span.start < end and start < span.end]
        if not spans:
            return self._constant(start, place.shape, place.dtype)
        unit = place.dtype.itemsize
        edges = (edge for s in spans for edge in (s.origin, max(s.start, start), min(s.end, end)))
        is_aligned = all((edge - start) % unit == 0 for edge in edges)
        if is_aligned and all(span.written.value.dtype == place.dtype for span in spans):
            parts = list(self._parts(spans, start, end, place.dtype))
            joined = tensor.concat([part.value for part in parts], 0)
            return Bounded(joined.reshape(place.shape), max(part.peak for part in parts))
        halves = [part.value for part in self._parts(spans, start, end + end % 2, I16)]
        elements = _regrouped(tensor.concat(halves, 0), place.dtype)
        return Bounded.of(tensor.narrow(elements, 0, 0, place.size).reshape(place.shape))

    def carried(self) -> list[tuple[int, int]]:
        """The byte ranges that were read and later written, and so carry over between runs."""
        marked = np.flatnonzero(self._is_read_first & self._is_written) // 2 * 2
        runs = np.split(marked, np.flatnonzero(np.diff(marked) > 2) + 1)
        return [(int(run[0]), int(run[-1]) + 2) for run in runs if run.size]

    def stored(self, place: Tensor) -> Array:
        """The initial contents of `place`, from the file."""
        return np.ndarray(place.shape, place.dtype, self._image, place.offset).copy()

    def _constant(self, start: int, shape: tuple[int, ...], dtype: DType) -> Bounded:
        return Bounded.of(constant(self.stored(Tensor(start, shape, dtype))))

    def _parts(self, spans: list[_Span], at: int, end: int, dtype: DType) -> Iterator[Bounded]:
        """Vectors that make up the bytes `at` to `end`."""
        unit = dtype.itemsize
        for span in spans:
            if at < span.start:
                yield self._constant(at, ((span.start - at) // unit,), dtype)
            first, at = max(at, span.start), min(span.end, end)
            whole = _regrouped(span.written.value.reshape((-1,)), dtype)
            part = tensor.narrow(whole, 0, (first - span.origin) // unit, (at - first) // unit)
            yield Bounded(part, span.written.peak)
        if at < end:
            yield self._constant(at, ((end - at) // unit,), dtype)


def _regrouped(vector: Value, dtype: DType) -> Value:
    """Reinterpret a vector's little-endian bytes as elements of twice or half the width."""
    if vector.dtype == dtype:
        return vector
    if dtype == I32:
        pairs = vector.reshape((-1, 2)).astype(I32)
        return (tensor.select(pairs, 1, 1) << 16) | (tensor.select(pairs, 1, 0) & 0xFFFF)
    halves = (vector, vector >> (8 if dtype == I8 else 16))
    return tensor.stack([half.astype(dtype) for half in halves], 1).reshape((-1,))
