"""Caffe: a `.caffemodel`, with the layers of a `.prototxt` if there is one, or else its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnkiln.frontends.caffe import listing, reader, rules  # noqa: F401 (fills the table of rules)
from nnkiln.frontends.caffe.importer import deployment_of, import_net
from nnkiln.frontends.caffe.registry import RULES
from nnkiln.frontends.options import ModelOptions
from nnkiln.frontends.outline import Outline
from nnkiln.ir.model import Model
from nnkiln.support import files
from nnkiln.support.errors import located


def recognizes(data: files.Contents) -> bool:
    return reader.is_caffemodel(data)


def load(data: files.Contents, path: Path | None, options: ModelOptions) -> Model:
    weights = reader.read_weights(data)
    with _definition(data, path, options) as net:
        return import_net(net, weights, options)


def outline(data: files.Contents, path: Path | None, options: ModelOptions) -> Outline:
    weights = reader.read_weights(data)
    with _definition(data, path, options) as net:
        return listing.outline_of(deployment_of(net, weights)[0])


@contextmanager
def _definition(
    data: files.Contents, path: Path | None, options: ModelOptions
) -> Iterator[reader.Net]:
    """Yield the net's definition. If that is a prototxt, errors in the block name its file."""
    match companions(data, path, options):
        case [prototxt]:
            text = files.read(prototxt)
            with located(prototxt.name):
                yield reader.read_prototxt(text)
        case _:
            yield reader.read_caffemodel(data)


def companions(data: files.Contents, path: Path | None, options: ModelOptions) -> list[Path]:
    if options.prototxt is not None:
        return [options.prototxt]
    beside = (path.with_suffix(suffix) for suffix in (".prototxt", ".PROTOTXT")) if path else ()
    return [candidate for candidate in beside if candidate != path and candidate.exists()][:1]


def supported() -> dict[str, str]:
    notes = {type: rule.note for type, rule in RULES.items()}
    return dict(sorted((notes | {"Input": "data layers become inputs too"}).items()))
