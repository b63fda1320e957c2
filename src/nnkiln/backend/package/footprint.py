"""The memory that a compiled model takes."""

from __future__ import annotations

from typing import NamedTuple

from nnkiln.backend.c.code_size import code_bytes
from nnkiln.backend.package.unit import Unit

INTERFACE_BYTES, _FILE_CHECKS_BYTES = 300, 450
"""`net_init` and `net_run` around the steps, and what they add to check a parameter file."""


class Flash(NamedTuple):
    weights: int
    """Exact. Unless they are embedded, it is the whole parameter file."""
    code: int
    """All that `net_init` and `net_run` link, the routines of the C library included."""
    is_embedded: bool
    method: str = "by a high estimate"
    """How the size of the code was found."""

    @property
    def total(self) -> int:
        return self.weights + self.code

    def __str__(self) -> str:
        weights = f"{'weights' if self.is_embedded else 'parameters'} {self.weights:,}"
        return f"{self.total:,} bytes ({weights}, code {self.code:,} {self.method})"


def flash(unit: Unit) -> Flash:
    """The code is an estimate on the high side, which is the same on every machine."""
    preamble, size = unit.layout.preamble, unit.program.target.toolchain.code_size
    code = INTERFACE_BYTES + sum(code_bytes(*each, size) for each in unit.program.modules)
    if unit.embed:
        return Flash(preamble.weights_bytes, code, is_embedded=True)
    return Flash(preamble.total_bytes, code + _FILE_CHECKS_BYTES, is_embedded=False)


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
