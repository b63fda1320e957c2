"""The memory that a compiled model takes."""

from __future__ import annotations

from typing import NamedTuple

from nnkiln.backend.c.code_size import code_bytes
from nnkiln.backend.package.unit import Unit
from nnkiln.formats.nnmp.layers import layers_of
from nnkiln.support.errors import NnkilnError

INTERFACE_BYTES, _FILE_CHECKS_BYTES = 300, 450
"""`net_init` and `net_run` around the steps, and what they add to check a parameter file."""


class Flash(NamedTuple):
    weights: int
    """Exact. Unless they are embedded, it is the whole parameter file."""
    code: int
    """All that `net_init` and `net_run` link, the routines of the C library included."""

    @property
    def total(self) -> int:
        return self.weights + self.code


def flash(unit: Unit) -> Flash:
    """The code is an estimate on the high side, which is the same on every machine."""
    preamble, size = unit.layout.preamble, unit.program.target.toolchain.code_size
    code = INTERFACE_BYTES + sum(code_bytes(*each, size) for each in unit.program.modules)
    if unit.embed:
        return Flash(preamble.weights_bytes, code)
    return Flash(preamble.total_bytes, code + _FILE_CHECKS_BYTES)


class Ram(NamedTuple):
    arena: int
    inputs: int | None
    """None if they are in the arena."""
    outputs: int

    @property
    def total(self) -> int:
        return self.arena + (self.inputs or 0) + self.outputs

    def __str__(self) -> str:
        inputs = " with the inputs" if self.inputs is None else f", inputs {self.inputs:,}"
        return f"{self.total:,} bytes (arena {self.arena:,}{inputs}, outputs {self.outputs:,})"


def ram(unit: Unit) -> Ram:
    about = unit.layout.description
    inputs = None if unit.program.input_offsets else about.input_bytes
    return Ram(about.arena_bytes, inputs, about.output_bytes)


def check_ram(unit: Unit, limit: int, favors_memory: bool) -> None:
    """Enforce `--max-ram`. `favors_memory` says that `--optimize memory` is already in effect."""
    if ram(unit).total <= limit:
        return
    about, hints = unit.layout.description, []
    if about.steps:
        number, peak = max(enumerate(about.steps), key=lambda entry: entry[1].live_bytes)
        owner = next(layer for layer in layers_of(about) if number in layer.steps)
        results = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in peak.results)
        hints.append(
            f"step {number} sets the peak, with {peak.live_bytes:,} bytes live: {peak.operation} "
            f"to {results}{f', in {owner.title}' if peak.layers else ''}"
        )
    ways = "smaller inputs or a smaller model; `nnkiln inspect` shows every step"
    hints.append(f"try {'' if favors_memory else '--optimize memory, '}{ways}")
    raise NnkilnError(
        f"the model needs {ram(unit)} of RAM, but --max-ram is {limit:,}", *hints
    )
