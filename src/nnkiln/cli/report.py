"""What `nnkiln inspect` prints."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nnkiln.cli import layer_table
from nnkiln.cli.feedback import printable
from nnkiln.cli.findings import Findings
from nnkiln.formats.nnmp.description import Description, Endpoint
from nnkiln.formats.nnmp.params import Layout
from nnkiln.frontends.outline import Outline
from nnkiln.ir.types import type_text


class Table(NamedTuple):
    rows: Sequence[Sequence[str]]
    alignments: str
    """`<` or `>` for each column."""


def as_text(found: Findings) -> str:
    parts = [table(*each) for each in tables(found)]
    if found.problem:
        lines = map(printable, found.problem.splitlines())
        parts.append("nnkiln cannot compile this as it is:\n" + "\n".join(f"  {x}" for x in lines))
    return "\n\n".join(filter(None, parts))


def tables(found: Findings) -> tuple[Table, Table, Table]:
    """A summary, the interface, and the layers or else the operators. The last has a heading."""
    if found.layout:
        heading = ("layers and their steps", "MACs", "weights", "at", "live")
        layers = Table([heading, *(row.cells for row in layer_rows(found))], "<>>>>")
        return *_layout_tables(found.layout), layers
    assert found.outline and found.format
    return _outline_tables(found.format, found.outline)


def layer_rows(found: Findings) -> Iterator[layer_table.Row]:
    assert found.layout
    steps = found.layout.description.steps

    def figures(numbers: Sequence[int]) -> Sequence[str]:
        chosen = [steps[at] for at in numbers]
        blocks = {block for step in chosen for block in step.parameters}  # Steps may share some.
        amounts = (
            sum(step.macs for step in chosen) or None,
            sum(block.bytes for block in blocks) or None,
            min((block.offset for block in blocks), default=None),
            max((step.live_bytes for step in chosen), default=None),
        )
        return ["" if amount is None else f"{amount:,}" for amount in amounts]

    return layer_table.rows(found.layers, steps, figures)


def as_data(found: Findings) -> dict[str, Any]:
    if found.layout:
        layers = list(map(dataclasses.asdict, found.layers))
        return {"problem": None, **_layout_data(found.layout), "layers": layers}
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
        (side, x.name, type_text(x.dtype or "?", ["..."] if x.shape is None else x.shape))
        for side, endpoints in (("input", outline.inputs), ("output", outline.outputs))
        for x in endpoints
    ]
    counts = ((name, f"{count:,}") for name, count in _operators(outline).items())
    operators = [("operator", "layers"), *counts]
    return Table(summary, "<<"), Table(interface, "<<<"), Table(operators, "<>")


def _operators(outline: Outline) -> dict[str, int]:
    return dict(Counter(layer.operator for layer in outline.layers).most_common())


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
        **(
            {"time_axis": endpoint.time_axis, "delay": endpoint.delay}
            if endpoint.time_axis >= 0
            else {}
        ),
    }


def _layout_tables(layout: Layout) -> tuple[Table, Table]:
    preamble, about = layout.preamble, layout.description
    summary = (
        ("target", about.target),
        ("model hash", f"{preamble.model_hash:#010x}"),
        ("parameters", f"{preamble.total_bytes:,} bytes"),
        ("arena", f"{about.arena_bytes:,} bytes"),
        ("work", f"{sum(step.macs for step in about.steps):,} multiply-accumulates"),
        *([("stream", stream_in_words(about))] if about.hop else ()),
    )
    interface = (
        *(_endpoint_row("input", endpoint) for endpoint in about.inputs),
        *(_endpoint_row("output", endpoint) for endpoint in about.outputs),
        *(
            ("state", s.name, type_text(s.dtype, s.shape), f"{s.bytes:,} bytes", "")
            for s in about.states
        ),
        *(("size", s.name, f"{s.low}..{s.high}", "", "") for s in about.given_sizes),
    )
    return Table(summary, "<<"), Table(interface, "<<<><")


def stream_in_words(about: Description) -> str:
    field = "unbounded" if about.receptive_field < 0 else f"{about.receptive_field:,}"
    delays = (f"{x.delay:,} for '{printable(x.name)}'" for x in about.outputs)
    return f"hop {about.hop:,}; receptive field {field}; delay {', '.join(delays)}"


def _endpoint_row(kind: str, endpoint: Endpoint) -> tuple[str, ...]:
    return (
        kind,
        endpoint.name,
        type_text(endpoint.dtype, endpoint.axes),
        f"{endpoint.bytes:,} bytes",
        f"scale {endpoint.scale:.9g}, zero point {endpoint.zero_point}" if endpoint.scale else "",
    )


def table(rows: Iterable[Sequence[str]], alignments: str) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip(alignments, widths, strict=False))
    return "\n".join(line.format(*row).rstrip() for row in cells)
