"""`nnkiln quantize`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nnkiln.cli.calibrating import CALIBRATION, KeepOutliers, warning_lines
from nnkiln.cli.feedback import printable, say, tracked
from nnkiln.cli.options import ModelFile, Repeated, option, with_options
from nnkiln.driver.options import TO_IMPORT, Options

if TYPE_CHECKING:
    from nnkiln.driver.quantize import Error, Quantized


@with_options(TO_IMPORT, without=("stream",))
def quantize(
    model: ModelFile,
    options: Options,
    calibration: Annotated[Path, CALIBRATION],
    output: Annotated[Path, option("FILE", "The ONNX file to write.", "--output", "-o")],
    bits: Annotated[
        Literal["8", "16"], typer.Option(help="Of the activations. Weights have 8.")
    ] = "8",
    keep_float: Annotated[
        Repeated, option("LAYER", "A layer to leave in float; * stands for any text.")
    ] = None,
    keep_outliers: KeepOutliers = False,
    integer_io: Annotated[
        bool,
        typer.Option("--integer-io", help="Make inputs and outputs integers too, and all between."),
    ] = False,
) -> None:
    """Quantise a float model to QDQ ONNX, and report each layer's error, worst first.

    Each array has an extra leading axis of samples. With state, they are consecutive frames.

    Example: nnkiln quantize model.tflite --calibration samples.npz -o int8.onnx
    """
    from nnkiln.driver import quantize as driver

    settings = driver.Settings(
        bits=int(bits),
        keep_float=keep_float or (),
        keep_outliers=keep_outliers,
        integer_io=integer_io,
    )
    result = driver.quantize(options, calibration, output, settings, tracked)
    say("\n".join(map(printable, _report(result))))
    say(f"\nwrote {typer.format_filename(output)} ({result.model.ByteSize():,} bytes)")
    dims, state = result.options["dims"].items(), result.options["state"].items()
    flags = [f"--dim {shlex.quote(f'{name}={low}..{high}')}" for name, (low, high) in dims]
    flags += [f"--state {shlex.quote('='.join(pair))}" for pair in state]
    if flags:
        say(printable(f"use it with {' '.join(flags)}"))


def _report(result: Quantized) -> Iterator[str]:
    count = result.samples
    yield f"RMS error relative to float, over {count:,} sample{'s' * (count != 1)}"
    heading = f"  {'median':>9}  {'worst':>9}"
    yield from ("", "each layer on its own, worst first:", heading)
    width = max((len(layer.kind) for layer in result.layers), default=0)
    for layer in result.layers:
        yield f"  {_figures(layer)}  {layer.kind:{width}}  {layer.name}"
    for title, names in (
        ("left in float, because the calibration data never ran them:", result.unreached),
        ("computed in float, although the inputs and outputs are integers:", result.float_layers),
    ):
        yield from ("", title, *(f"  {name}" for name in names)) if names else ()
    yield from ("", "the whole model's outputs:", heading)
    for port in result.outputs:
        yield f"  {_figures(port)}  {port.name} ({_remark(port)})"
    yield from warning_lines(result.warnings())


def _figures(found: Error) -> str:
    return "  ".join(f"{'-':>9}" if x is None else f"{x:9.3%}" for x in (found.median, found.worst))


def _remark(port: Error) -> str:
    if port.median is None:
        return "not measured: it is empty, NaN or infinite in every sample"
    if not port.is_float:
        return "the share of its elements that differ, on average and at worst"
    return f"worst in sample {port.worst_sample}"
