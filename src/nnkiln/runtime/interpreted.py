"""The reference engine: the graph as it was imported, run in NumPy."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkiln.artifacts.description import Endpoint, given_sizes
from nnkiln.artifacts.saved_state import Identity
from nnkiln.ir import dump, ops
from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.types import Array
from nnkiln.request import Request
from nnkiln.runtime.inputs import checked
from nnkiln.runtime.runner import Runner


class InterpretedRunner(Runner):
    def __init__(self, request: Request) -> None:
        self._request = request
        self._model = model = request.open().load(request.options)
        self._known_identity: Identity | None = None
        super().__init__(
            map(Endpoint.of, model.inputs),
            map(Endpoint.of, model.outputs),
            given_sizes(model),
            [state.initial.copy() for state in model.states],
        )

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        arrays, sizes = checked(inputs, self.inputs, self._sizes)
        bindings = dict(zip(self._model.given_sizes, sizes, strict=True))
        with self._lock:
            views = self._model.graph.run([*arrays, *self._states], bindings)
            # A result may be a view of an input, a weight, a state or another result.
            results = [np.array(view, order="C") for view in views]
            for state, following in zip(self._states, results[len(self.outputs) :], strict=True):
                state[...] = following
        return {info.name: result for info, result in zip(self.outputs, results, strict=False)}

    def _reset(self) -> None:
        for array, state in zip(self._states, self._model.states, strict=True):
            array[...] = state.initial

    def _identity(self) -> Identity:
        if self._known_identity is None:
            graph = self._model.graph
            self._known_identity = Identity(zlib.crc32(dump.as_text(graph).encode()), _crc(graph))
        return self._known_identity

    def _arguments(self) -> tuple[Request]:
        return (self._request,)


def _crc(graph: Graph, crc: int = 0) -> int:
    """Of the weights."""
    for node in graph.nodes:
        if isinstance(node.op, ops.Constant):
            crc = zlib.crc32(node.op.data.tobytes(), crc)
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            crc = _crc(body, crc)
    return crc
