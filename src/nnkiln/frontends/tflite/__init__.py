"""TFLite (LiteRT) flatbuffers: float, integer and hybrid."""

from __future__ import annotations

from pathlib import Path

from nnkiln.frontends.options import ModelOptions
from nnkiln.frontends.outline import Outline
from nnkiln.frontends.tflite import listing, operators, quantized  # noqa: F401 (they register the rules)
from nnkiln.frontends.tflite.importer import Importer
from nnkiln.frontends.tflite.reader import read
from nnkiln.frontends.tflite.rules import FORMS
from nnkiln.ir.model import Model
from nnkiln.support import files


def recognizes(data: files.Contents) -> bool:
    return data[4:8] == b"TFL3"


def load(data: files.Contents, path: Path | None, options: ModelOptions) -> Model:
    return Importer(read(data), options).model()


def outline(data: files.Contents, path: Path | None, options: ModelOptions) -> Outline:
    return listing.outline_of(read(data).entry(options.signature))


def companions(data: files.Contents, path: Path | None, options: ModelOptions) -> list[Path]:
    return []


def supported() -> dict[str, str]:
    names = sorted({name for rules in FORMS.values() for name in rules})
    return {name: ", ".join(form for form in FORMS if name in FORMS[form]) for name in names}
