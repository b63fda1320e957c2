"""The reference engine: the graph as it was imported, run in NumPy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkiln.formats.nnmp.description import Endpoint, given_sizes
from nnkiln.ir.model import Model
from nnkiln.ir.types import Array
from nnkiln.runtime.inputs import checked
from nnkiln.runtime.runner import Factory, Runner
from nnkiln.support.limits import within_memory


class InterpretedRunner(Runner):
    def __init__(self, model: Model, factory: Factory) -> None:
        self._model = model
        super().__init__(
            map(Endpoint.of, model.inputs),
            map(Endpoint.of, model.outputs),
            given_sizes(model),
            [state.initial.copy() for state in model.states],
            model.identity,
            factory,
        )

    @within_memory()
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
