"""The op that lets a state slide along a stream, with no copy of what it already holds."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nnkiln.ir.ops.base import Op, op
from nnkiln.ir.ops.movement import Concat
from nnkiln.ir.types import Array, TensorType
from nnkiln.support.errors import require


@op
class Recall(Op):
    """Joins a history and a new block along `axis`, and keeps the end of that as the next history.

    The operands are a state and the block. The results are the joined window, and the next state.
    The history is a strided box of the flattened state, with zeros around it on the other axes.
    """

    is_pure = False

    axis: int
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]

    def infer(self, state: TensorType, block: TensorType) -> tuple[TensorType, TensorType]:
        last = self.start + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))
        require(state.is_fixed and last < state.max_size, f"{self} is outside {state}")
        padded = map(sum, zip(self.before, self.shape, self.after, strict=True))
        return Concat(self.axis).infer(state.with_shape(padded), block), state

    def box(self, state: Array) -> Array:
        """The history as a view of a contiguous state."""
        strides = [stride * state.itemsize for stride in self.strides]
        return as_strided(state.reshape(-1)[self.start :], self.shape, strides)

    def evaluate(self, state: Array, block: Array) -> tuple[Array, Array]:
        history = self.box(following := np.array(state, order="C"))
        past = np.pad(history, list(zip(self.before, self.after, strict=True)))
        window = np.concatenate((past, block), self.axis)
        starts = [*self.before[: self.axis], block.shape[self.axis], *self.before[self.axis + 1 :]]
        history[...] = window[*(slice(a, a + n) for a, n in zip(starts, self.shape, strict=True))]
        return window, following
