"""What the two engines share: the interface that a caller sees."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from nnkiln.formats import saved_state
from nnkiln.formats.nnmp.description import DynamicSize, Endpoint, StateRegion
from nnkiln.ir.ops import Fault
from nnkiln.ir.types import Array
from nnkiln.runtime import forks
from nnkiln.runtime.inputs import OutOfBoundsError, TensorInfo, checked
from nnkiln.support.errors import require

Factory: TypeAlias = Callable[[], "Runner"]
"""A picklable function that makes a new runner of the same model."""


class Runner(ABC):
    """One instance of a model, with a state of its own. Threads that share it take turns."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    hop: int | None
    """With `stream`: a block is a multiple of so many input frames."""
    receptive_field: float | None
    """With `stream`: the most input frames that an output frame spans. It may be infinite."""

    def __init__(
        self,
        inputs: Iterable[Endpoint],
        outputs: Iterable[Endpoint],
        sizes: Sequence[DynamicSize],
        states: Sequence[tuple[StateRegion, Array]],
        identity: int,
        factory: Factory,
        streaming: tuple[int, int] = (0, 0),
    ) -> None:
        """`states` are the arrays in which the engine keeps its state, changing them in place.

        That of a cache is its whole room.
        """
        self.inputs = tuple(map(TensorInfo.of, inputs))
        self.outputs = tuple(map(TensorInfo.of, outputs))
        hop, field = streaming
        self.hop = hop or None
        self.receptive_field = None if not hop else math.inf if field < 0 else field
        self._sizes, self._identity = sizes, identity
        self._regions, self._states = [x for x, _ in states], [x for _, x in states]
        self._caches = [region for region in self._regions if region.is_cache]
        self._factory = factory
        self._lock = forks.new_lock(guards_state=bool(states))

    @abstractmethod
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Run the model once. Returns new arrays by name, in the model's order."""

    def reset(self) -> None:
        """Put the state back to its initial value."""
        with self._lock:
            self._reset()

    def seed(self, seed: int) -> None:
        """Start the model's random draws anew from this seed. After a reset it is 0."""
        pairs = zip(self._regions, self._states, strict=True)
        generators = [state for region, state in pairs if region.is_generator]
        require(generators, "the model draws no random numbers, and so takes no seed")
        is_valid = isinstance(seed, Integral) and 0 <= int(seed) < 2**64
        require(is_valid, f"the seed {seed!r} is not a whole number from 0 to 2**64 - 1")
        with self._lock:
            generators[0][:] = int(seed), 0

    @property
    def cache_length(self) -> int | None:
        """How many positions the caches hold; None if the model has none."""
        caches = sorted(self._caches, key=lambda cache: not cache.can_rewind)
        with self._lock:
            return self._length_of(caches[0]) if caches else None

    def rewind(self, length: int) -> None:
        """Keep only the first `length` positions of the caches, as if no more had been run."""
        caches = [cache for cache in self._caches if cache.can_rewind]
        require(
            caches,
            "the model's state cannot be rewound, since runs do not only append to it",
            "go back with save_state() and restore_state()",
        )
        with self._lock:
            held = min(map(self._length_of, caches))
            is_valid = isinstance(length, Integral) and 0 <= length <= held
            require(is_valid, f"cannot rewind to {length!r}: the cache holds {held:,} positions")
            for cache in caches:
                self._states[cache.counter][...] = length

    def save_state(self) -> bytes:
        """The state, marked with the model's identity."""
        with self._lock:
            return saved_state.pack(self._identity, self._filled())

    def restore_state(self, saved: bytes) -> None:
        """Load what `save_state` returned. If that is refused, the current state is kept."""
        states = saved_state.unpack(bytes(memoryview(saved)), self._identity, self._regions)
        with self._lock:
            self._store(states)

    def __reduce__(self) -> tuple[Factory, tuple[()], bytes]:
        """Unpickling makes a new runner from the model, and restores the state into it."""
        return self._factory, (), self.save_state()

    __setstate__ = restore_state

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<{type(self).__name__}: {inputs} -> {outputs}>"

    def _length_of(self, cache: StateRegion) -> int:
        return int(self._states[cache.counter])

    def _filled(self) -> Iterator[Array]:
        """Views of the states, with each cache at the length that its counter then has."""
        for region, state in zip(self._regions, self._states, strict=True):
            filled = region.is_cache and slice(self._length_of(region))
            yield state[(slice(None),) * region.axis + (filled,)] if filled else state

    def _store(self, states: Iterable[Array]) -> None:
        for view, state in zip(self._filled(), states, strict=True):
            view[...] = state

    def _checked(self, inputs: Mapping[str, Any]) -> tuple[list[Array], list[int]]:
        """`checked`. A mask that is too long for its bounds may only mean that a cache is full."""
        try:
            return checked(inputs, self.inputs, self._sizes)
        except OutOfBoundsError:
            is_full = any(self._length_of(x) == x.shape[x.axis] for x in self._caches)
            require(not is_full, Fault.CACHE_FULL.value)
            raise

    @abstractmethod
    def _reset(self) -> None: ...
