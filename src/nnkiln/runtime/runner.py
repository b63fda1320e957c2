"""What the two engines share: the interface that a caller sees."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnkiln.formats import saved_state
from nnkiln.formats.nnmp.description import Endpoint, VaryingSize
from nnkiln.ir.types import Array
from nnkiln.runtime import forks
from nnkiln.runtime.inputs import TensorInfo

Recipe: TypeAlias = Callable[[], "Runner"]
"""Makes a runner like this one, also in another process."""


class Runner(ABC):
    """One instance of a model, with a state of its own. Threads that share it take turns."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]

    def __init__(
        self,
        inputs: Iterable[Endpoint],
        outputs: Iterable[Endpoint],
        sizes: Sequence[VaryingSize],
        states: Sequence[Array],
        identity: int,
        recipe: Recipe,
    ) -> None:
        """`states` are the arrays in which the engine keeps its state, changing them in place."""
        self.inputs = tuple(map(TensorInfo.of, inputs))
        self.outputs = tuple(map(TensorInfo.of, outputs))
        self._sizes, self._states, self._identity = sizes, states, identity
        self._recipe = recipe
        self._lock = forks.new_lock(guards_state=bool(states))

    @abstractmethod
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, in the model's order. The caller owns them."""

    def reset(self) -> None:
        """Put the state back to its initial value."""
        with self._lock:
            self._reset()

    def save_state(self) -> bytes:
        """The state, marked with the model's identity."""
        with self._lock:
            states = b"".join(state.tobytes() for state in self._states)
        return saved_state.pack(self._identity, states)

    def restore_state(self, saved: bytes) -> None:
        """Go back to what `save_state` gave. If that is refused, the present state is kept."""
        size = sum(state.nbytes for state in self._states)
        data, offset = saved_state.unpack(bytes(memoryview(saved)), self._identity, size), 0
        with self._lock:
            for state in self._states:
                state[...] = np.ndarray(state.shape, state.dtype, data, offset)
                offset += state.nbytes

    def __reduce__(self) -> tuple[Recipe, tuple[()], bytes]:
        """A copy is made from the model again, and then takes over the state."""
        return self._recipe, (), self.save_state()

    __setstate__ = restore_state

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<{type(self).__name__}: {inputs} -> {outputs}>"

    @abstractmethod
    def _reset(self) -> None: ...
