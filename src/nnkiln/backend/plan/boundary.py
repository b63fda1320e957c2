"""The buffers that outlast a run, which are the arguments and the states, and the run between."""

from __future__ import annotations

from collections.abc import Iterator

from nnkiln.analysis.appending import additions
from nnkiln.backend.plan.bufferize import bufferize, copied
from nnkiln.backend.plan.buffers import BufferView, row_major
from nnkiln.backend.plan.loop_nest import Buffer, Space
from nnkiln.backend.plan.rings import Ring, recalls_of
from nnkiln.backend.plan.statements import Repeat, Statement, flattened, reads, writes
from nnkiln.ir.elements import Operand
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import upper
from nnkiln.ir.types import F32, TensorType


class Boundary:
    def __init__(self, model: Model, lanes: int) -> None:
        """`lanes` are those of a vector of floats."""
        self.model, self._lanes = model, lanes
        self.inputs = [row_major(port.type, Space.ARGUMENT) for port in model.inputs]
        self.outputs = [row_major(port.type, Space.ARGUMENT) for port in model.outputs]
        self.rings = [
            [Ring(node, self._is_planar) for node in recalls_of(following)[::-1]]
            for following in model.graph.outputs[len(model.outputs) :]
        ]
        """Those of each state."""
        self.states = [
            rings[0].state(state.room.shape) if rings else row_major(state.room, Space.STATE)
            for state, rings in zip(model.states, self.rings, strict=True)
        ]

    @property
    def state_buffers(self) -> Iterator[Buffer]:
        for view, rings in zip(self.states, self.rings, strict=True):
            yield from [x.buffer for ring in rings for x in (ring.room, ring.cursor)] or [
                view.buffer
            ]

    def statements(self) -> list[Statement]:
        """A streamed model's output may be the buffer of an input, which is then copied first."""
        statements = self._bufferized(set())
        if self.model.streaming and (late := self._read_late(statements)):
            return self._bufferized(late)
        return statements

    def _bufferized(self, saved: set[Buffer]) -> list[Statement]:
        graph, first, sources = self.model.graph, list[Statement](), list[Operand]()
        for value, view in zip(graph.inputs, (*self.inputs, *self.states), strict=True):
            sources.append(Operand(value.type, view.load))
            if view.buffer in saved:
                sources[-1], copy = copied(value, sources[-1])
                first += copy
        destinations: list[list[BufferView]] = [[view] for view in self.outputs]
        carried = []
        for view, rings, grows in zip(self.states, self.rings, self._grow_in_place(), strict=True):
            carried += [(len(destinations), view)] * (not grows and not rings)
            destinations.append([view] * grows)
        rings = [ring for own in self.rings for ring in own]
        return first + bufferize(graph, sources, destinations, carried, rings, self._is_planar)

    def _grow_in_place(self) -> Iterator[bool]:
        """For each state, whether it is a cache that kernels can write straight into."""
        model, graph = self.model, self.model.graph
        olds, news = graph.inputs[len(model.inputs) :], graph.outputs[len(model.outputs) :]
        for state, old, new in zip(model.states, olds, news, strict=True):
            yield bool(state.growth and additions(graph, old, new, state.growth.axis) is not None)

    def _read_late(self, statements: list[Statement]) -> set[Buffer]:
        """The inputs that are still read once an output is being written."""
        outputs, late = {view.buffer for view in self.outputs}, set[Buffer]()
        is_writing = False
        for statement in flattened(statements):
            steps = flattened([statement]) if isinstance(statement, Repeat) else [statement]
            is_writing |= any(x in outputs for step in steps for x in writes(step))
            late.update(reads(statement) if is_writing else ())
        return late.intersection(view.buffer for view in self.inputs)

    def _is_planar(self, type: TensorType) -> bool:
        """A stream's few channels would leave most lanes idle, so its vectors run along time."""
        if not (self.model.streaming and type.dtype == F32 and type.rank == 3):
            return False
        frames, channels = map(upper, type.shape[1:])
        return 1 < channels < self._lanes <= frames
