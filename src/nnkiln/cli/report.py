"""What `nnkiln inspect` prints."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nnkiln.cli.feedback import printable
from nnkiln.cli.findings import Findings
from nnkiln.formats.nnmp.description import Endpoint, StepRecord, Tensor
from nnkiln.formats.nnmp.params import Layout
from nnkiln.frontends.outline import Listed, Outline
from nnkiln.runtime.inputs import spelled


class Table(NamedTuple):
    rows: Sequence[Sequence[str]]
    alignments: str


def as_text(found: Findings) -> str:
    parts = [table(*each) for each in tables(found)]
    if found.problem:
        lines = map(printable, found.problem.splitlines())
        parts.append("nnkiln cannot compile this as it is:\n" + "\n".join(f"  {x}" for x in lines))
    return "\n\n".join(filter(None, parts))


def tables(found: Findings) -> tuple[Table, Table, Table]:
    """A summary, the interface, and the steps or else the operators. The last has a heading."""
    if found.layout:
        return _layout_tables(found.layout)
    assert found.outline and found.format
    return _outline_tables(found.format, found.outline)


def as_data(found: Findings) -> dict[str, Any]:
    if found.layout:
        return {"problem": None, **_layout_data(found.layout)}
    assert found.outline
    return {
        "problem": found.problem,
        **dict.fromkeys(("arena_bytes", "input_bytes", "output_bytes", "params_bytes")),
        "operators": _operators(found.outline),
        **dataclasses.asdict(found.outline),
    }


def _outline_tables(format: str, outline: Outline) -> tuple[Table, Table, Table]:
    summary = (("format", format), ("layers", f"{len(outline.layers):,}"))
    interface = [
        (side, listed.name, _declared(listed))
        for side, endpoints in (("input", outline.inputs), ("output", outline.outputs))
        for listed in endpoints
    ]
    counts = ((name, f"{count:,}") for name, count in _operators(outline).items())
    operators = [("operator", "layers"), *counts]
    return Table(summary, "<<"), Table(interface, "<<<"), Table(operators, "<>")


def _operators(outline: Outline) -> dict[str, int]:
    return dict(Counter(layer.operator for layer in outline.layers).most_common())


def _declared(listed: Listed) -> str:
    shape = ["..."] if listed.shape is None else ["?" if n is None else n for n in listed.shape]
    return spelled(listed.dtype or "?", shape)


def _layout_data(layout: Layout) -> dict[str, Any]:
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


def _layout_tables(layout: Layout) -> tuple[Table, Table, Table]:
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
        ("step", "operation", "operands", "result", "MACs", "weights", "at", "live", "layers"),
        *(_step_row(number, step) for number, step in enumerate(about.steps)),
    )
    return Table(summary, "<<"), Table(interface, "<<<><"), Table(steps, "><<<>>>><")


def _endpoint_row(kind: str, endpoint: Endpoint) -> tuple[str, ...]:
    return (
        kind,
        endpoint.name,
        spelled(endpoint.dtype, endpoint.axes),
        f"{endpoint.bytes:,} bytes",
        f"scale {endpoint.scale:.9g}, zero point {endpoint.zero_point}" if endpoint.scale else "",
    )


def _step_row(number: int, step: StepRecord) -> tuple[str, ...]:
    blocks = step.parameters
    return (
        str(number),
        step.operation,
        tensors(step.operands[:2]) + ", ..." * (len(step.operands) > 2),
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
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip(alignments, widths, strict=False))
    return "\n".join(line.format(*row).rstrip() for row in cells)
