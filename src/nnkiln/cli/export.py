"""`nnkiln export`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nnkiln import files
from nnkiln.cli.calibrating import CALIBRATION, read_data
from nnkiln.cli.feedback import say, tracked
from nnkiln.cli.options import ModelFile, Repeated, option, with_model_options
from nnkiln.errors import NnkilnError, located, require
from nnkiln.frontends import detect
from nnkiln.frontends.options import Options
from nnkiln.request import ModelOptions, Request

if TYPE_CHECKING:
    from nnkiln.calibration.data import Data
    from nnkiln.gnam.records import Network, Version
    from nnkiln.ir.model import Model

_MOST_COMPARED = 2000
"""The samples over which the error is measured."""
_LARGE_ERROR = 0.05
_SCALES = (1e-30, 1e30)


@with_model_options
def export(
    model: ModelFile,
    options: ModelOptions,
    output: Annotated[Path, option("FILE", "The .gna file to write.", "--output", "-o")],
    calibration: Annotated[Path | None, CALIBRATION] = None,
    gnam_version: Annotated[
        Literal["2.7", "1.1"], typer.Option(help="1.1 is for OpenVINO 2019, 2.7 for 2021.4 on.")
    ] = "2.7",
    weight_bits: Annotated[
        Literal["16", "8"] | None, typer.Option(help="Of affine layers.  [default: 16]")
    ] = None,
    input_scale: Annotated[
        Repeated, option("[NAME=]2048", "An input's scale factor, in place of 16384 / max|x|.")
    ] = None,
) -> None:
    """Quantise a float model to Intel's GNAM format, and report the error against float.

    The batch size, at most 8, is the grouping. A .gna file needs no calibration data: its layers
    move to the other version as they are.

    Example: nnkiln export model.onnx --calibration feats.ark --state h=h_next -o model.gna
    """
    from nnkiln.gnam import file
    from nnkiln.gnam.records import Version

    request, version = Request.of(model, options), Version(*map(int, gnam_version.split(".")))
    source = request.open()
    loaded = source.load(request.options)
    sources = (model, calibration, *source.companions(request.options))
    files.check_output(output, filter(None, sources))
    if source.format == detect.GNAM:
        require(
            not (calibration or weight_bits or input_scale) and request.options == Options(),
            f"{model} is quantised already, so only its version can change",
            "give nothing but -o and --gnam-version",
        )
        with located(source.label):
            written, report = file.write(file.read(source.data), version), list[str]()
    elif calibration is None:
        raise NnkilnError(
            "a float model needs calibration data",
            "give typical inputs with --calibration, as an .npz or a Kaldi .ark",
        )
    else:
        bits, scales = int(weight_bits or 16), _input_scales(input_scale or (), loaded)
        written, report = _quantised(loaded, source.label, calibration, version, bits, scales)
    files.write(output, written)
    name = typer.format_filename(output)
    say("\n".join((*report, f"wrote {name} (GNAM {version}, {len(written):,} bytes)")))


def _input_scales(given: Sequence[str], model: Model) -> dict[str, float]:
    names, scales = [port.name for port in model.inputs], dict[str, float]()
    for text in given:
        name, _, number = text.rpartition("=")
        require(
            not name or name in names,
            f"--input-scale names '{name}', but the model has no such input",
            f"its inputs: {', '.join(map(repr, names))}",
        )
        problem = (f"cannot make sense of --input-scale {text}", "give a number above 0, like 2048")
        try:
            scale = float(number)
        except ValueError as error:
            raise NnkilnError(*problem) from error
        require(_SCALES[0] < scale < _SCALES[1], *problem)
        scales |= dict.fromkeys([name] if name else names, scale)
    return scales


def _quantised(
    model: Model, label: str, data_path: Path, version: Version, bits: int, scales: dict[str, float]
) -> tuple[bytes, list[str]]:
    """The file, and the lines of the report."""
    from nnkiln.export import accuracy
    from nnkiln.export.assembly import Settings, assemble
    from nnkiln.gnam import file

    data = read_data(data_path, model)
    compared = data[:_MOST_COMPARED]
    with located(label):
        network = assemble(model, tracked(data, "calibrating"), Settings(version, bits, scales))
        written = file.write(network, version)
        errors = accuracy.compare(model, written, tracked(compared, "comparing"))
    lines = [*_describe_inputs(network, data)]
    lines.append(f"error against float, over {len(compared):,} of {len(data):,} samples:")
    for name, rms, largest, size in errors:
        share = f" ({rms / size:.3%} of the output's)" if size else ""
        lines.append(f"  output {name!r}: RMS {rms:.4g}{share}, largest {largest:.4g}")
    if any(error.rms > _LARGE_ERROR * error.float_rms for error in errors):
        lines.append(
            "warning: that is a large error. A tensor has one scale factor and 16 bits, so look "
            "for one whose small elements matter, such as a power spectrum, and compute it outside"
        )
    return written, lines


def _describe_inputs(network: Network, data: Data) -> Iterator[str]:
    for number, endpoint in enumerate(network.inputs):
        limit = 2**15 / endpoint.scale
        clipped = sum(int((abs(sample.inputs[number]) > limit).sum()) for sample in data)
        warning = f"; it clips {clipped:,} calibration values beyond {limit:.4g}" if clipped else ""
        yield f"input {endpoint.name!r}: scale factor {endpoint.scale:.9g}{warning}"
