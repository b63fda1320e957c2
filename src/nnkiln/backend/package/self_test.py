"""A program that checks a build of the model against stored inputs and outputs."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.backend.c import syntax
from nnkiln.backend.package import c_sizes
from nnkiln.backend.package.tolerance import MIN_MAGNITUDE, Magnitudes
from nnkiln.backend.package.unit import WIDTH, Unit, call, indented
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import F16, F64, Array

_EMBEDDED_MAIN = """\
int main(void)
{{
    const char *fault = {name}_self_test(NULL, 0);"""

_NOISE_MARGIN = 2

_MATH = """
#include <math.h>

/* These are only stored, and told apart by their bits, which -ffast-math does not disturb. */
#ifdef __has_warning
#if __has_warning("-Wnan-infinity-disabled")
#pragma clang diagnostic ignored "-Wnan-infinity-disabled"
#endif
#endif
#define NK_INFINITY INFINITY
#define NK_NAN NAN"""

_HALF = """
static double nk_half(uint16_t bits)
{
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    return exponent == 31 && fraction ? (double)NAN : bits >> 15 ? -size : size;
}"""


@dataclass(frozen=True)
class Vectors:
    """Inputs, and the outputs of each of several runs on them, which differ by the state."""

    inputs: Sequence[Array]
    sizes: Mapping[Symbol, int]
    runs: Sequence[Sequence[Array]]
    jittered_runs: Sequence[Sequence[Array]] = ()
    """The same with small errors in each sum, which show what right code may differ by."""


def tolerance_of(model: Model) -> float:
    return 2e-2 if _has_halves(model) else 1e-3


def _has_halves(model: Model) -> bool:
    return any(port.type.dtype == F16 for port in model.outputs)


def self_test(unit: Unit, vectors: Vectors, stem: str) -> str:
    """`stem` starts the names of the header and the parameter file."""
    model = unit.program.model
    has_halves = _has_halves(model)
    has_floats = any(y.size and y.dtype.kind == "f" for outputs in vectors.runs for y in outputs)
    stored = (*vectors.inputs, *(y for outputs in vectors.runs for y in outputs))
    # Firmware may have no C library, so this goes without one where it can.
    needs_math = has_halves or not all(np.isfinite(x).all() for x in stored)
    return unit.fill(
        "self_test.c",
        banner=unit.banner,
        header=f"{stem}.h",
        includes=_MATH * needs_math,
        tolerance=f"{tolerance_of(model):g}",
        helpers=c_sizes.HELPERS * bool(model.measured_sizes) + _HALF * has_halves,
        near=unit.fill("self_test_near.c").rstrip() * has_floats,
        arrays="\n".join(_arrays(model, vectors)),
        runs=indented(_runs(unit, vectors)),
        main=(
            _EMBEDDED_MAIN.format(name=unit.name)
            if unit.embed
            else unit.fill("self_test_main.c", params=f"{stem}.params").rstrip()
        ),
    )


def _arrays(model: Model, vectors: Vectors) -> Iterator[str]:
    for number, x in enumerate(vectors.inputs):
        yield _stored(f"nk_input{number}", x)
    for run, outputs in enumerate(vectors.runs):
        yield from (_stored(f"nk_run{run}_output{n}", y) for n, y in enumerate(outputs) if y.size)
    for number, port in enumerate(model.outputs):
        count = max(port.type.max_size, 1)
        yield f"static {syntax.C_TYPES[port.type.dtype]} nk_output{number}[{count}];"


def _stored(name: str, x: Array) -> str:
    numbers = ", ".join(syntax.number(element, x.dtype) for element in x.ravel().tolist())
    lines = textwrap.wrap(numbers or "0", WIDTH - 4, break_on_hyphens=False)
    return f"static const {syntax.C_TYPES[x.dtype]} {name}[] = {{\n{indented(lines)}\n}};"


def _runs(unit: Unit, vectors: Vectors) -> Iterator[str]:
    model = unit.program.model
    given = {symbol: str(vectors.sizes[symbol]) for symbol in model.given_sizes}
    measured = {symbol: f"size{n}" for n, symbol in enumerate(model.measured_sizes)}
    arguments = (
        "&m",
        *(f"nk_input{number}" for number in range(len(model.inputs))),
        *(f"nk_output{number}" for number in range(len(model.outputs))),
        *given.values(),
        *(f"&{name}" for name in measured.values()),
    )
    yield from (f"size_t {name} = 0;" for name in measured.values())
    for run, outputs in enumerate(vectors.runs):
        yield ""
        yield f"{call(f'status = {unit.name}_run', arguments)};"
        yield f"if (status != {unit.macro('OK')}) return {unit.name}_status_text(status);"
        for number, (port, y) in enumerate(zip(model.outputs, outputs, strict=True)):
            failure = f'return "output {number} is wrong in run {run}";'
            if measured and not port.type.is_fixed:
                yield f"if ({c_sizes.in_c(port.type.size, given | measured)} != {y.size}) {failure}"
            if y.size:
                yield f"for (size_t i = 0; i < {y.size}; i++)"
                jittered = (vectors.jittered_runs or vectors.runs)[run][number]
                found, wanted = f"nk_output{number}[i]", f"nk_run{run}_output{number}[i]"
                differs = _differs(found, wanted, y, jittered, tolerance_of(model))
                yield f"    if ({differs})\n        {failure}"


def _differs(found: str, wanted: str, y: Array, jittered: Array, tolerance: float) -> str:
    if y.dtype.kind != "f":
        return f"{found} != {wanted}"
    if y.dtype == F16:
        found, wanted = f"nk_half({found})", f"nk_half({wanted})"
    magnitudes = Magnitudes.of([y], tolerance)
    gain, low, high = magnitudes
    # No stricter than rounding allows, where that makes up much of an element.
    if jittered.shape == y.shape:
        with np.errstate(all="ignore"):
            noise = np.abs(jittered.astype(F64) - y) / tolerance
        noise = noise[np.isfinite(noise) & (noise > magnitudes.at(y))]
        low = min(max(low, _NOISE_MARGIN * noise.max(initial=0)), max(high, MIN_MAGNITUDE))
    return f"!nk_near({found}, {wanted}, {gain:.3g}, {low:.3e}, {max(low, high):.3e})"
