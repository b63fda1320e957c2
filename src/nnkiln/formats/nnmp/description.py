"""What a parameter file says about its model.

These classes are the file's records: `records` lays their fields out in the order written here.
Released files have to stay readable, so the only change allowed is a new field at the end of a
record. It needs a default, which stands in for it in older files, and a new minor version.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from nnkiln.ir.model import Model, Port, State
from nnkiln.ir.sizes import upper
from nnkiln.ir.types import TensorType


@dataclass(frozen=True)
class Endpoint:
    """An input or an output, with each dynamic size at its upper bound."""

    name: str
    dtype: str
    element_bytes: int
    elements: int
    scale: float
    """0 unless it is quantised."""
    zero_point: int
    shape: tuple[int, ...]
    formulas: tuple[str, ...]
    """For each axis, its formula in the dynamic sizes; empty if it is fixed."""
    time_axis: int = field(default=-1, repr=False)
    """Since version 2.4: that of a block of a stream, and -1 for any other tensor."""
    delay: int = field(default=0, repr=False)

    @staticmethod
    def of(port: Port) -> Endpoint:
        tensor = Tensor.of(port.type)
        return Endpoint(
            port.name,
            tensor.dtype,
            port.type.dtype.itemsize,
            port.type.max_size,
            float(port.scale or 0),
            int(port.zero_point or 0),
            tensor.shape,
            tuple("" if isinstance(size, int) else str(size) for size in port.type.shape),
            -1 if port.time_axis is None else port.time_axis,
            port.delay,
        )

    @property
    def bytes(self) -> int:
        return self.element_bytes * self.elements

    @property
    def axes(self) -> tuple[int | str, ...]:
        """Each axis as its size, or as its formula if it is dynamic."""
        return tuple(text or size for size, text in zip(self.shape, self.formulas, strict=False))


@dataclass(frozen=True)
class DynamicSize:
    name: str
    low: int
    high: int
    step: int = field(default=1, repr=False)
    """Since version 2.4: it is a multiple of this, as a block is of the hop."""


@dataclass(frozen=True)
class StateRegion:
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int
    """From the start of the arena. Since version 2.4, -1 for a history, whose place moves."""
    bytes: int
    counter: int = -1
    """Since version 2.2: for a cache, the number of the state that holds its length on `axis`.
    Its shape is then that of its room."""
    axis: int = 0
    can_rewind: int = 0
    is_generator: int = 0

    @staticmethod
    def of(state: State, offset: int = 0) -> StateRegion:
        room, growth = Tensor.of(state.room), state.growth
        more = (growth.counter, growth.axis, int(growth.can_rewind)) if growth else ()
        place = state.name, room.dtype, room.shape, offset, state.room.max_bytes
        return replace(StateRegion(*place, *more), is_generator=int(state.is_generator))

    @property
    def is_cache(self) -> bool:
        return self.counter >= 0


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]

    @staticmethod
    def of(type: TensorType) -> Tensor:
        return Tensor(type.dtype.name, tuple(map(upper, type.shape)))


@dataclass(frozen=True)
class Block:
    offset: int
    """From the start of the weights."""
    bytes: int


@dataclass(frozen=True)
class StepRecord:
    operation: str
    kernel: str
    layers: tuple[str, ...]
    operands: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    parameters: tuple[Block, ...]
    macs: int
    live_bytes: int

    @property
    def weights_bytes(self) -> int:
        return sum(block.bytes for block in self.parameters)


@dataclass(frozen=True)
class LayerRecord:
    name: str
    kind: str
    """As the source model's format calls it, such as `Softmax` or `CONV_2D`."""


@dataclass(frozen=True)
class Description:
    alignment: int
    arena_bytes: int
    input_bytes: int
    output_bytes: int
    target: str
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    given_sizes: tuple[DynamicSize, ...]
    states: tuple[StateRegion, ...]
    steps: tuple[StepRecord, ...]
    identity: int
    layers: tuple[LayerRecord, ...] = field(default=(), repr=False)
    """Since version 2.1: the layers that `steps` name, in the source model's order. They are
    left out of the repr, which goes into the model hash."""
    hop: int = field(default=0, repr=False)
    """Since version 2.4: 0 unless the model is streamed."""
    receptive_field: int = field(default=0, repr=False)
    """-1 if it has no bound."""


def given_sizes(model: Model) -> tuple[DynamicSize, ...]:
    steps = {model.streaming.dim: model.streaming.hop} if model.streaming else {}
    return tuple(DynamicSize(x.name, *x.bounds, steps.get(x.name, 1)) for x in model.given_sizes)


def streaming(model: Model) -> tuple[int, int]:
    """`Description.hop` and `receptive_field`."""
    if (about := model.streaming) is None:
        return 0, 0
    return about.hop, -1 if about.receptive_field is None else about.receptive_field
