"""The fast engine: generated C, which runs with the GIL released."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnkiln import targets
from nnkiln.artifacts.status import MEANINGS, Status
from nnkiln.errors import NnkilnError, require
from nnkiln.ir.types import Array
from nnkiln.limits import out_of_memory
from nnkiln.request import Request
from nnkiln.runtime import bridge, library, memory
from nnkiln.runtime.inputs import checked
from nnkiln.runtime.pool import Pool
from nnkiln.runtime.runner import Runner
from nnkiln.tuning import Tuning


class CompiledRunner(Runner):
    def __init__(self, request: Request, target_name: str, tuning: Tuning) -> None:
        self._recipe = (request.anchored(), target_name, tuning)
        target = targets.find(target_name)
        require(
            target.runs_here(),
            f"this CPU cannot run code for the target '{target.name}'",
            "use the target 'native', or write the code for another machine with `nnkiln compile`",
        )
        self._library = library.load(request, target, replace(tuning, interruptible=True))
        about = self._library.layout.description
        self._arena = memory.allocate(about.arena_bytes)
        states = [self._arena[state.offset :][: state.bytes] for state in about.states]
        super().__init__(about.inputs, about.outputs, about.given_sizes, states, about.identity)
        self._handle = self._new_instance()
        if tuning.threads > 1:
            self._pool = Pool(self._library.functions, self._handle, self._lock)
        self._call = bridge.function(
            self._library.functions, self._handle, self._lock, self.inputs, self.outputs
        )
        self._varying = [info for info in self.outputs if info.shape != info.max_shape]

    def _new_instance(self) -> Array:
        """A `net_model`. The parameters' checksums were compared when they were loaded."""
        functions, params = self._library.functions, self._library.parameters
        handle = np.zeros(functions.bridge_model_bytes(), np.uint8)
        status = functions.net_init_trusted(
            handle.ctypes,
            params.ctypes,
            ctypes.c_size_t(params.size),
            self._arena.ctypes,
            ctypes.c_size_t(self._arena.size),
        )
        require(status != Status.BAD_PROCESSOR, MEANINGS[Status(status)], "use the target 'x86-64'")
        assert not status, MEANINGS[status]
        return handle

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        try:  # `within_memory` would take longer than a small model does
            result = self._call(inputs)
            if type(result) is not dict or self._varying:
                return self._completed(inputs, result)
        except MemoryError as error:
            raise out_of_memory() from error
        return result

    def _completed(self, inputs: Mapping[str, Any], result: Any) -> dict[str, Array]:
        """All but the commonest case: inputs to convert or to refuse, faults, outputs that vary."""
        if isinstance(result, int):
            arrays, _ = checked(inputs, self.inputs, self._sizes)
            if result == Status.BAD_ARGUMENT:
                result = self._call(
                    {info.name: x for info, x in zip(self.inputs, arrays, strict=True)}
                )
        if isinstance(result, int):
            raise NnkilnError(MEANINGS[Status(result)])
        outputs: dict[str, Array] = result
        axes = iter(result.pop(bridge.AXES, ()))
        for info in self._varying:
            used = [next(axes) if isinstance(size, str) else size for size in info.shape]
            outputs[info.name].resize(used, refcheck=False)
        return outputs

    def _reset(self) -> None:
        self._library.functions.net_reset(self._handle.ctypes)

    def _arguments(self) -> tuple[Request, str, Tuning]:
        return self._recipe
