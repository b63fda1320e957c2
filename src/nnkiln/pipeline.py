"""The compiler's stages in order: import, optimise, lower."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from nnkiln import files, passes, progress
from nnkiln.codegen.lower import lower
from nnkiln.codegen.program import Program
from nnkiln.codegen.variants import lower_variants
from nnkiln.frontends.detect import Source
from nnkiln.frontends.options import Options
from nnkiln.ir import dump
from nnkiln.ir.graph import Graph
from nnkiln.targets import Target
from nnkiln.tuning import Tuning

_YOUNG_OBJECTS = 20_000


def compile_program(
    source: Source, options: Options, target: Target, tuning: Tuning, dump_ir: Path | None = None
) -> Program:
    with _collecting_seldom():
        return _compile(source, options, target, tuning, dump_ir)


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
    source: Source, options: Options, target: Target, tuning: Tuning, dump_ir: Path | None
) -> Program:
    model = source.load(options)
    with source.limited(options), progress.stage(f"compiling for {target.name}"):
        observe = dumper(dump_ir) if dump_ir else None
        optimize = partial(passes.optimize, model, observe=observe, tuning=tuning)
        # Each variant has steps of its own, so only one can be timed.
        if target.choice and not tuning.timed:
            return lower_variants(optimize, target, tuning)
        return lower(optimize(target), target, tuning)


def dumper(folder: Path) -> Callable[[str, Graph], None]:
    """Writes each graph at once, so that those before a failing pass are there to look at."""
    numbers = itertools.count()

    def write(pass_name: str, graph: Graph) -> None:
        stem = f"{next(numbers):02}-{pass_name}"
        with files.staged(folder) as stage:
            (stage / f"{stem}.txt").write_bytes(dump.as_text(graph).encode())
            (stage / f"{stem}.dot").write_bytes(dump.as_graphviz(graph).encode())

    return write
