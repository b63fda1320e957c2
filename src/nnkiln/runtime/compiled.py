"""The fast engine: generated C, which runs with the GIL released."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from nnkiln.backend.package.status import Status
from nnkiln.formats import saved_state
from nnkiln.formats.nnmp.description import StateRegion
from nnkiln.ir.types import Array
from nnkiln.runtime import bridge, memory
from nnkiln.runtime.library import Library
from nnkiln.runtime.pool import Pool
from nnkiln.runtime.runner import Factory, Runner
from nnkiln.support.errors import NnkilnError, require
from nnkiln.support.limits import out_of_memory


class CompiledRunner(Runner):
    def __init__(self, library: Library, threads: int, factory: Factory) -> None:
        self.library = library
        about = self.library.layout.description
        reserved = (state.offset + state.bytes for state in about.states if state.is_cache)
        self._arena = memory.allocate(about.arena_bytes, sparse=max(reserved, default=0))
        states = [(region, self._view(region)) for region in about.states]
        self._has_rings = any(region.offset < 0 for region in about.states)
        super().__init__(
            about.inputs,
            about.outputs,
            about.given_sizes,
            states,
            about.identity,
            factory,
            (about.hop, about.receptive_field),
        )
        self._handle = self._new_instance()
        if threads > 1:
            self._pool = Pool(self.library.functions, self._handle, self._lock)
        self._call = bridge.function(
            self.library.functions, self._handle, self._lock, self.inputs, self.outputs
        )

    def _view(self, region: StateRegion) -> Array:
        """Only the generated code can find a history in its ring, so that has no view."""
        if region.offset < 0:
            return np.empty(0, region.dtype)
        return np.ndarray(region.shape, region.dtype, self._arena, region.offset)

    def _filled(self) -> Iterator[Array]:
        if not self._has_rings:
            return super()._filled()
        saved = np.empty(saved_state.HEADER.size + sum(x.bytes for x in self._regions), np.uint8)
        self._with_saved(self.library.functions.net_save_state, saved)
        return iter([saved[saved_state.HEADER.size :]])

    def _store(self, states: Iterable[Array]) -> None:
        if not self._has_rings:
            return super()._store(states)
        saved = np.frombuffer(saved_state.pack(self._identity, states), np.uint8)
        return self._with_saved(self.library.functions.net_restore_state, saved)

    def _with_saved(self, function: Callable[..., int], saved: Array) -> None:
        status = function(self._handle.ctypes, saved.ctypes, ctypes.c_size_t(saved.size))
        assert not status, Status(status).meaning

    def _new_instance(self) -> Array:
        """A `net_model`. The checksums are skipped, since `library.load` has verified them."""
        functions, params = self.library.functions, self.library.parameters
        handle = np.zeros(functions.bridge_model_bytes(), np.uint8)
        status = functions.net_init_trusted(
            handle.ctypes,
            params.ctypes,
            ctypes.c_size_t(params.size),
            self._arena.ctypes,
            ctypes.c_size_t(self._arena.size),
        )
        require(status != Status.BAD_PROCESSOR, Status(status).meaning, "use the target 'x86-64'")
        assert not status, Status(status).meaning
        return handle

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        try:  # as `within_memory` does, whose overhead exceeds a small model's whole run
            result = self._call(inputs)
            if type(result) is not dict or bridge.AXES in result:
                return self._slow_path(inputs, result)
        except MemoryError as error:
            raise out_of_memory() from error
        return result

    def _slow_path(self, inputs: Mapping[str, Any], result: Any) -> dict[str, Array]:
        """Convert or refuse inputs that the bridge rejects, raise faults, trim measured outputs."""
        if isinstance(result, int):
            arrays, _ = self._checked(inputs)
            if result == Status.BAD_ARGUMENT:
                result = self._call(
                    {info.name: x for info, x in zip(self.inputs, arrays, strict=True)}
                )
        if isinstance(result, int):
            raise NnkilnError(Status(result).meaning)
        outputs: dict[str, Array] = result
        if bridge.AXES in result:
            axes = iter(result.pop(bridge.AXES))
            for info in self.outputs:
                used = [next(axes) if isinstance(size, str) else size for size in info.shape]
                outputs[info.name].resize(used, refcheck=False)
        return outputs

    def _reset(self) -> None:
        self.library.functions.net_reset(self._handle.ctypes)
