"""What a model does when it runs: calls of planned kernels on placed buffers, in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from nnkiln.backend.plan.kernels import Kernel
from nnkiln.backend.plan.loop_nest import Space
from nnkiln.backend.plan.weights import Block
from nnkiln.ir.ops import Fault
from nnkiln.ir.sizes import Size, Symbol
from nnkiln.ir.types import DType, TensorType
from nnkiln.targets import Target


class Location(NamedTuple):
    """A pointer that the model's entry function passes on."""

    space: Space
    position: int
    """Bytes into the weights or the arena. For an argument, its number: inputs, then outputs."""
    dtype: DType
    offset: Size = 0
    """In elements, from there."""
    thread_stride: int = 0
    """If each thread has its own copy of the buffer, how many bytes apart the copies are."""


@dataclass(frozen=True)
class Step:
    """What `inspect` and the parameter file say about one call. Those in loops are listed once."""

    operation: str
    """The main op, such as `conv`."""
    kernel: str
    """The C function."""
    layers: tuple[str, ...]
    operands: tuple[TensorType, ...]
    result: TensorType
    strides: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    """Before each spatial axis, then after each; at their upper bound if they are dynamic."""
    blocks: tuple[Block, ...] = ()
    macs: int = 0
    """The multiply-accumulates that it stands for in one run, at the sizes' upper bounds."""
    live_bytes: int = 0
    """How much of the arena is live while it runs."""
    occupied: tuple[tuple[int, int], ...] = ()
    """Where in the arena each live buffer starts and ends, apart from the states."""


@dataclass(frozen=True)
class Launch:
    """A call of a generated kernel, or of a routine from the helper library."""

    step: int
    function: Kernel | str
    pointers: tuple[Location, ...]
    sizes: tuple[Size, ...]
    work: int
    """A rough count of its operations."""
    layer: str
    """One short name from the user's model."""
    description: str
    parallel_guard: Size = 0
    """Where this is negative, the work is too small to hand to other threads."""


@dataclass(frozen=True)
class Check:
    """Stops the run with `fault` unless the bool is true."""

    condition: Location
    fault: Fault


@dataclass(frozen=True)
class Measure:
    """Reads a size that depends on data, and stops the run if it is out of its bounds."""

    value: Location
    symbol: Symbol
    can_fail: bool = True


@dataclass(frozen=True)
class Conditional:
    condition: Location
    then: tuple[Action, ...]
    otherwise: tuple[Action, ...]


@dataclass(frozen=True)
class Iteration:
    """A loop over the values of `counter`, which ends early if `condition` becomes false."""

    counter: Symbol
    condition: Location | None
    body: tuple[Action, ...]
    shares: int
    """If more than one, the threads run the trips."""


Action: TypeAlias = Launch | Check | Measure | Conditional | Iteration


@dataclass(frozen=True)
class Schedule:
    targets: tuple[Target, ...]
    """It is planned for the first. The others have vectors of the same widths, and may run it."""
    actions: tuple[Action, ...]
    kernels: tuple[Kernel, ...]
    quantizes: bool
    """Whether it computes integers from floats, so that no rounding may be left to chance."""
    has_doubles: bool


def launches(actions: Iterable[Action]) -> Iterator[Launch]:
    for action in actions:
        match action:
            case Launch():
                yield action
            case Conditional(_, then, otherwise):
                yield from launches(then + otherwise)
            case Iteration(body=body):
                yield from launches(body)
