"""GNAM: Intel's fixed-point model images, with float inputs and outputs."""

from __future__ import annotations

from pathlib import Path

from nnkiln.formats.gnam import binary, file
from nnkiln.frontends.gnam import listing
from nnkiln.frontends.gnam.importer import import_network
from nnkiln.frontends.options import ModelOptions
from nnkiln.frontends.outline import Outline
from nnkiln.ir.model import Model
from nnkiln.support import files


def recognizes(data: files.Contents) -> bool:
    return data[: len(binary.MAGIC)] == binary.MAGIC


def load(data: files.Contents, path: Path | None, options: ModelOptions) -> Model:
    return import_network(file.read(bytes(data)), options)


def outline(data: files.Contents, path: Path | None, options: ModelOptions) -> Outline:
    return listing.outline_of(file.read(bytes(data)))


def companions(data: files.Contents, path: Path | None, options: ModelOptions) -> list[Path]:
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
