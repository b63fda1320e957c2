"""All that `nnkiln inspect` can learn about a file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nnkiln.backend.package.parameters import layout_of
from nnkiln.driver.options import TO_IMPORT, Options
from nnkiln.driver.pipeline import compile_program
from nnkiln.formats import coff
from nnkiln.formats.nnmp import params
from nnkiln.formats.nnmp.layers import Layer, layers_of
from nnkiln.frontends.detect import Source
from nnkiln.frontends.options import ModelOptions
from nnkiln.frontends.outline import Outline
from nnkiln.support.errors import NnkilnError, located


@dataclass(frozen=True)
class Findings:
    """A parameter file has only a layout. A model has an outline, and a layout or a problem."""

    format: str | None = None
    outline: Outline | None = None
    layout: params.Layout | None = None
    layers: Sequence[Layer] = ()
    occupied: Sequence[Sequence[tuple[int, int]]] = ()
    """For each step, where in the arena its live buffers start and end."""
    problem: str | None = None


def examine(source: Source, options: Options) -> Findings:
    """A file that cannot be read at all is an error, and so is an option that does not fit it."""
    stored = coff.unwrapped(memoryview(source.data))
    if stored[: len(params.MAGIC)] == params.MAGIC:
        with located(source.label):
            layout = params.read(stored)
        return Findings(layout=layout, layers=layers_of(layout.description))
    outline, format = source.outline(options), source.format.title
    try:
        program = compile_program(source, options)
    except NnkilnError as error:
        if _is_due_to_options(error, source, options):
            raise
        return Findings(format, outline, problem=str(error).removeprefix(f"{source.label}: "))
    layout = layout_of(program)
    layers = layers_of(layout.description, program.model.layer_kinds)
    return Findings(format, outline, layout, layers, [step.occupied for step in program.steps])


def _is_due_to_options(error: NnkilnError, source: Source, options: Options) -> bool:
    """Whether model options are given, and the model does not fail in the same way without them."""
    plain = ModelOptions(prototxt=options.prototxt, signature=options.signature)
    if options.values(TO_IMPORT) == vars(plain):
        return False
    try:
        source.load(plain)
    except NnkilnError as other:
        return str(other) != str(error)
    return True
