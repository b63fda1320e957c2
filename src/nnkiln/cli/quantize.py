"""`nnkiln quantize`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nnkiln.cli.calibrating import CALIBRATION, KeepOutliers, outlier_warning, read_data
from nnkiln.cli.feedback import printable, say, tracked
from nnkiln.cli.options import ModelFile, Repeated, option, with_options
from nnkiln.driver.options import TO_IMPORT, Options
from nnkiln.support import files
from nnkiln.support.errors import located

if TYPE_CHECKING:
    from nnkiln.quantization.calibration.deviation import Deviation
    from nnkiln.quantization.qdq import Outcome

_LARGE_ERROR = 0.25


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
) -> None:
    """Quantise a float model to QDQ ONNX, and report each layer's error, worst first.

    Each array has an extra leading axis of samples. With state, they are consecutive frames.

    Example: nnkiln quantize model.tflite --calibration samples.npz -o int8.onnx
    """
    from nnkiln.ir.types import I8, I16
    from nnkiln.quantization import qdq as quantizer

    options = options.canonical()
    source = options.open()
    loaded = source.load(options)
    with located(source.label):
        quantizer.check_float(loaded)
    data = read_data(calibration, loaded)
    files.check_output(output, [model, calibration, *source.companions(options)])
    with located(source.label):
        activations = I8 if bits == "8" else I16
        outcome = quantizer.quantize(
            loaded,
            data,
            activations,
            keep_float or (),
            options.state,
            tracked,
            keep_outliers,
        )
    files.write(output, written := outcome.written.proto.SerializeToString())
    say("\n".join(map(printable, _report(outcome, len(data)))))
    say(f"\nwrote {typer.format_filename(output)} ({len(written):,} bytes)")
    flags = [f"--dim {shlex.quote(f'{x.name}={x.low}..{x.high}')}" for x in loaded.given_sizes]
    flags += [f"--state {shlex.quote('='.join(pair))}" for pair in outcome.written.state.items()]
    if flags:
        say(printable(f"use it with {' '.join(flags)}"))


def _report(outcome: Outcome, samples: int) -> Iterator[str]:
    yield f"RMS error relative to float, over {samples:,} sample{'s' * (samples != 1)}"
    heading = f"  {'median':>9}  {'worst':>9}"
    yield from ("", "each layer on its own, worst first:", heading)
    width = max((len(layer.kind) for layer in outcome.layers), default=0)
    for layer in outcome.layers:
        yield f"  {_figures(layer)}  {layer.kind:{width}}  {layer.name}"
    if outcome.unreached:
        yield from ("", "left in float, because the calibration data never ran them:")
        yield from (f"  {name}" for name in outcome.unreached)
    yield from ("", "the whole model's outputs:", heading)
    for port in outcome.outputs:
        yield f"  {_figures(port)}  {port.name} ({_remark(port)})"
    yield from outlier_warning(outcome.outliers)
    if any(port.typical > _LARGE_ERROR for port in outcome.outputs):
        yield "warning: the error of a typical sample is large"
        yield "  check the data, try --bits 16, or give the first layers to --keep-float"


def _figures(found: Deviation) -> str:
    return (
        f"{found.typical:9.3%}  {found.worst:9.3%}" if found.is_measured else f"{'-':>9}  {'-':>9}"
    )


def _remark(port: Deviation) -> str:
    if not port.is_measured:
        return "not measured: it is empty, NaN or infinite in every sample"
    if not port.is_float:
        return "the share of its elements that differ, on average and at worst"
    return f"worst in sample {port.worst_sample}"
