"""The compiler's stages in order: import, optimise, lower."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from nnkiln import targets
from nnkiln.backend.c.lower import lower
from nnkiln.backend.c.variants import lower_variants
from nnkiln.backend.plan.plan import Program
from nnkiln.driver.options import Options
from nnkiln.frontends.detect import Source
from nnkiln.passes.order import Observer, optimize
from nnkiln.support import progress

_YOUNG_OBJECTS = 20_000


def compile_program(source: Source, options: Options, observe: Observer | None = None) -> Program:
    target = targets.find(options.target)
    with _collecting_seldom():
        model = source.load(options)
        with source.limited(options), progress.stage(f"compiling for {target.name}"):
            optimized = partial(optimize, model, observe=observe, options=options)
            # Each variant has steps of its own, so only one can be timed.
            if target.variants and not options.timed:
                return lower_variants(optimized, target, options)
            return lower(optimized(target), target, options)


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
