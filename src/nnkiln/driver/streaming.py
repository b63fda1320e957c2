"""Imports a model for a long signal, and gives its streaming form."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.frontends.detect import Source
from nnkiln.frontends.identity import streamed_identity
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir.model import Model
from nnkiln.passes.order import choose_arithmetic
from nnkiln.passes.streaming.refusals import Refusal
from nnkiln.passes.streaming.streamed import streamed
from nnkiln.support.errors import NnkilnError, require

_LENGTHS = (2**16, 2**12, 2**20, 2**8)
"""A signal of half to all of one of these lengths is what the model is imported for. It has to
exceed the receptive field, and yet keep each tensor and each length in floats within its limits.
Any length that does so gives the same streaming form."""


def load_streamed(source: Source, options: ModelOptions) -> Model:
    errors: list[NnkilnError] = []
    for length in _LENGTHS:
        try:
            offline = source.load_quietly(_for_signal(options, length))
        except NnkilnError as error:
            errors.append(error)
            continue
        try:
            with source.limited(options):
                model = _streamed(offline, options)
        except Refusal as error:
            if not error.is_about_length:
                raise
            errors.insert(sum(isinstance(x, Refusal) for x in errors), error)
            continue
        source.warn(model.warnings)
        return model
    raise errors[0]


def _for_signal(options: ModelOptions, length: int) -> ModelOptions:
    assert options.stream is not None
    return replace(options, dims={**options.dims, options.stream: (length // 2, length)})


def _streamed(offline: Model, options: ModelOptions) -> Model:
    dim = options.stream
    lengths = [symbol for symbol in offline.given_sizes if symbol.name == dim]
    require(lengths, f"--stream names '{dim}', but no input that a run takes has that size")
    assert dim is not None
    model = streamed(choose_arithmetic(offline), lengths[0], options.dims.get(dim))
    return replace(model, identity=streamed_identity(offline.identity, dim, model.states))
