"""What `nnkiln inspect` prints of a GNAM file itself."""

from __future__ import annotations

from typing import Any

from nnkiln.cli.report import table
from nnkiln.formats.gnam import file
from nnkiln.formats.gnam.checks import type_text
from nnkiln.formats.gnam.records import Convolution, Copy, Endpoint, Layer, Weighted


def as_data(content: bytes) -> dict[str, Any]:
    header, network = file.read_header(content), file.read(content)
    return {
        "version": str(header.version),
        "unverified": header.version.is_unverified,
        "image_bytes": header.image_bytes,
        "layer_count": header.layer_count,
        "grouping": header.grouping,
        "inputs": list(map(_endpoint_data, network.inputs)),
        "outputs": list(map(_endpoint_data, network.outputs)),
        "states": [vars(state) for state in network.states],
        "layers": list(map(_layer_data, network.layers)),
    }


def _endpoint_data(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "name": endpoint.name,
        "scale": endpoint.scale,
        "dtype": str(endpoint.tensor.dtype),
        "shape": endpoint.tensor.shape,
        "offset": endpoint.tensor.offset,
        "interleaved": endpoint.interleaved,
        "rotation": [fragment._asdict() for fragment in endpoint.rotation],
        "reordered": endpoint.reordering is not None,
    }


def _layer_data(layer: Layer) -> dict[str, Any]:
    operands = {
        role: {"type": type_text(tensor), "offset": tensor.offset}
        for role, tensor in layer.operands.items()
    }
    return {"kind": layer.kind, **operands, "details": _details(layer)}


def header_text(content: bytes) -> str:
    """Reads only the header, so it also works on a truncated file."""
    header = file.read_header(content)
    note = " (unverified: read as Intel's source describes it)" * header.version.is_unverified
    summary = (
        ("format", f"GNAM {header.version}{note}"),
        ("image", f"{header.image_bytes:,} bytes"),
        ("layers", f"{header.layer_count:,}"),
        ("grouping", str(header.grouping)),
    )
    endpoints = [
        (side, e.name, type_text(e.tensor), f"at {e.tensor.offset:,}", _endpoint_details(e))
        for side, endpoints in (("input", header.inputs), ("output", header.outputs))
        for e in endpoints
    ]
    return f"{table(summary, '<<')}\n\n{table(endpoints, '<<<<<')}"


def body_text(content: bytes) -> str:
    network = file.read(content)
    states = [
        ("state", s.name, f"{s.size:,} bytes", f"at {s.offset:,}", f"scale {s.scale:.9g}")
        for s in network.states
    ]
    layers = [("layer", "kind", "input", "at", "output", "at", "details")]
    for number, layer in enumerate(network.layers):
        x, y = layer.input, layer.output
        places = (type_text(x), f"{x.offset:,}", type_text(y), f"{y.offset:,}")
        layers.append((str(number), layer.kind, *places, _details(layer)))
    return "\n\n".join(filter(None, (table(states, "<<><<"), table(layers, "><<><><"))))


def _endpoint_details(endpoint: Endpoint) -> str:
    details = [f"scale {endpoint.scale:.9g}"]
    details += (f"rotation {f.rows} x {f.columns}" for f in endpoint.rotation if f.transposed)
    details += ["reordered by an OpenVINO model"] * (endpoint.reordering is not None)
    return ", ".join(details)


def _details(layer: Layer) -> str:
    details = []
    if isinstance(layer, Copy):
        details.append(f"block {layer.rows} x {layer.columns}")
    if isinstance(layer, Weighted):
        details.append(f"weights {type_text(layer.weights)} at {layer.weights.offset:,}")
        if isinstance(layer, Convolution):
            details.append(f"stride {layer.stride}")
            if pool := layer.pooling:
                details.append(f"{pool.function} of {pool.window} every {pool.stride}")
        if layer.activation:
            details.append(f"{layer.activation.size} segments")
    return ", ".join(details)
