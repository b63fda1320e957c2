"""What `nnkiln inspect` prints."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from nnkiln.artifacts.description import Endpoint, Step, Tensor
from nnkiln.artifacts.params import Layout
from nnkiln.runtime.inputs import spelled


def as_data(layout: Layout) -> dict[str, Any]:
    preamble, description = layout.preamble, layout.description
    return {
        "model_hash": f"{preamble.model_hash:#010x}",
        "params_bytes": preamble.total_bytes,
        "weights_offset": preamble.weights_offset,
        "macs": sum(step.macs for step in description.steps),
        **dataclasses.asdict(description),
        "inputs": [_endpoint_data(endpoint) for endpoint in description.inputs],
        "outputs": [_endpoint_data(endpoint) for endpoint in description.outputs],
    }


def _endpoint_data(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "name": endpoint.name,
        "dtype": endpoint.dtype,
        "shape": endpoint.axes,
        "max_shape": endpoint.shape,
        "bytes": endpoint.bytes,
        "scale": endpoint.scale or None,
        "zero_point": endpoint.zero_point if endpoint.scale else None,
    }


def as_text(layout: Layout) -> str:
    preamble, about = layout.preamble, layout.description
    summary = (
        ("target", about.target),
        ("model hash", f"{preamble.model_hash:#010x}"),
        ("parameters", f"{preamble.total_bytes:,} bytes"),
        ("arena", f"{about.arena_bytes:,} bytes"),
        ("work", f"{sum(step.macs for step in about.steps):,} multiply-accumulates"),
    )
    interface = (
        *(_endpoint_row("input", endpoint) for endpoint in about.inputs),
        *(_endpoint_row("output", endpoint) for endpoint in about.outputs),
        *(
            ("state", s.name, spelled(s.dtype, s.shape), f"{s.bytes:,} bytes", "")
            for s in about.states
        ),
        *(("size", s.name, f"{s.low}..{s.high}", "", "") for s in about.given_sizes),
    )
    steps = (
        ("step", "operation", "result", "MACs", "weights", "at", "live", "layers"),
        *(_step_row(number, step) for number, step in enumerate(about.steps)),
    )
    return "\n\n".join((table(summary, "<<"), table(interface, "<<<><"), table(steps, "><<>>>><")))


def _endpoint_row(kind: str, endpoint: Endpoint) -> tuple[str, ...]:
    return (
        kind,
        endpoint.name,
        spelled(endpoint.dtype, endpoint.axes),
        f"{endpoint.bytes:,} bytes",
        f"scale {endpoint.scale:.9g}, zero point {endpoint.zero_point}" if endpoint.scale else "",
    )


def _step_row(number: int, step: Step) -> tuple[str, ...]:
    blocks = step.parameters
    return (
        str(number),
        step.operation,
        tensors(step.results),
        f"{step.macs:,}" if step.macs else "",
        f"{sum(block.bytes for block in blocks):,}" if blocks else "",
        f"{min(block.offset for block in blocks):,}" if blocks else "",
        f"{step.live_bytes:,}",
        ", ".join(step.layers),
    )


def tensors(types: Iterable[Tensor]) -> str:
    return ", ".join(spelled(tensor.dtype, tensor.shape) for tensor in types)


def table(rows: Iterable[Sequence[str]], alignments: str) -> str:
    """Names come from the model, so their control characters are kept from the terminal."""
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip(alignments, widths, strict=False))
    return "\n".join(line.format(*row).rstrip() for row in cells)
