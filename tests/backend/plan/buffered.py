"""Bufferizes a graph, and counts what its statements do."""

import math
from typing import NamedTuple

from ir.graphs import traced

from nnkiln import targets
from nnkiln.backend.plan.bufferize import bufferize
from nnkiln.backend.plan.buffers import row_major
from nnkiln.backend.plan.loop_nest import Space
from nnkiln.backend.plan.memory import plan_memory
from nnkiln.backend.plan.statements import Call, flattened, writes
from nnkiln.driver import pipeline
from nnkiln.ir.elements import Operand, extent
from nnkiln.ir.sizes import upper

ALIGNMENT = 64


class Buffered(NamedTuple):
    statements: list
    inputs: list
    outputs: list
    states: list

    @property
    def calls(self):
        return [step for step in flattened(self.statements) if isinstance(step, Call)]

    @property
    def written(self):
        """The memory that any statement writes."""
        return {buffer for step in flattened(self.statements) for buffer in writes(step)}

    def memory(self, threads=None, inputs=None):
        return plan_memory(self.statements, self.states, ALIGNMENT, threads or {}, inputs)


def stored_bytes(calls):
    """What the calls store, if each runs once."""
    return sum(
        store.buffer.dtype.itemsize * math.prod(upper(extent(axis)) for axis in nest.axes)
        for call in calls
        for nest in call.nests()
        for store in nest.stores
    )


def of_graph(graph, states=0):
    """The last `states` inputs of the graph are replaced by its last outputs."""
    inputs, outputs = (
        [row_major(value.type, Space.ARGUMENT) for value in values[: len(values) - states]]
        for values in (graph.inputs, graph.outputs)
    )
    kept = [row_major(value.type, Space.STATE) for value in graph.inputs[len(inputs) :]]
    statements = bufferize(
        graph,
        [Operand(x.type, view.load) for x, view in zip(graph.inputs, inputs + kept, strict=True)],
        [*([view] for view in outputs), *([] for _ in kept)],
        list(enumerate(kept, len(outputs))),
    )
    return Buffered(statements, *([x.buffer for x in views] for views in (inputs, outputs, kept)))


def of_function(function, *arguments, states=0):
    return of_graph(traced(function, *arguments), states)


def of_model(model):
    return of_graph(pipeline.optimized(model, targets.find("generic")).graph, len(model.states))
