"""A graph with the names and the state that its user sees."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

from nnkiln.ir import ops
from nnkiln.ir.graph import Graph
from nnkiln.ir.size_solver import Solution, solve
from nnkiln.ir.sizes import Symbol, symbols_in
from nnkiln.ir.types import Array, TensorType, replaced


@dataclass(frozen=True)
class Port:
    """An input or an output. A quantised one stands for `scale * (element - zero_point)`."""

    name: str
    type: TensorType
    scale: float | None = None
    zero_point: int | None = None
    rounds_to_even: bool = False
    """How the model's format quantises a tie: to even, or else away from zero."""
    time_axis: int | None = None
    """Set if the tensor is a block of a stream."""
    delay: int = 0
    """How many frames of such an output precede the first one of the offline model."""


@dataclass(frozen=True)
class Streaming:
    """How a model that takes its signal in blocks relates to the offline one."""

    dim: str
    hop: int
    """A block is a multiple of so many input frames."""
    receptive_field: int | None
    """The most input frames that one output frame spans; None if it reaches back to the start."""
    remainder: int = 0
    """How many frames beyond whole hops the offline model's signal has to have."""


@dataclass(frozen=True)
class Growth:
    """What makes a state a cache: an axis whose length changes from run to run, starting at 0."""

    counter: int
    """The number of the state that holds the length, as an int64. These states come first."""
    axis: int
    capacity: int
    can_rewind: bool
    """Whether cutting it short gives the model's state as it was at that length."""


@dataclass(frozen=True, eq=False)
class State:
    """A tensor that is kept from one run to the next."""

    name: str
    initial: Array
    growth: Growth | None = None
    is_generator: bool = False
    """Whether it is the seed of the random draws and the number of runs since, as two uint64."""

    @property
    def room(self) -> TensorType:
        """Its type at its largest."""
        shape, growth = self.initial.shape, self.growth
        largest = replaced(shape, growth.axis, growth.capacity) if growth else shape
        return TensorType(self.initial.dtype, largest)


@dataclass(frozen=True, eq=False)
class Model:
    """The graph takes `inputs`, then the states; it gives `outputs`, then the next states."""

    graph: Graph
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...] = ()
    identity: int = 0
    """A hash of the source model, whatever its target. A saved state must carry the same one."""
    layer_kinds: Mapping[str, str] = field(default_factory=dict)
    """The source model's layers in order: each name that a `Node.origin` may hold, with the kind
    of layer as its format calls it, such as `Softmax`, `CONV_2D` or `InnerProduct`."""
    warnings: tuple[str, ...] = ()
    """The warnings from import, kept so that a cached build can repeat them."""
    streaming: Streaming | None = None

    @property
    def draws(self) -> bool:
        """Whether it draws random numbers. The generator is then its last state."""
        return any(state.is_generator for state in self.states)

    @property
    def given_sizes(self) -> tuple[Symbol, ...]:
        """The dynamic sizes that the caller chooses on each run, through the inputs' shapes."""
        found = symbols_in(*(size for port in self.inputs for size in port.type.shape))
        return tuple(sorted(found, key=lambda symbol: symbol.key))

    @property
    def size_solutions(self) -> list[Solution]:
        """How each given size follows from an axis of an input."""
        return solve([port.type.shape for port in self.inputs])

    @property
    def measured_sizes(self) -> tuple[Symbol, ...]:
        """The data-dependent sizes that appear in the outputs' shapes."""
        needed = symbols_in(*(size for port in self.outputs for size in port.type.shape))
        measured = (n.op.symbol for n in self.graph.effects if isinstance(n.op, ops.Measure))
        return tuple(symbol for symbol in measured if symbol in needed)

    @property
    def cache_lengths(self) -> dict[Symbol, int]:
        """The size along which each cache grows, with the number of the state that counts it."""
        starts = zip(self.graph.inputs[len(self.inputs) :], self.states, strict=True)
        return {
            symbol: state.growth.counter
            for start, state in starts
            for symbol in symbols_in(*start.shape)
            if state.growth
        }

    def with_graph(self, graph: Graph) -> Model:
        return dataclasses.replace(self, graph=graph)
