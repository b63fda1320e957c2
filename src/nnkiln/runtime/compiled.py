"""The fast engine: generated C, called through ctypes, which releases the GIL."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from nnkiln import targets
from nnkiln.artifacts.saved_state import Identity
from nnkiln.artifacts.status import MEANINGS
from nnkiln.errors import NnkilnError, require
from nnkiln.ir.types import Array
from nnkiln.request import Request
from nnkiln.runtime import library, memory
from nnkiln.runtime.pool import Pool
from nnkiln.runtime.runner import Runner
from nnkiln.tuning import Tuning


class CompiledRunner(Runner):
    def __init__(self, request: Request, target_name: str, tuning: Tuning) -> None:
        self._recipe = (request, target_name, tuning)
        target = targets.find(target_name)
        require(
            target.runs_here(),
            f"this CPU cannot run code for the target '{target.name}'",
            "use the target 'native', or write the code for another machine with `nnkiln compile`",
        )
        self._library = library.load(request, target, tuning)
        about = self._library.layout.description
        self._arena = memory.allocate(about.arena_bytes)
        states = [self._arena[state.offset :][: state.bytes] for state in about.states]
        super().__init__(about.inputs, about.outputs, about.given_sizes, states)
        self._handle = self._new_instance()
        if tuning.threads > 1:
            self._pool = Pool(self._library.functions, self._handle, self._lock)

        self._results = [(info.name, info.max_shape, info.dtype) for info in self.outputs]
        self._varying = [info for info in self.outputs if info.shape != info.max_shape]
        self._largest = {
            info.name: memory.allocate(math.prod(info.max_shape) * info.dtype.itemsize)
            for info in self._varying
        }
        """Outputs that vary are written here, at their bounds, and the used part is copied."""
        self._axes = np.zeros(sum(len(info.shape) for info in self._varying), np.int64)
        count = len(self.inputs) + len(self.outputs) + len(about.given_sizes)
        self._block = (ctypes.c_size_t * (2 + count))(
            self._handle.ctypes.data, self._axes.ctypes.data
        )
        self._words = memoryview(self._block).cast("B").cast("P")[2:]
        """The part of the bridge's argument that changes from run to run."""
        self._call = self._library.functions.bridge_run

    def _new_instance(self) -> Array:
        """A `net_model`."""
        functions, params = self._library.functions, self._library.parameters
        handle = np.zeros(functions.bridge_model_bytes(), np.uint8)
        status = functions.net_init(
            handle.ctypes,
            params.ctypes,
            ctypes.c_size_t(params.size),
            self._arena.ctypes,
            ctypes.c_size_t(self._arena.size),
        )
        assert not status, MEANINGS[status]
        return handle

    def _execute(self, inputs: list[Array], sizes: Sequence[int]) -> dict[str, Array]:
        # Plain loops with a counter: they take less time than `enumerate`, `map` or `struct`.
        outputs, largest, words, at = {}, self._largest, self._words, 0
        for array in inputs:
            words[at] = id(array)
            at += 1
        for name, shape, dtype in self._results:
            outputs[name] = array = largest[name] if name in largest else np.empty(shape, dtype)
            words[at] = id(array)
            at += 1
        for size in sizes:
            words[at] = size
            at += 1
        if status := self._call(self._block):
            raise NnkilnError(MEANINGS[status])
        if largest:
            axes = iter(self._axes.tolist())
            for info in self._varying:
                used = [next(axes) if isinstance(size, str) else size for size in info.shape]
                outputs[info.name] = np.ndarray(used, info.dtype, largest[info.name]).copy()
        return outputs

    def _reset(self) -> None:
        self._library.functions.net_reset(self._handle.ctypes)

    def _identity(self) -> Identity:
        preamble = self._library.layout.preamble
        return Identity(preamble.model_hash, preamble.weights_checksum)

    def _arguments(self) -> tuple[Request, str, Tuning]:
        return self._recipe
