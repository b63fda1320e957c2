"""The compiler's stages in order: import, optimise, lower."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from nnkiln import passes, progress
from nnkiln.codegen.lower import lower
from nnkiln.codegen.program import Program
from nnkiln.codegen.variants import lower_variants
from nnkiln.frontends.detect import Source
from nnkiln.frontends.options import Options
from nnkiln.targets import Target
from nnkiln.tuning import Tuning

_YOUNG_OBJECTS = 20_000


def compile_program(
    source: Source,
    options: Options,
    target: Target,
    tuning: Tuning,
    observe: passes.Observer | None = None,
) -> Program:
    with _collecting_seldom():
        return _compile(source, options, target, tuning, observe)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """At its usual rate, the garbage collector takes a fifth of a deep model's time."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _YOUNG_OBJECTS:  # also if another thread is compiling
        yield
        return
    gc.set_threshold(_YOUNG_OBJECTS, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _compile(
    source: Source,
    options: Options,
    target: Target,
    tuning: Tuning,
    observe: passes.Observer | None,
) -> Program:
    model = source.load(options)
    with source.limited(options), progress.stage(f"compiling for {target.name}"):
        optimize = partial(passes.optimize, model, observe=observe, tuning=tuning)
        # Each variant has steps of its own, so only one can be timed.
        if target.choice and not tuning.timed:
            return lower_variants(optimize, target, tuning)
        return lower(optimize(target), target, tuning)
