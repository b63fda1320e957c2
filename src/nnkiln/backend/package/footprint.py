"""The memory that a compiled model takes."""

from __future__ import annotations

from nnkiln.formats.nnmp.description import Description
from nnkiln.formats.nnmp.layers import layers_of
from nnkiln.support.errors import NnkilnError


def ram_bytes(about: Description) -> int:
    return about.arena_bytes + about.input_bytes + about.output_bytes


def ram_in_words(about: Description) -> str:
    return (
        f"{ram_bytes(about):,} bytes (arena {about.arena_bytes:,}, "
        f"inputs {about.input_bytes:,}, outputs {about.output_bytes:,})"
    )


def check_ram(about: Description, limit: int, favors_memory: bool) -> None:
    """Enforce `--max-ram`. `favors_memory` says that `--optimize memory` is already in effect."""
    if ram_bytes(about) <= limit:
        return
    hints = []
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
        f"the model needs {ram_in_words(about)} of RAM, but --max-ram is {limit:,}", *hints
    )
