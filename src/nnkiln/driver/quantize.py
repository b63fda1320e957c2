"""Quantises a float model: what the command and the Python function share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from nnkiln.analysis.floats import float_layers
from nnkiln.driver.options import Options
from nnkiln.frontends.detect import Source
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir.types import I8, I16
from nnkiln.passes.integer.requantize import in_integers
from nnkiln.quantization import qdq
from nnkiln.quantization.calibration.data import read_data
from nnkiln.quantization.calibration.deviation import Deviation
from nnkiln.quantization.calibration.outliers import Tracker, outlier_warning
from nnkiln.support import files
from nnkiln.support.errors import located, require

if TYPE_CHECKING:
    from onnx import ModelProto

Calibration: TypeAlias = Path | Mapping[str, Any]

_LARGE_ERROR = 0.25
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True, kw_only=True)
class Settings:
    bits: int = 8
    keep_float: Sequence[str] = ()
    keep_outliers: bool = False
    integer_io: bool = False

    def __post_init__(self) -> None:
        require(self.bits in (8, 16), f"bits is {self.bits!r}", "choose 8 or 16")


class Error(NamedTuple):
    """The RMS error of a layer or an output, relative to float. None if nothing was finite."""

    name: str
    kind: str
    median: float | None
    worst: float | None
    worst_sample: int
    is_float: bool
    """If not, the figures are the mean and the worst share of its elements that differ."""

    @staticmethod
    def of(found: Deviation) -> Error:
        median, worst = (found.typical, found.worst) if found.is_measured else (None, None)
        return Error(found.name, found.kind, median, worst, found.worst_sample, found.is_float)


@dataclass(frozen=True)
class Quantized:
    model: ModelProto = field(repr=False)
    options: dict[str, Any]
    """The model options to use it with: its `dims` and its `state`."""
    samples: int
    layers: Sequence[Error]
    """Each on its own, worst first."""
    outputs: Sequence[Error]
    outliers: Sequence[int]
    """The numbers of the samples that the ranges do not cover."""
    unreached: Sequence[str]
    """The layers that stay in float because the data never ran them."""
    float_layers: Sequence[str]
    """With integer inputs and outputs, the layers that compute in float all the same."""

    def warnings(self) -> Iterator[str]:
        yield from outlier_warning(self.outliers)
        if any((port.median or 0) > _LARGE_ERROR for port in self.outputs):
            yield (
                "the error of a typical sample is large\n"
                "  check the data, try --bits 16, or give the first layers to --keep-float"
            )


def quantize(
    options: Options,
    calibration: Calibration,
    output: Path | None,
    settings: Settings,
    track: Tracker = lambda samples, _: samples,
) -> Quantized:
    require(
        options.stream is None,
        "a model is quantised as a whole, so there is no option 'stream'",
        "give it when you compile the result",
    )
    options = options.canonical()
    source = options.open()
    model = source.load(options)
    with located(source.label):
        qdq.check_float(model)
    data = read_data(calibration, model)
    if output:
        paths = (x for x in (options.model, calibration) if isinstance(x, Path))
        files.check_output(output, [*paths, *source.companions(options)])
    with located(source.label):
        outcome = qdq.quantize(
            model,
            data,
            I8 if settings.bits == 8 else I16,
            settings.keep_float,
            options.state,
            track,
            settings.keep_outliers,
            settings.integer_io,
        )
    proto, state = outcome.written
    content = proto.SerializeToString()
    usage: dict[str, Any] = {"dims": {x.name: x.bounds for x in model.given_sizes}, "state": state}
    floats = _float_layers(content, ModelOptions(**usage)) if settings.integer_io else []
    if output:
        files.write(output, content)
    layers, outputs = ([*map(Error.of, errors)] for errors in (outcome.layers, outcome.outputs))
    return Quantized(
        proto, usage, len(data), layers, outputs, outcome.outliers, outcome.unreached, floats
    )


def _float_layers(content: bytes, options: ModelOptions) -> list[str]:
    """By their names in the float model. A node that was written for one is `layer/Operator`."""
    found = float_layers(in_integers(Source(content, None).load_quietly(options)))
    nodes = [name for name, kind in found.items() if kind not in _CONVERSIONS] or found
    return list(dict.fromkeys(name.rpartition("/")[0] or name for name in nodes))
