"""A compiled model before it is written out: its kernels, its steps and its memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from nnkiln.ir.model import Model
from nnkiln.ir.types import Array, TensorType
from nnkiln.passes.options import DEFAULT, CodeOptions
from nnkiln.targets import Target


@dataclass(frozen=True)
class Block:
    """Weights in the order in which a kernel reads them."""

    offset: int
    """From the start of the weights; a multiple of the target's alignment."""
    size: int
    data: Callable[[], Array]
    """Packs them, into a contiguous array of `size` bytes. One block at a time is in memory."""


@dataclass(frozen=True)
class Region:
    """Where in the arena a state lives."""

    offset: int
    size: int
    initial: Block | None
    """Its value after a reset; None for zeros."""


@dataclass(frozen=True)
class Step:
    """One kernel call. The steps of a loop or a branch are listed once, in place."""

    operation: str
    """The main op, such as `conv`."""
    kernel: str
    """The C function."""
    layers: tuple[str, ...]
    operands: tuple[TensorType, ...]
    result: TensorType
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    """Before each spatial axis, then after each; at their upper bound if they vary."""
    blocks: tuple[Block, ...]
    macs: int
    """The multiply-accumulates that it stands for in one run, at the sizes' upper bounds."""
    live_bytes: int
    """How much of the arena holds something while it runs."""
    occupied: tuple[tuple[int, int], ...] = ()
    """Where in the arena each of those buffers starts and ends, less the states."""


@dataclass(frozen=True)
class Argument:
    """A parameter of `run_steps`, named so that it can clash with nothing."""

    c_type: str
    """Such as `const float *`."""
    name: str


@dataclass(frozen=True)
class Program:
    model: Model
    target: Target
    code: str
    """Includes, helpers and kernels, all static, ending in the function

        static int run_steps(const unsigned char *weights, unsigned char *arena, <arguments>)

    It gives 0, or `NK_` and the name of an `ops.Fault`; the file that holds it defines those.
    The caller has checked the given sizes against their bounds.

    With more than one thread, `nk_threads *threads` follows `arena`, and the file also defines

        void nk_parallel_for(nk_threads *, void (*task)(void *, int part), void *frame, int parts)

    which returns once `task` has run for each part. There are at most `tuning.threads` parts.
    """
    arguments: tuple[Argument, ...]
    """Inputs, outputs, `model.given_sizes` (`size_t`), then `model.measured_sizes` (`size_t *`)."""
    steps: tuple[Step, ...]
    blocks: tuple[Block, ...]
    """In rising order of offset."""
    weights_bytes: int
    arena_bytes: int
    states: tuple[Region, ...]
    options: CodeOptions = DEFAULT
    spelled_for: Callable[[Target], str] | None = None
    """`code`, with the helpers of another target whose vectors have the same widths."""
    variants: tuple[Target, ...] = ()
    """The targets that `code` holds, if several; `steps` are then those of the first.
    `run_steps` takes the number of one as its first argument."""
