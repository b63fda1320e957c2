"""Caffe: a `.caffemodel`, with the layers of a `.prototxt` if there is one, or else its own."""

from __future__ import annotations

from pathlib import Path

from nnkiln import files
from nnkiln.errors import located
from nnkiln.frontends.caffe import reader, rules
from nnkiln.frontends.caffe.importer import import_net
from nnkiln.frontends.caffe.registry import RULES
from nnkiln.frontends.options import Options
from nnkiln.ir.model import Model

__all__ = ["companions", "load", "recognises", "rules", "supported"]


def recognises(data: bytes) -> bool:
    return reader.is_caffemodel(data)


def load(data: bytes, path: Path | None, options: Options) -> Model:
    weights = reader.read_weights(data)
    for prototxt in companions(data, path, options):
        text = files.read(prototxt)
        with located(prototxt.name):
            return import_net(reader.read_prototxt(text), weights, options)
    return import_net(reader.read_caffemodel(data), weights, options)


def companions(data: bytes, path: Path | None, options: Options) -> list[Path]:
    if options.prototxt is not None:
        return [options.prototxt]
    beside = (path.with_suffix(suffix) for suffix in (".prototxt", ".PROTOTXT")) if path else ()
    return [candidate for candidate in beside if candidate != path and candidate.exists()][:1]


def supported() -> dict[str, str]:
    notes = {type: rule.note for type, rule in RULES.items()}
    return dict(sorted((notes | {"Input": "data layers become inputs too"}).items()))
