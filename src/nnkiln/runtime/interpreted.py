"""The reference engine, which runs a graph in NumPy, and the state that it keeps between runs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from nnkiln.formats.nnmp.description import Endpoint, StateRegion, given_sizes, streaming
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import Array
from nnkiln.runtime.runner import Factory, Runner
from nnkiln.support.limits import within_memory


class GraphRunner(Runner):
    """Keeps the state for an engine that has none, and only computes what the graph does."""

    def __init__(self, model: Model, factory: Factory | None = None) -> None:
        self._model = model
        super().__init__(
            map(Endpoint.of, model.inputs),
            map(Endpoint.of, model.outputs),
            given_sizes(model),
            [(x, np.zeros(x.shape, x.dtype)) for x in map(StateRegion.of, model.states)],
            model.identity,
            factory or partial(type(self), model),
            streaming(model),
        )
        self._reset()

    @within_memory()
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        arrays, sizes = self._checked(inputs)
        bindings = dict(zip(self._model.given_sizes, sizes, strict=True))
        with self._lock:
            results = self._execute(arrays, bindings)
            self._store(results[len(self.outputs) :])
        return {info.name: result for info, result in zip(self.outputs, results, strict=False)}

    def _reset(self) -> None:
        self._store(state.initial for state in self._model.states)

    @abstractmethod
    def _execute(self, inputs: list[Array], sizes: dict[Symbol, int]) -> list[Array]:
        """The outputs and then the next states, as new arrays."""


class InterpretedRunner(GraphRunner):
    def _execute(self, inputs: list[Array], sizes: dict[Symbol, int]) -> list[Array]:
        views = self._model.graph.run([*inputs, *self._filled()], sizes)
        # A result may be a view of an input, a weight, a state or another result.
        return [np.array(view, order="C") for view in views]
