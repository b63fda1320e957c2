"""The compiler's stages in order: import, optimise, lower."""

from __future__ import annotations

import itertools
from collections.abc import Callable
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


def compile_program(
    source: Source, options: Options, target: Target, tuning: Tuning, dump_ir: Path | None = None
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
