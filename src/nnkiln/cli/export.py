"""`nnkiln export`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nnkiln.cli.calibrating import CALIBRATION, KeepOutliers, warning_lines
from nnkiln.cli.feedback import say, tracked
from nnkiln.cli.options import ModelFile, Repeated, option, with_options
from nnkiln.driver.options import TO_IMPORT, Options
from nnkiln.frontends import detect
from nnkiln.frontends.options import check_names
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, located, require

if TYPE_CHECKING:
    from nnkiln.formats.gnam.records import Header
    from nnkiln.ir.model import Model
    from nnkiln.quantization.calibration.data import Data
    from nnkiln.quantization.calibration.deviation import Deviations

_LARGE_ERROR = 0.05
_SCALE_BOUNDS = (1e-30, 1e30)


@with_options(TO_IMPORT, without=("stream",))
def export(
    model: ModelFile,
    options: Options,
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
    keep_outliers: KeepOutliers = False,
) -> None:
    """Quantise a float model to Intel's GNAM format, and report the error against float.

    The batch size, at most 8, is the grouping. A .gna file needs no calibration data: its layers
    move to the other version as they are.

    Example: nnkiln export model.onnx --calibration feats.ark --state h=h_next -o model.gna
    """
    from nnkiln.formats.gnam import file, plugin
    from nnkiln.formats.gnam.records import Version
    from nnkiln.quantization import gnam
    from nnkiln.quantization.calibration.data import read_data
    from nnkiln.quantization.calibration.outliers import outlier_warning
    from nnkiln.quantization.gnam.assembly import Settings

    version = Version(*map(int, gnam_version.split(".")))
    source = options.open()
    loaded = source.load(options)
    sources = (model, calibration, *source.companions(options))
    files.check_output(output, filter(None, sources))
    if source.format == detect.GNAM:
        require(
            not (calibration or weight_bits or input_scale or keep_outliers)
            and options == Options(model=model),
            f"{model} is quantised already, so only its version can change",
            "give nothing but -o and --gnam-version",
        )
        with located(source.label):
            written = file.write(plugin.conform(file.read(bytes(source.data)), version), version)
        report = list(_describe_order(loaded, file.read_header(written)))
    elif calibration is None:
        raise NnkilnError(
            "a float model needs calibration data",
            "give typical inputs with --calibration, as an .npz or a Kaldi .ark",
        )
    else:
        settings = Settings(
            version, int(weight_bits or 16), _input_scales(input_scale or (), loaded)
        )
        data = read_data(calibration, loaded)
        with located(source.label):
            outcome = gnam.quantize(loaded, data, settings, tracked, keep_outliers)
        written, header = outcome.built, file.read_header(outcome.built)
        report = [
            *_describe_inputs(loaded, header, data),
            *_describe_order(loaded, header),
            *_describe_errors(outcome.errors, min(len(data), gnam.MAX_COMPARED), len(data)),
            *warning_lines(outlier_warning(outcome.outliers)),
        ]
    files.write(output, written)
    name = typer.format_filename(output)
    say("\n".join((*report, f"wrote {name} (GNAM {version}, {len(written):,} bytes)")))


def _input_scales(given: Sequence[str], model: Model) -> dict[str, float]:
    names, scales = [port.name for port in model.inputs], dict[str, float]()
    for text in given:
        name, _, number = text.rpartition("=")
        check_names("--input-scale", filter(None, [name]), names, "input")
        problem = (f"cannot make sense of --input-scale {text}", "give a number above 0, like 2048")
        try:
            scale = float(number)
        except ValueError as error:
            raise NnkilnError(*problem) from error
        require(_SCALE_BOUNDS[0] < scale < _SCALE_BOUNDS[1], *problem)
        scales |= dict.fromkeys([name] if name else names, scale)
    return scales


def _describe_inputs(model: Model, header: Header, data: Data) -> Iterator[str]:
    names = sorted(port.name for port in model.inputs)  # Version 1.1 stores none.
    scales = {name: endpoint.scale for name, endpoint in zip(names, header.inputs, strict=True)}
    for number, port in enumerate(model.inputs):
        limit = 2**15 / scales[port.name]
        clipped = sum(int((abs(sample.inputs[number]) > limit).sum()) for sample in data)
        warning = f"; it clips {clipped:,} calibration values beyond {limit:.4g}" if clipped else ""
        yield f"input {port.name!r}: scale factor {scales[port.name]:.9g}{warning}"


def _describe_order(model: Model, header: Header) -> Iterator[str]:
    """The file's inputs and its outputs, if their order, names or shapes are not the model's."""
    for side, ports, endpoints in (
        ("inputs", model.inputs, header.inputs),
        ("outputs", model.outputs, header.outputs),
    ):
        listed = [(endpoint.name, endpoint.tensor.shape) for endpoint in endpoints]
        if listed != [(port.name, port.type.shape) for port in ports]:
            spelled = ", ".join(f"{name!r} {list(shape)}" for name, shape in listed)
            yield f"the file's {side}, as Intel's plugin needs them: {spelled}"


def _describe_errors(errors: Deviations, compared: int, count: int) -> Iterator[str]:
    yield f"error against float, over {compared:,} of {count:,} samples:"
    for each in errors.outputs:
        yield (
            f"  output {each.name!r}: {each.typical:.3%} in the median sample, "
            f"{each.worst:.3%} in the worst (sample {each.worst_sample}); "
            f"RMS {each.rms:.4g} over all, largest {each.largest:.4g}"
        )
    if any(each.typical > _LARGE_ERROR for each in errors.outputs):
        yield (
            "warning: that is a large error. A tensor has one scale factor and 16 bits, so look "
            "for one whose small elements matter, such as a power spectrum, and compute it outside"
        )
