"""C functions that convert quantised inputs and outputs to and from float."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnkiln.backend.c import syntax
from nnkiln.backend.package.unit import Unit, call, indented
from nnkiln.formats.nnmp.description import Endpoint


class Function(NamedTuple):
    signature: str
    body: str


def labelled_endpoints(unit: Unit) -> Iterator[tuple[str, Endpoint]]:
    """Inputs, then outputs, each with the label of its macros and functions, such as `input0`."""
    description = unit.layout.description
    for kind, endpoints in (("input", description.inputs), ("output", description.outputs)):
        yield from ((f"{kind}{number}", endpoint) for number, endpoint in enumerate(endpoints))


def conversions(unit: Unit) -> Iterator[Function]:
    for label, endpoint in labelled_endpoints(unit):
        dtype = np.dtype(endpoint.dtype)
        if not endpoint.scale or dtype.kind not in "iu":
            continue
        element, span = syntax.C_TYPES[dtype], np.iinfo(dtype)
        scale, zero = (unit.macro(f"{label.upper()}_{part}") for part in ("SCALE", "ZERO_POINT"))
        low, high = f"{dtype.name.upper()}_MIN" if span.min else "0", f"{dtype.name.upper()}_MAX"
        quantize = (
            f"const float q = (x[i] != x[i] ? 0.0f : roundf(x[i] / {scale})) + {zero};",
            f"y[i] = q <= (float){low} ? {low} : q >= (float){high} ? {high} : ({element})q;",
        )
        dequantize = (f"y[i] = ((float)x[i] - {zero}) * {scale};",)
        for verb, source, result, statements in (
            ("quantize", "float", element, quantize),
            ("dequantize", element, "float", dequantize),
        ):
            arguments = (f"const {source} *x", f"{result} *y", "size_t count")
            loop = ("for (size_t i = 0; i < count; i++) {", indented(statements), "}")
            yield Function(call(f"void {unit.name}_{verb}_{label}", arguments), indented(loop))
