"""The compiler's stages in order: import, optimise, plan, emit."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from nnkiln import targets
from nnkiln.backend.emit import Program, emit
from nnkiln.backend.plan.estimate import estimator
from nnkiln.backend.plan.flash_price import cycles_a_byte
from nnkiln.backend.plan.plan import plan
from nnkiln.driver.dumps import Observer
from nnkiln.driver.options import Options
from nnkiln.driver.search.arena import stream_for_memory
from nnkiln.driver.search.budget import within_budget
from nnkiln.frontends.detect import Source
from nnkiln.ir.model import Model
from nnkiln.passes.options import DEFAULT, CodeOptions
from nnkiln.passes.order import optimize
from nnkiln.support import progress
from nnkiln.targets import Target

_YOUNG_OBJECTS = 20_000


def compile_program(source: Source, options: Options, observe: Observer | None = None) -> Program:
    target = targets.find(options.target, options.precision)
    with _collecting_seldom():
        model = options.load(source)

        def build(choices: CodeOptions, observe: Observer | None = None) -> Program:
            with source.limited(options), progress.stage(f"compiling for {target.name}"):
                return compile_model(model, target, choices, observe)

        if options.max_ram is None and options.max_flash is None:
            return build(options, observe)
        found = within_budget(build, options, target, source.label)
        return build(found.options, observe) if observe else found


def compile_model(
    model: Model, target: Target, options: CodeOptions = DEFAULT, observe: Observer | None = None
) -> Program:
    planned = plan(partial(optimized, model, observe=observe, options=options), target, options)
    if observe:
        observe("plan", planned)
    return emit(planned, observe)


def optimized(
    model: Model, target: Target, observe: Observer | None = None, options: CodeOptions = DEFAULT
) -> Model:
    """The model after the passes, which choose between algorithms by the back end's estimates."""
    macs = sum(node.macs for node in model.graph.nodes)
    estimate = estimator(target, cycles_a_byte(target, model.graph, macs, options))
    model = optimize(model, target, estimate, observe, options)
    if options.favours_memory(target):
        model = stream_for_memory(model, target, options)
        if observe:
            observe("stream", model.graph)
    return model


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
