"""What a parameter file says about its model.

These classes are the file's records: `records` lays their fields out in the order written here.
Files live for ever, so a field may be added at the end of a record, and nothing else may change.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nnkiln.ir.model import Model, Port
from nnkiln.ir.sizes import round_up, upper
from nnkiln.ir.types import TensorType

if TYPE_CHECKING:
    from nnkiln.backend.plan.plan import Program
    from nnkiln.backend.plan.plan import Step as PlannedStep


@dataclass(frozen=True)
class Endpoint:
    """An input or an output, at its largest."""

    name: str
    dtype: str
    element_bytes: int
    elements: int
    scale: float
    """0 unless it is quantised."""
    zero_point: int
    shape: tuple[int, ...]
    formulas: tuple[str, ...]
    """For each axis, how it follows from the sizes that vary; empty if it is fixed."""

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
        )

    @property
    def bytes(self) -> int:
        return self.element_bytes * self.elements

    @property
    def axes(self) -> tuple[int | str, ...]:
        """Each axis as its size, or as its formula if it varies."""
        return tuple(text or size for size, text in zip(self.shape, self.formulas, strict=False))


@dataclass(frozen=True)
class VaryingSize:
    name: str
    low: int
    high: int


@dataclass(frozen=True)
class StateRegion:
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int
    """In the arena."""
    bytes: int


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
class Step:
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

    @staticmethod
    def of(step: PlannedStep) -> Step:
        return Step(
            step.operation,
            step.kernel,
            step.layers,
            tuple(map(Tensor.of, step.operands)),
            (Tensor.of(step.result),),
            step.strides,
            step.pads,
            tuple(Block(block.offset, block.size) for block in step.blocks),
            min(step.macs, 2**63 - 1),
            step.live_bytes,
        )


@dataclass(frozen=True)
class Description:
    alignment: int
    arena_bytes: int
    input_bytes: int
    output_bytes: int
    target: str
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    given_sizes: tuple[VaryingSize, ...]
    states: tuple[StateRegion, ...]
    steps: tuple[Step, ...]
    identity: int

    @staticmethod
    def of(program: Program) -> Description:
        model, alignment = program.model, program.target.alignment
        inputs = tuple(map(Endpoint.of, model.inputs))
        outputs = tuple(map(Endpoint.of, model.outputs))
        states = (
            StateRegion(
                state.name, state.initial.dtype.name, state.initial.shape, at.offset, at.size
            )
            for state, at in zip(model.states, program.states, strict=True)
        )
        return Description(
            alignment,
            # C has no arrays of no bytes, and `aligned_alloc` takes whole multiples.
            round_up(max(program.arena_bytes, 1), alignment),
            sum(endpoint.bytes for endpoint in inputs),
            sum(endpoint.bytes for endpoint in outputs),
            program.target.name,
            inputs,
            outputs,
            given_sizes(model),
            tuple(states),
            tuple(map(Step.of, program.steps)),
            model.identity,
        )


def given_sizes(model: Model) -> tuple[VaryingSize, ...]:
    return tuple(VaryingSize(symbol.name, *symbol.bounds) for symbol in model.given_sizes)
