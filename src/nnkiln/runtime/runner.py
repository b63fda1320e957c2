"""What the two engines share: the interface that a caller sees."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnkiln.formats import saved_state
from nnkiln.formats.nnmp.description import DynamicSize, Endpoint
from nnkiln.ir.types import Array
from nnkiln.runtime import forks
from nnkiln.runtime.inputs import TensorInfo

Factory: TypeAlias = Callable[[], "Runner"]
"""A picklable function that makes a new runner of the same model."""


class Runner(ABC):
    """One instance of a model, with a state of its own. Threads that share it take turns."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]

    def __init__(
        self,
        inputs: Iterable[Endpoint],
        outputs: Iterable[Endpoint],
        sizes: Sequence[DynamicSize],
        states: Sequence[Array],
        identity: int,
        factory: Factory,
    ) -> None:
        """`states` are the arrays in which the engine keeps its state, changing them in place."""
        self.inputs = tuple(map(TensorInfo.of, inputs))
        self.outputs = tuple(map(TensorInfo.of, outputs))
        self._sizes, self._states, self._identity = sizes, states, identity
        self._factory = factory
        self._lock = forks.new_lock(guards_state=bool(states))

    @abstractmethod
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Run the model once. Returns new arrays by name, in the model's order."""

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
        """Load what `save_state` returned. If that is refused, the current state is kept."""
        size = sum(state.nbytes for state in self._states)
        data, offset = saved_state.unpack(bytes(memoryview(saved)), self._identity, size), 0
        with self._lock:
            for state in self._states:
                state[...] = np.ndarray(state.shape, state.dtype, data, offset)
                offset += state.nbytes

    def __reduce__(self) -> tuple[Factory, tuple[()], bytes]:
        """Unpickling makes a new runner from the model, and restores the state into it."""
        return self._factory, (), self.save_state()

    __setstate__ = restore_state

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<{type(self).__name__}: {inputs} -> {outputs}>"

    @abstractmethod
    def _reset(self) -> None: ...
