"""Quantises a float model into GNAM layers.

`lowering` turns the graph into `signals`: vectors of real numbers that one layer can compute each.
`statistics` measures their ranges on calibration data, `scales` picks their scale factors, and
`emission` makes the integer layers. `assembly` runs these steps in order.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.formats.gnam import file
from nnkiln.frontends import gnam
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir.model import Model, Port
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.types import F32
from nnkiln.quantization.calibration.data import Data, Sample
from nnkiln.quantization.calibration.deviation import Deviation, Deviations
from nnkiln.quantization.calibration.observers import run_over
from nnkiln.quantization.calibration.outliers import Calibrated, Tracker, calibrate
from nnkiln.quantization.gnam.assembly import Settings, assemble

MAX_COMPARED = 2000
"""The error is measured over at most this many samples."""


def quantize(
    model: Model, data: Data, settings: Settings, track: Tracker, keep_outliers: bool
) -> Calibrated[bytes]:
    """The file, and the error of each of its outputs against the float model."""
    inputs, outputs = _in_file_order(model.inputs), _in_file_order(model.outputs)

    def build(samples: Data) -> bytes:
        network = assemble(model, track(samples, "calibrating"), settings)
        return file.write(network, settings.version)

    def measure(written: bytes, samples: Data) -> Deviations:
        exported, samples = gnam.load(written, None, ModelOptions()), samples[:MAX_COMPARED]
        shapes = [fixed_all(port.type.shape) for port in exported.inputs]

        def converted(sample: Sample) -> Sample:
            pairs = zip(inputs, shapes, strict=True)
            arrays = (sample.inputs[at].astype(F32).reshape(shape) for at, shape in pairs)
            return sample._replace(inputs=tuple(arrays))

        deviations = [Deviation(model.outputs[at].name) for at in outputs]
        exact = run_over(model, track(samples, "comparing"))
        for expected, found in zip(exact, run_over(exported, map(converted, samples)), strict=True):
            for deviation, at, y in zip(deviations, outputs, found, strict=True):
                deviation.add(expected[at].ravel(), y.ravel())
        return Deviations(deviations)

    return calibrate(model, data, build, measure, track, keep_outliers)


def _in_file_order(ports: Sequence[Port]) -> list[int]:
    """The positions of a model's ports, in the order in which a file lists them."""
    return sorted(range(len(ports)), key=lambda at: ports[at].name)
