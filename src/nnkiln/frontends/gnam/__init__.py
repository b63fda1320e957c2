"""GNAM: Intel's fixed-point model images, with float inputs and outputs."""

from __future__ import annotations

from pathlib import Path

from nnkiln.formats.gnam import binary, file
from nnkiln.frontends.gnam import listing
from nnkiln.frontends.gnam.importer import import_network
from nnkiln.frontends.options import ModelOptions
from nnkiln.frontends.outline import Outline
from nnkiln.ir.model import Model


def recognizes(data: bytes) -> bool:
    return data.startswith(binary.MAGIC)


def load(data: bytes, path: Path | None, options: ModelOptions) -> Model:
    return import_network(file.read(data), options)


def outline(data: bytes, path: Path | None, options: ModelOptions) -> Outline:
    return listing.outline_of(file.read(data))


def companions(data: bytes, path: Path | None, options: ModelOptions) -> list[Path]:
    return []


def supported() -> dict[str, str]:
    sums = "int16 weights, or int8 with compound biases; piecewise-linear activation"
    return {
        "affine": sums,
        "diagonal": sums,
        "convolution": "1-D; max or sum pooling; piecewise-linear activation",
        "copy": "version 2 only",
        "transpose": "version 2 only",
    }
